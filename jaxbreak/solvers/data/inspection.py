"""Find what would spoil a test set: sorted samples, copies, or missing inputs."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy  # which imports its slow `stats` on first use
from scipy import sparse, spatial

from jaxbreak.core.errors import InputError
from jaxbreak.solvers.data import rounding
from jaxbreak.storage.outside.samples import Samples

_INSPECTED, _END = 64, 24  # samples from all over a data set, and from its end
_FEWEST = 8  # fewer samples may be in order by chance
_CHANCE = 1e-5  # how seldom one trait of shuffled samples may seem sorted
_TRAITS = 16  # channels or numbers of one array that are looked at
_WHOLE_VALUES = 2**18  # of a larger frame, only a line is looked at
_BLOCK_VALUES = 2**22
# Copies differ by no more than this: in what is given, relative to its size, and in
# what is solved for, relative to the differences between samples.
_ROUNDING, _RERUN = 3e-7, 1e-4


def sorted_by(samples: Samples, rows: np.ndarray, count: int) -> str | None:
    """A trait by which the last `count` of these samples are unlike the others.

    The trait rises or falls along the rows, or their end spans little of its range.
    """
    if len(rows) < _FEWEST:
        return None
    places = _inspected(len(rows))
    traits = dict(_traits(samples, rows[places]))
    distinct = np.unique(np.stack([*traits.values()], 1), axis=0, return_index=True)[1]
    places = places[distinct := np.sort(distinct)]
    ends = {count, min(_END, len(rows) // 2)}
    for name, values in traits.items():
        values = values[distinct]
        if len(values) < _FEWEST or np.ptp(values) <= 1e-4 * np.abs(values).max():
            continue
        chances = [_narrow(values, places >= len(rows) - end) for end in ends]
        if min(scipy.stats.spearmanr(places, values).pvalue, *chances) < _CHANCE:
            return name
    return None


def copies(samples: Samples, suspects: np.ndarray) -> np.ndarray:
    """A number for each sample, which it shares with its copies and no other.

    All samples are compared on one line of their first two frames. Those that agree
    there are compared on the whole grid, but only if a suspect is among them.
    """
    rows = np.arange(len(samples))
    groups = _groups(_signatures(samples, rows, is_line=True))
    alike = np.flatnonzero(np.bincount(groups)[groups] > 1)
    if np.isin(suspects, alike).any():
        rows[alike] = len(rows) + _groups(_signatures(samples, alike, is_line=False))
    pairs = np.array(rounding.copies(samples), int).reshape(-1, 2)
    return _linked(rows[pairs], rows.max() + 1)[rows]


def require_determined(samples: Samples) -> None:
    """Refuse samples whose solutions differ, although all that is given is the same."""
    rows, (frames, *_) = _inspected(len(samples)), samples.shape(samples.outputs)

    def change(names: tuple[str, ...], frames: Any, least: Any = 0) -> Any:
        """By how much the first sample that differs does so in each channel, or 0."""
        at = None if frames is None else np.unique(frames)
        first = _read(samples, names, rows[:1], at)
        changes = (_read(samples, names, row[None], at) - first for row in rows[::-1])
        return next((x for x in map(_by_channel, changes) if (x > least).any()), 0)

    if any(np.any(change((name,), None)) for name in _others(samples)):
        return
    if not np.any(solved := change(samples.outputs, [frames // 2, frames - 1])):
        return
    if frames == 1 or not np.any(change(samples.outputs, 0, 1e-12 * solved)):
        given = "inputs" if frames == 1 else "frame 0 and inputs"
        raise InputError(
            f"all samples have the same {given}, so nothing tells a model which to "
            "solve; check the order of `axes`, or name what differs as `inputs`"
        )


def _inspected(count: int) -> np.ndarray:
    spread = np.linspace(0, count - 1, _INSPECTED).astype(int)
    return np.union1d(spread, np.arange(max(0, count - _END), count))


def _others(samples: Samples) -> list[str]:
    return [*samples.inputs, *filter(None, [samples.mask])]


def _traits(samples: Samples, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """A few numbers for each sample, which a sweep's parameter would show in."""
    for name in (*_others(samples), *samples.outputs):
        frames, *shape = samples.shape([name])
        is_line, ends = math.prod(shape) > _WHOLE_VALUES, np.array([0, frames - 1])
        values = _read(samples, (name,), rows, ends, is_line)
        values = values.reshape(len(rows), 2, shape[0], -1)[:, :, :_TRAITS]
        for channel in range(values.shape[2]):
            of = name + f"[{channel}]" * (shape[0] > 1)
            first, last = values[:, :, channel].astype(float).swapaxes(0, 1)
            if first.shape[1] == 1:
                yield of, first[:, 0]
                continue
            yield f"the mean of {of}", first.mean(axis=1)
            yield f"the amplitude of {of}", first.std(axis=1)
            yield f"the roughness of {of}", _ratio(np.diff(last), last)
            if frames > 1:
                yield f"the growth of {of}", _ratio(last, first)
                yield f"the change of {of}", _ratio(last - first, first)


