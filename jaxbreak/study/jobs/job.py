"""What all jobs share, and the first one, on whose record the others build."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from jaxbreak.core import metrics
from jaxbreak.core.layout import Split
from jaxbreak.solvers.problem import Rung, seeds
from jaxbreak.storage import records
from jaxbreak.storage.fingerprint import fingerprint
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.store import Store
from jaxbreak.study.arena import Arena
from jaxbreak.study.source import Source, time_generation

R = TypeVar("R", bound=records.Record)


@dataclass(frozen=True)
class Job(ABC, Generic[R]):
    arena: Arena
    folder: RunFolder

    kind: ClassVar[str]
    record: ClassVar[type[records.Record]]

    @abstractmethod
    def run(self) -> R: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def estimate_s(self) -> float:
        """A guess at how long the job takes, for the progress bar alone."""

    def settings(self) -> Any:
        """What determines the record, besides the problem and the machine."""
        return None

    @cached_property
    def key(self) -> str:
        return f"{self.kind}-{fingerprint(self.arena.key, self.arena.machine.identity, self.settings())}"

    @property
    def title(self) -> str:
        return f"{self.arena.label}: {self.describe()}"

    @property
    def scratch(self) -> Path:
        """What an interrupted attempt leaves for the next one."""
        return self.folder.path / "unfinished" / self.key

    @property
    def done(self) -> bool:
        return self.folder.has(self.key)

    def result(self) -> R:
        return self.folder.read(self.key, self.record)  # type: ignore[return-value]

    @cached_property
    def generation(self) -> records.Generation:
        return TimeGeneration(self.arena, self.folder).result()

    @property
    def source(self) -> Source:
        return self._source(self.generation)

    def _source(self, generation: records.Generation | None) -> Source:
        arena = self.arena
        return Source(
            arena.problem,
            arena.problem.reference,
            arena.study.data_seed,
            arena.key,
            generation,
        )

    def group(self, split: Split) -> Path:
        return self.folder.path / self.arena.trajectories / split

    @cached_property
    def test_set(self) -> tuple[Store, Store]:
        """The test trajectories and their starts."""
        with self._turn_at("test"):
            return self.source.fill_with_starts(
                self.group("test"), "test", self.arena.test_trajectories
            )

    def trajectories(self, split: Split, count: int) -> Store:
        with self._turn_at(split):
            return self.source.fill(self.group(split), split, count)

    def _turn_at(self, split: Split) -> AbstractContextManager[Any]:
        """Jobs on other nodes may want the same trajectories."""
        return self.folder.lock(f"{Path(self.arena.trajectories).name}-{split}")

    def solver(self, rung: Rung) -> Callable[[slice, np.ndarray], np.ndarray]:
        """A rung's answers to rows of the test set."""
        return lambda rows, _: self.arena.problem.solve(
            rung, self.test_set[1].read(rows.start, rows.stop)
        )

    def score(
        self,
        predict: Callable[[slice, np.ndarray], np.ndarray],
        truth: Store,
        count: int,
    ) -> records.Errors:
        aligned = self.arena.problem.aligned
        return metrics.compare(
            (aligned(predict(rows, true), true), true)
            for rows, true in truth.blocks(count)
        )


@dataclass(frozen=True)
class TimeGeneration(Job[records.Generation]):
    kind, record = "generation", records.Generation

    def describe(self) -> str:
        return "time the reference solver"

    def estimate_s(self) -> float:
        return 8 + self.settings() * self.arena.problem.guess_s()

    def settings(self) -> Any:
        return self.arena.problem.timing_trajectories(self.arena.test_trajectories)

    def run(self) -> records.Generation:
        problem, count = self.arena.problem, self.settings()
        # Its samples are the test trajectories, which are stored as they end.
        if problem.self_timed:
            source = self._source(None)
            with self._turn_at("test"):
                fields, _ = source.fill_with_starts(self.group("test"), "test", count)
            return records.Generation(solve=source.timing(fields, count), draw=None)
        return time_generation(
            problem,
            problem.reference,
            seeds(self.arena.study.data_seed, "test", range(count)),
        )


def snapshot(trajectory: np.ndarray) -> np.ndarray:
    """For the report: the first channel at the first, middle and last frames, and in 3D
    the middle slice of it.
    """
    picture = trajectory[[0, len(trajectory) // 2, -1], 0]
    return picture[..., picture.shape[-1] // 2] if picture.ndim == 4 else picture
