"""Move fields between grids, one axis at a time, in memory that follows their size."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import scipy  # which imports its slow `signal` on first use
from scipy import fft, interpolate, ndimage, sparse

#: A linear rule of interpolation. It takes lines `[old, line]` and the number of new
#: points, and returns `[new, line]`.
Rule: TypeAlias = Callable[[np.ndarray, int], np.ndarray]

_WRAPPED = 24  # points from the far end, beyond which a spline does not feel its ends
_BLOCK = 256  # new points at which a polynomial is evaluated at once


def regridded(
    fields: Any, grid: Sequence[int], rules: Rule | Sequence[Rule | None]
) -> Any:
    """Interpolate NumPy or JAX fields from `[..., *old]` to `[..., *grid]`.

    Under JAX a rule becomes its matrix, which compiles to one product.

    Args:
        rules: One rule for every axis whose length changes, or one for each axis, with
            None for an axis that stays as it is.
    """
    axes = range(-len(grid), 0)
    if callable(rules):
        rules = [rules if fields.shape[i] != grid[i] else None for i in axes]
    for axis, new, rule in zip(axes, grid, rules, strict=True):
        if rule is None:
            continue
        if isinstance(fields, np.ndarray):
            lines = np.moveaxis(fields, axis, 0)
            moved = rule(lines.reshape(len(lines), -1), new)
            moved = moved.astype(np.result_type(fields, np.float32), copy=False)
            fields = np.moveaxis(moved.reshape(new, *lines.shape[1:]), 0, axis)
        else:
            matrix = _matrix(rule, fields.shape[axis], new)
            fields = (fields.swapaxes(axis, -1) @ matrix.T).swapaxes(axis, -1)
    return fields


@lru_cache(maxsize=64)
def _matrix(rule: Rule, old: int, new: int) -> np.ndarray:
    return rule(np.eye(old), new).astype(np.float32)


def by_fourier(lines: np.ndarray, new: int, shift: float = 0) -> np.ndarray:
    """The first new point lies `shift` periods after the first old one."""
    lines = scipy.signal.resample(lines, new)
    if not shift:
        return lines
    turns = np.exp(2j * np.pi * shift * np.arange(new // 2 + 1))
    return fft.irfft(fft.rfft(lines, axis=0) * turns[:, None], new, axis=0)


def by_cell_means(lines: np.ndarray, new: int) -> np.ndarray:
    """Between two divisions of one interval into equal cells."""
    edges = [np.linspace(0, 1, cells + 1) for cells in (len(lines), new)]
    return by_overlaps(*edges)(lines, new)


def by_overlaps(old: np.ndarray, new: np.ndarray) -> Rule:
    """Average over the cells between the `new` edges. The outermost old cells go on."""
    edges = np.union1d(np.clip(old, new[0], new[-1]), new)
    middles = (edges[1:] + edges[:-1]) / 2
    rows, columns = (np.searchsorted(one[1:-1], middles) for one in (new, old))
    shares = np.diff(edges) / np.diff(new)[rows]
    matrix = sparse.csr_array((shares, (rows, columns)), (len(new) - 1, len(old) - 1))
    return lambda lines, _: matrix @ lines


def by_spline(
    old: np.ndarray, new: np.ndarray, degree: int, period: float | None = None
) -> Rule:
    """From the points `old`, which ascend, to any others."""
    rows = np.arange(len(old))
    if period:
        turns, rows = np.divmod(np.arange(-_WRAPPED, len(old) + _WRAPPED), len(old))
        old, new = old[rows] + period * turns, old[0] + (new - old[0]) % period
    if len(old) == 1:
        return lambda lines, count: lines.repeat(count, axis=0)
    degree = min(degree, len(old) - 1)
    return lambda lines, _: interpolate.make_interp_spline(
        old, lines[rows], degree, check_finite=False
    )(new)


def by_polynomial(old: np.ndarray, new: np.ndarray) -> Rule:
    """Through all points. That suits Chebyshev's, which crowd at both ends."""

    def rule(lines: np.ndarray, _: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            polynomial = interpolate.BarycentricInterpolator(old, lines, rng=0)
            blocks = np.split(new, range(_BLOCK, len(new), _BLOCK))
            return np.concatenate([polynomial(block) for block in blocks])

    return rule


def centres(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def without_land(solution: np.ndarray) -> np.ndarray:
    """Fill each point that is NaN in frame 0 from the nearest point that is not."""
    land = np.isnan(solution[0]).any(axis=0)
    if land.all() or not land.any():
        return solution
    nearest = ndimage.distance_transform_edt(land, None, False, return_indices=True)
    return solution[:, :, *nearest]
