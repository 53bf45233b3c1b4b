"""A figure of true and predicted fields."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure, SubFigure

from jaxbreak.analysis.results import Analysis
from jaxbreak.report.figures import style
from jaxbreak.report.figures.style import literal

_MOMENTS = ("frame 0", "middle frame", "last frame")
_COLUMNS = 6
_TILE, _HEADING, _CURVES = 2.05, 0.35, 2.6  # inches


def figure(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    """The first test trajectory of each problem, beside each model's rollout of it at
    the largest budget.
    """
    columns = min(_COLUMNS, max(4, 2 + 2 * len(looks)))
    rows = [
        math.ceil((2 + 2 * len(analysis.models)) / columns) for analysis in analyses
    ]
    curves = [analysis.comparison.snapshot.ndim == 2 for analysis in analyses]
    heights = [
        _HEADING + (_CURVES if flat else _TILE * n)
        for flat, n in zip(curves, rows, strict=True)
    ]
    result = Figure(figsize=(_TILE * columns, sum(heights)))
    parts = result.subfigures(len(analyses), 1, squeeze=False, height_ratios=heights)[
        :, 0
    ]
    for part, analysis, height, flat in zip(
        parts, analyses, heights, curves, strict=True
    ):
        comparison, top = analysis.comparison, 1 - _HEADING / height
        predicted = {
            model: analysis.final_runs(model, "avg")[0].snapshot
            for model in analysis.models
        }
        sliced = ", middle slice" if len(comparison.layout.grid) == 3 else ""
        part.suptitle(
            literal(f"{comparison.label}: {comparison.layout.channels[0]}{sliced}"),
            y=1 - 0.1 / height,
            size=11.5,
        )
        if flat:
            _curves(part, comparison.snapshot, predicted, looks, top)
        else:
            _images(part, comparison.snapshot, predicted, columns, top)
    return result


def _curves(
    part: SubFigure,
    true: np.ndarray,
    predicted: dict[str, np.ndarray],
    looks: style.Looks,
    top: float,
) -> None:
    margins = {
        "left": 0.07,
        "right": 0.84,
        "bottom": 0.05,
        "top": top - 0.1,
        "wspace": 0.06,
    }
    axes = part.subplots(1, len(true), sharey=True, gridspec_kw=margins)
    margin, stride = 0.15 * (np.ptp(true) or 1), max(1, true.shape[1] // 4)
    for i, ax in enumerate(axes):
        ax.plot(true[i], color="black", lw=2.5, label="true")
        for k, (model, snapshot) in enumerate(predicted.items()):
            look = looks[model].line() | {
                "lw": 1,
                "ms": 4,
                "markevery": (k % stride, stride),
            }
            ax.plot(snapshot[i], **look, label=literal(model, 12))
        ax.set_title(_MOMENTS[i], size=9.5, y=1)
        ax.set(xticks=[], ylim=(true.min() - margin, true.max() + margin))
    axes[-1].legend(
        frameon=False,
        fontsize=9,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        handlelength=1.2,
    )


def _images(
    part: SubFigure,
    true: np.ndarray,
    predicted: dict[str, np.ndarray],
    columns: int,
    top: float,
) -> None:
    first, last = ((frame.min(), frame.max()) for frame in (true[0], true[-1]))
    tiles = [
        ("frame 0", true[0], "viridis", first),
        ("true, last frame", true[-1], "viridis", last),
    ]
    for model, snapshot in predicted.items():
        error = snapshot[-1] - true[-1]
        limit = np.abs(error[np.isfinite(error)]).max(initial=1e-12)
        tiles += [
            (model, snapshot[-1], "viridis", last),
            (f"{model} − true", error, "RdBu_r", (-limit, limit)),
        ]
    width, height = 1 / columns, top / math.ceil(len(tiles) / columns)
    for i, (title, picture, colours, (low, high)) in enumerate(tiles):
        x, y = (i % columns + 0.16) * width, top - (i // columns + 1) * height
        ax = part.add_axes(
            (x, y + 0.18 * height, 0.68 * width, 0.65 * height),
            xticks=[],
            yticks=[],
            facecolor="#bbbbbb",
        )
        ax.imshow(
            picture.T,
            origin="lower",
            cmap=colours,
            vmin=low,
            vmax=high,
            interpolation="none",
        )
        ax.set_title(literal(title, 24), size=9.5, y=1, pad=4)
        bar = part.add_axes((x, y + 0.12 * height, 0.68 * width, 0.035 * height))
        bar.imshow(
            np.linspace(0, 1, 64)[None],
            cmap=colours,
            aspect="auto",
            interpolation="none",
        )
        bar.set_axis_off()
        for end, value in enumerate((low, high)):
            bar.text(
                end,
                -0.5,
                f"{value:.3g}",
                transform=bar.transAxes,
                ha=("left", "right")[end],
                va="top",
                size=8,
            )
