"""Compare the positions or times that files state, to within their rounding."""

import numpy as np

_OF_STEP = 1e-3  # two points are the same within this share of a step


def places(own: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """Where each wanted point is among one's own, or None if any is missing."""
    ascending, first = np.unique(own, return_index=True)
    nearest = np.searchsorted((ascending[1:] + ascending[:-1]) / 2, wanted)
    is_near = np.abs(ascending[nearest] - wanted) <= tolerance(wanted)
    return first[nearest] if is_near.all() else None


def tolerance(points: np.ndarray) -> float:
    """How far off a point may be. It may have been stored in single precision."""
    steps = np.diff(np.unique(points))
    rounding = 2e-7 * np.abs(points).max()
    if not steps.size:
        return float(rounding)
    return float(min(_OF_STEP * steps.min() + rounding, steps.min() / 50))


def is_numbering(points: np.ndarray) -> bool:
    """Whether they only count from 0 or 1, and so say nothing of a distance."""
    first = points.min()
    return first in (0, 1) and np.array_equal(
        np.sort(points), first + np.arange(len(points))
    )


def shown(points: np.ndarray) -> str:
    some = [f"{point:.6g}" for point in points[[0, 1, -1]]]
    return f"{some[0]}, {some[1]}" + f", ... {some[2]}" * (len(points) > 2)
