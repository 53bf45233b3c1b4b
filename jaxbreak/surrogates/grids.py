"""Move fields from one grid to another, by a matrix for each axis."""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbreak.core.layout import Boundary
from jaxbreak.models import precision
from jaxbreak.solvers.spectral.fourier import resample


def regridded(fields: Any, grid: tuple[int, ...], boundary: Boundary) -> Any:
    """Resample NumPy or JAX fields from `[..., *old]` to `[..., *grid]`.

    Periodic fields keep their Fourier modes. Others are interpolated linearly to a
    finer grid, and fitted by least squares to a coarser one.
    """
    axes = "xyz"[: len(grid)]
    for axis, old, new in zip(axes, fields.shape[-len(grid) :], grid, strict=True):
        if old != new:
            product = f"n{axis},...{axes}->...{axes.replace(axis, 'n')}"
            matrix = _matrix(old, new, boundary == "periodic")
            if isinstance(fields, np.ndarray):
                fields = np.einsum(product, matrix, fields)
            else:
                with precision.unrounded():
                    fields = jnp.einsum(product, matrix, fields)
    return fields


@cache
def _matrix(old: int, new: int, is_periodic: bool) -> np.ndarray:
    if is_periodic:
        return resample(np.eye(old, dtype=np.float32), 1, new).T
    if new < old:
        return np.linalg.pinv(_matrix(new, old, is_periodic))
    nodes, points = np.linspace(0, 1, old), np.linspace(0, 1, new)
    hats = [np.interp(points, nodes, unit) for unit in np.eye(old)]
    return np.stack(hats, axis=1).astype(np.float32)
