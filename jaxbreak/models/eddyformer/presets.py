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
# The grid points along an element's edge, below the paper's scale. This is about the
# number of fine nodes at `small`.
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
    """Build an EddyFormer for a 2D problem.

    Choose it for turbulent flow, whose large eddies interact from afar and whose small
    ones interact locally. The coarse stream (LES) carries the former, and the fine
    stream (SGS) the latter.

    Args:
        grid: The points along each of the two axes.
        channels: The fields of the predicted frame.
        in_channels: The fields of each input frame, static ones included.
        history: The frames that the network sees.
        boundary: A grid that is not periodic is taken to include both its ends.
        width: The features at each node.
        hidden: The width inside each feed-forward network.
        depth: The number of blocks.
        heads: The attention heads.
        head_width: A head's features for each axis, an even number.
        elements: The spectral elements along each axis.
        sgs_nodes: The fine stream's nodes along one axis of an element.
        les_nodes: The coarse stream's nodes, from 3 to `sgs_nodes`.
        sgs_modes: The modes per element of the fine stream's convolution kernels.
        les_modes: The same for the coarse stream.
        window: Attention joins elements that are less than this many apart.
        repeated_edge: Take the last row and column for copies of the first, and never
            read them. The breakeven paper's code does so on all four problems, although
            none of them has such copies.
        key: Draws the initial weights.
    """
    if min(require_2d(grid)) < 2:
        raise InputError(
            "this model needs at least 2 points along each axis, and the grid is "
            f"{grid}; store more"
        )
    sampling: Sampling
    if repeated_edge:
        sampling = "closed_period"
    elif boundary == "periodic":
        sampling = "period"
    else:
        sampling = "interval"
    size = Size(
        width=width,
        hidden=hidden,
        depth=depth,
        heads=heads,
        head_width=head_width,
        mesh=(elements, elements),
        sgs_nodes=sgs_nodes,
        les_nodes=les_nodes,
        sgs_modes=sgs_modes,
        les_modes=les_modes,
        window=window,
    )
    return EddyFormer(history * in_channels, channels, size, sampling, key=key)


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """Return the size and recipe at a scale.

    `paper` is Appendix B, and the authors' code where that is silent.
    """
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
    recipe = Recipe.for_layout(layout).replace(learning_rate=1e-2)
    return size | {"elements": elements}, recipe
