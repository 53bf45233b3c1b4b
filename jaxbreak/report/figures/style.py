"""What every figure shares: colours, markers, panels, legends and escaped text."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from jaxbreak.analysis.results import Analysis
from jaxbreak.core.metrics import Case

#: Paul Tol's muted palette and some of his others, for colour-blind readers.
_COLOURS = (
    "#CC6677",
    "#332288",
    "#DDCC77",
    "#117733",
    "#88CCEE",
    "#44AA99",
    "#882255",
    "#999933",
    "#AA4499",
    "#EE7733",
    "#0077BB",
    "#CC3311",
    "#663333",
    "#009988",
    "#EE3377",
    "#225555",
)
_MARKERS = (*"osD^v<>PXph*dH8", (4, 1, 0), (6, 1, 0))  # all filled; the last are stars
BUILT_IN = (
    "ffno",
    "dpot",
    "eddyformer",
    "disco",
    "poseidon_t",
    "poseidon_b",
    "poseidon_l",
    "halfwalrus",
    "walrus",
    "learned_solver",
    "pod_mlp",
    "fno",
    "unet",
    "gp",
    "coordinate_mlp",
    "transolver",
)

LADDERS: dict[str, dict[str, Any]] = {
    "paper": {"color": "#999999", "marker": "x", "ms": 4.5, "lw": 1.2},
    "tuned": {"color": "#222222", "marker": ".", "ms": 6, "lw": 1.2},
}
BASELINE: dict[str, Any] = {"color": "black", "lw": 0.9, "ls": ":"}
CASE_NAMES = {"avg": "average", "worst": "worst"}
GREY = "#555555"
SHADE = "#eeeeee"
FASTER = "#e2f2e2"
RC: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "pdf.fonttype": 42,
    "text.usetex": False,
}

# Sizes are fixed, in inches. Matplotlib's layout engines would measure every label
# several times, which takes longer than drawing.
_WIDTH = 3.1
_LEFT = 0.9
_RIGHT = 0.2
_ABOVE = 0.5
_BELOW = 0.55
_KEY_ROW = 0.22


@dataclass(frozen=True)
class Look:
    colour: str
    marker: Any

    def line(self, case: Case = "avg") -> dict[str, Any]:
        """Matplotlib's keywords for a line. The worst case is dashed and hollow."""
        solid = {"color": self.colour, "marker": self.marker, "ms": 5, "lw": 1.2}
        return solid | {"ls": "--", "mfc": "white"} if case == "worst" else solid


Looks = Mapping[str, Look]


def looks(labels: Sequence[str], names: Mapping[str, str]) -> dict[str, Look]:
    """Give each model a colour and a marker.

    A built-in model has the same ones in every study, and the others take what is left.

    Args:
        names: The model behind each label, so that a renamed one keeps its look too.
    """
    slots = {label: BUILT_IN.index(label) for label in labels if label in BUILT_IN}
    for label in labels:
        if names.get(label) in BUILT_IN:
            slot = BUILT_IN.index(names[label])
            if slot not in slots.values():
                slots.setdefault(label, slot)
    free = (slot for slot in itertools.count() if slot not in slots.values())
    slots |= {label: next(free) for label in labels if label not in slots}
    return {label: _look(slots[label]) for label in labels}


def _look(slot: int) -> Look:
    return Look(_COLOURS[slot % len(_COLOURS)], _MARKERS[slot % len(_MARKERS)])


def literal(text: str, width: int | None = None) -> str:
    """Text that is drawn as it is written, on up to two lines of `width`."""
    if width:
        text = textwrap.fill(text, width, max_lines=2, placeholder="…")
    if text.startswith("_"):  # Matplotlib's legend would leave it out
        text = f"\N{ZERO WIDTH SPACE}{text}"
    return text.replace("$", r"\$")


