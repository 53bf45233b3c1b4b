"""The encoder from points to tokens, and the decoder back: two strided convolutions
each.

Kernels keep their third axis, as published. On 2D data the encoder sums it and the
decoder averages it.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbreak.models.layers import uniform
from jaxbreak.models.walrus.axes import KERNELS, Axes

#: The rows of the field table for the channels interior, wall and open. The fields'
#: rows follow them.
FLAG_ROWS = (2, 0, 1)


class SpaceNorm(eqx.Module):
    """Each feature of each frame is divided by its RMS over space, and multiplied by a
    gain.
    """

    gain: Float[Array, " features"]

    def __init__(self, features: int) -> None:
        self.gain = jnp.ones(features)

    def __call__(self, x: Float[Array, "frame rows columns features"]) -> Array:
        return x * (
            self.gain
            * jax.lax.rsqrt(jnp.square(x).mean((1, 2), keepdims=True) + 2**-23)
        )


class Encoder(eqx.Module):
    gain: Float[Array, " 1"]
    table: Float[Array, "stem row 8 8 8"]
    first_norm: SpaceNorm
    kernel: Float[Array, "width stem 4 4 4"]
    second_norm: SpaceNorm

    def __init__(
        self, rows: int, stem_width: int, width: int, *, key: PRNGKeyArray
    ) -> None:
        self.gain, self.first_norm, self.second_norm = (
            jnp.ones(1),
            SpaceNorm(stem_width),
            SpaceNorm(width),
        )
        self.table, self.kernel = _kernels(rows, stem_width, width, key)

    def __call__(
        self,
        x: Float[Array, "frame rows columns field+3"],
        rows: Int[np.ndarray, " field"],
        axes: Axes,
    ) -> Array:
        # The fields and the interior flag share the weight of a whole table, however
        # few they are.
        share = math.sqrt((self.table.shape[1] - len(FLAG_ROWS)) / len(rows))
        scales = jnp.concatenate(
            [jnp.repeat(share * self.gain, len(rows)), jnp.array([share, 1, 1])]
        )
        first = self.table[:, np.r_[rows, FLAG_ROWS]].sum(-1) * scales[:, None, None]
        z = jax.nn.silu(self.first_norm(_down(x, first, axes, 0)))
        return jax.nn.silu(self.second_norm(_down(z, self.kernel.sum(-1), axes, 1)))


class Decoder(eqx.Module):
    kernel: Float[Array, "width stem 4 4 4"]
    norm: SpaceNorm
    table: Float[Array, "stem row 8 8 8"]
    bias: Float[Array, " row"]

    def __init__(
        self, rows: int, stem_width: int, width: int, *, key: PRNGKeyArray
    ) -> None:
        kernels, bias = jax.random.split(key)
        self.table, self.kernel = _kernels(rows, stem_width, width, kernels)
        self.norm, self.bias = (
            SpaceNorm(stem_width),
            uniform(bias, (rows,), rows * KERNELS[0] ** 3),
        )

    def __call__(
        self,
        z: Float[Array, "frame rows columns width"],
        rows: Int[np.ndarray, " field"],
        axes: Axes,
    ) -> Array:
        z = jax.nn.silu(self.norm(_up(z, self.kernel.mean(-1), axes, 1)))
        return _up(z, self.table[:, rows].mean(-1), axes, 0) + self.bias[rows]


def _kernels(rows: int, stem_width: int, width: int, key: PRNGKeyArray) -> list[Array]:
    shapes = (
        (stem_width, rows, *[KERNELS[0]] * 3),
        (width, stem_width, *[KERNELS[1]] * 3),
    )
    return [
        uniform(k, shape, math.prod(shape[1:]))
        for k, shape in zip(jax.random.split(key), shapes, strict=True)
    ]


def _down(
    x: Array, kernel: Float[Array, "out in k k"], axes: Axes, level: int
) -> Array:
    """The strided convolution.

    As a matrix product it is several times faster on CPU than XLA's own.
    """
    return jnp.einsum("tipjqc,ocpq->tijo", _windows(x, axes, level), kernel)


def _up(z: Array, kernel: Float[Array, "in out k k"], axes: Axes, level: int) -> Array:
    """The transposed convolution.

    On a periodic axis, the two ends of `z` overlap as if they were neighbours.
    """
    size, strides = KERNELS[level], np.array([axis.strides[level] for axis in axes])
    wraps = np.where([axis.periodic for axis in axes], (size - strides) // strides, 0)
    z = jnp.pad(z, [(0, 0), *zip(wraps, wraps, strict=True), (0, 0)], "wrap")
    rows, columns = (np.array(z.shape[1:3]) - 1) * strides + size
    image = jax.ShapeDtypeStruct((len(z), rows, columns, kernel.shape[1]), z.dtype)
    overlap = jax.linear_transpose(lambda y: _windows(y, axes, level), image)
    (y,), (top, left) = (
        overlap(jnp.einsum("tijc,copq->tipjqo", z, kernel)),
        wraps * strides,
    )
    return y[:, top : rows - top, left : columns - left]


def _windows(
    x: Float[Array, "t rows columns c"], axes: Axes, level: int
) -> Float[Array, "t i k j k c"]:
    """What the kernel sees at each step, cut as a few shifted slices of whole
    strides.
    """
    for a in (2, 1):
        size, stride = KERNELS[level], axes[a - 1].strides[level]
        steps = (x.shape[a] - size) // stride + 1
        x = jnp.pad(x, [(0, -size % stride if b == a else 0) for b in range(x.ndim)])
        x = x.reshape(*x.shape[:a], -1, stride, *x.shape[a + 1 :])
        shifted = [
            jax.lax.slice_in_dim(x, i, i + steps, axis=a)
            for i in range(math.ceil(size / stride))
        ]
        x = jax.lax.slice_in_dim(jnp.concatenate(shifted, a + 1), 0, size, axis=a + 1)
    return x
