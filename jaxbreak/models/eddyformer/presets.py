"""EddyFormer's options, and its size and recipe at each scale."""

from typing import Any

from jaxtyping import PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Boundary, Layout, Scale
from jaxbreak.models.architecture import at_scale, require_2d
from jaxbreak.models.eddyformer.elements import Sampling
from jaxbreak.models.eddyformer.network import EddyFormer, Size
from jaxbreak.models.recipe import Recipe

_SIZES = {  # smoke, small, paper
    "width": (8, 16, 32),
    "hidden": (16, 32, 128),
    "depth": (1, 2, 10),
    "heads": (1, 2, 8),
    "head_width": (4, 8, 16),
    "sgs_nodes": (5, 9, 25),
    "les_nodes": (3, 5, 5),
    "sgs_modes": (4, 8, 24),
    "les_modes": (2, 4, 4),
    "window": (2, 2, 8),
}
# Along an axis, below the paper's scale: about as many as `small` has fine nodes.
_POINTS_PER_ELEMENT = 8


def build(
    *,
    grid: tuple[int, ...],
    channels: int,
    in_channels: int,
    history: int,
    boundary: Boundary,
    width: int,
    hidden: int,
    depth: int,
    heads: int,
    head_width: int,
    elements: int,
    sgs_nodes: int,
    les_nodes: int,
    sgs_modes: int,
    les_modes: int,
    window: int,
    repeated_edge: bool = False,
    key: PRNGKeyArray,
) -> EddyFormer:
    """`elements` is the count along each axis.

    A grid that is not periodic is taken to include both its ends.

    With `repeated_edge` the last row and column are taken for copies of the first, and
    never read. The breakeven paper's code does so on all four problems, although none
    of them has such copies.
    """
    if min(require_2d(grid)) < 2:
        raise InputError(
            "this model needs at least 2 points along each axis, and the grid is "
            f"{grid}; store more"
        )
    sampling: Sampling = (
        "closed_period"
        if repeated_edge
        else "period"
        if boundary == "periodic"
        else "interval"
    )
    mesh = elements, elements
    size = Size(
        width,
        hidden,
        depth,
        heads,
        head_width,
        mesh,
        sgs_nodes,
        les_nodes,
        sgs_modes,
        les_modes,
        window,
    )
    return EddyFormer(history * in_channels, channels, size, sampling, key=key)


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """`paper` is Appendix B, and the authors' code where that is silent."""
    size = at_scale(_SIZES, scale)
    if scale == "paper":
        recipe = Recipe.appendix_b(layout, batch_size=64).replace(
            predicts="frame",
            normalise=False,
            micro_batch=1,
            warm_up=0,
            weight_decay=1e-4,
            clip_norm=None,
        )
        return size | {"elements": 16}, recipe
    elements = max(2, max(layout.grid) // _POINTS_PER_ELEMENT)
    return size | {"elements": elements}, Recipe.for_layout(layout).replace(
        learning_rate=1e-2
    )
