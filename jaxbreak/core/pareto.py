"""Pareto fronts of cost and error, where less of each is better.

Errors have a row for each candidate, which is one number or several.
"""

import numpy as np
from numpy.typing import ArrayLike


def beaten(costs: ArrayLike, errors: ArrayLike, factor: float = 1) -> np.ndarray:
    """For each candidate, whether one that is over `factor` cheaper is as accurate."""
    costs, errors = np.asarray(costs), np.asarray(errors)
    is_cheaper = factor * costs < costs[:, None]
    is_as_accurate = errors <= errors[:, None]
    in_all = is_as_accurate.all(axis=tuple(range(2, is_as_accurate.ndim)))
    return np.any(is_cheaper & in_all, axis=1)


def front(errors: ArrayLike, gain: float = 1, least: ArrayLike = np.inf) -> list[int]:
    """Of candidates in order of cost, the indices of those that lower some error.

    Args:
        gain: An error counts as lower below this share of the least on the front.
        least: The errors that the first candidate must improve on.
    """
    kept, least = [], np.asarray(least)
    for i, error in enumerate(np.asarray(errors)):
        if np.any(error < gain * least):
            kept.append(i)
            least = np.minimum(least, error)
    return kept
