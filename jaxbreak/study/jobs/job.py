"""What all jobs share: a key, a record, and the problem's trajectories."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from jaxbreak.core.dataset import Dataset
from jaxbreak.core.layout import Arrays, Split
from jaxbreak.core.method import Compilations, Method
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.source import Source
from jaxbreak.storage import records, store
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.identity import digest
from jaxbreak.study.setup import Setup

R = TypeVar("R", bound=records.Record)

_VERSION = 2  # raise it when a change makes all earlier records unfit for reuse
#: Raise this when methods or their timing change, so that old costs are never compared
#: with new ones.
TIMING_VERSION = 6


@dataclass(frozen=True)
class Job(ABC, Generic[R]):
    setup: Setup
    folder: RunFolder

    kind: ClassVar[str]
    record: ClassVar[type[records.Record]]
    usual_s: ClassVar[float] = 1

    @abstractmethod
    def run(self) -> R: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def settings(self) -> Any:
        """What determines the record besides the trajectories and the machine."""

    def estimate_s(self) -> float:
        """A guess at how long the job takes, for the progress bar alone."""
        return self.usual_s

    def compilations(self) -> Compilations:
        """What it will compile, which can be done ahead and side by side."""
        return []

    @property
    def code_key(self) -> Any:
        """Equal among the jobs of its kind that compile the same programs."""
        return self.key

    @cached_property
    def key(self) -> str:
        return self._key(self.kind, self.settings())

    @property
    def timing_key(self) -> Any:
        """How costs are measured. Only the jobs that time depend on that."""
        study = self.setup.study
        return (TIMING_VERSION, study.cost) if study.is_latency else TIMING_VERSION

    @property
    def title(self) -> str:
        return f"{self.setup.label}: {self.describe()}"

    @property
    def scratch(self) -> Path:
        """The folder where an interrupted attempt leaves its progress for the next."""
        return self.folder.path / "unfinished" / self.key

    @property
    def done(self) -> bool:
        return self.folder.has(self.key)

    @property
    def ended(self) -> bool:
        """Whether it is done, or has failed in this run."""
        return self.done or self.folder.failure(self.key) is not None

    def result(self) -> R:
        return self.folder.read(self.key, self.record)  # type: ignore[return-value]

    @cached_property
    def price_key(self) -> str:
        return self._key("price", None)

    def price_s(self) -> float | None:
        """What budgets pay for a trajectory: C_gen as first measured in this folder.

        A later timing does not change it, or every model would be trained again on a
        few trajectories more or fewer. A rough one serves only brief studies.
        """
        if not self.folder.has(self.price_key):
            return None
        price = self.folder.read(self.price_key, records.Seconds)
        return None if price.is_rough and not self.setup.is_brief else price.seconds

    def solve_s(self) -> float:
        """The seconds of a reference solve here: as measured, or until then a guess."""
        is_declared = self.setup.problem.available is not None
        measured_s = None if is_declared else self.price_s()
        return measured_s or self.setup.problem.guess_s()

    def group(self, split: Split, rung: Rung | None = None) -> Path:
        key = self.setup.data_key_of(rung) if rung else self.setup.data_key
        return self.folder.path / self.folder.trajectories(key) / split

    def data(self, split: Split, count: int | None = None) -> Dataset:
        """A split's first trajectories; by default, as many as the study scores on."""
        if count is None:
            tests, validation = self.setup.study.held_out
            count = tests if split == "test" else validation
        return self.solved_by(self.setup.ladder.reference, split, count, self.price_s())

    def inputs_to_time(self, method: Method, test: Dataset | None = None) -> Arrays:
        test, task = test or self.data("test"), method.task or self.setup.task
        return task.inputs(test, slice(0, method.samples_to_time(len(test))))

    def compilations_of(self, method: Method) -> Compilations:
        """The first is what scoring needs, and the others are for timing."""
        return method.compilations(self.inputs_to_time(method))

    def solved_by(
        self, rung: Rung, split: Split, count: int, price_s: float | None
    ) -> Dataset:
        if existing := self._existing(split, rung):
            return existing.first(count)
        setup, key = self.setup, self.setup.data_key_of(rung)
        source = Source(setup.problem, rung, setup.study.data_seed, key, price_s)
        # Jobs on other nodes may want the same trajectories.
        with self.folder.lock(f"{key}-{split}"):
            # Other solvers need the starts of a split that is scored.
            is_scored = split != "train"
            return source.fill(self.group(split, rung), split, count, is_scored)

    def unsolved(self, split: Split, count: int, rung: Rung | None = None) -> int:
        """How many of a split's first trajectories have yet to be made and stored."""
        if self._existing(split, rung):
            return 0
        return store.lacking(self.group(split, rung), count)

    def _existing(self, split: Split, rung: Rung | None) -> Dataset | None:
        is_reference = rung is None or rung.name == self.setup.ladder.reference.name
        return self.setup.problem.existing(split) if is_reference else None

    def _key(self, kind: str, settings: Any) -> str:
        return f"{kind}-{digest(_VERSION, self.setup.context_key, settings)}"
