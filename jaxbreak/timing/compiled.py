"""Methods that are pure JAX functions, compiled ahead of time for all devices."""

import math
from abc import abstractmethod
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from jaxbreak.core.layout import Arrays
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Call, Compilations, Method
from jaxbreak.timing import devices, latency, throughput
from jaxbreak.timing.throughput import Batched, Vmapped

_FIXED_SAMPLES, _ADAPTIVE_SAMPLES = 2, 64


class Compiled(Method):
    """A method that is a JAX function. Only that function is timed.

    Preparing its arguments and converting its results, on the host, are not.

    Attributes:
        function: A pytree that maps a batch of `arguments` to a batch of results.
        values: The size of the state that one sample works on.
        footprint: The size that limits a timed batch, if that is not `values`.
    """

    function: Batched
    values: int
    footprint = 0

    @abstractmethod
    def arguments(self, inputs: Arrays) -> PyTree:
        """What `function` starts from, such as the initial state on its own grid."""

    @property
    def largest_untimed(self) -> float:
        """The most samples that one device takes at once, off the clock."""
        return math.inf

    def apply(self, arguments: PyTree) -> PyTree:
        """The results of `function` for any number of samples, off the clock."""
        most = self._most(arguments)
        return throughput.apply(self.function, arguments, self.values, most)

    def _most(self, arguments: PyTree) -> float:
        """Adaptive work is timed at other sizes, so a GPU's padding would be waste."""
        if not (devices.has_accelerator() and self.adaptive):
            return self.largest_untimed
        each = math.ceil(throughput.count_of(arguments) / jax.local_device_count())
        return min(self.largest_untimed, 2 ** math.ceil(math.log2(each)))

    def time(self, inputs: Arrays) -> Timing:
        timed = self.function, self.arguments(inputs), self.values, self.adaptive
        return throughput.cost(*timed, footprint=self.footprint)

    def rough_time(self, inputs: Arrays) -> Timing:
        if self.adaptive:
            return self.time(inputs)
        timed = self.function, self.arguments(inputs), self.values
        return throughput.cost(*timed, is_rough=True, footprint=self.footprint)

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        return latency.cost(self.alone(inputs), is_rough)

    def alone(self, inputs: Arrays) -> Call:
        arguments = self.arguments(inputs)
        return latency.compiled(self.function, arguments, self.values, self.adaptive)

    def compilations(self, inputs: Arrays) -> Compilations:
        arguments = self.arguments(inputs)
        timed = self.function, arguments, self.values, self.adaptive
        return throughput.compilations(*timed, self._most(arguments), self.footprint)

    def repeatable(self, inputs: Arrays, batch_size: int) -> Call:
        arguments = self.arguments(inputs)
        return throughput.call(
            self.function, arguments, batch_size, self.values, self.adaptive
        )

    @property
    def at_once(self) -> int:
        size = throughput.micro_batch(self.values, self.largest_untimed)
        return jax.local_device_count() * size

    def samples_to_time(self, available: int) -> int:
        return min(available, _ADAPTIVE_SAMPLES if self.adaptive else _FIXED_SAMPLES)


def measure_cost(function: Callable[[Array], Array], inputs: ArrayLike) -> Timing:
    """Time a JAX function of one trajectory, by the protocol.

    Args:
        function: If it holds a `while_loop`, a `cond` or a callback, its work may vary,
            so its cost is the mean over all of `inputs`.
        inputs: Examples, stacked along the first axis.

    Returns:
        A timing whose `seconds` is the cost of one call at throughput, on all devices,
        compilation excluded.
    """
    batched, examples = Vmapped(function), np.asarray(inputs)
    adaptive = throughput.is_adaptive(batched, examples[:1])
    return throughput.cost(batched, examples, adaptive=adaptive)
