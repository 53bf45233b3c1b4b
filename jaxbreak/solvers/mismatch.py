"""Measure a mismatch between fields, and the simple changes that might undo it."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np


def rearrangements(fields: np.ndarray, ndim: int) -> Iterator[tuple[str, np.ndarray]]:
    """The fields with axes reversed, or with two of equal length swapped."""
    axes = [axis for axis in range(-ndim, 0) if fields.shape[axis] > 2]
    for count in range(1, len(axes) + 1):
        for some in combinations(axes, count):
            yield "an axis is reversed", np.flip(fields, some)
    for one, other in combinations(axes, 2):
        if fields.shape[one] == fields.shape[other]:
            yield "two axes are swapped", fields.swapaxes(one, other)


def fit(ours: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """The factor that brings ours nearest to the truth, and the share that is left."""
    cross, size, true_size = float((ours * true).sum()), squared(ours), squared(true)
    if not (size and true_size):
        return 1.0, 1.0
    return cross / size, max(0.0, 1 - cross / size * cross / true_size)


def times_as_large(slope: float) -> str:
    return f"it is {1 / slope:.3g} times as large"


def rms(fields: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(fields).reshape(len(fields), -1).mean(axis=1))


def squared(fields: np.ndarray) -> float:
    """The sum of squares. BLAS is avoided, as its threads would disturb a timing."""
    return float(np.square(fields).sum())
