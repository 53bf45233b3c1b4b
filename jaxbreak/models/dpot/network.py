"""DPOT as a whole: its options, and its size and recipe at each scale."""

import math
from functools import partial
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout, Scale
from jaxbreak.models import layers
from jaxbreak.models.architecture import (
    at_scale,
    require_2d,
    require_positive,
)
from jaxbreak.models.dpot.parts import NORM_GROUPS, Block, Embedding, Head
from jaxbreak.models.recipe import Recipe, by_benchmark

_SIZES = {  # smoke, small, paper
    "patch": (4, 4, 8),
    "width": (16, 64, 512),
    "depth": (1, 2, 4),
    "mixer_blocks": (4, 4, 4),
    "mlp_ratio": (1, 1, 1),
    "head_width": (8, 16, 32),
}


class DPOT(eqx.Module):
    """A transformer that mixes its tokens in Fourier space.

    Each patch's history becomes one token, blocks mix the tokens, and a head makes a
    frame of them. Choose it for a 2D problem where a step should be cheap: the blocks
    work on patches, not on points. The weights fit one grid and one length of history.
    The original's classifier of data sets is left out.

    Args:
        grid: The points along each of the two axes.
        history: The frames that the network sees.
        in_channels: The fields of each input frame, static ones included.
        channels: The fields of the predicted frame.
        patch: The points along each side of a patch. It must divide the grid.
        width: The features of a token, a multiple of 8 and of `mixer_blocks`.
        depth: The number of blocks.
        mixer_blocks: The diagonal blocks of each matrix in the Fourier mixer.
        mlp_ratio: The hidden width of a block's MLP, as a multiple of `width`.
        head_width: The features that the head gives each point.
        key: Draws the initial weights.
    """

    embed: Embedding
    blocks: Block
    head: Head

    def __init__(
        self,
        grid: tuple[int, ...],
        history: int,
        in_channels: int,
        channels: int,
        *,
        patch: int = 8,
        width: int = 512,
        depth: int = 4,
        mixer_blocks: int = 4,
        mlp_ratio: int = 1,
        head_width: int = 32,
        key: PRNGKeyArray,
    ) -> None:
        rows, columns = require_2d(grid)
        require_positive(
            patch=patch,
            width=width,
            depth=depth,
            mixer_blocks=mixer_blocks,
            mlp_ratio=mlp_ratio,
            head_width=head_width,
        )
        if rows % patch or columns % patch:
            fitting_patch = math.gcd(rows, columns, patch)
            raise InputError(
                f"patch: {patch} does not divide the grid of {rows} by {columns}; "
                f"{fitting_patch} does"
            )
        width_unit = math.lcm(NORM_GROUPS, mixer_blocks)
        if width % width_unit:
            raise InputError(
                f"width: {width} does not split into {NORM_GROUPS} norm groups and "
                f"into {mixer_blocks} mixer_blocks; use a multiple of {width_unit}"
            )

        embed_key, blocks_key, head_key = jax.random.split(key, 3)
        hidden = channels * patch + 3
        make_block = partial(Block, width, mixer_blocks, mlp_ratio)
        self.embed = Embedding(
            (rows, columns), history, in_channels, hidden, patch, width, embed_key
        )
        self.blocks = layers.stack(make_block, depth, blocks_key)
        self.head = Head(width, head_width, channels, patch, head_key)

    def __call__(
        self, history: Float[Array, "frame in x y"]
    ) -> Float[Array, "channel x y"]:
        """Predict one frame from a history whose oldest frame comes first."""
        tokens = self.embed(history)
        tokens = layers.scan(
            Block.__call__, tokens, self.blocks, rematerialise=True, keep_products=True
        )
        return self.head(tokens)


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """Return the size and recipe at a scale.

    `paper` is Appendix B, and the authors' code where that is silent.
    """
    size = at_scale(_SIZES, scale)
    if scale != "paper":
        return size, Recipe.for_layout(layout).replace(history=2)

    recipe = Recipe.appendix_b(layout, batch_size=64)
    return size, recipe.replace(
        history=by_benchmark(layout, 5, 10, 10, 5),
        predicts="frame",
        normalise=False,
        loss="channel_l2",
        warm_up=0.08,
        beta_2=0.9,
        clip_norm=None,
        # The authors add the decay to the gradient of a loss that is summed over the
        # batch; ours is a mean.
        l2_penalty=1e-4 / recipe.batch_size,
    )
