"""The layers around the transformer blocks.

Every tensor has the shape that it has in a published checkpoint.
"""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from jaxbreak.models.layers import (
    MLP,
    Linear,
    from_patches,
    standardise,
    to_patches,
    uniform,
    zeros,
)

INITIAL_SPREAD = 0.02


def normal(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int = 0) -> Array:
    return INITIAL_SPREAD * jax.random.normal(key, shape)


linear = partial(Linear, weight=normal, bias=zeros)
mlp = partial(MLP, weight=normal, bias=zeros)


class TimeNorm(eqx.Module):
    """Layer norm whose gain and bias are affine in the lead time, which enters the
    network nowhere else.
    """

    gain: Linear
    bias: Linear

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        self.gain, self.bias = (
            linear(1, width, key=key) for key in jax.random.split(key)
        )

    def __call__(
        self, x: Float[Array, "*batch width"], time: Scalar
    ) -> Float[Array, "*batch width"]:
        return self.gain(time[None]) * standardise(x) + self.bias(time[None])


class Embedding(eqx.Module):
    """From patches to tokens. There is no position embedding."""

    kernel: Float[Array, "width channel patch patch"]
    bias: Float[Array, " width"]
    norm: TimeNorm

    def __init__(
        self, channels: int, width: int, patch: int, *, key: PRNGKeyArray
    ) -> None:
        kernel, norm = jax.random.split(key)
        self.kernel, self.bias = (
            normal(kernel, (width, channels, patch, patch)),
            jnp.zeros(width),
        )
        self.norm = TimeNorm(width, key=norm)

    def __call__(
        self, u: Float[Array, "channel size size"], time: Scalar
    ) -> Float[Array, "n n width"]:
        patches = to_patches(jnp.moveaxis(u, 0, -1), self.kernel.shape[-1])
        return self.norm(
            patches @ self.kernel.reshape(len(self.kernel), -1).T + self.bias, time
        )


class Recovery(eqx.Module):
    """From tokens to patches, then a 5 × 5 convolution across their seams.

    It pads with zeros on any problem.
    """

    kernel: Float[Array, "width channel patch patch"]
    bias: Float[Array, " channel"]
    mix: Float[Array, "channel channel 5 5"]

    def __init__(
        self, width: int, channels: int, patch: int, *, key: PRNGKeyArray
    ) -> None:
        kernel, bias, mix = jax.random.split(key, 3)
        self.kernel = uniform(
            kernel, (width, channels, patch, patch), channels * patch**2
        )
        self.bias = uniform(bias, (channels,), channels * patch**2)
        self.mix = normal(mix, (channels, channels, 5, 5))

    def __call__(
        self, x: Float[Array, "n n width"]
    ) -> Float[Array, "channel size size"]:
        u = (
            from_patches(
                x @ self.kernel.reshape(len(self.kernel), -1), self.kernel.shape[-1]
            )
            + self.bias
        )
        return jax.lax.conv(jnp.moveaxis(u, -1, 0)[None], self.mix, (1, 1), "SAME")[0]


class Merge(eqx.Module):
    """Down a level: each 2 × 2 cell becomes one token, twice as wide."""

    reduce: Linear
    norm: TimeNorm

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        reduce, norm = jax.random.split(key)
        self.reduce, self.norm = (
            linear(4 * width, 2 * width, bias=None, key=reduce),
            TimeNorm(2 * width, key=norm),
        )

    def __call__(
        self, x: Float[Array, "n n width"], time: Scalar
    ) -> Float[Array, "n/2 n/2 2*width"]:
        return self.norm(
            self.reduce(rearrange(x, "(i p) (j q) d -> i j (q p d)", p=2, q=2)), time
        )


class Unmerge(eqx.Module):
    """Up a level: each token fills a 2 × 2 cell, row by row, where `Merge` reads one
    column by column.
    """

    expand: Linear
    norm: TimeNorm
    mix: Linear

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        expand, norm, mix = jax.random.split(key, 3)
        self.expand = linear(2 * width, 4 * width, bias=None, key=expand)
        self.norm, self.mix = (
            TimeNorm(width, key=norm),
            linear(width, width, bias=None, key=mix),
        )

    def __call__(
        self, x: Float[Array, "n n 2*width"], time: Scalar
    ) -> Float[Array, "2*n 2*n width"]:
        return self.mix(
            self.norm(
                rearrange(self.expand(x), "i j (p q d) -> (i p) (j q) d", p=2, q=2),
                time,
            )
        )


class ConvNeXt(eqx.Module):
    """A block on a skip connection. It starts as the identity, nearly."""

    kernel: Float[Array, "width 1 7 7"]
    bias: Float[Array, " width"]
    norm: TimeNorm
    feed_forward: MLP
    scale: Float[Array, " width"]

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        kernel, norm, feed_forward = jax.random.split(key, 3)
        self.kernel, self.bias = normal(kernel, (width, 1, 7, 7)), jnp.zeros(width)
        self.norm, self.feed_forward = (
            TimeNorm(width, key=norm),
            mlp(width, 4 * width, width, key=feed_forward),
        )
        self.scale = 1e-6 * jnp.ones(width)

    def __call__(
        self, x: Float[Array, "n n width"], time: Scalar
    ) -> Float[Array, "n n width"]:
        return x + self.scale * self.feed_forward(
            self.norm(_depthwise(x, self.kernel[:, 0]) + self.bias, time)
        )


def _depthwise(
    x: Float[Array, "n n width"], kernel: Float[Array, "width k k"]
) -> Float[Array, "n n width"]:
    """Zero-padded, by banded matrices: on a CPU, the gradient of a grouped convolution
    is many times slower.
    """
    n, k = len(x), kernel.shape[-1]
    shifts = np.stack([np.eye(n, k=tap - k // 2, dtype=np.float32) for tap in range(k)])
    rows, bands = (
        jnp.einsum("aip,pqc->caiq", shifts, x),
        jnp.einsum("cab,bjq->cajq", kernel, shifts),
    )
    return jnp.einsum("caiq,cajq->ijc", rows, bands)
