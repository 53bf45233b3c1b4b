"""The sizes at which a search tries each family, and its first number of samples."""

from collections.abc import Sequence

from jaxbreak.core.layout import Layout
from jaxbreak.surrogates.gp import reduction

_OPERATOR = ("width", "depth"), [(4, 1), (8, 2), (16, 3), (32, 4)]
_SIZES: dict[str, tuple[Sequence[str], Sequence[Sequence[int]]]] = {
    "pod_mlp": (
        ("components", "modes", "width", "depth"),
        [
            (4, 8, 8, 2),
            (6, 12, 16, 2),
            (16, 32, 32, 3),
            (32, 64, 64, 3),
            (64, 128, 128, 3),
            (128, 256, 256, 3),
        ],
    ),
    "fno": _OPERATOR,
    "ffno": _OPERATOR,
    "unet": (("width", "depth"), [(4, 1), (8, 3), (16, 4)]),
    "hybrid unet": (("width", "depth"), [(4, 0), (8, 1), (16, 2)]),
    "coordinate_mlp": (("width", "depth"), [(16, 2), (32, 3), (64, 3), (128, 4)]),
    "transolver": (
        ("width", "depth", "heads", "slices"),
        [(16, 1, 2, 4), (32, 3, 4, 16), (64, 4, 4, 32)],
    ),
}


def sizes(family: str) -> list[dict[str, int]]:
    """The options of each size, cheapest first."""
    names, rows = _SIZES[family]
    return [dict(zip(names, row, strict=True)) for row in rows]


def fewest_samples(layout: Layout) -> int:
    """To start a learning curve with: two for each number that is given, or so."""
    numbers, fields = reduction.given_shapes(layout, 1)
    return 2 * (1 + min(max(3, sum(numbers.values())), 15) + 4 * bool(fields))
