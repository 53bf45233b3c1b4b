"""Sensors: the points and frames that are observed, as read off any method's grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.inverse.settings import Inverse

_MOST_BY_DEFAULT = 16
_TOLERANCE = 1e-3


class Reading(eqx.Module):
    """Interpolates a method's frames to the sensors, one axis at a time.

    Each axis has a matrix of shape `(sensor, point)`.
    """

    matrices: tuple[np.ndarray, ...]
    frames: tuple[int, ...] = eqx.field(static=True)

    def __call__(
        self, solved: Float[Array, "batch frame channel *grid"]
    ) -> Float[Array, "batch observed channel *sensor"]:
        if len(self.frames) < solved.shape[1]:
            solved = jnp.stack([solved[:, frame] for frame in self.frames], axis=1)
        return _along_axes(solved, self.matrices, jnp)


@dataclass(frozen=True)
class Sensors:
    """A lattice on the stored grid. Every channel is observed at each of its points.

    Attributes:
        frames: The observed frames, counted from the first that is solved for.
        points: The indices along each axis.
    """

    frames: tuple[int, ...]
    points: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, layout: Layout, settings: Inverse) -> "Sensors":
        grid, frames = layout.frame_shape[1:], sorted(settings.frames)
        if frames and layout.is_steady:
            raise InputError("frames: a steady problem has none; leave this out")
        if frames and frames[-1] != layout.frames:
            raise InputError(
                f"frames: these should end with the last, {layout.frames}, since every "
                "method is timed that far; to observe less, shorten the problem"
            )
        if settings.sensors and settings.sensors > max(grid):
            raise InputError(
                f"sensors: the solution has at most {max(grid)} points along an axis; "
                "give no more than that"
            )
        points = []
        for size in grid:
            usual = min(max(size // 2, 1), _MOST_BY_DEFAULT)
            count = min(settings.sensors or usual, size)
            points.append(
                tuple((2 * i + 1) * size // (2 * count) for i in range(count))
            )
        solved = [frame - 1 for frame in frames] or range(max(layout.frames, 1))
        return cls(tuple(solved), tuple(points))

    def __call__(self, solved: np.ndarray) -> np.ndarray:
        """Read the sensors off `(sample, frame, channel, *grid)`, without frame 0."""
        values = solved.take(self.frames, axis=1)
        for axis, points in enumerate(self.points, start=3):
            values = values.take(points, axis=axis)
        return values

    def reading(
        self, prolong: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]
    ) -> Reading:
        """Build the map from a method's own grid straight to the sensors.

        It equals `prolong` followed by reading the sensors, but a timed inversion then
        does no work on the stored grid.

        Args:
            prolong: Brings a batch of the method's solutions to the stored grid.
            shape: The shape of one such solution, `(frame, channel, *grid)`.
        """
        ndim = len(self.points)

        def at_sensors(fields: np.ndarray) -> np.ndarray:
            whole = np.broadcast_to(fields[:, None, None], (len(fields), *shape))
            return self(prolong(whole.astype(np.float32)))[:, 0, 0].astype(np.float64)

        # A tensor product of 1D maps is determined by its action along each axis.
        response = at_sensors(np.ones((1, *shape[2:])))[0]
        peak = np.unravel_index(np.abs(response).argmax(), response.shape)
        matrices = []
        for axis, size in enumerate(shape[2:]):
            ridges = np.eye(size).reshape(
                size, *[1] * axis, size, *[1] * (ndim - 1 - axis)
            )
            line = (*peak[:axis], slice(None), *peak[axis + 1 :])
            matrix = at_sensors(ridges)[:, *line].T
            matrices.append(np.float32(matrix / (response[peak] if axis else 1)))

        noise = np.random.default_rng(0).normal(size=(1, *shape)).astype(np.float32)
        true = self(prolong(noise))
        read = _along_axes(noise.take(self.frames, axis=1), matrices, np)
        if not np.abs(read - true).max() <= _TOLERANCE * np.abs(true).max():
            raise InputError(
                "upsample: to be differentiated, it should be linear and act on each "
                "axis in turn, as splines and Fourier interpolation do"
            )
        return Reading(tuple(map(np.asarray, matrices)), self.frames)


def _along_axes(fields: Any, matrices: Any, library: Any) -> Any:
    axes = "xyz"[: len(matrices)]
    for axis, matrix in zip(axes, matrices, strict=True):
        product = f"s{axis},...{axes}->...{axes.replace(axis, 's')}"
        fields = library.einsum(product, matrix, fields)
    return fields
