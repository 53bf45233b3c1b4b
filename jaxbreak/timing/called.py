"""Methods that are a Python function of a batch, such as a PyTorch model."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from jaxbreak.core.layout import Arrays
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Call, Method
from jaxbreak.timing import throughput

# The number of input values in a batch at which the search for the fastest batch size
# starts, and the most that it tries.
_VALUES = (2**14, 2**22)
_SAMPLES = 64


class Called(Method):
    """A method whose whole call is timed, from NumPy arrays to a NumPy array.

    It has the machine to itself, and decides for itself how many cores to use.
    """

    adaptive = False
    at_once = 1

    @abstractmethod
    def arguments(self, inputs: Arrays) -> Arrays:
        """The batch that `function` takes."""

    @abstractmethod
    def function(self, batch: Arrays) -> Any: ...

    def apply(self, arguments: Arrays) -> list[tuple[int, np.ndarray]]:
        """For any number of samples, the size and the result of each batch."""
        count, size = _count(arguments), _sizes(arguments)[0]
        rows = [np.arange(i, min(i + size, count)) for i in range(0, count, size)]
        # A copy, since a model may write each result into the same buffer.
        return [(len(r), self._result(_take(arguments, r)).copy()) for r in rows]

    def time(self, inputs: Arrays) -> Timing:
        sizes = _sizes(self.arguments(inputs))
        timing = throughput.at_best_size(
            lambda size: self.repeatable(inputs, size),
            lambda cost_at: throughput.fastest(cost_at, *sizes),
        )
        return timing.model_copy(update={"precision": "the model's own"})

    def repeatable(self, inputs: Arrays, batch_size: int) -> Call:
        """The call to time. It cycles through batches, so caching one gains nothing."""
        arguments = self.arguments(inputs)
        firsts = range(0, max(_count(arguments), batch_size + 1), batch_size)
        batches = [_take(arguments, i + np.arange(batch_size)) for i in firsts]
        self._result(batches[0])  # let it compile for this size before timing

        def run() -> np.ndarray:
            batches.append(batches.pop(0))
            return self._result(batches[0])

        return Call(run, batch_size)

    def samples_to_time(self, available: int) -> int:
        return min(available, _SAMPLES)

    def _result(self, batch: Arrays) -> np.ndarray:
        """Call the function. Converting its result to NumPy waits for any device."""
        return np.asanyarray(self.function(dict(batch)))


def _sizes(arguments: Arrays) -> tuple[int, int]:
    values = sum(math.prod(x.shape[1:]) for x in arguments.values())
    first, most = (max(1, limit // max(values, 64)) for limit in _VALUES)
    return first, most


def _count(arguments: Arrays) -> int:
    return len(next(iter(arguments.values())))


def _take(arguments: Arrays, rows: np.ndarray) -> Arrays:
    """Select these rows, wrapping around to the first after the last."""
    return {name: x[rows % len(x)] for name, x in arguments.items()}
