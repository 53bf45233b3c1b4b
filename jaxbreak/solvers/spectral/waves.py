"""Periodic fields as sums of real waves, transformed by matrix products."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def wavenumbers(size: int) -> np.ndarray:
    """Of the first `size` of 1, cos x, sin x, cos 2x, sin 2x and so on.

    In this order, truncation is a slice.
    """
    return (np.arange(size) + 1) // 2


class Waves(eqx.Module):
    """The first `size` waves along each of `ndim` axes, on a grid of `points` per axis.

    Each product turns the axis at one end of an array into an axis at the other end, so
    nothing is ever transposed. Amplitudes are therefore `[..., *waves]` and values are
    `[*grid, ...]`.
    """

    ndim: int
    heights: Float[np.ndarray, "points size"]
    slopes: Float[np.ndarray, "points size"]
    weights: Float[np.ndarray, "points size"]

    def __init__(
        self, ndim: int, points: int, size: int, extent: float = 2 * np.pi
    ) -> None:
        k, is_sine = (
            wavenumbers(size),
            (np.arange(size) % 2 == 0) & (np.arange(size) > 0),
        )
        phase = (
            2 * np.pi * np.outer(np.arange(points), k) / points - np.pi / 2 * is_sine
        )
        self.ndim = ndim
        self.heights = np.cos(phase).astype(np.float32)
        self.slopes = (-2 * np.pi / extent * k * np.sin(phase)).astype(np.float32)
        self.weights = (
            np.cos(phase) * np.where(2 * k % points == 0, 1, 2) / points
        ).astype(np.float32)

    def values(
        self, amplitudes: Float[Array, "..."], derivative: int | None = None
    ) -> Float[Array, "..."]:
        """The field on the grid, or its derivative along one axis."""
        for axis in reversed(range(self.ndim)):
            amplitudes = jnp.tensordot(
                self.slopes if axis == derivative else self.heights, amplitudes, (1, -1)
            )
        return amplitudes

    def amplitudes(self, values: Float[Array, "..."]) -> Float[Array, "..."]:
        for _ in range(self.ndim):
            values = jnp.tensordot(values, self.weights, (0, 0))
        return values


def on_waves(factors: Array, size: int) -> np.ndarray:
    """Real factors `[channel, *modes]` of an `rfftn`, which are even in each
    wavenumber, as factors of the waves.
    """
    return np.asarray(factors).real[
        np.ix_(np.arange(len(factors)), *[wavenumbers(size)] * (factors.ndim - 1))
    ]
