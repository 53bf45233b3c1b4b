"""What every figure shares: colours, panels, and text that stays text."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbreak.records import Race

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_MODEL_COLOURS = ("#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933", "#000000")
LADDER_COLOURS = {"paper": "#777777", "tuned": "#0072B2"}
_COLUMNS = 3


def model_colours(races: Sequence[Race]) -> dict[str, str]:
    models = dict.fromkeys(model for race in races for model in race.runs)
    return {model: _MODEL_COLOURS[i % len(_MODEL_COLOURS)] for i, model in enumerate(models)}


def literal(text: str) -> str:
    """Matplotlib would read text between dollar signs as mathematics, and hide a label that starts with `_`."""
    return text.replace("$", r"\$").replace("_", "\N{ZERO WIDTH SPACE}_", 1 if text.startswith("_") else 0)


def panels(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(titles) == 4 else min(len(titles), _COLUMNS)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(max(6.4, 4.2 * columns), 3.7 * rows + 0.5), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1, title=literal(title)) for i, title in enumerate(titles)]
    for ax in axes:
        ax.grid(color="#e8e8e8")
        ax.set_axisbelow(True)
        ax.tick_params(axis="x", which="minor", labelbottom=False)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend(figure: Figure) -> None:
    """One legend under all panels, with each label once."""
    entries = {
        label: handle for ax in figure.axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    columns = max(2, int(figure.get_figwidth() / 2.4))
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns, frameon=False)
