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

# The latter spares the whole position bias too, as the authors do.
_NO_DECAY = ("norm", "bias")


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
    """With no `resolution` the network works on the problem's grid if it can, and else
    on the next finer that fits.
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
    ends = {"in_channels": history * in_channels, "out_channels": channels}
    return Poseidon(
        Config(**dict(size), **ends, resolution=resolution or fitting, time=time),
        key=key,
    )


def preset(
    width: int, depth: int, scale: Scale, layout: Layout
) -> tuple[dict[str, Any], Recipe]:
    """`paper` is Appendix B, and the authors' code where that is silent.

    Only there do T, B and L differ.
    """
    if scale == "paper":
        size = {
            "width": width,
            "depths": (depth,) * 4,
            "heads": (3, 6, 12, 24),
            "skips": (2, 2, 2, 0),
            "window": 16,
        }
        recipe = Recipe.appendix_b(
            layout, batch_size=by_benchmark(layout, 100, 300, 200, 16)
        ).replace(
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
        return size | {"time": by_benchmark(layout, 1.0, 1.0, 10.0, 1.0)}, recipe
    if scale == "small":
        size = {
            "width": 24,
            "depths": (2, 2),
            "heads": (2, 4),
            "skips": (1, 0),
            "window": 4,
        }
    else:
        size = {"width": 16, "depths": (2,), "heads": (2,), "skips": (0,), "window": 4}
    return size, Recipe.for_layout(layout).replace(
        learning_rate=1e-2, no_decay=_NO_DECAY
    )


def _architecture(letter: str, width: int, depth: int) -> Architecture:
    foundation = Foundation(
        f"camlab-ethz/Poseidon-{letter}", finetuning.size, finetuning.transfer
    )
    return Architecture(build, partial(preset, width, depth), foundation)


TINY = _architecture("T", width=48, depth=4)
BASE = _architecture("B", width=96, depth=8)
LARGE = _architecture("L", width=192, depth=8)
