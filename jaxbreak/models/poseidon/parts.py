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
    """Layer norm whose gain and bias are affine in the lead time.

    The lead time enters the network nowhere else.
    """

    gain: Linear
    bias: Linear

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        gain_key, bias_key = jax.random.split(key)
        self.gain = linear(1, width, key=gain_key)
        self.bias = linear(1, width, key=bias_key)

    def __call__(
        self, x: Float[Array, "*batch width"], time: Scalar
    ) -> Float[Array, "*batch width"]:
        return self.gain(time[None]) * standardise(x) + self.bias(time[None])


class Embedding(eqx.Module):
    """Makes a token of each patch. There is no position embedding."""

    kernel: Float[Array, "width channel patch patch"]
    bias: Float[Array, " width"]
    norm: TimeNorm

    def __init__(
        self, channels: int, width: int, patch: int, *, key: PRNGKeyArray
    ) -> None:
        kernel_key, norm_key = jax.random.split(key)
        self.kernel = normal(kernel_key, (width, channels, patch, patch))
        self.bias = jnp.zeros(width)
        self.norm = TimeNorm(width, key=norm_key)

    def __call__(
        self, u: Float[Array, "channel size size"], time: Scalar
    ) -> Float[Array, "n n width"]:
        width, _, _, patch = self.kernel.shape
        patches = to_patches(jnp.moveaxis(u, 0, -1), patch)
        tokens = patches @ self.kernel.reshape(width, -1).T + self.bias
        return self.norm(tokens, time)


class Recovery(eqx.Module):
    """Makes a patch of each token, then convolves across their seams, 5 × 5.

    It pads with zeros on any problem.
    """

    kernel: Float[Array, "width channel patch patch"]
    bias: Float[Array, " channel"]
    mix: Float[Array, "channel channel 5 5"]

    def __init__(
        self, width: int, channels: int, patch: int, *, key: PRNGKeyArray
    ) -> None:
        kernel_key, bias_key, mix_key = jax.random.split(key, 3)
        fan_out = channels * patch**2
        self.kernel = uniform(kernel_key, (width, channels, patch, patch), fan_out)
        self.bias = uniform(bias_key, (channels,), fan_out)
        self.mix = normal(mix_key, (channels, channels, 5, 5))

    def __call__(
        self, x: Float[Array, "n n width"]
    ) -> Float[Array, "channel size size"]:
        width, _, _, patch = self.kernel.shape
        patches = x @ self.kernel.reshape(width, -1)
        u = from_patches(patches, patch) + self.bias
        u = jnp.moveaxis(u, -1, 0)
        return jax.lax.conv(u[None], self.mix, (1, 1), "SAME")[0]


class Merge(eqx.Module):
    """Goes down a level: each 2 × 2 cell becomes one token, twice as wide."""

    reduce: Linear
    norm: TimeNorm

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        reduce_key, norm_key = jax.random.split(key)
        self.reduce = linear(4 * width, 2 * width, bias=None, key=reduce_key)
        self.norm = TimeNorm(2 * width, key=norm_key)

    def __call__(
        self, x: Float[Array, "n n width"], time: Scalar
    ) -> Float[Array, "n/2 n/2 2*width"]:
        cells = rearrange(x, "(i p) (j q) d -> i j (q p d)", p=2, q=2)
        return self.norm(self.reduce(cells), time)


class Unmerge(eqx.Module):
    """Goes up a level: each token fills a 2 × 2 cell.

    It fills the cell row by row, where `Merge` reads one column by column.
    """

    expand: Linear
    norm: TimeNorm
    mix: Linear

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        expand_key, norm_key, mix_key = jax.random.split(key, 3)
        self.expand = linear(2 * width, 4 * width, bias=None, key=expand_key)
        self.norm = TimeNorm(width, key=norm_key)
        self.mix = linear(width, width, bias=None, key=mix_key)

    def __call__(
        self, x: Float[Array, "n n 2*width"], time: Scalar
    ) -> Float[Array, "2*n 2*n width"]:
        cells = self.expand(x)
        tokens = rearrange(cells, "i j (p q d) -> (i p) (j q) d", p=2, q=2)
        return self.mix(self.norm(tokens, time))


class ConvNeXt(eqx.Module):
    """A block on a skip connection. It starts as the identity, nearly."""

    kernel: Float[Array, "width 1 7 7"]
    bias: Float[Array, " width"]
    norm: TimeNorm
    feed_forward: MLP
    scale: Float[Array, " width"]

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        kernel_key, norm_key, mlp_key = jax.random.split(key, 3)
        self.kernel = normal(kernel_key, (width, 1, 7, 7))
        self.bias = jnp.zeros(width)
        self.norm = TimeNorm(width, key=norm_key)
        self.feed_forward = mlp(width, 4 * width, width, key=mlp_key)
        self.scale = 1e-6 * jnp.ones(width)

    def __call__(
        self, x: Float[Array, "n n width"], time: Scalar
    ) -> Float[Array, "n n width"]:
        convolved = _depthwise(x, self.kernel[:, 0]) + self.bias
        return x + self.scale * self.feed_forward(self.norm(convolved, time))


def _depthwise(
    x: Float[Array, "n n width"], kernel: Float[Array, "width k k"]
) -> Float[Array, "n n width"]:
    """Convolve each feature alone, padded with zeros, by banded matrices.

    On a CPU, the gradient of a grouped convolution is many times slower.
    """
    taps = kernel.shape[-1]
    offsets = [tap - taps // 2 for tap in range(taps)]
    shifts = np.stack([np.eye(len(x), k=k, dtype=np.float32) for k in offsets])
    rows = jnp.einsum("aip,pqc->caiq", shifts, x)
    bands = jnp.einsum("cab,bjq->cajq", kernel, shifts)
    return jnp.einsum("caiq,cajq->ijc", rows, bands)
