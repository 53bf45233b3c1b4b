"""The learning curve of each family that a search has trained."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxbreak.analysis.results import Analysis
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis


def figure(analyses: Sequence[Analysis]) -> Figure | None:
    """A panel for each search. None if none has trained anything."""
    panels = [
        (analysis.label, evidence.error, curves)
        for analysis in analyses
        for evidence in analysis.comparison.evidence.values()
        if (curves := {f.name: np.array(f.curve) for f in evidence.families if f.curve})
    ]
    if not panels:
        return None
    names = list(dict.fromkeys(name for *_, curves in panels for name in curves))
    looks = style.looks(names, dict(zip(names, names, strict=True)))
    figure, axes = style.panels([label for label, *_ in panels], style.model_key(looks))
    for ax, (_, error, curves) in zip(axes, panels, strict=True):
        _, seconds, errors = np.vstack(list(curves.values())).T
        across, up = LogAxis(seconds), LogAxis.of_errors([*errors, error])
        across.dress(ax, "x", "seconds of data and training")
        up.dress(ax, "y", "validation error")
        ax.axhline(error, color=style.GREY, ls="--", lw=1)
        for name, points in curves.items():
            ax.plot(across(points[:, 1]), up(points[:, 2]), **looks[name].line())
    return figure
