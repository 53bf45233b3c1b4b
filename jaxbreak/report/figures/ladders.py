"""Figures of the ladders: the work-precision diagram, and the time that each rung
saves.
"""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxbreak.analysis.ladders import persistence_error, reference_error
from jaxbreak.analysis.results import Analysis
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_BELOW_REFERENCE = "#f6f1e4"


def work_precision(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    """Cost against error.

    Each staircase is the cost of the matched rung; a surrogate below it breaks even.
    """
    key = [
        *style.model_key(looks, ls=""),
        *_ladder_key(),
        style.entry("repeating frame 0", **style.FRAME_0),
    ]
    if any(analysis.comparison.refined for analysis in analyses):
        key.append(style.entry("below reference's error", color=_BELOW_REFERENCE, lw=8))
    figure, axes = style.panels(
        [analysis.label for analysis in analyses], key, height=2.9
    )
    for ax, analysis in zip(axes, analyses, strict=True):
        paper, tuned = analysis.ladders.values()
        errors, trivial = (
            tuned.errors.mean(axis=1),
            persistence_error(analysis.comparison, "avg"),
        )
        across = LogAxis.of_errors(
            [
                *errors[errors <= trivial],
                *(r.nrmse for r in analysis.results if r.case == "avg"),
            ]
        )
        across.dress(ax, "x", "average nRMSE")
        LogAxis(
            [*tuned.costs[tuned.costs > 0], *(r.inference_s for r in analysis.results)]
        ).dress(ax, "y", "seconds per trajectory")
        for ladder in (paper, tuned):
            x, y, look = (
                across(ladder.errors.mean(axis=1)),
                ladder.costs,
                style.LADDERS[ladder.name],
            )
            if front := [
                i
                for i in reversed(ladder.front("avg"))
                if y[i] > 0 and x[i] < across.high
            ]:
                end = (
                    across.high
                    if ladder is paper
                    else max(float(across(trivial)), x[front[-1]])
                )
                ax.step(
                    [*x[front], end],
                    y[[*front, front[-1]]],
                    where="post",
                    color=look["color"],
                    lw=look["lw"],
                )
            own = [
                i
                for i, name in enumerate(ladder.rungs)
                if y[i] and (ladder is paper or name not in paper.rungs)
            ]
            ax.plot(x[own], y[own], ls="", **look)
        ax.axvline(float(across(trivial)), **style.FRAME_0)
        if (
            across.low
            < (floor := reference_error(analysis.comparison, "avg") or 0)
            < math.inf
        ):
            ax.axvspan(across.low, floor, color=_BELOW_REFERENCE, lw=0, zorder=0)
        for model in analysis.models:
            x, y = np.array(
                [
                    (r.nrmse, r.inference_s)
                    for r in analysis.curve(model, "tuned", "avg")
                ]
            ).T
            sizes, colour, marker = (
                60 * np.linspace(1, 0.3, len(x))[::-1],
                looks[model].colour,
                looks[model].marker,
            )
            ax.scatter(
                across(x),
                y,
                sizes,
                colour,
                marker=marker,
                edgecolors="white",
                linewidths=0.5,
                zorder=3,
            )
    return figure


def savings(analyses: Sequence[Analysis]) -> Figure:
    """The paper's Fig. 5: the share of the reference's time that each rung of a Pareto
    front saves.
    """
    figure, axes = style.panels(
        [analysis.label for analysis in analyses], _ladder_key()
    )
    for ax, analysis in zip(axes, analyses, strict=True):
        fronts = {
            ladder.name: np.array(
                [
                    (ladder.errors[i].mean(), ladder.costs[i])
                    for i in ladder.front("avg")
                ]
            ).T
            for ladder in analysis.ladders.values()
        }
        across = LogAxis.of_errors(np.hstack(list(fronts.values()))[0])
        across.dress(ax, "x", "average nRMSE")
        for name, (errors, costs) in fronts.items():
            ax.plot(
                across(errors),
                100 * (1 - costs / analysis.comparison.reference.solve_s),
                **style.LADDERS[name],
            )
        ax.set(
            ylabel="time saved, % of the reference's",
            ylim=(-4, 104),
            yticks=range(0, 101, 25),
        )
    return figure


def _ladder_key() -> list[Line2D]:
    return [
        style.entry(f"{name} ladder", **look) for name, look in style.LADDERS.items()
    ]
