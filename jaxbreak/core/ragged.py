"""Samples whose last axis differs in length, as the nodes of their meshes do.

A batch of them is a one-dimensional array of objects. So it is indexed and joined like
any other batch, and holds no padding.
"""

from collections.abc import Iterable

import numpy as np


def of(samples: Iterable[np.ndarray]) -> np.ndarray:
    return np.fromiter(samples, object)


def is_ragged(batch: np.ndarray) -> bool:
    return batch.dtype == object


def lengths(batch: np.ndarray) -> np.ndarray:
    return np.array([sample.shape[-1] for sample in batch])
