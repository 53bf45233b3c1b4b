"""Each channel's own error, which nRMSE hides when channels differ in size."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from jaxbreak.analysis.results import Analysis
from jaxbreak.core import metrics
from jaxbreak.core.measurement import Measurement
from jaxbreak.report import numbers
from jaxbreak.report.tables import Table

_HIDDEN = 10  # a channel is named if its error is this many times the nRMSE


def table(analysis: Analysis) -> list[Table]:
    """Each model at its largest budget, and under it the rung that it matches."""
    rungs = {rung.name: rung for rung in analysis.comparison.rungs}
    rows = []
    for model in analysis.models:
        methods: dict[str, Sequence[Measurement]] = {
            model: analysis.final_runs(model, "avg")
        }
        if (match := analysis.final(model, "tuned", "avg").rung) in rungs:
            methods[f"its match, {match}"] = [rungs[match]]
        for name, measured in methods.items():
            if errors := _averages(analysis, measured):
                rows.append([name, *map(_cell, errors.values())])
    header = ["Method", *analysis.comparison.layout.channels]
    title = f"{analysis.label}: average nRMSE of each channel"
    return [Table(title, header, rows)] if rows else []


def hidden(analysis: Analysis, model: str) -> str:
    """The errors of those channels that are far above the model's nRMSE, if any."""
    if analysis.comparison.error != "nrmse":
        return ""
    errors = _averages(analysis, analysis.final_runs(model, "avg"))
    return " and ".join(
        f"{numbers.error(error)} in {channel}"
        for channel, error in errors.items()
        if error > _HIDDEN * _overall(analysis, model)
    )


def warnings(analysis: Analysis) -> list[str]:
    """Warn of each model whose nRMSE hides a much larger error in some channel."""
    return [
        f"On {analysis.label}, {model}'s nRMSE of "
        f"{numbers.error(_overall(analysis, model))} hides an error of {errors}. "
        "Larger channels outweigh smaller ones; to hold each to the error, set "
        'error = "worst_channel".'
        for model in analysis.models
        if (errors := hidden(analysis, model))
    ]


def _overall(analysis: Analysis, model: str) -> float:
    runs, given = analysis.final_runs(model, "avg"), analysis.comparison.given_frames
    return fmean(metrics.overall(run.test, "avg", given) for run in runs)


def _averages(analysis: Analysis, seeds: Sequence[Measurement]) -> dict[str, float]:
    """Each channel's error, averaged over trajectories and seeds.

    It is empty for a single channel, and for records without errors by channel.
    """
    errors = [one.test.by_channel for one in seeds]
    recorded = [one for one in errors if one is not None]
    if len(recorded) < len(errors):
        return {}
    means = np.concatenate(recorded).mean(axis=0).tolist()
    return dict(zip(analysis.comparison.layout.channels, means, strict=True))


def _cell(error: float) -> str:
    return "undefined" if np.isnan(error) else numbers.error(error)