def ladder_name(name: str, analyses: Sequence[Analysis]) -> str:
    """A ladder's label, which says if the tuned ladder was not in fact searched.

    A figure may be shown without its page, so it must say that itself.
    """
    searched = [analysis.comparison.searched for analysis in analyses]
    if name == "paper" or all(searched):
        return f"{name} ladder"
    return f"{name} ladder, if searched" if any(searched) else "ladder with no search"


def entry(label: str, **look: Any) -> Line2D:
    """An entry of a figure's legend, which this package calls its key."""
    return Line2D([], [], label=literal(label), **look)


def model_key(models: Looks, **changes: Any) -> list[Line2D]:
    return [entry(model, **look.line() | changes) for model, look in models.items()]


def case_key(cases: Sequence[Case], **changes: Any) -> list[Line2D]:
    look = Look(GREY, "o")
    return [
        entry(f"{CASE_NAMES[case]} case", **look.line(case) | changes) for case in cases
    ]


def ladder_key(analyses: Sequence[Analysis]) -> list[Line2D]:
    return [
        entry(ladder_name(name, analyses), **look) for name, look in LADDERS.items()
    ]


def baseline_key() -> Line2D:
    return entry("best free baseline", **BASELINE)


def faster_key() -> Line2D:
    return entry("faster than the solver", color=FASTER, lw=8)


def panels(
    titles: Sequence[str],
    key: Sequence[Artist],
    *,
    columns: int | None = None,
    narrow: bool = False,
    height: float = 2.5,
    left: float = _LEFT,
    right: float = _RIGHT,
    below: float = _BELOW,
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, row by row, below one key.

    Sizes are in inches, and margins are those of each panel.

    Args:
        narrow: Whether to stack the panels, at a width that a phone can show.
    """
    columns = columns or (2 if len(titles) == 4 else min(len(titles), 3))
    width = _WIDTH * (1.5 if columns == 1 else 1)
    if narrow:
        columns, width = 1, _WIDTH + _LEFT - left
    cell_width = left + width + right
    cell_height = _ABOVE + height + below
    grid_width = columns * cell_width
    grid_height = math.ceil(len(titles) / columns) * cell_height
    key_columns = _key_columns(key, grid_width)
    key_height = _KEY_ROW * math.ceil(len(key) / key_columns)
    figure = Figure(figsize=(grid_width, grid_height + key_height))
    to_fractions = figure.dpi_scale_trans + figure.transFigure.inverted()
    for i, title in enumerate(titles):
        row, column = divmod(i, columns)
        x = column * cell_width + left
        y = grid_height - (row + 1) * cell_height + below
        box = Bbox.from_bounds(x, y, width, height).transformed(to_fractions)
        ax = figure.add_axes(box.bounds)
        ax.set_title(literal(title, int(13.6 * width)), y=1)
        ax.xaxis.set_label_coords(0.5, (0.25 - below) / height)
        ax.yaxis.set_label_coords((0.2 - left) / width, 0.5)
        ax.grid(color="#e8e8e8")
        ax.set_axisbelow(True)
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(
        handles=key,
        loc="upper left",
        ncols=key_columns,
        frameon=False,
        borderaxespad=0.3,
        columnspacing=1.2,
    )
    return figure, list(figure.axes)


def rows(
    names: Sequence[str], columns: Sequence[str], key: Sequence[Artist], **sizes: Any
) -> tuple[Figure, list[list[Axes]]]:
    """`panels`, with a row of the same columns for each name."""
    count = len(columns)
    titles = [f"{name}: {column}" for name in names for column in columns]
    figure, axes = panels(titles, key, columns=count, **sizes)
    return figure, [axes[i : i + count] for i in range(0, len(axes), count)]


def _key_columns(key: Sequence[Artist], inches: float) -> int:
    longest = max((len(str(artist.get_label())) for artist in key), default=0)
    fitting = int(inches / (0.65 + 0.075 * longest))
    return max(1, min(len(key), fitting))
