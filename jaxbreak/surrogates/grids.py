"""The grids of a surrogate: how its fields move between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from jaxbreak.core.layout import Layout
from jaxbreak.models import precision
from jaxbreak.solvers import regridding
from jaxbreak.solvers.spectral.fourier import resample


def regridded(fields: Any, grid: Sequence[int], layout: Layout) -> Any:
    """Resample NumPy or JAX fields from `[..., *old]` to `[..., *grid]`.

    Along a periodic axis they keep their Fourier modes. Along others they are
    interpolated linearly to a finer grid, and fitted by least squares to a coarser one.
    """
    axes = zip(fields.shape[-len(grid) :], grid, layout.boundaries, strict=True)
    rules = [
        None if old == new else _by_modes if boundary == "periodic" else _by_hats
        for old, new, boundary in axes
    ]
    with precision.unrounded():
        return regridding.regridded(fields, grid, rules)


def _by_modes(lines: np.ndarray, new: int) -> np.ndarray:
    return resample(lines.T.astype(np.float32), 1, new).T


def _by_hats(lines: np.ndarray, new: int) -> np.ndarray:
    if new > len(lines):
        return _hats(len(lines), new) @ lines
    hats = _hats(new, len(lines))
    return splu((hats.T @ hats).tocsc()).solve(hats.T @ lines)


def _hats(nodes: int, points: int) -> sparse.csr_array:
    """The linear basis functions of evenly spaced nodes, at more such points."""
    left, share = np.divmod(np.linspace(0, nodes - 1, points), 1)
    columns = np.minimum([left, left + 1], nodes - 1).astype(int).ravel()
    places = np.tile(np.arange(points), 2), columns
    return sparse.csr_array((np.r_[1 - share, share], places), (points, nodes))
