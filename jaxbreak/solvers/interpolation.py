"""Interpolate frames in time from a few evenly spaced snapshots."""

from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.interpolate import make_interp_spline

_SPLINE_DEGREE = 3
_FUSED_SNAPSHOTS = 5  # up to here, a weighted sum is faster than a matrix product


def interpolated(first: Any, later: Any, weights: Any) -> Any:
    """Weighted sums of the initial state and the snapshots, which are along axis 1.

    Args:
        weights: `[frame, node]`, where node 0 is the initial state.
    """
    xp, (batch, snapshots, *shape) = later.__array_namespace__(), later.shape
    first, later = first.reshape(batch, 1, -1), later.reshape(batch, snapshots, -1)
    if snapshots <= _FUSED_SNAPSHOTS:
        result = weights[:, :1] * first
        for k in range(snapshots):
            result = result + weights[:, k + 1, None] * later[:, k, None]
    else:
        stacked = xp.broadcast_to(weights, (batch, *weights.shape))
        result = stacked @ xp.concat([first, later], axis=1)
    return result.reshape(batch, len(weights), *shape)


@cache
def spline_weights(snapshots: int, frames: int) -> Float[np.ndarray, "frame node"]:
    """A line through two nodes, a parabola through three, and a spline through more."""
    nodes = np.linspace(0, 1, snapshots + 1)
    degree = min(snapshots, _SPLINE_DEGREE)
    weights = make_interp_spline(nodes, np.eye(len(nodes)), degree)(
        np.linspace(0, 1, frames + 1)[1:]
    )
    # Far nodes' weights would otherwise be denormal, which slows some processors.
    return np.where(np.abs(weights) < 1e-12, 0, weights).astype(np.float32)
