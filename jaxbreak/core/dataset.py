"""A dataset: samples of named arrays by index, and what each cost to make."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from jaxbreak.core.layout import FIELDS, SOLVED, Arrays

#: The array of each sample's run time in seconds, for solvers that time every run.
COST = "cost_s"
#: The array that says whether each of those runs shared its core with other work.
CROWDED = "crowded"
#: The part of `COST` that drew the inputs, if the rest is better known from a timing.
DRAWING = "drawing_s"


class Dataset(ABC):
    """Samples in a fixed order, so that a smaller set is the start of a larger one.

    Attributes:
        price_s: The cost of making one sample, unless each has its own `COST`.
    """

    price_s: float = 0.0

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def names(self) -> Collection[str]: ...

    @abstractmethod
    def request(self, indices: Mapping[str, Any]) -> Callable[[], Arrays]:
        """Start reading each named array at its NumPy index.

        Returns:
            A function that waits for the values.
        """

    def read(self, name: str, index: Any = None) -> np.ndarray:
        """One array at a NumPy index, or for all samples."""
        index = slice(0, len(self)) if index is None else index
        return self.request({name: index})()[name]

    def first(self, count: int) -> "Dataset":
        """Its first samples, at the same price."""
        return _First(self, min(count, len(self)))

    def costs(self) -> np.ndarray:
        """The cost in seconds of the first 1, 2, ... samples."""
        if COST in self.names:
            return np.cumsum(self.read(COST))
        return self.price_s * np.arange(1, len(self) + 1)

    def crowded(self) -> bool:
        """Whether over a quarter of the runs shared their cores, inflating `costs`."""
        return CROWDED in self.names and bool(self.read(CROWDED).mean() > 0.25)


class _First(Dataset):
    def __init__(self, whole: Dataset, count: int) -> None:
        self._whole, self._count, self.price_s = whole, count, whole.price_s

    def __len__(self) -> int:
        return self._count

    @property
    def names(self) -> Collection[str]:
        return self._whole.names

    def request(self, indices: Mapping[str, Any]) -> Callable[[], Arrays]:
        return self._whole.request(indices)

    def costs(self) -> np.ndarray:
        return self._whole.costs()[: self._count]

    def crowded(self) -> bool:
        return self._whole.crowded()


class InMemory(Dataset):
    """A dataset whose arrays are all held in memory."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    @property
    def names(self) -> Collection[str]:
        return self.arrays.keys()

    def request(self, indices: Mapping[str, Any]) -> Callable[[], Arrays]:
        return lambda: {name: self.arrays[name][at] for name, at in indices.items()}


class WithSolved(Dataset):
    """Reference samples, each with a cheap solver's solution as the array `SOLVED`.

    A sample costs as much as both solves together.
    """

    def __init__(self, true: Dataset, cheap: Dataset) -> None:
        self._true, self._cheap = true, cheap

    def __len__(self) -> int:
        return len(self._true)

    @property
    def names(self) -> Collection[str]:
        return [*self._true.names, SOLVED]

    def request(self, indices: Mapping[str, Any]) -> Callable[[], Arrays]:
        true = self._true.request({n: at for n, at in indices.items() if n != SOLVED})
        if SOLVED not in indices:
            return true
        cheap = self._cheap.request({FIELDS: indices[SOLVED]})
        return lambda: true() | {SOLVED: cheap()[FIELDS]}

    def costs(self) -> np.ndarray:
        return self._true.costs() + self._cheap.costs()

    def crowded(self) -> bool:
        return self._true.crowded() or self._cheap.crowded()
