"""Reduce what a sample is given, and its solution, to a few numbers each."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxbreak.core.layout import FRAMES, Layout
from jaxbreak.surrogates.pod import principal

_FAINT = 1e-4  # a component below this share of the values' size is only rounding


class Affine(NamedTuple):
    """The map `x @ matrix + offset`."""

    matrix: Any
    offset: Any

    def __call__(self, x: Any) -> Any:
        return x @ self.matrix + self.offset


def given_shapes(layout: Layout, history: int) -> tuple[dict[str, int], dict[str, int]]:
    """The size of each array that a sample is given: of numbers, and of fields."""
    sizes = {name: math.prod(shape) for name, shape in layout.known.items()}
    if not layout.is_steady:
        sizes[FRAMES] = history * math.prod(layout.frame_shape)
    numbers = {name: size for name, size in sizes.items() if not layout.has_grid(name)}
    return numbers, {name: size for name, size in sizes.items() if name not in numbers}


def side_by_side(arrays: dict[str, Any], names: dict[str, int]) -> Any:
    """These arrays of NumPy or of JAX as the columns of one `[sample, value]`."""
    first = next(iter(arrays.values()))
    numerical, count = first.__array_namespace__(), len(first)
    columns = [arrays[name].reshape(count, -1) for name in names]
    return numerical.concat([numerical.zeros((count, 0)), *columns], axis=1)


def of_numbers(numbers: np.ndarray) -> Affine:
    """Standardise each number, and drop one that never varies."""
    mean, spread = numbers.mean(axis=0), numbers.std(axis=0)
    scale = 1 / np.where(np.ptp(numbers, axis=0) > 0, spread, np.inf)
    return Affine(np.diag(scale), -mean * scale)


def of_fields(fields: np.ndarray, sizes: list[int], count: int) -> Affine:
    """Project on the leading components of several fields, each in its own units.

    The components keep their proportions, so that distances are the fields' own.
    """
    if not sizes:
        return Affine(np.zeros((0, count)), np.zeros(count))
    parts = np.split(fields, np.cumsum(sizes)[:-1], axis=1)
    spreads = [np.sqrt(part.var(axis=0).sum()) for part in parts]
    is_varied = [
        s > _FAINT * np.abs(p).max() for s, p in zip(spreads, parts, strict=True)
    ]
    scale = np.repeat(1 / np.where(is_varied, spreads, np.inf), sizes)
    mean, directions, extents = principal(fields * scale)
    kept = directions[extents > _FAINT][:count].T / (extents[0] or 1)
    kept = np.pad(kept, [(0, 0), (0, count - kept.shape[1])])
    return Affine(scale[:, None] * kept, -mean @ kept)


def amplitudes(solutions: np.ndarray) -> np.ndarray:
    """The size of each solution over a typical one's, with all channels alike."""
    squares = np.square(solutions, dtype=float).swapaxes(1, 2)
    squares = squares.reshape(*squares.shape[:2], -1).mean(axis=2)
    typical = squares.mean(axis=0)
    return np.sqrt((squares / np.where(typical > 0, typical, 1)).mean(axis=1))


def of_solutions(solutions: np.ndarray, count: int) -> tuple[np.ndarray, Affine]:
    """The leading coefficients of `[sample, frame, channel, ...]`, and the way back.

    Each channel counts in proportion to its own size, and a typical solution has a norm
    of 1.
    """
    others = (0, 1, *range(3, solutions.ndim))
    unit = np.sqrt(np.square(solutions, dtype=float).mean(others, keepdims=True))
    unit = np.broadcast_to(
        np.where(unit > 0, unit, 1), (1, *solutions.shape[1:])
    ).ravel()
    unit = unit * math.sqrt(len(unit))
    flat = solutions.reshape(len(solutions), -1) / unit
    mean, directions, _ = principal(flat)
    kept = np.pad(directions[:count], [(0, max(0, count - len(directions))), (0, 0)])
    return (flat - mean) @ kept.T, Affine(kept * unit, mean * unit)
