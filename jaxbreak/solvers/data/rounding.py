"""Find samples that are others, stored with fewer digits.

A tolerance alone would take neighbours in a dense sweep for copies. So a copy must have
only the digits of some coarser format, and be what the other rounds to in that.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import spatial

from jaxbreak.solvers.mismatch import squared
from jaxbreak.storage.outside.samples import Samples

_Format: TypeAlias = Callable[[np.ndarray], np.ndarray]  # the spacing around each value
_FLOAT32 = 2e-7
_KEPT, _NEIGHBOURS = 32, 8  # values of each sample, and samples that may be its source
_WHOLE_VALUES = 2**12  # of a larger frame, only a line is searched
_BLOCK_VALUES = 2**22


def copies(samples: Samples) -> list[tuple[int, int]]:
    """Pairs of a rounded sample and its source."""
    values, found = _thinned(samples), dict[int, int]()
    for spacing in _FORMATS:
        is_rounded = _is_stored_in(spacing, values).all(axis=1)
        rounded = np.flatnonzero(is_rounded & (np.ptp(values, axis=1) > 0))
        if not (rounded.size and (others := np.flatnonzero(~is_rounded)).size):
            continue
        reach = np.linalg.norm(_slack(spacing, values[rounded]), axis=1).max()
        nearest = spatial.KDTree(values[others]).query(
            values[rounded], _NEIGHBOURS, distance_upper_bound=reach
        )[1]
        for row, near in zip(rounded.tolist(), nearest, strict=True):
            for other in others[near[near < len(others)]].tolist():
                gaps = np.abs(values[row] - values[other])
                is_near = (gaps <= _slack(spacing, values[row])).all()
                if (
                    is_near
                    and row not in found
                    and _is_copy(samples, row, other, spacing)
                ):
                    found[row] = other
    return list(found.items())


def _floating(base: float, digits: int, least: float, values: np.ndarray) -> np.ndarray:
    exponents = np.log(np.abs(values) * (1 + _FLOAT32) + 1e-45) // math.log(base)
    return np.maximum(base ** (exponents + 1 - digits), least)


_FORMATS: list[_Format] = [
    partial(_floating, 2, 11, 2**-24),  # float16
    partial(_floating, 2, 8, 0),  # bfloat16
    *(partial(_floating, 10, digits, 0) for digits in range(3, 7)),
    *(partial(np.full_like, fill_value=0.1**decimals) for decimals in range(1, 9)),
]


def _is_stored_in(spacing: _Format, values: np.ndarray) -> np.ndarray:
    steps = values / spacing(values)
    return np.asarray(np.abs(steps - steps.round()) <= _FLOAT32 * np.abs(steps))


def _slack(spacing: _Format, values: np.ndarray) -> np.ndarray:
    return spacing(values) / 2 + 2 * _FLOAT32 * np.abs(values)


def _is_copy(samples: Samples, row: int, other: int, spacing: _Format) -> bool:
    """Whether each array is the other's, or differs by the rough error of rounding.

    A sample that has round values by itself differs smoothly from its neighbours.
    """
    errors, sizes = [], []
    for name in (*samples.outputs, *samples.inputs, *filter(None, [samples.mask])):
        ours, theirs = _read(samples, name, np.array([row, other]))
        is_rounded = _is_stored_in(spacing, ours).all()
        slack = _slack(spacing, ours) if is_rounded else _FLOAT32 * np.abs(ours)
        if (np.abs(ours - theirs) > slack).any():
            return False
        if is_rounded and ours.size >= _KEPT / 2:
            errors.append(ours - theirs)
            sizes.append(squared(ours - ours.mean()))
    return any(
        squared(error) < min(4 * _roughness(error), size / 25)
        for error, size in zip(errors, sizes, strict=True)
    )


def _roughness(values: np.ndarray) -> float:
    """The squared differences between neighbours, along the roughest axis of space."""
    return max(
        (squared(np.diff(values, axis=i)) for i in range(2, values.ndim)), default=0
    )


def _thinned(samples: Samples) -> np.ndarray:
    """A few values of each sample's first field."""
    names = [
        n for n in (*samples.outputs, *samples.inputs) if samples.variables[n].space
    ]
    if not names:
        return np.zeros((len(samples), 1))
    size = math.prod(samples.shape(names[:1])[1:])
    read = partial(_read, samples, names[0], is_line=size > _WHOLE_VALUES)

    def blocks() -> Iterator[np.ndarray]:
        rows = np.arange(len(samples))
        count = read(rows[:1]).size
        kept = np.random.default_rng(0).permutation(count)[:_KEPT]
        for start in range(0, len(rows), step := 1 + _BLOCK_VALUES // count):
            yield read(rows[start : start + step]).reshape(-1, count)[:, kept]

    return np.concatenate([*blocks()])


def _read(
    samples: Samples, name: str, rows: np.ndarray, is_line: bool = False
) -> np.ndarray:
    """All of an input, or the first two frames of an output."""
    frames = np.arange(samples.shape([name])[0])[
        : 2 if name in samples.outputs else None
    ]
    values = samples.read([name], rows, frames, is_line).astype(float)
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0)
