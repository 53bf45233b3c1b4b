"""Methods that run as other processes: several at once, each timed as it is scored."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import cycle, islice
from queue import SimpleQueue
from threading import Event
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from jaxbreak.core.dataset import COST, CROWDED, Dataset, InMemory
from jaxbreak.core.layout import START, Arrays
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Method
from jaxbreak.timing import devices

STEPPING, _TOTAL = "stepping_s", "total_s"
_KEPT_BYTES = 2**28


class Simulation(NamedTuple):
    """One run of a program.

    Attributes:
        outputs: The arrays of this one sample, by name.
        total_s: The run's seconds including start-up, and whatever else recurs for
            every trajectory.
        crowded: Whether it had to share its core.
    """

    outputs: dict[str, np.ndarray]
    stepping_s: float
    total_s: float
    crowded: bool = False


class RecentRuns(dict[Hashable, Simulation]):
    """A cache of the latest runs, so that scoring need not repeat a screening run."""

    def trim(self) -> None:
        sizes = [sum(a.nbytes for a in run.outputs.values()) for run in self.values()]
        too_old = np.cumsum(sizes[::-1]) > _KEPT_BYTES
        for key in list(self)[: too_old.sum()]:
            del self[key]


class Program(Method):
    """A solver that takes a seed as its start, and outputs each run's times too.

    The timing samples are the test trajectories: there is no warm-up, repeat or batch
    search.

    Attributes:
        name: Tells this program's runs from the others in `recent`.
        toolchain: The versions of what it needs, which its timings carry.
    """

    name: str
    recent: RecentRuns
    precision = "the program's own"
    toolchain: Mapping[str, str] = MappingProxyType({})
    adaptive = True

    @abstractmethod
    def simulate(self, seed: int, slot: int, stop: Event) -> Simulation:
        """Run the program once, for one seed.

        Args:
            slot: A number below `at_once` that no other run under way has.
            stop: An event that is set once the result is no longer wanted.
        """

    def finished(self, seed: int, outputs: dict[str, np.ndarray]) -> Arrays:
        """Post-process a run's outputs once no timed run is using the cores."""
        return outputs

    def __call__(self, inputs: Arrays) -> Arrays:
        seeds = inputs[START].tolist()
        missing = [seed for seed in seeds if (self.name, seed) not in self.recent]
        for seed, run in self._at_full_load(missing).items():
            outputs = self.finished(seed, run.outputs)
            self.recent[self.name, seed] = run._replace(outputs=outputs)
        runs = [self.recent[self.name, seed] for seed in seeds]
        self.recent.trim()
        stepping_s = np.array([run.stepping_s for run in runs])
        times = {
            STEPPING: stepping_s,
            _TOTAL: np.array([run.total_s for run in runs]),
            CROWDED: np.array([run.crowded for run in runs]),
            COST: stepping_s / self.at_once,
        }
        return times | {
            name: np.stack([run.outputs[name] for run in runs])
            for name in runs[0].outputs
        }

    def time(self, inputs: Arrays) -> Timing:
        return self.recorded_timing(InMemory(self(inputs)))

    def samples_to_time(self, available: int) -> int:
        return available

    def recorded_timing(self, outputs: Dataset) -> Timing:
        return Timing(
            samples=tuple(outputs.read(COST)),
            end_to_end=tuple(outputs.read(_TOTAL) / self.at_once),
            statistic="mean",
            noisy=outputs.crowded(),
            precision=self.precision,
            hardware=devices.hardware(),
            versions=devices.versions() | dict(self.toolchain),
        )

    def _at_full_load(self, seeds: list[int]) -> dict[int, Simulation]:
        """Run these seeds, `at_once` at a time.

        Repeated seeds fill the last round, since a run is faster beside idle cores.
        """
        stop, slots = Event(), SimpleQueue[int]()
        for slot in range(self.at_once):
            slots.put(slot)

        def simulate(seed: int) -> Simulation:
            slot = slots.get()
            try:
                return self.simulate(seed, slot, stop)
            finally:
                slots.put(slot)

        spare_slots = -len(seeds) % self.at_once
        whole_rounds = islice(cycle(seeds), len(seeds) + spare_slots)
        pool = ThreadPoolExecutor(self.at_once)
        try:
            futures = {pool.submit(simulate, seed): seed for seed in whole_rounds}
            return {futures[done]: done.result() for done in as_completed(futures)}
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
