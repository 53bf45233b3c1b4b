"""Methods whose outputs are in a file, and whose cost the user declares."""

from collections.abc import Callable

from jaxbreak.core.layout import Arrays
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Method
from jaxbreak.timing import clock


class Declared(Method):
    """A method that looks its outputs up, so that nothing is computed or timed.

    Args:
        outputs: A function that looks up the outputs for some inputs.
        seconds: The cost of one sample, converted to this machine's time.
    """

    adaptive = False
    at_once = 1

    def __init__(self, outputs: Callable[[Arrays], Arrays], seconds: float) -> None:
        self._outputs, self._seconds = outputs, seconds

    def __call__(self, inputs: Arrays) -> Arrays:
        return self._outputs(inputs)

    def time(self, inputs: Arrays) -> Timing:
        return clock.timing_of([self._seconds], declared=True)

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        return self.time(inputs)

    def samples_to_time(self, available: int) -> int:
        return 1
