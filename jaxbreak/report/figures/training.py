"""The training curves of the configurations that the verdicts speak of."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbreak.analysis.results import Analysis
from jaxbreak.core.measurement import CurvePoint
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

#: The field of a `CurvePoint` that each panel shows, and its label.
_PANELS = {"validation": "validation nRMSE", "loss": "training loss"}


def figure(analyses: Sequence[Analysis], looks: style.Looks) -> Figure | None:
    """A line for each model and seed. None if no curve was recorded."""
    panels = [
        (analysis.label, field, curves)
        for field in _PANELS
        for analysis in analyses
        if (curves := _curves(analysis, field))
    ]
    if not panels:
        return None
    titles = [f"{label}: {_PANELS[field]}" for label, field, _ in panels]
    drawn = {model: looks[model] for *_, curves in panels for model, _ in curves}
    figure, axes = style.panels(titles, style.model_key(drawn), height=2.1)
    for ax, (_, field, curves) in zip(axes, panels, strict=True):
        _draw(ax, curves, _PANELS[field], looks)
    return figure


def _curves(analysis: Analysis, field: str) -> list[tuple[str, np.ndarray]]:
    """Each run's model, and its rows of seconds and value."""
    return [
        (model, np.array(points))
        for model in analysis.models
        for run in analysis.headline_runs(model)
        if (points := _points(run.training.curve, field))
    ]


def _points(curve: Sequence[CurvePoint], field: str) -> list[tuple[float, float]]:
    """The recorded pairs of seconds and value. NaN becomes infinity, as diverged."""
    recorded = [(point.train_s, getattr(point, field)) for point in curve]
    return [
        (seconds, np.inf if np.isnan(value) else value)
        for seconds, value in recorded
        if value is not None
    ]


def _draw(
    ax: Axes, curves: Sequence[tuple[str, np.ndarray]], label: str, looks: style.Looks
) -> None:
    seconds, values = np.vstack([points for _, points in curves]).T
    across, up = LogAxis(seconds), LogAxis(values, "diverged")
    across.dress(ax, "x", "seconds of training")
    up.dress(ax, "y", label)
    for model, points in curves:
        ax.plot(across(points[:, 0]), up(points[:, 1]), **looks[model].line())
