"""Poseidon as a surrogate: its options, and the sizes and recipes of T, B and L."""

from functools import partial
from typing import Any

from jaxtyping import PRNGKeyArray

from jaxbreak.core.layout import Layout, Scale
from jaxbreak.models.architecture import Architecture, Foundation, require_2d
from jaxbreak.models.poseidon import finetuning
from jaxbreak.models.poseidon.config import Config, Size
from jaxbreak.models.poseidon.network import Poseidon
from jaxbreak.models.recipe import Recipe, by_benchmark

# "bias" also exempts the whole position bias network from decay, as the authors do.
_NO_DECAY = ("norm", "bias")

_SMOKE = {"width": 16, "depths": (2,), "heads": (2,), "skips": (0,), "window": 4}
_SMALL = {"width": 24, "depths": (2, 2), "heads": (2, 4), "skips": (1, 0), "window": 4}


def build(
    *,
    grid: tuple[int, ...],
    channels: int,
    in_channels: int,
    history: int,
    width: int,
    depths: tuple[int, ...],
    heads: tuple[int, ...],
    skips: tuple[int, ...],
    window: int,
    patch: int = 4,
    mlp_ratio: float = 4.0,
    time: float = 1.0,
    resolution: int = 0,
    key: PRNGKeyArray,
) -> Poseidon:
    """Build a `Poseidon` with random weights for a 2D problem.

    `depths`, `heads` and `skips` hold a number for each level of the U-Net, from the
    finest to the coarsest.

    Args:
        grid: The points along each of the two axes.
        channels: The fields of the predicted frame.
        in_channels: The fields of each input frame, static ones included.
        history: The frames that the network sees.
        width: The features of the finest level. Each further level doubles them.
        depths: The transformer blocks, in the encoder and again in the decoder.
        heads: The attention heads, which must divide their level's features.
        skips: The ConvNeXt blocks between the encoder and the decoder.
        window: The tokens along each side of an attention window.
        patch: The points along each side of a token, at the finest level.
        mlp_ratio: The hidden width of a block's MLP, as a multiple of its features.
        time: The lead time that stands for one frame.
        resolution: The side of the square grid on which the network works. With 0 it
            is the problem's grid if that fits, and else the next finer that does.
        key: Draws the initial weights.
    """
    size = Size(
        width=width,
        depths=depths,
        heads=heads,
        skips=skips,
        window=window,
        patch=patch,
        mlp_ratio=mlp_ratio,
    )
    fitting = size.fitting_resolution(max(require_2d(grid)))
    config = Config(
        **dict(size),
        in_channels=history * in_channels,
        out_channels=channels,
        resolution=resolution or fitting,
        time=time,
    )
    return Poseidon(config, key=key)


def preset(
    width: int, depth: int, scale: Scale, layout: Layout
) -> tuple[dict[str, Any], Recipe]:
    """Return the size and recipe at a scale.

    `paper` is Appendix B, and the authors' code where that is silent. Only there do T,
    B and L differ, by `width` and `depth`.
    """
    if scale != "paper":
        size = _SMALL if scale == "small" else _SMOKE
        recipe = Recipe.for_layout(layout)
        return dict(size), recipe.replace(learning_rate=1e-2, no_decay=_NO_DECAY)

    size = {
        "width": width,
        "depths": (depth,) * 4,
        "heads": (3, 6, 12, 24),
        "skips": (2, 2, 2, 0),
        "window": 16,
        "time": by_benchmark(layout, 1.0, 1.0, 10.0, 1.0),
    }
    batch_size = by_benchmark(layout, 100, 300, 200, 16)
    recipe = Recipe.appendix_b(layout, batch_size=batch_size)
    return size, recipe.replace(
        history=by_benchmark(layout, 5, 5, 10, 1),
        predicts="frame",
        normalise=layout.benchmark == "breakflow",
        loss="relative_l1",
        micro_batch=100,
        warm_up=0.1,
        weight_decay=0.01,
        no_decay=_NO_DECAY,
        clip_norm=5,
    )


def _architecture(letter: str, width: int, depth: int) -> Architecture:
    hub_id = f"camlab-ethz/Poseidon-{letter}"
    foundation = Foundation(hub_id, finetuning.size, finetuning.transfer)
    return Architecture(build, partial(preset, width, depth), foundation)


TINY = _architecture("T", width=48, depth=4)
BASE = _architecture("B", width=96, depth=8)
LARGE = _architecture("L", width=192, depth=8)
