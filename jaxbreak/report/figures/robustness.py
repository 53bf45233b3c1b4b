"""The paper's Fig. 6: the worst case against the average one, for each model at its
largest budget.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbreak.analysis.results import Analysis
from jaxbreak.core import metrics
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_COLUMNS = ("average case", "worst case", "worst / average")
# Of the model, and of the `paper` and `tuned` ladders, within a model's row.
_OFFSETS = (-0.26, 0.0, 0.26)


def ratio(worst: float, average: float) -> float:
    """NaN, which is not drawn, if both are infinite: that says nothing about
    robustness.
    """
    return worst / average if average else math.inf if worst else 1.0


def figure(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    key = style.model_key(looks) + [
        style.entry(f"{name} ladder", **look) for name, look in style.LADDERS.items()
    ]
    result, axes = style.panels(
        [f"{analysis.label}: {column}" for analysis in analyses for column in _COLUMNS],
        key,
        columns=3,
        height=0.6 + 0.33 * len(looks),
        left=0.3 + 0.08 * min(16, max(map(len, looks))),
    )
    for i, analysis in enumerate(analyses):
        _distributions(axes[3 * i : 3 * i + 2], analysis, looks)
        _ratios(axes[3 * i + 2], analysis, looks)
        for ax in axes[3 * i : 3 * i + 3]:
            ax.set_yticks(
                range(len(analysis.models)),
                [style.literal(model, 16) for model in analysis.models],
            )
            ax.set_ylim(len(analysis.models) - 0.5, -0.5)
            ax.grid(False, axis="y")
            ax.hlines(
                np.arange(1, len(analysis.models)) - 0.5,
                *ax.get_xlim(),
                color="#dddddd",
                lw=0.6,
            )
    return result


def _distributions(
    axes: Sequence[Axes], analysis: Analysis, looks: style.Looks
) -> None:
    """Over test trajectories: the range, the middle half, and a marker at the value
    that was matched.
    """
    both = analysis.ladders.values()
    strips: list[tuple[Axes, float, np.ndarray, float, dict[str, Any]]] = []
    for ax, case in zip(axes, metrics.CASES, strict=True):
        for row, model in enumerate(analysis.models):
            errors = np.hstack(
                [
                    metrics.per_trajectory(r.test, analysis.comparison.given_frames)
                    for r in analysis.final_runs(model, case)
                ]
            )
            strips.append(
                (
                    ax,
                    row + _OFFSETS[0],
                    errors,
                    analysis.final(model, "tuned", case).nrmse,
                    looks[model].line(case),
                )
            )
            for ladder, offset in zip(both, _OFFSETS[1:], strict=True):
                if (rung := analysis.final(model, ladder.name, case).rung) is not None:
                    errors = ladder.errors[ladder.rungs.index(rung)]
                    matched = float(metrics.summarise(errors, case))
                    strips.append(
                        (ax, row + offset, errors, matched, style.LADDERS[ladder.name])
                    )
    across = LogAxis.of_errors(np.hstack([strip[2] for strip in strips]))
    for ax in axes:
        across.dress(ax, "x", "nRMSE of a test trajectory")
    for ax, y, errors, matched, look in strips:
        least, lower, upper, most = np.quantile(across(errors), [0, 0.25, 0.75, 1])
        ax.plot([least, most], [y, y], color=look["color"], lw=0.8)
        ax.plot(
            [lower, upper],
            [y, y],
            color=look["color"],
            lw=4,
            alpha=0.45,
            solid_capstyle="butt",
        )
        ax.plot(across(matched), y, **look)


def _ratios(ax: Axes, analysis: Analysis, looks: style.Looks) -> None:
    points = []
    for row, model in enumerate(analysis.models):
        for (ladder, look), offset in zip(
            style.LADDERS.items(), _OFFSETS[1:], strict=True
        ):
            worst, average = (
                analysis.final(model, ladder, "worst"),
                analysis.final(model, ladder, "avg"),
            )
            points.append((ratio(worst.n_star, average.n_star), row + offset, look))
        points.append(
            (ratio(worst.nrmse, average.nrmse), row + _OFFSETS[0], looks[model].line())
        )
    across = LogAxis([1, *(value for value, _, _ in points)], "∞", 1e6)
    across.dress(ax, "x", "ratio of nRMSE (model), of N* (ladders)")
    ax.axvline(1, color="#777777", lw=0.8)
    for value, y, look in points:
        ax.plot(across(value), y, **look)
