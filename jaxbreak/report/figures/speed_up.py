"""Each model's speed-up over the solver that is as accurate, on both ladders."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.report import cells
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_OFFSETS = {"paper": -0.2, "tuned": 0.2}  # within a model's row
_NAME_WIDTH = 16  # characters


def figure(analyses: Sequence[Analysis], narrow: bool = False) -> Figure | None:
    """Draw the speed-ups of the configurations that the verdicts are about.

    It is None if all of them diverged or are no better than a free baseline.

    Args:
        narrow: Whether to stack the panels, for a phone.
    """
    shown = [
        analysis
        for analysis in analyses
        if not all(analysis.headline(m)[1].is_void for m in analysis.models)
    ]
    if not shown:
        return None
    longest = max(len(model) for one in shown for model in one.models)
    left = 0.3 + 0.08 * min(_NAME_WIDTH, longest)
    figure, axes = style.panels(
        [analysis.label for analysis in shown],
        [*style.ladder_key(shown), style.faster_key()],
        narrow=narrow,
        height=0.3 + 0.5 * max(len(one.models) for one in shown),
        left=left,
    )
    for ax, analysis in zip(axes, shown, strict=True):
        _draw(ax, analysis)
    return figure


def values(result: Result, field: str) -> tuple[float, float, float]:
    """A result's `speed_up` or `n_star`, and the ends of its interval.

    They are NaN if the model diverged or is no better than a free baseline.
    """
    if result.is_void:
        return np.nan, np.nan, np.nan
    value, low, high = (getattr(result, field + end) for end in ("", "_low", "_high"))
    return value, low, high


def _draw(ax: Axes, analysis: Analysis) -> None:
    rows = [analysis.headline(model) for model in analysis.models]
    spans = np.array([values(r, "speed_up") for row in rows for r in row])
    drawn = np.append(spans[spans > 0], 1)
    room = max(2, (drawn.max() / drawn.min()) ** 0.2)  # for the labels on the right
    across = LogAxis([drawn.min() / 1.5, drawn.max() * room])
    across.dress(ax, "x", "speed-up at equal accuracy")
    ax.axvspan(1, across.high, color=style.FASTER, lw=0, zorder=0)
    ax.axvline(1, color=style.GREY, lw=0.8)
    for y, row in enumerate(rows):
        if row[0].is_void:
            why = "diverged" if "diverged" in row[0].flags else "trivial"
            ax.text(across.low, y, f" {why}", va="center", color=style.GREY)
            continue
        for result in row:
            value, low, high = np.clip(values(result, "speed_up"), across.low, None)
            look, height = style.LADDERS[result.ladder], y + _OFFSETS[result.ladder]
            ax.hlines(height, low, high, color=look["color"], lw=1.2)
            ax.plot(value, height, **look | {"ms": 1.5 * look["ms"]})
            text = cells.speed_up(result, interval=False)
            ax.annotate(
                "≤" * ("coarsest_rung" in result.flags) + text,
                (max(value, high), height),
                xytext=(6, 0),
                textcoords="offset points",
                va="center",
                size=8.5,
            )
    names = [style.literal(model, _NAME_WIDTH) for model in analysis.models]
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(False, axis="y")
    borders = np.arange(1, len(names)) - 0.5
    ax.hlines(borders, *ax.get_xlim(), color="#dddddd", lw=0.6)