def _ratio(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of the amplitudes of each sample, kept between 0 and 1."""
    above, below = one.std(axis=1), other.std(axis=1)
    return above / np.where(above > 0, above + below, 1)


def _narrow(values: np.ndarray, is_end: np.ndarray) -> float:
    """The chance that samples at random would span as few of the other values."""
    end, rest = values[is_end], values[~is_end]
    if len(end) < 2:
        return 1
    inside = ((end.min() <= rest) & (rest <= end.max())).sum()
    ways = sum(
        math.comb(between + len(end) - 2, between) * (len(rest) - between + 1)
        for between in range(inside + 1)
    )
    return ways / math.comb(len(values), len(end))


def _signatures(samples: Samples, rows: np.ndarray, is_line: bool) -> np.ndarray:
    """A few projections of each sample, which differ by less than 1 between copies."""
    frames = samples.shape(samples.outputs)[0]
    parts = [_signature(samples, (n,), None, rows, is_line) for n in _others(samples)]
    for frame in range(min(2, frames)):
        is_solved, at = frame > 0 or frames == 1, np.array([frame])
        parts.append(_signature(samples, samples.outputs, at, rows, is_line, is_solved))
    return np.concatenate(parts, axis=1)


def _signature(
    samples: Samples,
    names: tuple[str, ...],
    frames: np.ndarray | None,
    rows: np.ndarray,
    is_line: bool,
    is_solved: bool = False,
) -> np.ndarray:
    read = partial(_read, samples, names, frames=frames, is_line=is_line)
    some = read(_inspected(len(samples))[::-4])
    unit = _ROUNDING * _by_channel(some)
    unit += _RERUN * is_solved * _by_channel(some - some.mean(axis=0))
    unit = np.where(unit > 0, unit, 1e-30).reshape(-1, *[1] * (some.ndim - 3))
    step = 1 + _BLOCK_VALUES // some[0].size
    blocks = (read(rows[i : i + step]) / unit for i in range(0, len(rows), step))
    return np.concatenate([*map(_projected, blocks)])


def _projected(values: np.ndarray) -> np.ndarray:
    """Each sample's product with four fixed vectors of about unit length."""
    flat, random = values.reshape(len(values), -1), np.random.default_rng(0)
    products = [
        np.einsum("sp,kp->sk", piece, random.uniform(-1, 1, (4, piece.shape[1])))
        for piece in np.array_split(flat, 1 + flat.shape[1] // _WHOLE_VALUES, axis=1)
    ]
    return np.sum(products, axis=0) / math.sqrt(flat.shape[1])


def _groups(signatures: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(signatures, axis=0, return_inverse=True)
    pairs = spatial.KDTree(distinct).query_pairs(1, np.inf, output_type="ndarray")
    return _linked(pairs, len(distinct))[which.ravel()]


def _linked(pairs: np.ndarray, count: int) -> np.ndarray:
    links = sparse.coo_array((np.ones(len(pairs)), pairs.T), (count, count))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1])


def _read(
    samples: Samples,
    names: tuple[str, ...],
    rows: np.ndarray,
    frames: np.ndarray | None,
    is_line: bool = False,
) -> np.ndarray:
    values = samples.read(names, rows, frames, is_line)
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0)


def _by_channel(values: np.ndarray) -> np.ndarray:
    """The RMS of each channel of `[sample, frame, channel, *grid]`."""
    squares = np.square(values, dtype=float).swapaxes(0, 2)
    return np.sqrt(squares.reshape(len(squares), -1).mean(axis=1))
