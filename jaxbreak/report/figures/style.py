"""What every figure shares: colours, markers, panels, and text that stays text."""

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

from jaxbreak.core.metrics import Case

#: Paul Tol's muted palette, which colour-blind readers can tell apart.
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
)
_MARKERS = "osD^v<>PXph"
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
)

LADDERS: dict[str, dict[str, Any]] = {
    "paper": {"color": "#999999", "marker": "x", "ms": 4.5, "lw": 1.2},
    "tuned": {"color": "#222222", "marker": ".", "ms": 6, "lw": 1.2},
}
FRAME_0: dict[str, Any] = {"color": "black", "lw": 0.9, "ls": ":"}
CASE_NAMES = {"avg": "average", "worst": "worst"}
SHADE = "#eeeeee"
RC: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "pdf.fonttype": 42,
    "text.usetex": False,
}

# In inches. Matplotlib's layout engines would measure every label several times, which
# takes longer than drawing.
_WIDTH, _LEFT, _RIGHT, _ABOVE, _BELOW, _KEY_ROW = 3.1, 0.9, 0.2, 0.5, 0.55, 0.22


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str

    def line(self, case: Case = "avg") -> dict[str, Any]:
        """The average case is solid and filled, and the worst case dashed and
        hollow.
        """
        hollow = {"ls": "--", "mfc": "white"} if case == "worst" else {}
        return {
            "color": self.colour,
            "marker": self.marker,
            "ms": 5,
            "lw": 1.2,
        } | hollow


Looks = Mapping[str, Look]


def looks(labels: Sequence[str], names: Mapping[str, str]) -> dict[str, Look]:
    """A built-in model keeps its look, also under a label that `names` maps to it; the
    others take what is left.
    """
    slots = {label: BUILT_IN.index(label) for label in labels if label in BUILT_IN}
    for label in labels:
        if (
            names.get(label) in BUILT_IN
            and (slot := BUILT_IN.index(names[label])) not in slots.values()
        ):
            slots.setdefault(label, slot)
    free = (slot for slot in itertools.count() if slot not in slots.values())
    slots |= {label: next(free) for label in labels if label not in slots}
    return {
        m: Look(_COLOURS[slots[m] % len(_COLOURS)], _MARKERS[slots[m] % len(_MARKERS)])
        for m in labels
    }


def literal(text: str, width: int | None = None) -> str:
    """Matplotlib would read text between dollar signs as mathematics, and hide a label
    that starts with `_`.
    """
    text = textwrap.fill(text, width, max_lines=2, placeholder="…") if width else text
    return text.replace("$", r"\$").replace(
        "_", "\N{ZERO WIDTH SPACE}_", 1 if text.startswith("_") else 0
    )


def entry(label: str, **look: Any) -> Line2D:
    """A line of a figure's key."""
    return Line2D([], [], label=literal(label), **look)


def model_key(models: Looks, **changes: Any) -> list[Line2D]:
    return [entry(model, **look.line() | changes) for model, look in models.items()]


def case_key(cases: Sequence[Case], **changes: Any) -> list[Line2D]:
    return [
        entry(f"{CASE_NAMES[case]} case", **Look("#555555", "o").line(case) | changes)
        for case in cases
    ]


def panels(
    titles: Sequence[str],
    key: Sequence[Artist],
    *,
    columns: int | None = None,
    height: float = 2.5,
    left: float = _LEFT,
    right: float = _RIGHT,
    below: float = _BELOW,
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, row by row, below one key.

    Sizes are in inches, and margins are those of each panel.
    """
    columns = columns or (2 if len(titles) == 4 else min(len(titles), 3))
    width = _WIDTH * (1.5 if columns == 1 else 1)
    across, down = left + width + right, _ABOVE + height + below
    longest = max((len(str(artist.get_label())) for artist in key), default=0)
    key_columns = max(
        1, min(len(key), int(columns * across / (0.65 + 0.075 * longest)))
    )
    grid = math.ceil(len(titles) / columns) * down
    whole = columns * across, grid + _KEY_ROW * math.ceil(len(key) / key_columns)
    figure = Figure(figsize=whole)
    for i, title in enumerate(titles):
        x, y = i % columns * across + left, grid - (i // columns + 1) * down + below
        ax = figure.add_axes(
            (x / whole[0], y / whole[1], width / whole[0], height / whole[1])
        )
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
