"""The stems: the encoder from points to tokens, and the decoder back.

Each is two strided convolutions. Kernels keep their third axis, as published. On 2D
data the encoder sums it and the decoder averages it.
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
    """Divides each feature of each frame by its RMS over space, and applies a gain."""

    gain: Float[Array, " features"]

    def __init__(self, features: int) -> None:
        self.gain = jnp.ones(features)

    def __call__(self, x: Float[Array, "frame rows columns features"]) -> Array:
        mean_square = jnp.square(x).mean((1, 2), keepdims=True)
        return x * (self.gain * jax.lax.rsqrt(mean_square + 2**-23))


class Encoder(eqx.Module):
    """Makes tokens of the fields and flags, each through its own row of `table`."""

    gain: Float[Array, " 1"]
    table: Float[Array, "stem row 8 8 8"]
    first_norm: SpaceNorm
    kernel: Float[Array, "width stem 4 4 4"]
    second_norm: SpaceNorm

    def __init__(
        self, rows: int, stem_width: int, width: int, *, key: PRNGKeyArray
    ) -> None:
        self.gain = jnp.ones(1)
        self.first_norm = SpaceNorm(stem_width)
        self.second_norm = SpaceNorm(width)
        self.table, self.kernel = _kernels(rows, stem_width, width, key)

    def __call__(
        self,
        x: Float[Array, "frame rows columns field+3"],
        rows: Int[np.ndarray, " field"],
        axes: Axes,
    ) -> Array:
        # The fields and the interior flag share the weight of a whole table, however
        # few they are.
        table_fields = self.table.shape[1] - len(FLAG_ROWS)
        share = math.sqrt(table_fields / len(rows))
        field_scales = jnp.repeat(share * self.gain, len(rows))
        flag_scales = jnp.array([share, 1, 1])
        scales = jnp.concatenate([field_scales, flag_scales])
        kernel = self.table[:, np.r_[rows, FLAG_ROWS]].sum(-1) * scales[:, None, None]

        z = _down(x, kernel, axes, level=0)
        z = jax.nn.silu(self.first_norm(z))
        z = _down(z, self.kernel.sum(-1), axes, level=1)
        return jax.nn.silu(self.second_norm(z))


class Decoder(eqx.Module):
    """Makes fields of the tokens, each through its own row of `table`."""

    kernel: Float[Array, "width stem 4 4 4"]
    norm: SpaceNorm
    table: Float[Array, "stem row 8 8 8"]
    bias: Float[Array, " row"]

    def __init__(
        self, rows: int, stem_width: int, width: int, *, key: PRNGKeyArray
    ) -> None:
        kernels_key, bias_key = jax.random.split(key)
        self.table, self.kernel = _kernels(rows, stem_width, width, kernels_key)
        self.norm = SpaceNorm(stem_width)
        self.bias = uniform(bias_key, (rows,), rows * KERNELS[0] ** 3)

    def __call__(
        self,
        z: Float[Array, "frame rows columns width"],
        rows: Int[np.ndarray, " field"],
        axes: Axes,
    ) -> Array:
        z = _up(z, self.kernel.mean(-1), axes, level=1)
        z = jax.nn.silu(self.norm(z))
        return _up(z, self.table[:, rows].mean(-1), axes, level=0) + self.bias[rows]


def _kernels(
    rows: int, stem_width: int, width: int, key: PRNGKeyArray
) -> tuple[Array, Array]:
    """Draw a stem's table and its other kernel."""
    table_key, kernel_key = jax.random.split(key)
    table_shape = (stem_width, rows) + (KERNELS[0],) * 3
    kernel_shape = (width, stem_width) + (KERNELS[1],) * 3
    table = uniform(table_key, table_shape, math.prod(table_shape[1:]))
    kernel = uniform(kernel_key, kernel_shape, math.prod(kernel_shape[1:]))
    return table, kernel


def _down(
    x: Array, kernel: Float[Array, "out in k k"], axes: Axes, level: int
) -> Array:
    """Apply the strided convolution.

    As a matrix product it is several times faster on CPU than XLA's own.
    """
    return jnp.einsum("tipjqc,ocpq->tijo", _windows(x, axes, level), kernel)


def _up(z: Array, kernel: Float[Array, "in out k k"], axes: Axes, level: int) -> Array:
    """Apply the transposed convolution.

    On a periodic axis, the two ends of `z` overlap as if they were neighbours.
    """
    size = KERNELS[level]
    strides = np.array([axis.strides[level] for axis in axes])
    is_periodic = [axis.periodic for axis in axes]
    wraps = np.where(is_periodic, (size - strides) // strides, 0)
    margins = [(wrap, wrap) for wrap in wraps]
    z = jnp.pad(z, [(0, 0), *margins, (0, 0)], "wrap")

    rows, columns = (np.array(z.shape[1:3]) - 1) * strides + size
    image = jax.ShapeDtypeStruct((len(z), rows, columns, kernel.shape[1]), z.dtype)
    overlap_add = jax.linear_transpose(lambda y: _windows(y, axes, level), image)
    (y,) = overlap_add(jnp.einsum("tijc,copq->tipjqo", z, kernel))

    top, left = wraps * strides
    return y[:, top : rows - top, left : columns - left]


def _windows(
    x: Float[Array, "t rows columns c"], axes: Axes, level: int
) -> Float[Array, "t i k j k c"]:
    """Cut out what the kernel sees at each step, as shifted slices of whole strides."""
    size = KERNELS[level]
    for dim in (2, 1):
        stride = axes[dim - 1].strides[level]
        steps = (x.shape[dim] - size) // stride + 1
        padding = [(0, 0)] * x.ndim
        padding[dim] = (0, -size % stride)
        x = jnp.pad(x, padding)
        x = x.reshape(*x.shape[:dim], -1, stride, *x.shape[dim + 1 :])
        shifted = [
            jax.lax.slice_in_dim(x, start, start + steps, axis=dim)
            for start in range(math.ceil(size / stride))
        ]
        x = jnp.concatenate(shifted, axis=dim + 1)
        x = jax.lax.slice_in_dim(x, 0, size, axis=dim + 1)
    return x
