"""Methods that run as other processes: several at once, each timed as it is scored."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from itertools import cycle, islice
from queue import SimpleQueue
from threading import Event
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from jaxbreak.core.dataset import COST, CROWDED, Dataset, InMemory
from jaxbreak.core.errors import SolverFailed
from jaxbreak.core.layout import FIELDS, START, Arrays
from jaxbreak.core.load import Load
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Method
from jaxbreak.solvers.programs import processes
from jaxbreak.timing import clock, devices, latency

STEPPING, TOTAL = "stepping_s", "total_s"
#: Inputs with this key ask for solutions alone: they are solved afresh, one at a time.
UNTIMED = "untimed"
UNTIMED_SAMPLE = {UNTIMED: np.ones(1, bool)}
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
    search. The cost is their mean.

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
            slot: A number below the count of copies, that no other run under way has.
            stop: An event that is set once the result is no longer wanted.
        """

    def finished(self, seed: int, outputs: dict[str, np.ndarray]) -> Arrays:
        """Post-process a run's outputs once no timed run is using the cores."""
        return outputs

    def stacked(self, name: str, samples: list[np.ndarray]) -> np.ndarray:
        return np.stack(samples)

    def __call__(self, inputs: Arrays) -> Arrays:
        seeds = inputs[START].tolist()
        recent, at_once = (
            (RecentRuns(), 1) if UNTIMED in inputs else (self.recent, self.at_once)
        )
        missing = [seed for seed in seeds if (self.name, seed) not in recent]
        with (load := Load()).watching():
            done = dict(self._in_rounds(missing, at_once))
        for seed, run in done.items():
            recent[self.name, seed] = run._replace(
                outputs=self.finished(seed, run.outputs),
                crowded=run.crowded or load.is_crowded,
            )
        runs = [recent[self.name, seed] for seed in seeds]
        recent.trim()
        stepping_s = np.array([run.stepping_s for run in runs])
        times = {
            STEPPING: stepping_s,
            TOTAL: np.array([run.total_s for run in runs]),
            CROWDED: np.array([run.crowded for run in runs]),
            COST: stepping_s / at_once,
        }
        return times | {
            name: self.stacked(name, [run.outputs[name] for run in runs])
            for name in runs[0].outputs
        }

    def time(self, inputs: Arrays) -> Timing:
        return self.recorded_timing(InMemory(self(inputs)))

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        """Run the samples again, one at a time; if roughly, only a few."""
        seeds = inputs[START].tolist()[: 3 if is_rough else None]
        with (load := Load()).watching():
            runs = [run for seed in seeds for _, run in self._in_rounds([seed], 1)]
        changes = {
            "end_to_end": latency.timing([run.total_s for run in runs]).samples,
            "noisy": load.is_crowded or any(run.crowded for run in runs),
            "is_rough": len(seeds) < len(inputs[START]),
            "precision": self.precision,
            "versions": devices.versions() | dict(self.toolchain),
        }
        stepping = latency.timing([run.stepping_s for run in runs])
        return stepping.model_copy(update=changes)

    def samples_to_time(self, available: int) -> int:
        return available

    def recorded_timing(self, outputs: Dataset) -> Timing:
        cost_s = outputs.read(COST)
        return clock.timing_of(
            cost_s,
            end_to_end=tuple(cost_s * outputs.read(TOTAL) / outputs.read(STEPPING)),
            statistic="mean",
            noisy=outputs.crowded(),
            precision=self.precision,
            versions=devices.versions() | dict(self.toolchain),
        )

    def fastest_at_once(self) -> int:
        """Find by trial how many copies at once give the most solves a second.

        That is one for each core if the program is serial, and fewer if it is not.
        Copies that spoil each other's runs, as through a shared file, run alone.
        """
        count = devices.cores()
        if count == 1:
            return 1
        try:
            alone = dict(self._in_rounds([0, 1], 1))
        except SolverFailed:
            return 1
        costs = {1: np.mean([run.stepping_s for run in alone.values()])}
        # Fewer copies cannot beat this even if they do not slow each other at all.
        while count > 1 and costs[1] / count < min(costs.values()):
            with suppress(SolverFailed):
                runs = self._in_rounds([0, 1], count)
                if not all(_agrees(run, seed, alone) for seed, run in runs):
                    return 1
                costs[count] = np.mean([run.stepping_s for _, run in runs]) / count
            count //= 2
        return min(costs, key=costs.__getitem__)

    def _in_rounds(
        self, seeds: list[int], at_once: int
    ) -> list[tuple[int, Simulation]]:
        """Run these seeds, `at_once` at a time.

        Repeated seeds fill the last round, since a run is faster beside idle cores.
        """
        stop, slots = Event(), SimpleQueue[int]()
        for slot in range(at_once):
            slots.put(slot)

        def simulate(seed: int) -> tuple[int, Simulation]:
            slot = slots.get()
            try:
                return seed, self.simulate(seed, slot, stop)
            finally:
                slots.put(slot)

        spare_slots = -len(seeds) % at_once
        whole_rounds = islice(cycle(seeds), len(seeds) + spare_slots)
        pool = ThreadPoolExecutor(at_once)
        with processes.owned():
            try:
                futures = [pool.submit(simulate, seed) for seed in whole_rounds]
                return [done.result() for done in as_completed(futures)]
            finally:
                stop.set()
                pool.shutdown(cancel_futures=True)


def _agrees(run: Simulation, seed: int, alone: Mapping[int, Simulation]) -> bool:
    """Whether a run is far closer to its own seed's run alone than the other's is."""
    found, own, other = (
        np.nan_to_num(one.outputs[FIELDS], posinf=0, neginf=0).astype(complex)
        for one in (run, alone[seed], alone[1 - seed])
    )
    if not found.shape == own.shape == other.shape:
        return found.shape == own.shape
    return bool(np.linalg.norm(found - own) <= 0.1 * np.linalg.norm(other - own))
