"""Error against the length of the rollout."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxbreak.analysis.ladders import persistence
from jaxbreak.analysis.results import Analysis
from jaxbreak.core import metrics
from jaxbreak.core.measurement import Errors
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis


def by_horizon(errors: Errors, given_frames: int) -> np.ndarray:
    """The average nRMSE of a rollout that stops at each analyses frame.

    The last is that of the whole rollout.
    """
    error, norm = (
        sums[:, given_frames:].cumsum(axis=1)
        for sums in (errors.squared_error, errors.squared_norm)
    )
    each = metrics.per_trajectory(
        Errors(squared_error=error.reshape(-1, 1), squared_norm=norm.reshape(-1, 1)), 0
    )
    return each.reshape(error.shape).mean(axis=0)


def figure(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    key = [*style.model_key(looks), style.entry("repeating frame 0", **style.FRAME_0)]
    result, axes = style.panels([analysis.label for analysis in analyses], key)
    for ax, analysis in zip(axes, analyses, strict=True):
        given = analysis.comparison.given_frames
        trivial = by_horizon(persistence(analysis.comparison).test, given)
        curves = {
            m: np.mean(
                [by_horizon(r.test, given) for r in analysis.final_runs(m, "avg")],
                axis=0,
            )
            for m in analysis.models
        }
        frames, up = (
            given + np.arange(len(trivial)),
            LogAxis.of_errors([trivial, *curves.values()]),
        )
        up.dress(ax, "y", "average nRMSE up to this frame")
        ax.plot(frames, up(trivial), **style.FRAME_0)
        stride = max(1, len(frames) // 8)
        for i, (model, curve) in enumerate(curves.items()):
            ax.plot(
                frames, up(curve), **looks[model].line(), markevery=(i % stride, stride)
            )
        ax.set_xlabel("frame")
        ax.xaxis.set_major_locator(
            MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
    return result
