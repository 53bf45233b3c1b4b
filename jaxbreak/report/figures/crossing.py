"""The paper's Fig. 1: total cost against the number of solves, for each model at its
largest budget.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxbreak.analysis.results import Analysis
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_MATCHED: dict[str, Any] = {"lw": 0.9, "ls": "--"}


def figure(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    cases = [(analysis, ladder) for analysis in analyses for ladder in style.LADDERS]
    key = [
        *style.model_key(looks),
        style.entry("its matched solver", color="#555555", **_MATCHED),
    ]
    result, axes = style.panels(
        [f"{analysis.label}: {ladder} ladder" for analysis, ladder in cases],
        key,
        columns=2,
    )
    for ax, (analysis, ladder) in zip(axes, cases, strict=True):
        finals = [analysis.final(model, ladder, "avg") for model in analysis.models]
        marks = np.array([(r.n_star, r.spent_s / r.inference_s) for r in finals])
        across = LogAxis(
            [marks.min() / 10, marks[np.isfinite(marks)].max() * 5, *marks[:, 0]]
        )
        solves = np.geomspace(across.low, across.high, 80)
        totals = np.array([r.spent_s + r.inference_s * solves for r in finals])
        across.dress(ax, "x", "number of solves N")
        LogAxis([totals.min() / 5, totals.max()]).dress(ax, "y", "total seconds")
        for r, total in zip(finals, totals, strict=True):
            look = looks[r.model]
            ax.plot(solves, total, color=look.colour, lw=1.6)
            if r.rung_s:
                ax.plot(solves, r.rung_s * solves, color=look.colour, **_MATCHED)
            height = (
                r.spent_s + r.inference_s * r.n_star
                if math.isfinite(r.n_star)
                else total[-1]
            )
            ax.plot(
                across(r.n_star),
                height,
                look.marker,
                color=look.colour,
                ms=8,
                mec="white",
                mew=0.6,
                zorder=3,
            )
    return result
