"""Total cost against the number of solves: who is cheapest, and where costs cross."""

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
from jaxbreak.core import task
from jaxbreak.report import numbers
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_RUNG = "#d9d9d9"
_FREE = "#f4f4f4"
_MATCHED: dict[str, Any] = {"lw": 0.9, "ls": "--"}
_POINTS = 8  # the size of a region's label
_LUMINANCE = (0.3, 0.6, 0.1)  # of red, green and blue


class Cell(NamedTuple):
    """A rectangle of solves and errors in which one method is the cheapest."""

    fewest: float
    most: float
    tightest: float
    loosest: float


def regions(methods: Sequence[Performance]) -> dict[Performance, list[Cell]]:
    """Where each method wins, from one solve up.

    Its cells narrow as the error loosens and admits more rivals.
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


def cheapest(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    """A map of the cheapest method over the solves needed and the error accepted."""
    maps = [regions(performance.front(one.methods("avg"))) for one in analyses]
    winners = {m.name for won in maps for m in won if m.budget_s is not None}
    shown = {model: look for model, look in looks.items() if model in winners}
    key = [
        style.entry("classical solver", color=_RUNG, lw=8),
        style.entry("free baseline", color=_FREE, lw=8),
        *style.model_key(shown, lw=8, mec="white"),
    ]
    figure, axes = style.panels([one.label for one in analyses], key, height=3.1)
    for ax, analysis, won in zip(axes, analyses, maps, strict=True):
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
            _fill(ax, visible, colour)
            _label(ax, visible, _names(method, analysis), colour)
    return figure


def crossing(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    """The paper's Fig. 1, for the configuration that each model's verdict is about."""
    titles, panels = [], []
    for analysis in analyses:
        headlines = [analysis.headline(model) for model in analysis.models]
        for results in zip(*headlines, strict=True):
            ladder = style.ladder_name(results[0].ladder, [analysis])
            titles.append(f"{analysis.label}: {ladder}")
            panels.append(results)
    matched = style.entry("its matched solver", color=style.GREY, **_MATCHED)
    figure, axes = style.panels(titles, [*style.model_key(looks), matched], columns=2)
    for ax, results in zip(axes, panels, strict=True):
        _totals(ax, results, looks)
    return figure


def _colour(method: Performance, looks: style.Looks) -> str:
    if method.budget_s is not None:
        return looks[method.name].colour
    return _FREE if method.is_baseline else _RUNG


def _names(method: Performance, analysis: Analysis) -> list[str]:
    """Ways to write a method's name, widest first."""
    if method.is_baseline:
        return [task.describe(method.name, analysis.comparison.given_frames)]
    if method.budget_s is None:
        return [method.name]
    budget = numbers.duration(method.budget_s)
    return [f"{method.name}, {budget}", f"{method.name}\n{budget}", budget]


def _fill(ax: Axes, cells: np.ndarray, colour: str) -> None:
    """One outline, up the cells' left edges and down their right ones."""
    left, right = cells[:, :2].repeat(2, axis=0).T
    heights = cells[:, 2:].ravel()
    x = [*left, *right[::-1]]
    y = [*heights, *heights[::-1]]
    ax.fill(x, y, facecolor=colour, edgecolor="white", lw=0.9)


def _label(ax: Axes, cells: np.ndarray, names: Sequence[str], colour: str) -> None:
    """Write the first name that fits, in the largest rectangle that holds it."""
    fewest, most, tightest, loosest = cells.T
    lower_left = np.column_stack([fewest, np.full_like(fewest, tightest[0])])
    upper_right = np.column_stack([most, loosest])
    pixels = ax.transData.transform(upper_right) - ax.transData.transform(lower_left)
    sizes = pixels * 72 / ax.figure.dpi
    ink = "black" if np.dot(to_rgb(colour), _LUMINANCE) > 0.47 else "white"
    for name in names:
        lines = name.split("\n")
        needed = 0.62 * _POINTS * max(map(len, lines)), 1.1 * _POINTS * len(lines)
        fits = (sizes >= needed).all(axis=1)
        if fits.any():
            largest = np.argmax(fits * sizes.prod(axis=1))
            x, y = np.sqrt(lower_left[largest] * upper_right[largest])
            text = style.literal(name)
            ax.text(x, y, text, ha="center", va="center", size=_POINTS, color=ink)
            return


def _totals(ax: Axes, results: Sequence[Result], looks: style.Looks) -> None:
    n_stars = [result.n_star for result in results]
    bends = [result.spent_s / result.inference_s for result in results]
    finite = list(filter(math.isfinite, n_stars + bends))
    across = LogAxis([min(finite) / 10, max(finite) * 5, *n_stars])
    solves = np.geomspace(across.low, across.high, 80)
    totals = np.array([r.spent_s + r.inference_s * solves for r in results])
    across.dress(ax, "x", "number of solves N")
    LogAxis([totals.min() / 5, totals.max()]).dress(ax, "y", "total seconds")
    for result, total in zip(results, totals, strict=True):
        look = looks[result.model]
        ax.plot(solves, total, color=look.colour, lw=1.6)
        if result.rung_s:
            ax.plot(solves, result.rung_s * solves, color=look.colour, **_MATCHED)
        height = result.spent_s + result.inference_s * min(result.n_star, across.high)
        marker: dict[str, Any] = look.line() | {"ms": 8, "mec": "white", "mew": 0.6}
        ax.plot(across(result.n_star), height, **marker, zorder=3)
