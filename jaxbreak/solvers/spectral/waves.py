"""Periodic fields as sums of real waves, transformed by matrix products."""

import math
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxbreak.solvers.spectral.arrays import (
    Modes,
    Module,
)

_ONE_THREAD = 2**18  # the most multiplications in a matrix product for one thread


def wavenumbers(size: int) -> np.ndarray:
    """The wavenumbers of the first `size` of 1, cos x, sin x, cos 2x, sin 2x and so on.

    In this order, truncation is a slice.
    """
    return (np.arange(size) + 1) // 2


class Waves(Module):
    """The first `size` waves along each of `ndim` axes, on a grid of `points` per axis.

    Amplitudes are `[..., *waves, lane]` and values are `[..., *grid, lane]`. The last
    axis holds trajectories side by side, or has length one.

    Attributes:
        heights: The matrix from amplitudes along an axis to values on the grid.
        slopes: The matrix from amplitudes to the values of their derivative.
        weights: The matrix from values back to amplitudes.
    """

    ndim: int
    heights: Float[np.ndarray, "points size"]
    slopes: Float[np.ndarray, "points size"]
    weights: Float[np.ndarray, "size points"]

    def __init__(self, ndim: int, points: int, size: int, extent: float) -> None:
        index, k = np.arange(size), wavenumbers(size)
        is_sine = (index % 2 == 0) & (index > 0)
        angle = 2 * np.pi * np.outer(np.arange(points), k) / points
        phase = angle - np.pi / 2 * is_sine
        mean_square = np.where(2 * k % points == 0, 1, 1 / 2)
        self.ndim = ndim
        self.heights = np.cos(phase).astype(np.float32)
        self.slopes = (-2 * np.pi / extent * k * np.sin(phase)).astype(np.float32)
        self.weights = np.ascontiguousarray(
            (np.cos(phase) / (points * mean_square)).T, np.float32
        )

    def values(self, amplitudes: Modes) -> Any:
        for axis in reversed(self._axes):
            amplitudes = along(axis, self.heights, amplitudes)
        return amplitudes

    def gradient(self, amplitudes: Modes) -> list[Any]:
        """The derivative along each axis on the grid, sharing matrix products."""
        derivatives: list[Any] = []
        for axis in reversed(self._axes):
            earlier = [along(axis, self.heights, part) for part in derivatives]
            derivatives = [along(axis, self.slopes, amplitudes), *earlier]
            if len(derivatives) < self.ndim:
                amplitudes = along(axis, self.heights, amplitudes)
        return derivatives

    def amplitudes(self, values: Any) -> Modes:
        for axis in self._axes:
            values = along(axis, self.weights, values)
        return values

    @property
    def _axes(self) -> range:
        return range(-1 - self.ndim, -1)


def along(axis: int, matrix: Any, array: Any) -> Any:
    """Apply a matrix along one axis of an array, by a product that transposes neither.

    XLA would transpose the array for an `einsum`, which costs more than the product.
    """
    if isinstance(array, np.ndarray):
        return _along_on_host(axis, matrix, array)
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    blocks = array.reshape(math.prod(before), array.shape[axis], math.prod(after))
    if math.prod(after) == 1:
        product = blocks[..., 0] @ matrix.T
    elif len(blocks) == 1:
        product = matrix @ blocks[0]
    else:
        product = jnp.broadcast_to(matrix, (len(blocks), *matrix.shape)) @ blocks
    return product.reshape(*before, len(matrix), *after)


def _along_on_host(axis: int, matrix: np.ndarray, array: np.ndarray) -> np.ndarray:
    """Multiply in blocks that are small enough for one thread.

    BLAS spreads a larger product over threads, which stall when the cores are busy.
    """
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    most = _ONE_THREAD // matrix.size
    if math.prod(after) == 1:
        rows = _largest_divisor(math.prod(before), most)
        product = array.reshape(-1, rows, array.shape[axis]) @ matrix.T
    elif math.prod(after) <= most:
        product = matrix @ array.reshape(-1, array.shape[axis], math.prod(after))
    else:
        beside = -3 if axis == -2 else -2
        plane = axis, -1 if array.shape[-1] > 1 else beside
        product = np.empty((*before, len(matrix), *after), array.dtype)
        np.matmul(matrix, array, product, axes=[(0, 1), plane, plane])
    return product.reshape(*before, len(matrix), *after)


@cache
def _largest_divisor(number: int, most: int) -> int:
    return next(n for n in range(max(1, min(number, most)), 0, -1) if number % n == 0)
