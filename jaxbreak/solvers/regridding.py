"""Move fields between grids whose points may lie at nodes or at cells' centres."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from scipy import interpolate, ndimage, signal

#: An interpolation rule: it takes the old and the new number of points on an axis, and
#: returns a matrix `(new, old)`.
Rule: TypeAlias = Callable[[int, int], np.ndarray]

_POSITIONS: dict[str, Callable[[int], np.ndarray]] = {
    "nodes": lambda n: np.linspace(0, 1, n),
    "interior nodes": lambda n: np.arange(1, n + 1) / (n + 1),
    "nodes but the last": lambda n: np.arange(n) / n,
    "centres": lambda n: (np.arange(n) + 0.5) / n,
}


def regridded(fields: Any, grid: Sequence[int], rule: Rule) -> Any:
    """Interpolate NumPy or JAX fields from `[..., *old]` to `[..., *grid]`."""
    for axis, new in zip(range(-len(grid), 0), grid, strict=True):
        if (old := fields.shape[axis]) != new:
            matrix = rule(old, new).astype(np.float32)
            fields = (fields.swapaxes(axis, -1) @ matrix.T).swapaxes(axis, -1)
    return fields


@cache
def by_fourier(old: int, new: int) -> np.ndarray:
    return signal.resample(np.eye(old), new)


@cache
def by_periodic_spline(offset: float, degree: int, old: int, new: int) -> np.ndarray:
    """`offset` is that of the first point from the edge, in cells."""
    knots, values = (np.arange(old + 1) + offset) / old, np.eye(old)[np.r_[:old, 0]]
    spline = interpolate.make_interp_spline(knots, values, degree, bc_type="periodic")
    return spline((np.arange(new) + offset) / new, extrapolate="periodic")


@cache
def by_cell_means(old: int, new: int) -> np.ndarray:
    edges, others = np.linspace(0, 1, old + 1), np.linspace(0, 1, new + 1)[:, None]
    overlaps = np.minimum(edges[1:], others[1:]) - np.maximum(edges[:-1], others[:-1])
    return new * np.maximum(overlaps, 0)


@cache
def by_spline(positions: str, degree: int, old: int, new: int) -> np.ndarray:
    at = _POSITIONS[positions]
    spline = interpolate.make_interp_spline(at(old), np.eye(old), min(degree, old - 1))
    return spline(at(new))


def views(fields: np.ndarray, grid: Sequence[int]) -> list[np.ndarray]:
    """These fields on another grid, once for each way of placing its points."""
    rules: list[Rule] = [partial(by_spline, name, 1) for name in _POSITIONS]
    rules.append(by_cell_means)
    return [regridded(fields, grid, rule) for rule in rules]


class BestInterpolation:
    """Interpolates coarse runs whose files do not say where their points lie.

    Of the usual rules, it keeps the one that brings the first runs nearest the truth.

    Args:
        has_land: Whether NaN marks masked points, such as land, rather than divergence.
    """

    def __init__(self, grid: tuple[int, ...], has_land: bool) -> None:
        self._grid, self._has_land = grid, has_land
        self._rule: Rule | None = None

    def __call__(
        self, coarse: np.ndarray, true: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """One solution `(frame, channel, *grid)` on the stored grid."""
        if self._has_land:
            coarse = without_land(coarse)
        if coarse.shape[2:] == self._grid or not np.isfinite(coarse).all():
            return regridded(coarse, self._grid, by_cell_means)
        self._rule = self._rule or self.closest(coarse, true())
        return regridded(coarse, self._grid, self._rule)

    def choose(self, runs: np.ndarray, true: np.ndarray) -> None:
        """Choose the rule on several runs, rather than on the first alone."""
        if self._has_land:
            runs = np.stack([*map(without_land, runs)])
        if runs.shape[3:] != self._grid and np.isfinite(runs).all():
            self._rule = self.closest(runs, true)

    def closest(self, coarse: np.ndarray, true: np.ndarray) -> Rule:
        """The rule that brings the first fields nearest to the second."""

        def distance(rule: Rule) -> float:
            difference = regridded(coarse, self._grid, rule) - true
            scored = difference[true != 0] if self._has_land else difference
            return float(np.square(scored, dtype=np.float64).sum())

        splines = [partial(by_spline, name, k) for name in _POSITIONS for k in (1, 3)]
        rules: list[Rule] = [*splines, by_fourier, by_cell_means]
        if min(coarse.shape[-len(self._grid) :]) > 5:
            kinds = product((0, 0.5), (1, 3, 5))
            rules += [partial(by_periodic_spline, *kind) for kind in kinds]
        return min(rules, key=distance)


def without_land(solution: np.ndarray) -> np.ndarray:
    """Fill each point that is NaN in frame 0 from the nearest point that is not."""
    land = np.isnan(solution[0]).any(axis=0)
    if land.all() or not land.any():
        return solution
    nearest = ndimage.distance_transform_edt(land, None, False, return_indices=True)
    return solution[:, :, *nearest]
