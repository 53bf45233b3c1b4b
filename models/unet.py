"""A small U-Net in Flax NNX, with batch norm and dropout.

Flax models are batched and channels-last.
"""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx


class UNet(nnx.Module):
    """jaxbreak fills in the arguments up to `rngs`; a study sets the rest."""

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        channels: int,
        history: int,
        rngs: nnx.Rngs,
        width: int = 16,
        dropout: float = 0.02,
    ) -> None:
        conv = partial(nnx.Conv, kernel_size=(3,) * ndim, rngs=rngs)
        self.encode = conv(history * in_channels, width)
        self.down = conv(width, 2 * width, strides=2)
        self.middle = conv(2 * width, 2 * width)
        self.norm = nnx.BatchNorm(2 * width, momentum=0.9, rngs=rngs)
        self.drop = nnx.Dropout(dropout, rngs=rngs)
        self.decode = conv(3 * width, width)
        self.project = nnx.Linear(width, channels, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        skip = nnx.gelu(self.encode(x))
        coarse = self.drop(nnx.gelu(self.norm(self.middle(nnx.gelu(self.down(skip))))))
        up = jax.image.resize(coarse, (*skip.shape[:-1], coarse.shape[-1]), "nearest")
        return self.project(nnx.gelu(self.decode(jnp.concatenate([skip, up], axis=-1))))
