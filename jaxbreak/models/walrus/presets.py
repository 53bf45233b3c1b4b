"""HalfWalrus and Walrus as built-in models: their options, sizes and recipes."""

import math
from functools import partial
from typing import Any

from jaxtyping import PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import MASK, Boundary, Layout, Scale
from jaxbreak.models.architecture import (
    Architecture,
    Foundation,
    require_2d,
    require_rate,
)
from jaxbreak.models.recipe import Recipe, by_benchmark
from jaxbreak.models.walrus.axes import patch_for
from jaxbreak.models.walrus.forecaster import WalrusForecaster
from jaxbreak.models.walrus.network import Walrus
from jaxbreak.models.walrus.transfer import size, transfer

_SMOKE = {"width": 16, "depth": 1, "heads": 1, "mlp_width": 32, "stem_width": 8}
_SMALL = {"width": 32, "depth": 2, "heads": 2, "mlp_width": 128, "stem_width": 16}
_HALF = {"width": 1088, "depth": 30, "heads": 16, "mlp_width": 4352, "stem_width": 352}
_FULL = {"width": 1408, "depth": 40, "heads": 16, "mlp_width": 5632, "stem_width": 352}
# The tokens in a micro-batch. At full size, their activations take a few gigabytes.
_TOKENS_AT_ONCE = 2**14


def build(
    *,
    grid: tuple[int, ...],
    boundary: Boundary,
    fields: tuple[str, ...],
    channels: int,
    width: int,
    depth: int,
    heads: int,
    mlp_width: int,
    stem_width: int,
    patch: int | tuple[int, int],
    drop_path: float,
    quantities: tuple[str, ...] = (),
    key: PRNGKeyArray,
) -> WalrusForecaster:
    """Build Walrus with random weights for a 2D problem.

    Args:
        grid: The points along each of the two axes.
        boundary: The kind of boundary on every side.
        fields: The names of the problem's channels, and then of its static fields.
        channels: How many of `fields` are predicted.
        width: The features of a token.
        depth: The number of blocks.
        heads: The attention heads, which divide `width` into parts of 8 or more.
        mlp_width: The hidden width of a block's MLP, of which half gates the rest.
        stem_width: The features between the two convolutions of each stem.
        patch: The points per token, for both axes or for each.
        drop_path: The rate of stochastic depth in the last block.
        quantities: What each of `fields` is, by the name of a checkpoint's row or by a
            new one. By default each is what its own name says.
        key: Draws the initial weights.
    """
    require_2d(grid)
    names = quantities or fields
    are_strings = all(isinstance(name, str) for name in names)
    if not (are_strings and len(fields) == len(names) == len(set(names))):
        raise InputError(
            f"quantities: give a different name to each of {', '.join(fields)}, not "
            f"{list(names)}"
        )
    require_rate(drop_path=drop_path)
    walrus = Walrus(
        names,
        width=width,
        depth=depth,
        heads=heads,
        mlp_width=mlp_width,
        stem_width=stem_width,
        patch=patch,
        key=key,
    )
    static = fields[channels:]
    mask = static.index(MASK) if MASK in static else None
    return WalrusForecaster(walrus, boundary, drop_path, mask)


def preset(
    paper_size: dict[str, int], scale: Scale, layout: Layout
) -> tuple[dict[str, Any], Recipe]:
    """Return the size and recipe at a scale.

    `paper` is Appendix B, and the authors' code where that is silent.
    """
    most_tokens = 32 if scale == "paper" else 8
    patch = tuple(patch_for(points, most_tokens) for points in layout.grid)
    options = {
        "patch": patch,
        "drop_path": 0.05 if scale == "paper" else 0.0,
        "quantities": _quantities(layout),
    }
    if scale == "paper":
        return paper_size | options, _paper_recipe(layout, patch)

    size = _SMALL if scale == "small" else _SMOKE
    recipe = Recipe.for_layout(layout).replace(learning_rate=1e-2, epsilon=1e-10)
    return size | options, recipe


def _paper_recipe(layout: Layout, patch: tuple[int, ...]) -> Recipe:
    history = by_benchmark(layout, 1, 5, 10, 10)
    batch_size = by_benchmark(layout, 100, 300, 200, 16)
    points_at_once = _TOKENS_AT_ONCE * math.prod(patch)
    points_per_sample = history * math.prod(layout.grid)
    return Recipe.appendix_b(layout, batch_size=batch_size).replace(
        history=history,
        micro_batch=max(1, points_at_once // points_per_sample),
        learning_rate=1e-3,  # on BreakFlow too, unlike the other models
        warm_up=0.1,
        epsilon=1e-10,
        weight_decay=0.01,
        clip_norm=by_benchmark(layout, 10, 10, 1, 1),
    )


def _quantities(layout: Layout) -> tuple[str, ...]:
    """Translate a problem's fields into the names of the published table.

    A letter means nothing alone: u is also a scalar field, and u and v are also
    Gray-Scott's two species.
    """
    meanings = {}
    if layout.benchmark == "gray_scott":
        meanings = {"u": "A", "v": "B"}
    elif {"u", "v", "p"} <= set(layout.channels):
        meanings = {"u": "velocity_x", "v": "velocity_y", "p": "pressure"}
    fields = layout.in_channels
    return tuple(meanings.get(field, field) for field in fields)


HALF = Architecture(
    build, partial(preset, _HALF), Foundation(None, size, transfer), has_own_loss=True
)
FULL = Architecture(
    build,
    partial(preset, _FULL),
    Foundation("polymathic-ai/walrus", size, transfer),
    has_own_loss=True,
)
