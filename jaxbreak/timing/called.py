"""Methods that are a Python function of a batch, such as a PyTorch model."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from jaxbreak.core.layout import Arrays
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Call, Method
from jaxbreak.timing import latency, throughput
from jaxbreak.timing.batch_size import around
from jaxbreak.timing.fresh import Fresh, Variants
from jaxbreak.timing.throughput import count_of, take

# The number of values, in a batch and its result, at which the search for the fastest
# batch size starts, and the most that it tries.
_VALUES = (2**14, 2**22)
_SAMPLES = 64
_PRECISION = "the model's own"


class Called(Method):
    """A method whose whole call is timed, from NumPy arrays to a NumPy array.

    It has the machine to itself, and decides for itself how many cores to use.
    """

    adaptive = False
    at_once = 1
    _result_values = 0  # of one sample, once that is known

    @abstractmethod
    def arguments(self, inputs: Arrays) -> Arrays:
        """The batch that `function` takes."""

    @abstractmethod
    def function(self, batch: Arrays) -> Any: ...

    def apply(self, arguments: Arrays) -> list[tuple[int, np.ndarray]]:
        """For any number of samples, the size and the result of each batch."""
        count = count_of(arguments)

        def results(size: int) -> list[tuple[int, np.ndarray]]:
            rows = [np.arange(i, min(i + size, count)) for i in range(0, count, size)]
            # A copy, since a model may write each result into the same buffer.
            return [(len(r), self._result(take(arguments, r)).copy()) for r in rows]

        first = min(count, self._sizes(arguments)[0]) if count > 1 else 1
        return throughput.fitting(results, first)[1]

    def time(self, inputs: Arrays) -> Timing:
        first, most = self._sizes(self.arguments(inputs))
        timing = throughput.at_best_size(
            partial(self.repeatable, inputs), first, around(first, most)
        )
        return timing.replace(precision=_PRECISION)

    def repeatable(self, inputs: Arrays, batch_size: int) -> Call:
        variants = Variants(self.arguments(inputs))
        run = Fresh(self._result, lambda: variants.take(batch_size))
        run()  # let it compile for this size before timing
        return Call(run, batch_size)

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        return latency.cost(self.alone(inputs), is_rough).replace(precision=_PRECISION)

    def alone(self, inputs: Arrays) -> Call:
        return latency.called(self._result, self.arguments(inputs))

    def samples_to_time(self, available: int) -> int:
        return min(available, _SAMPLES)

    def _result(self, batch: Arrays) -> np.ndarray:
        """Call the function. Converting its result to NumPy waits for any device."""
        return np.asanyarray(self.function(dict(batch)))

    def _sizes(self, arguments: Arrays) -> tuple[int, int]:
        if not self._result_values:
            self._result_values = self._result(take(arguments, np.arange(1))).size
        values = self._result_values + sum(x[0].size for x in arguments.values())
        first, most = (max(1, limit // max(values, 64)) for limit in _VALUES)
        return first, most
