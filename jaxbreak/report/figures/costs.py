"""Total cost against the number of solves: the cheapest method, and crossings."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from jaxbreak.analysis import performance
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.report import numbers
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_RUNG = "#d9d9d9"
_FREE = "#f4f4f4"
_MATCHED: dict[str, Any] = {"lw": 0.9, "ls": "--"}
_POINTS = 8  # the size of a region's label
_LUMINANCE = (0.3, 0.6, 0.1)  # of red, green and blue


class Cell(NamedTuple):
    """A rectangle of solves and errors in which one method is the cheapest.

    It spans `fewest` to `most` solves, and accepted errors from `tightest` to
    `loosest`.
    """

    fewest: float
    most: float
    tightest: float
    loosest: float


def regions(methods: Sequence[Performance]) -> dict[Performance, list[Cell]]:
    """The cells in which each method is the cheapest, from one solve up.

    A method's cells narrow as the accepted error grows, since more methods qualify.
    """
    cells = defaultdict(list)
    errors = sorted({method.nrmse for method in methods} | {math.inf})
    for tightest, loosest in itertools.pairwise(errors):
        fewest = 1.0
        while fewest < math.inf:
            past_the_tie = fewest * (1 + 1e-9)
            choice = performance.choose(methods, past_the_tie, tightest)
            most = max(choice.more.solves, past_the_tie) if choice.more else math.inf
            cells[choice.best].append(Cell(fewest, most, tightest, loosest))
            fewest = most
    return dict(cells)


def cheapest(analyses: Sequence[Analysis], looks: style.Looks) -> Figure | None:
    """A map of the cheapest method over the solves needed and the error accepted.

    It is drawn for the problems on which a surrogate is ever the cheapest.
    """
    labels, maps = [], []
    for analysis in analyses:
        won = regions(performance.front(analysis.methods("avg")))
        if any(method.budget_s is not None for method in won):
            labels.append(analysis.label)
            maps.append(won)
    if not maps:
        return None
    winners = {m.name for won in maps for m in won if m.budget_s is not None}
    shown = {model: look for model, look in looks.items() if model in winners}
    key = [
        style.entry("classical solver", color=_RUNG, lw=8),
        style.entry("free baseline", color=_FREE, lw=8),
        *style.model_key(shown, lw=8, mec="white"),
    ]
    figure, axes = style.panels(labels, key, height=3.1)
    for ax, won in zip(axes, maps, strict=True):
        last_switch = max(cell.fewest for cells in won.values() for cell in cells)
        most = max(1e6, 100 * last_switch)
        accuracies = [method.nrmse for method in won if method.nrmse > 0] or [1.0]
        errors = LogAxis([min(accuracies) / 2, max(accuracies) * 1.5])
        LogAxis([1, most]).dress(ax, "x", "number of solves N")
        errors.dress(ax, "y", "acceptable average nRMSE")
        ax.set_xlim(1, most)
        ax.grid(False)
        lower = Cell(1, 1, errors.low, errors.low)
        upper = Cell(most, most, errors.high, errors.high)
        for method, cells in won.items():
            visible = np.clip(cells, lower, upper)
            colour = _colour(method, looks)
            _fill(ax, visible, colour, is_outlined=method.budget_s is not None)
            if method.budget_s is not None:
                budget = numbers.duration(method.budget_s)
                names = f"{method.name}, {budget}", f"budget {budget}", budget
                _label(ax, visible, names, colour)
    return figure


def crossing(analyses: Sequence[Analysis], looks: style.Looks) -> Figure | None:
    """The paper's Fig. 1: total costs of each verdict's configuration and its match.

    It is drawn only for those that break even.
    """
    titles, panels = [], []
    for analysis in analyses:
        headlines = [analysis.headline(model) for model in analysis.models]
        for results in zip(*headlines, strict=True):
            if paying := [r for r in results if r.n_star < math.inf and not r.is_void]:
                ladder = style.ladder_name(results[0].ladder, [analysis])
                titles.append(f"{analysis.label}: {ladder}")
                panels.append(paying)
    if not panels:
        return None
    shown = {r.model: looks[r.model] for results in panels for r in results}
    matched = style.entry("its matched solver", color=style.GREY, **_MATCHED)
    figure, axes = style.panels(titles, [*style.model_key(shown), matched])
    for ax, paying in zip(axes, panels, strict=True):
        _totals(ax, paying, looks)
    return figure


def _colour(method: Performance, looks: style.Looks) -> str:
    if method.budget_s is not None:
        return looks[method.name].colour
    return _FREE if method.is_baseline else _RUNG


def _fill(ax: Axes, cells: np.ndarray, colour: str, is_outlined: bool) -> None:
    """Fill cells as one polygon, going up their left edges and down their right."""
    left, right = cells[:, :2].repeat(2, axis=0).T
    heights = cells[:, 2:].ravel()
    x = [*left, *right[::-1]]
    y = [*heights, *heights[::-1]]
    edge = "white" if is_outlined else colour
    ax.fill(x, y, facecolor=colour, edgecolor=edge, lw=0.7, zorder=1 + is_outlined)


def _label(ax: Axes, cells: np.ndarray, names: Sequence[str], colour: str) -> None:
    """Write the first name that fits, in the largest rectangle that holds it."""
    fewest, most, tightest, loosest = cells.T
    lower_left = np.column_stack([fewest, np.full_like(fewest, tightest[0])])
    upper_right = np.column_stack([most, loosest])
    pixels = ax.transData.transform(upper_right) - ax.transData.transform(lower_left)
    sizes = pixels * 72 / ax.figure.dpi
    ink = "black" if np.dot(to_rgb(colour), _LUMINANCE) > 0.47 else "white"
    for name in names:
        needed = 0.62 * _POINTS * len(name), 1.1 * _POINTS
        fits = (sizes >= needed).all(axis=1)
        if fits.any():
            largest = np.argmax(fits * sizes.prod(axis=1))
            x, y = np.sqrt(lower_left[largest] * upper_right[largest])
            text = style.literal(name)
            ax.text(x, y, text, ha="center", va="center", size=_POINTS, color=ink)
            return


def _totals(ax: Axes, results: Sequence[Result], looks: style.Looks) -> None:
    n_stars = [result.n_star for result in results]
    across = LogAxis([min(n_stars) / 10, max(n_stars) * 10])
    solves = np.geomspace(across.low, across.high, 80)
    totals = np.array([r.spent_s + r.inference_s * solves for r in results])
    across.dress(ax, "x", "number of solves N")
    LogAxis([totals.min() / 5, 3 * totals.max()]).dress(ax, "y", "total seconds")
    for result, total in zip(results, totals, strict=True):
        look = looks[result.model]
        ax.plot(solves, total, color=look.colour, lw=1.6)
        assert result.rung_s
        ax.plot(solves, result.rung_s * solves, color=look.colour, **_MATCHED)
        height = result.spent_s + result.inference_s * result.n_star
        marker: dict[str, Any] = look.line() | {"ms": 8, "mec": "white", "mew": 0.6}
        ax.plot(across(result.n_star), height, **marker, zorder=3)
