"""The work-precision diagram of the ladders, and the time that each rung saves."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbreak.analysis.ladders import MeasuredLadder, baseline_error, reference_error
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_BELOW_REFERENCE = "#f6f1e4"


def work_precision(
    analyses: Sequence[Analysis], looks: style.Looks, narrow: bool = False
) -> Figure:
    """Cost against error. A surrogate below a ladder's staircase breaks even.

    Args:
        narrow: Whether to stack the panels, for a phone.
    """
    key = [
        *style.model_key(looks, ls=""),
        *style.ladder_key(analyses),
        style.baseline_key(),
        style.entry("a surrogate pays off", color=style.FASTER, lw=8),
    ]
    if any(_only_on_front(analysis) for analysis in analyses):
        hollow = {"color": style.GREY, "marker": "o", "mfc": "none", "ms": 5, "ls": ""}
        key.append(style.entry("other configurations", **hollow))
    if any(_floor(analysis) for analysis in analyses):
        key.append(style.entry("below reference's error", color=_BELOW_REFERENCE, lw=8))
    titles = [analysis.label for analysis in analyses]
    figure, axes = style.panels(titles, key, narrow=narrow, height=2.9)
    for ax, analysis in zip(axes, analyses, strict=True):
        paper, tuned = analysis.ladders.values()
        free = baseline_error(analysis.comparison, "avg")
        rungs = [rung for rung in tuned.performances("avg") if not rung.is_baseline]
        surrogates = analysis.reported("avg")
        across = _error_axis(analysis)
        across.dress(ax, "x", "error (average nRMSE)")
        up = LogAxis([method.solve_s for method in rungs + surrogates])
        up.dress(ax, "y", "seconds per solve")

        for ladder, end in ((paper, across.high), (tuned, float(across(free)))):
            x, y = _staircase(across, ladder, end)
            look: dict[str, Any] = style.LADDERS[ladder.name] | {"marker": ""}
            ax.step(x, y, where="post", **look)
        x = np.maximum(x, across.low)
        ax.fill_between(x, y, up.low, step="post", color=style.FASTER, lw=0, zorder=0)
        for name, look in style.LADDERS.items():
            own = [r for r in rungs if (r.name in paper.rungs) == (name == "paper")]
            ax.plot(*_places(across, own), ls="", **look)
        ax.axvline(float(across(free)), **style.BASELINE)
        if floor := _floor(analysis):
            ax.axvspan(across.low, floor, color=_BELOW_REFERENCE, lw=0, zorder=0)
        _surrogates(ax, across, analysis, looks)
    return figure


def _error_axis(analysis: Analysis) -> LogAxis:
    """An axis for the surrogates, and for the rungs that beat the free baselines."""
    free = baseline_error(analysis.comparison, "avg")
    rungs = analysis.ladders["tuned"].performances("avg")
    useful = [rung for rung in rungs if rung.nrmse <= free and not rung.is_baseline]
    shown = useful + analysis.reported("avg")
    return LogAxis.of_errors([free, *(method.nrmse for method in shown)])


def _floor(analysis: Analysis) -> float | None:
    """The reference's own error, if it lies on the axis."""
    floor = reference_error(analysis.comparison, "avg") or 0
    return floor if _error_axis(analysis).low < floor < math.inf else None


def savings(analyses: Sequence[Analysis]) -> Figure:
    """The paper's Fig. 5: the share of the reference's time that each rung saves."""
    titles = [analysis.label for analysis in analyses]
    figure, axes = style.panels(titles, style.ladder_key(analyses))
    for ax, analysis in zip(axes, analyses, strict=True):
        fronts = {name: _front(ladder) for name, ladder in analysis.ladders.items()}
        errors = [rung.nrmse for front in fronts.values() for rung in front]
        across = LogAxis.of_errors(errors)
        across.dress(ax, "x", "average nRMSE")
        for name, front in fronts.items():
            x, costs = _places(across, front)
            saved = 100 * (1 - costs / analysis.comparison.reference.solve_s)
            ax.plot(x, saved, **style.LADDERS[name])
        ax.set_ylabel("time saved, % of the reference's")
        ax.set(ylim=(-4, 104), yticks=range(0, 101, 25))
    return figure


def _front(ladder: MeasuredLadder) -> list[Performance]:
    """The rungs on a ladder's average-case front, the most accurate first."""
    rungs = ladder.performances("avg")
    return [rungs[i] for i in reversed(ladder.front("avg"))]


def _places(
    across: LogAxis, methods: Sequence[Performance]
) -> tuple[np.ndarray, np.ndarray]:
    errors = [method.nrmse for method in methods]
    return across(errors), np.array([method.solve_s for method in methods])


def _staircase(
    across: LogAxis, ladder: MeasuredLadder, end: float
) -> tuple[np.ndarray, np.ndarray]:
    """The cost of the matched solver, for every error up to `end`."""
    solvers = [rung for rung in _front(ladder) if not rung.is_baseline]
    steps = [rung for rung in solvers if across(rung.nrmse) <= end]
    x, y = _places(across, steps)
    return (np.append(x, end), np.append(y, y[-1])) if steps else (x, y)


def _only_on_front(analysis: Analysis) -> list[Performance]:
    """The reported configurations that did not win their budget's sweep."""
    optima = {
        surrogate
        for model in analysis.models
        for surrogate in analysis.trained.optima(model, "avg")
    }
    return [one for one in analysis.reported("avg") if one not in optima]


def _surrogates(
    ax: Axes, across: LogAxis, analysis: Analysis, looks: style.Looks
) -> None:
    others = _only_on_front(analysis)
    for model in analysis.models:
        look = looks[model]
        optima = analysis.trained.optima(model, "avg")
        sizes = np.linspace(60, 18, len(optima))[::-1]
        area = {one.budget_s: size for one, size in zip(optima, sizes, strict=True)}
        own = [surrogate for surrogate in others if surrogate.name == model]
        for shown, face, edge, width in (
            (own, "none", look.colour, 0.9),
            (optima, look.colour, "white", 0.5),
        ):
            ax.scatter(
                *_places(across, shown),
                s=[area[surrogate.budget_s] for surrogate in shown],
                marker=look.marker,
                facecolors=face,
                edgecolors=edge,
                linewidths=width,
                zorder=3,
            )
