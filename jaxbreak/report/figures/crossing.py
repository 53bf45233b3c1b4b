"""The paper's Fig. 1: total cost against the number of solves, for each model at its
largest budget.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis
from jaxbreak.report.scored import Scored

_MATCHED: dict[str, Any] = {"lw": 0.9, "ls": "--"}


def figure(scored: Sequence[Scored], looks: style.Looks) -> Figure:
    cases = [(s, ladder) for s in scored for ladder in style.LADDERS]
    key = [
        *style.model_key(looks),
        style.entry("its matched solver", color="#555555", **_MATCHED),
    ]
    result, axes = style.panels(
        [f"{s.race.label}: {ladder} ladder" for s, ladder in cases], key, columns=2
    )
    for ax, (s, ladder) in zip(axes, cases, strict=True):
        finals = [s.final(model, ladder, "avg") for model in s.race.runs]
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
