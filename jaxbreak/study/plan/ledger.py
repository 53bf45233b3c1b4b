"""All that has been planned for one problem, and the rounds that measure a method.

A plan is a generator that yields rounds of jobs, and goes on once they have ended. It
reads only their records, so any process that opens the folder arrives at the same jobs.
"""

import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from jaxbreak.solvers.ladder import Rung
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import Searched
from jaxbreak.study.jobs.data import Calibrate, Generate, TimeGeneration
from jaxbreak.study.jobs.inversion import FitPrior, Invert, Stopped
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.ladder import RungSubject, ScreenRungs, SearchLadder
from jaxbreak.study.jobs.measure import Race, ScoreMethod, Subject, Time
from jaxbreak.study.jobs.training import ModelSubject, Train
from jaxbreak.study.setup import Configuration, Setup
from jaxbreak.study.spec import AUTO

T = TypeVar("T")
Rounds: TypeAlias = Generator[Sequence[Job[Any]], None, T]


@dataclass
class Inverted:
    """The inversions of one problem, by a rung's name or a run's checkpoint.

    Attributes:
        through: A few iterations through each, which are timed on their own.
        iterations: The numbers of iterations that were chosen on validation data.
        is_finished: Whether `race`, the latest, has timed every match.
    """

    prior: FitPrior
    through: dict[str, Stopped] = field(default_factory=dict)
    iterations: dict[str, set[int]] = field(default_factory=dict)
    race: Race | None = None
    is_finished: bool = False


@dataclass
class Ledger:
    """The jobs of one problem so far, by what they are for.

    Attributes:
        search: The deepest search for rungs that has finished.
        screenings: The jobs that screened some of its candidates on the whole test set.
        rungs: The rungs that were measured, the reference aside, by name.
        runs: The training runs, by their model's label and their key.
        chosen: The configurations that searches have added to the study's.
        timings: The timings of each method, by the key of its score. The last counts.
        race: The latest timing in turns that has finished.
        preparation: The jobs that time training steps and generate training data.
        cut_short: By rung, a job in which it diverged on training data, or failed.
        is_trained: Whether all training is over. Until then a rung's divergence counts
            only once this plan has met it, so that a rerun retraces a search.
        spent: The seconds that each finished job took, except those of the sweep.
    """

    setup: Setup
    folder: RunFolder
    search: SearchLadder | None = None
    screenings: list[ScreenRungs] = field(default_factory=list)
    rungs: dict[str, Rung] = field(default_factory=dict)
    runs: dict[tuple[str, str], Train] = field(default_factory=dict)
    chosen: list[Configuration] = field(default_factory=list)
    searches: dict[str, Searched] = field(default_factory=dict)
    timings: dict[str, list[Time]] = field(default_factory=dict)
    race: Race | None = None
    inverted: Inverted | None = None
    preparation: list[Job[Any]] = field(default_factory=list)
    cut_short: dict[str, Generate] = field(default_factory=dict)
    is_trained: bool = False
    spent: dict[str, float] = field(default_factory=dict)

    @property
    def spent_s(self) -> float:
        return sum(self.spent.values())

    @property
    def allowed_s(self) -> float:
        """The minutes of the study's searches in seconds, or infinity without any."""
        searches = [m.search for m in self.setup.study.models if m.name == AUTO]
        minutes = sum(search.minutes for search in searches)
        return 60 * minutes * self.setup.share or math.inf

    @property
    def trained(self) -> dict[str, Train]:
        """The finished runs, by the checkpoint that names each in the analysis."""
        done = (run for run in self.runs.values() if run.done)
        return {run.result().training.checkpoint: run for run in done}

    @cached_property
    def generation(self) -> TimeGeneration:
        return TimeGeneration(self.setup, self.folder)

    @cached_property
    def calibration(self) -> Calibrate:
        return Calibrate(self.setup, self.folder)

    def subject(self, rung: Rung) -> RungSubject:
        return RungSubject(self.setup, rung, self.generation.price_s() or 0)

    def score(self, subject: Any) -> ScoreMethod | Invert:
        kind = Invert if isinstance(subject, Stopped) else ScoreMethod
        return kind(self.setup, self.folder, subject)

    def timing(self, subject: Subject) -> Time | None:
        """The job whose timing counts, or None if scoring has timed the method."""
        timings = self.timings.get(self.score(subject).key)
        return timings[-1] if timings else None

    def add_rungs(self, rungs: Iterable[Rung], is_rough: bool = True) -> Rounds[None]:
        known = {self.setup.ladder.reference.name, *self.rungs}
        new = {rung.name: rung for rung in rungs if rung.name not in known}
        yield from self.measure([*map(self.subject, new.values())], is_rough)
        self.rungs |= new

    def generate(self, jobs: Sequence[Generate]) -> Rounds[None]:
        yield jobs
        self.preparation += jobs
        for job in jobs:
            if job.rung and (not job.done or job.diverged_on() in range(job.n_train)):
                self.cut_short[job.rung.name] = job

    def train(self, runs: Sequence[Train], is_rough: bool = False) -> Rounds[None]:
        """Train and measure these runs, whose data have been generated."""
        yield runs
        yield from self.measure(
            [ModelSubject(run) for run in runs if run.done], is_rough
        )
        self.runs |= {(run.configuration.model, run.key): run for run in runs}

    def measure(
        self, subjects: Sequence[Subject], is_rough: bool = False
    ) -> Rounds[None]:
        yield [self.score(subject) for subject in subjects]
        yield from self.time(subjects, is_rough)

    def time(self, subjects: Iterable[Subject], is_rough: bool = False) -> Rounds[None]:
        """Time those of these methods that were scored.

        Args:
            is_rough: Whether to leave out the search for the fastest batch size.
        """
        jobs = {}
        for subject in subjects:
            scored = score.result() if (score := self.score(subject)).done else None
            # A program starts afresh for each run, so it is timed as it is scored.
            is_timed = scored and scored.timing and scored.timing.end_to_end
            if scored and (self.setup.study.is_latency or not is_timed):
                keys = self.setup, self.folder, subject, scored.adaptive
                jobs[score.key] = Time(*keys, is_rough or self.setup.is_brief)
        yield list(jobs.values())
        for key, job in jobs.items():
            self.timings.setdefault(key, []).append(job)
