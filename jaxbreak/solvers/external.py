"""What solvers that run as other processes share: several runs at once, each timed as
it is scored.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from threading import Event
from typing import NamedTuple

import numpy as np
from pydantic import PrivateAttr

from jaxbreak.solvers.problem import Extra, Problem, Rung, Solved
from jaxbreak.storage.records import Timing
from jaxbreak.timing import devices

# The extras that hold a run's times, as `_timing` takes them.
_TIMES = ("stepping_s", "total_s", "crowded")
_KEPT_VALUES = 2**26


class Simulation(NamedTuple):
    fields: np.ndarray
    stepping_s: float
    total_s: float  # with start-up, and whatever else recurs for every trajectory
    extras: dict[str, Extra]
    crowded: bool = False  # whether it had to share its core


class ExternalProblem(Problem):
    """A start is a seed.

    The timing samples are the test trajectories: there is no warm-up, repeat or batch
    search.
    """

    self_timed = True

    # Recent runs, so that one which was screened is not repeated to be scored; and the
    # times of all.
    _recent: dict[tuple[str, int], Simulation] = PrivateAttr(default_factory=dict)
    _times: dict[tuple[str, int], tuple[float, float, bool]] = PrivateAttr(
        default_factory=dict
    )

    @abstractmethod
    def _simulate(self, rung: Rung, seed: int, slot: int, stop: Event) -> Simulation:
        """`slot` numbers the runs under way.

        `stop` is set once the result is no longer wanted.
        """

    @abstractmethod
    def _precision(self) -> str: ...

    def timing_trajectories(self, tests: int) -> int:
        return tests

    def draw(self, seeds: np.ndarray) -> np.ndarray:
        return seeds

    def time_draw(self, seeds: np.ndarray) -> None:
        return None

    def solve(self, rung: Rung, starts: np.ndarray) -> np.ndarray:
        return np.stack([run.fields for run in self._runs(rung, starts.tolist())])

    def solve_to_store(self, rung: Rung, starts: np.ndarray) -> Solved:
        runs = self._runs(rung, starts.tolist())
        extras = {
            name: Extra(dimensions, np.stack([run.extras[name].values for run in runs]))
            for name, (dimensions, _) in runs[0].extras.items()
        }
        times = {
            name: np.array([getattr(run, name) for run in runs]) for name in _TIMES
        }
        times["cost_s"] = times["stepping_s"] / self.at_once()
        return Solved(
            np.stack([run.fields for run in runs]),
            extras | {k: Extra((), v) for k, v in times.items()},
        )

    def time_solve(self, rung: Rung, starts: np.ndarray) -> Timing:
        self._runs(
            rung,
            [seed for seed in starts.tolist() if (rung.name, seed) not in self._times],
        )
        return self._timing(
            *np.array([self._times[rung.name, seed] for seed in starts.tolist()]).T
        )

    def stored_timing(self, extra: Callable[[str], np.ndarray]) -> Timing:
        return self._timing(*map(extra, _TIMES))

    def _timing(
        self, stepping_s: np.ndarray, total_s: np.ndarray, crowded: np.ndarray
    ) -> Timing:
        return Timing(
            samples=tuple(stepping_s / self.at_once()),
            end_to_end=tuple(total_s / self.at_once()),
            statistic="mean",
            noisy=bool(crowded.mean() > 0.25),
            precision=self._precision(),
            hardware=devices.hardware(),
            versions=devices.versions() | self.toolchain(),
        )

    def _runs(self, rung: Rung, seeds: list[int]) -> list[Simulation]:
        missing = [seed for seed in seeds if (rung.name, seed) not in self._recent]
        for seed, run in self._at_full_load(rung, missing).items():
            self._recent[rung.name, seed] = run
            self._times[rung.name, seed] = run.stepping_s, run.total_s, run.crowded
        runs = [self._recent[rung.name, seed] for seed in seeds]
        while len(self._recent) > _KEPT_VALUES / math.prod(self.layout.shape):
            del self._recent[next(iter(self._recent))]
        return runs

    def _at_full_load(self, rung: Rung, seeds: list[int]) -> dict[int, Simulation]:
        """Repeats fill the last round, since a run is faster beside idle cores than it
        is at throughput.
        """
        self.toolchain()  # examined once, before the threads need it
        count, stop, slots = self.at_once(), Event(), SimpleQueue[int]()
        for slot in range(count):
            slots.put(slot)

        def simulate(seed: int) -> Simulation:
            slot = slots.get()
            try:
                return self._simulate(rung, seed, slot, stop)
            finally:
                slots.put(slot)

        pool = ThreadPoolExecutor(count)
        try:
            futures = {
                pool.submit(simulate, seed): seed
                for seed in seeds + (seeds * count)[: -len(seeds) % count]
            }
            return {
                futures[future]: future.result() for future in as_completed(futures)
            }
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
