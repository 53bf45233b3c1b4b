"""A periodic ResNet in Equinox.

An Equinox model maps one history `[frame, channel, *grid]` to one frame.
"""

from functools import partial

import equinox as eqx
import jax


class ResNet(eqx.Module):
    """jaxbreak fills in the arguments up to `key`; a study sets the rest."""

    lift: eqx.nn.Conv
    blocks: list[eqx.nn.Conv]
    project: eqx.nn.Conv

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        channels: int,
        history: int,
        key: jax.Array,
        width: int = 16,
        depth: int = 3,
    ) -> None:
        conv = partial(
            eqx.nn.Conv, ndim, kernel_size=5, padding="SAME", padding_mode="CIRCULAR"
        )
        first, last, *keys = jax.random.split(key, depth + 2)
        self.lift = conv(history * in_channels, width, key=first)
        self.blocks = [conv(width, width, key=key) for key in keys]
        self.project = conv(width, channels, key=last)

    def __call__(self, history: jax.Array) -> jax.Array:
        h = self.lift(history.reshape(-1, *history.shape[2:]))
        for block in self.blocks:
            h = h + block(jax.nn.gelu(h))
        return self.project(h)
