"""A method: anything that maps a task's inputs to its outputs, and can be timed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Arrays
from jaxbreak.core.measurement import Timing
from jaxbreak.core.task import Task

#: Functions that compile, and that may run in several threads at once.
Compilations: TypeAlias = list[Callable[[], Any]]


class Call(NamedTuple):
    """A computation that can be timed repeatedly, and how many samples it solves."""

    run: Callable[[], Any]
    samples: int


class Method(ABC):
    """A solver at one fidelity, or a trained surrogate.

    `Compiled` runs a JAX function, `Called` a Python one, `Program` another process,
    and `Declared` nothing at all. A study cannot tell them apart.

    Attributes:
        axes: For each output besides the fields, the names of one sample's axes.
        task: The task that it answers, if that differs from its problem's.
    """

    axes: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    task: Task | None = None

    @abstractmethod
    def __call__(self, inputs: Arrays) -> Arrays:
        """The outputs for any number of samples, as they are stored and scored."""

    @abstractmethod
    def time(self, inputs: Arrays) -> Timing:
        """Measure the cost per sample when the whole machine is kept busy."""

    @property
    @abstractmethod
    def at_once(self) -> int:
        """The fewest samples that keep the whole machine busy."""

    @property
    @abstractmethod
    def adaptive(self) -> bool:
        """Whether the work may differ from one input to the next."""

    @abstractmethod
    def samples_to_time(self, available: int) -> int:
        """How many of the test samples a timing needs."""

    def rough_time(self, inputs: Arrays) -> Timing:
        """Like `time`, but it may leave out the search for the fastest batch size."""
        return self.time(inputs)

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        """Measure the time of one solve alone, from the host to the host."""
        raise InputError(
            f"cost: {type(self).__name__} cannot time one solve alone; subclass "
            "Compiled or Called, or give it a method `latency`"
        )

    def alone(self, inputs: Arrays) -> Call:
        """The call that `latency` measures. Only a timing with a `call_s` has one."""
        raise NotImplementedError

    def compilations(self, inputs: Arrays) -> Compilations:
        """What a call will compile, followed by what `time` will."""
        return []

    def verify(self, test: Dataset) -> None:
        """Refuse outputs from outside that do not belong to these samples."""
        return

    def recorded_timing(self, outputs: Dataset) -> Timing | None:
        """The cost of the runs behind these outputs, if each run timed itself."""
        return None

    def repeatable(self, inputs: Arrays, batch_size: int) -> Call:
        """The call that `time` measures. Only a timing with a `call_s` has one."""
        raise NotImplementedError
