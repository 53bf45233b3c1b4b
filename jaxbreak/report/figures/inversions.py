"""The figures of inversions: cost against error, and what was recovered."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxbreak.analysis.inversions import InverseAnalysis
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_COLUMNS = 4
_PANEL = 2.3  # inches


def figures(
    analyses: Sequence[InverseAnalysis], looks: style.Looks
) -> Iterator[tuple[str, Figure]]:
    if analyses:
        yield "inversions", work_precision(analyses, looks)
        yield "recovered", recovered(analyses)


def work_precision(analyses: Sequence[InverseAnalysis], looks: style.Looks) -> Figure:
    """The cost of an inversion against its error.

    A surrogate below a ladder's staircase pays off.
    """
    key = [
        *style.model_key(looks, ls=""),
        *style.ladder_key([analysis.inverse for analysis in analyses]),
        style.entry("prior's mean", **style.BASELINE),
    ]
    figure, axes = style.panels([one.label for one in analyses], key, height=2.9)
    for ax, analysis in zip(axes, analyses, strict=True):
        surrogates, fronts = analysis.inverse.surrogates("avg"), {}
        for name, ladder in analysis.inverse.ladders.items():
            front = [ladder.performances("avg")[i] for i in ladder.front("avg")]
            fronts[name] = [rung for rung in reversed(front) if not rung.is_baseline]
        shown = [*surrogates, *fronts["paper"], *fronts["tuned"]]
        across = LogAxis.of_errors([analysis.prior_error, *(m.nrmse for m in shown)])
        across.dress(ax, "x", "average error of the recovered input")
        LogAxis([m.solve_s for m in shown]).dress(ax, "y", "seconds per inversion")
        for name, front in fronts.items():
            errors, costs = across([r.nrmse for r in front]), [r.solve_s for r in front]
            ax.step(errors, costs, where="post", **style.LADDERS[name])
        for one in surrogates:
            ax.plot(across(one.nrmse), one.solve_s, **looks[one.name].line())
        ax.axvline(float(across(analysis.prior_error)), **style.BASELINE)
    return figure


def recovered(analyses: Sequence[InverseAnalysis]) -> Figure:
    """For each problem the truth, the prior's mean, and the answers of some methods."""
    pictures = [_pictures(analysis) for analysis in analyses]
    rows = [math.ceil(len(own) / _COLUMNS) for own in pictures]
    size = _COLUMNS * _PANEL, sum(rows) * (_PANEL + 0.4)
    figure = Figure(figsize=size, layout="constrained")
    for i, own in enumerate(pictures):
        true = analyses[i].measured.posed.true
        for j, (title, picture) in enumerate(own.items()):
            ax = figure.add_subplot(
                sum(rows), _COLUMNS, _COLUMNS * sum(rows[:i]) + j + 1
            )
            ax.set_title(style.literal(title, 30), fontsize=9)
            if true.ndim == 2:
                ax.imshow(picture.T, origin="lower", vmin=true.min(), vmax=true.max())
                ax.set(xticks=[], yticks=[])
            else:
                marker = "o" if len(true) <= 16 else ""
                ax.plot(true, color=style.GREY, ls=":", marker=marker, mfc="none")
                ax.plot(picture, color="black", marker=marker, ms=3)
    return figure


def _pictures(analysis: InverseAnalysis) -> dict[str, np.ndarray]:
    """The pictures of one problem, by title.

    They show the truth, the prior's mean, and what was recovered through the reference,
    each model's headline configuration and the rung that matches it.
    """
    measured = analysis.measured
    shown = {"reference": analysis.reference}
    for model in analysis.inverse.models:
        result = analysis.headline(model)
        shown[model] = measured.runs[result.inverse.checkpoint]
        name = result.rung or ""
        if measured.rungs.get(name, analysis.reference) is not analysis.reference:
            shown[name] = measured.rungs[name]
    return {
        f"{analysis.label}: true": measured.posed.true,
        "prior's mean": measured.posed.mean,
    } | {
        f"{name}, {one.pictured} iterations": one.picture for name, one in shown.items()
    }
