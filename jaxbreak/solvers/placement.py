"""Choose the interpolation from one grid to another, by where their points lie.

Where both grids state that, only the order of the interpolation is open. Otherwise the
usual placements of points are tried too. A rung is neither charged for a poor rule, nor
flattered by one whose error cancels its own.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, permutations, product
from typing import NamedTuple

import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Axis
from jaxbreak.core.points import is_numbering, places
from jaxbreak.solvers import regridding
from jaxbreak.solvers.regridding import Rule, regridded

_PLACEMENTS: dict[str, Callable[[int], np.ndarray]] = {
    "centres": regridding.centres,
    "nodes": lambda n: np.linspace(0, 1, n),
    "interior nodes": lambda n: np.arange(1, n + 1) / (n + 1),
    "lower faces": lambda n: np.arange(n) / n,
    "upper faces": lambda n: np.arange(1, n + 1) / n,
    "Chebyshev roots": lambda n: (1 - np.cos(np.pi * regridding.centres(n))) / 2,
    "Chebyshev extrema": lambda n: (1 - np.cos(np.linspace(0, np.pi, n))) / 2,
}
_MAY_WRAP = ("centres", "nodes", "lower faces", "upper faces")
# The old and the new placement: alike, or those of two kinds of solver.
_PAIRS = [
    *((name, name) for name in _PLACEMENTS),
    *permutations(("centres", "nodes")),
    *permutations(("centres", "lower faces")),
    ("upper faces", "centres"),
    ("interior nodes", "nodes"),
]
_DEGREES = (3, 1, 5)
_LINES = 256  # along an axis, on which its rule is chosen
_SHORT, _GHOSTS = 1.5, 4.5  # cells by which a grid may end before another, or beyond it


class Option(NamedTuple):
    """One way to interpolate along an axis. Without a rule, the values stay.

    Attributes:
        back: Samples fields on the new axis at the old points.
    """

    placement: str
    rule: Rule | None = None
    back: Rule | None = None


def guessed(old: int, new: int, is_reversed: bool = False) -> list[Option]:
    """The options between two axes of which only the lengths are known."""
    order = np.arange(old)[:: -1 if is_reversed else 1]
    if old == new:
        return [_taking(order)]
    return [
        option
        for ours, theirs in _PAIRS
        for option in _options(
            f"{ours} to {theirs}",
            _PLACEMENTS[ours](old)[order],
            _PLACEMENTS[theirs](new),
            period=1 if ours in _MAY_WRAP else None,
        )
    ]


def stated(old: np.ndarray, new: np.ndarray, axis: Axis) -> list[Option]:
    """The options between these points, in any order, if they span the same domain."""
    if is_numbering(old) and is_numbering(new):
        return guessed(len(old), len(new), (old[0] > old[-1]) != (new[0] > new[-1]))
    if (same := places(old, new)) is not None and len(old) == len(new):
        return [_taking(same)]
    ours, theirs = np.unique(old), np.unique(new)
    is_spanned, period = _spans(ours, theirs), _shared_period(ours, theirs)
    wraps = axis.boundary == "periodic" or math.isclose(period or 0, 360, rel_tol=1e-3)
    if not (is_spanned or (period and wraps)):
        raise InputError(
            f"its {axis.name} runs from {ours[0]:g} to {ours[-1]:g}, and the "
            f"reference's from {theirs[0]:g} to {theirs[-1]:g}; give the same domain "
            "in the same units"
        )
    return _options("stated", old, new, period, is_spanned)


def closest(
    options: Sequence[Sequence[Option]],
    fields: np.ndarray,
    true: np.ndarray,
    scored: np.ndarray | bool = True,
) -> list[Rule | None]:
    """The rule for each axis that brings these fields to the grid of the true ones.

    Args:
        fields: `[frame, sample, *grid]`. Later frames may drift, so the placement must
            suit the first.
        scored: The points of the true fields that count.
    """
    scored, grid = np.broadcast_to(scored, true.shape), true.shape[2:]
    if all(len(own) == 1 for own in options):
        return [own[0].rule for own in options]

    def placed(name: str) -> list[Rule | None]:
        return [
            next((one for one in own if one.placement == name), own[0]).rule
            for own in options
        ]

    def distance(rules: list[Rule | None]) -> float:
        return _squares((regridded(fields, grid, rules) - true) * scored).sum()

    names = dict.fromkeys(one.placement for own in options for one in own)
    rules = min(map(placed, names), key=distance)
    for axis in [*range(len(grid))] * min(2, len(grid)):
        others = [None if i == axis else rule for i, rule in enumerate(rules)]
        arrays = regridded(fields, grid, others), true, scored
        rules[axis] = _closest_along(options[axis], *(_lines(x, axis) for x in arrays))
    return rules


def between(fields: np.ndarray, true: np.ndarray, ndim: int) -> list[Rule | None]:
    """The closest rules for two arrays `[..., *grid]` that state no positions."""
    old, new = fields.shape[-ndim:], true.shape[-ndim:]
    options = list(map(guessed, old, new))
    return closest(options, fields.reshape(1, -1, *old), true.reshape(1, -1, *new))


def _closest_along(
    options: Sequence[Option], lines: np.ndarray, true: np.ndarray, scored: np.ndarray
) -> Rule | None:
    """The rule of the best placement that would restore the truth from those points.

    Another is taken only if the lines come far closer by it.
    """
    if len(options) == 1:
        return options[0].rule

    def by_frame(rule: Rule | None, values: np.ndarray) -> np.ndarray:
        assert rule
        moved = rule(values.reshape(len(values), -1), len(true)).reshape(true.shape)
        return _squares(((moved - true) * scored).swapaxes(0, 1))

    squares = np.array([by_frame(one.rule, lines) for one in options])
    limit = 4 * squares[:, 0].min() + 1e-10 * _squares(true.swapaxes(0, 1)).mean()
    fitting = {x.placement for x in compress(options, squares[:, 0] <= limit)}
    totals = np.where([x.placement in fitting for x in options], squares.sum(1), np.inf)
    name, _, back = options[nearest := int(totals.argmin())]
    assert back
    sampled = back(true.reshape(len(true), -1), len(lines))
    own = [i for i, one in enumerate(options) if one.placement == name]
    fairest = min(own, key=lambda i: by_frame(options[i].rule, sampled).sum())
    return options[nearest if totals[nearest] < totals[fairest] / 4 else fairest].rule


def _options(
    name: str,
    old: np.ndarray,
    new: np.ndarray,
    period: float | None,
    is_spanned: bool = True,
) -> list[Option]:
    ours, order = np.unique(old, return_index=True)
    theirs, firsts, ranks = np.unique(new, return_index=True, return_inverse=True)
    bounded = _bounded(ours, theirs) if is_spanned else []
    rules = [partial(_ordered, order, rule, ranks) for rule in bounded]
    if period:
        ours, wanted = _one_period(ours, period), _one_period(theirs, period)
        rules += [
            partial(_ordered, order[: len(ours)], rule, ranks % len(wanted))
            for rule in _periodic(ours, wanted, period)
        ]
        if not is_spanned:
            theirs, firsts = wanted, firsts[: len(wanted)]
    spline = regridding.by_spline(theirs, old, 5, None if is_spanned else period)
    back = partial(_ordered, firsts, spline, np.arange(len(old)))
    return [Option(name, rule, back) for rule in rules]


def _lines(fields: np.ndarray, axis: int) -> np.ndarray:
    """Some of the lines along an axis of the grid, as `[point, frame, line]`."""
    moved = np.moveaxis(fields, 2 + axis, 0)
    lines = moved.reshape(*moved.shape[:2], -1)
    count = lines.shape[2]
    return lines[..., np.random.default_rng(0).permutation(count)[:_LINES]]


def _squares(differences: np.ndarray) -> np.ndarray:
    """The sum of squares of each frame."""
    with np.errstate(over="ignore"):
        sums = np.square(differences, dtype=float).reshape(len(differences), -1).sum(1)
    return np.where(np.isnan(sums), np.inf, sums)


def _bounded(old: np.ndarray, new: np.ndarray) -> list[Rule]:
    rules = [regridding.by_spline(old, new, degree) for degree in _DEGREES]
    if min(len(old), len(new)) > 1:
        rules.append(regridding.by_overlaps(_edges(old), _edges(new)))
    gaps = np.diff(old)
    if len(old) > 3 and max(gaps[0], gaps[-1]) < 0.8 * gaps.max():
        rules.append(regridding.by_polynomial(old, new))
    return rules


def _periodic(old: np.ndarray, new: np.ndarray, period: float) -> list[Rule]:
    splines = [regridding.by_spline(old, new, degree, period) for degree in _DEGREES]
    return [*splines, partial(regridding.by_fourier, shift=(new[0] - old[0]) / period)]


def _edges(points: np.ndarray) -> np.ndarray:
    padded = np.pad(points, 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def _shared_period(old: np.ndarray, new: np.ndarray) -> float | None:
    """The length of a periodic domain that both would divide evenly, if any."""
    pairs = [*product(_periods(old), _periods(new))]
    pairs = pairs[:1] if len(old) == len(new) else pairs  # one is the other, shifted
    ours, theirs = min(pairs, key=np.ptp, default=(0, 1))
    return ours if math.isclose(ours, theirs, rel_tol=1e-3) else None


def _periods(points: np.ndarray) -> list[float]:
    """The period of even points, and that if the last is the first again."""
    gaps = np.diff(points)
    is_even = len(gaps) and np.ptp(gaps) < 0.02 * gaps.mean()
    return [len(points) * gaps.mean(), gaps.sum()] if is_even else []


def _one_period(points: np.ndarray, period: float) -> np.ndarray:
    """The points without a last one that is the first again."""
    is_closed = len(points) > 1 and period - np.ptp(points) < np.diff(points).mean() / 2
    return points[:-1] if is_closed else points


def _spans(old: np.ndarray, new: np.ndarray) -> bool:
    if min(len(old), len(new)) < 2:
        return False
    for ours, theirs in (old, new), (-old[::-1], -new[::-1]):
        cell = max(ours[1] - ours[0], theirs[1] - theirs[0])
        if not -_GHOSTS * cell < ours[0] - theirs[0] < _SHORT * cell:
            return False
    return bool(0.5 < np.ptp(old) / np.ptp(new) < 2 or min(len(old), len(new)) < 4)


def _taking(order: np.ndarray) -> Option:
    if (order == np.arange(len(order))).all():
        return Option("the same")
    return Option("the same", lambda lines, _: lines[order])


def _ordered(
    order: np.ndarray, rule: Rule, ranks: np.ndarray, lines: np.ndarray, _: int
) -> np.ndarray:
    """Apply a rule between ascending points to points in any order."""
    return rule(lines[order], ranks.max() + 1)[ranks]
