"""How errors are spread: along the rollout, and over the test trajectories."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxbreak.analysis.results import Analysis
from jaxbreak.core import metrics
from jaxbreak.core.measurement import Errors
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_COLUMNS = ("average case", "worst case", "worst / average")
_OFFSETS = {"model": -0.26, "paper": 0.0, "tuned": 0.26}  # within a model's row


class _Strip(NamedTuple):
    """One method's error on each test trajectory, drawn at height `y`.

    `matched` is the average or worst of them, by which a rung is matched.
    """

    y: float
    errors: np.ndarray
    matched: float
    look: dict[str, Any]


def by_horizon(errors: Errors, given_frames: int) -> np.ndarray:
    """The average nRMSE of a rollout that stops at each scored frame."""
    error = errors.squared_error[:, given_frames:].cumsum(axis=1)
    norm = errors.squared_norm[:, given_frames:].cumsum(axis=1)
    sums = Errors(squared_error=error.reshape(-1, 1), squared_norm=norm.reshape(-1, 1))
    return metrics.per_trajectory(sums, 0).reshape(error.shape).mean(axis=0)


def ratio(worst: float, average: float) -> float:
    """Divide the worst case by the average.

    If both are infinite the result is NaN, which is not drawn.
    """
    if average:
        return worst / average
    return math.inf if worst else 1.0


def has_rollout(analysis: Analysis) -> bool:
    """Whether the records hold the nRMSE at several frames of a rollout."""
    comparison = analysis.comparison
    scored = comparison.reference.test.squared_error.shape[1] - comparison.given_frames
    is_rolled_out = scored > 1 and not comparison.layout.is_steady
    return comparison.error == "nrmse" and is_rolled_out


def has_spread(analysis: Analysis) -> bool:
    """Whether a worst case can differ from the average."""
    return len(analysis.comparison.reference.test.squared_error) > 1


def rollout(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    """Error against the length of the rollout."""
    key = [*style.model_key(looks), style.baseline_key()]
    figure, axes = style.panels([analysis.label for analysis in analyses], key)
    for ax, analysis in zip(axes, analyses, strict=True):
        given = analysis.comparison.given_frames
        baselines = analysis.comparison.baselines
        free = np.min([by_horizon(one.test, given) for one in baselines], axis=0)
        curves = {}
        for model in analysis.models:
            seeds = analysis.final_runs(model, "avg")
            curves[model] = np.mean([by_horizon(r.test, given) for r in seeds], axis=0)

        frames = given + np.arange(len(free))
        up = LogAxis.of_errors([free, *curves.values()])
        up.dress(ax, "y", "average nRMSE up to this frame")
        ax.plot(frames, up(free), **style.BASELINE)
        stride = max(1, len(frames) // 8)
        for i, (model, curve) in enumerate(curves.items()):
            look = looks[model].line()
            ax.plot(frames, up(curve), **look, markevery=(i % stride, stride))
        ax.set_xlabel("frame")
        locator = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        ax.xaxis.set_major_locator(locator)
    return figure


def robustness(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    """The paper's Fig. 6: the worst case against the average, at the largest budget."""
    figure, rows = style.rows(
        [analysis.label for analysis in analyses],
        _COLUMNS,
        style.model_key(looks) + style.ladder_key(analyses),
        height=0.6 + 0.33 * len(looks),
        left=0.3 + 0.08 * min(16, max(map(len, looks))),
    )
    for axes, analysis in zip(rows, analyses, strict=True):
        _distributions(axes[:2], analysis, looks)
        _ratios(axes[2], analysis, looks)
        names = [style.literal(model, 16) for model in analysis.models]
        borders = np.arange(1, len(names)) - 0.5
        for ax in axes:
            ax.set_yticks(range(len(names)), names)
            ax.set_ylim(len(names) - 0.5, -0.5)
            ax.grid(False, axis="y")
            ax.hlines(borders, *ax.get_xlim(), color="#dddddd", lw=0.6)
    return figure


def _strips(analysis: Analysis, looks: style.Looks, case: Case) -> Iterator[_Strip]:
    given = analysis.comparison.given_frames
    for row, model in enumerate(analysis.models):
        seeds = analysis.final_runs(model, case)
        errors = np.hstack([metrics.per_trajectory(run.test, given) for run in seeds])
        nrmse = analysis.final(model, "tuned", case).nrmse
        yield _Strip(row + _OFFSETS["model"], errors, nrmse, looks[model].line(case))
        for name, ladder in analysis.ladders.items():
            rung = analysis.final(model, name, case).rung
            if rung is not None:
                errors = ladder.errors[ladder.rungs.index(rung)]
                nrmse = float(metrics.summarise(errors, case))
                yield _Strip(row + _OFFSETS[name], errors, nrmse, style.LADDERS[name])


def _distributions(
    axes: Sequence[Axes], analysis: Analysis, looks: style.Looks
) -> None:
    """For each case, draw each method's range of errors, quartiles and summary."""
    by_case = [list(_strips(analysis, looks, case)) for case in CASES]
    everything = [strip.errors for strips in by_case for strip in strips]
    across = LogAxis.of_errors(np.hstack(everything))
    for ax, strips in zip(axes, by_case, strict=True):
        across.dress(ax, "x", "nRMSE of a test trajectory")
        for y, errors, matched, look in strips:
            least, lower, upper, most = np.quantile(across(errors), [0, 0.25, 0.75, 1])
            ax.hlines(y, least, most, color=look["color"], lw=0.8)
            ax.hlines(y, lower, upper, color=look["color"], lw=4, alpha=0.45)
            ax.plot(across(matched), y, **look)


def _ratios(ax: Axes, analysis: Analysis, looks: style.Looks) -> None:
    points = []
    for row, model in enumerate(analysis.models):
        for ladder, look in style.LADDERS.items():
            worst = analysis.final(model, ladder, "worst")
            average = analysis.final(model, ladder, "avg")
            if not (worst.is_void or average.is_void):
                assert worst.speed_up is not None and average.speed_up is not None
                of_speed_up = ratio(worst.speed_up, average.speed_up)
                points.append((of_speed_up, row + _OFFSETS[ladder], look))
        of_error = ratio(worst.nrmse, average.nrmse)  # the same on both ladders
        points.append((of_error, row + _OFFSETS["model"], looks[model].line()))
    across = LogAxis([1, *(value for value, _, _ in points)], "∞", 1e6)
    across.dress(ax, "x", "of nRMSE (model), of speed-up (ladders)")
    ax.axvline(1, color="#777777", lw=0.8)
    for value, y, look in points:
        ax.plot(across(value), y, **look)
