"""Fit a surrogate whose weights follow from its data in closed form."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS
from jaxbreak.core.load import Load
from jaxbreak.surrogates.surrogate import Batch, Surrogate
from jaxbreak.timing import clock
from jaxbreak.training.trainer import Trained

FOLDS = 8


def fit(surrogate: Surrogate, data: Dataset, given_frames: int) -> Trained:
    """Fit once, on the host. Only the time that this takes is spent."""
    # As a step is warmed up, so that no library's first call is charged.
    fitted(surrogate, data, given_frames, only=4)
    with one_thread(), (load := Load()).watching(), clock.stopwatch() as watch:
        surrogate = fitted(surrogate, data, given_frames)
        seconds = watch.read()
    return Trained(surrogate, 0, seconds, 1, 0.0, False, (), load.is_crowded)


def fitted(
    surrogate: Surrogate, data: Dataset, given_frames: int, only: int | None = None
) -> Surrogate:
    """A fit off the clock, to the samples that it asks for, or to `only` this many."""
    wrapper = surrogate.wrapper

    def first(count: int) -> Batch:
        rows = np.arange(min(only or count, len(data)))
        frames = wrapper.training_frames(
            np.random.default_rng(0), rows.shape, given_frames
        )
        indices: dict[str, Any] = dict.fromkeys(wrapper.layout.known, rows)
        arrays = data.request(
            indices | {FIELDS: (rows[:, None], np.maximum(frames, 0))}
        )
        return Batch._make((arrays(), frames, np.zeros((len(rows), 2), np.uint32)))

    return surrogate.replace(**wrapper.fitted(surrogate.weights, first)._asdict())


def one_thread() -> AbstractContextManager[Any]:
    """On matrices this small, threads wait for each other for longer than they work."""
    return threadpool_limits(1)


def folds(count: int) -> Iterator[np.ndarray]:
    """The rows that each fold of a cross-validation holds out."""
    for first in range(min(FOLDS, count) if count > 2 else 0):
        yield np.arange(first, count, FOLDS)


def without(data: InMemory, rows: np.ndarray) -> InMemory:
    kept = np.delete(np.arange(len(data)), rows)
    return InMemory({name: values[kept] for name, values in data.arrays.items()})
