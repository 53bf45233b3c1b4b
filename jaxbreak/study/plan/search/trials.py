"""Time and train a search's candidates, and keep account of its jobs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jaxbreak.core.errors import InputError
from jaxbreak.storage.manifest import Evidence, Searched
from jaxbreak.study.jobs.data import Generate
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.measure import Time
from jaxbreak.study.jobs.training import Train, Untrained, prices
from jaxbreak.study.plan.ledger import Ledger, Rounds
from jaxbreak.study.plan.search.candidates import Candidates
from jaxbreak.study.plan.sweep import Sweep
from jaxbreak.study.setup import Configuration, configurations
from jaxbreak.study.spec import ModelEntry


@dataclass(frozen=True)
class Trial:
    """A candidate, and the seconds that it takes for a solve."""

    entry: ModelEntry
    configuration: Configuration
    solve_s: float = 0.0


class Trials:
    """The jobs of the search for one model of a study.

    Attributes:
        tried: Every entry that was proposed, fit or not.
        evidence: What the search concluded, if it compared several families.
    """

    def __init__(self, entry: ModelEntry, known: Candidates, ledger: Ledger) -> None:
        self.entry, self.known, self.ledger = entry, known, ledger
        self.sweep = Sweep(ledger.setup, ledger.folder)
        self.tried: list[ModelEntry] = []
        self.evidence: Evidence | None = None
        self._untrained: dict[str, str] = {}  # the key of each candidate's timing
        self._added_s: dict[str, float] = {}

    def recorded(self, rounds: Rounds[None]) -> Rounds[None]:
        """These rounds, and then their entry in the ledger."""
        jobs: dict[str, Job[Any]] = {}
        for planned in rounds:
            jobs |= {job.key: job for job in planned}
            yield planned
        done = [job for job in jobs.values() if job.done]
        self.ledger.searches[self.entry.shown] = Searched(
            timed=self._untrained,
            added_s=self._added_s,
            jobs=tuple(j.key for j in done if not isinstance(j, Train | Generate)),
            evidence=self.evidence,
        )

    def resolved(self, entries: Iterable[ModelEntry]) -> Iterator[Trial]:
        """The configurations of these entries, skipping any unfit for this problem."""
        for entry in entries:
            self.tried.append(entry)
            if self.ledger.setup.problem.layout.controls:  # it must go frame by frame
                entry = entry.replace(mode=None, stride=1)
            with suppress(InputError):
                labelled = entry.replace(label=self.entry.shown)
                for one in configurations(labelled, self.ledger.setup, is_choice=True):
                    yield Trial(entry, one)

    def timed(
        self, trials: Iterable[Trial], is_rough: bool = False
    ) -> Rounds[list[Trial]]:
        """Those candidates that can be timed before training, with their costs."""
        setup, folder = self.ledger.setup, self.ledger.folder
        subjects = [(t, Untrained(setup, t.configuration)) for t in trials]
        is_rough |= setup.is_brief
        jobs = [(t, Time(setup, folder, one, False, is_rough)) for t, one in subjects]
        yield [job for _, job in jobs]
        given_s, timed = self.known.analysis.comparison.given_s, []
        for trial, job in jobs:
            if job.done:
                one = trial.configuration
                solver_s = (
                    self.known.solve_s(one.corrected.name) if one.corrected else 0
                )
                added_s = self._added_s[one.choice] = solver_s + given_s
                self._untrained[one.choice] = job.key
                solve_s = job.result().timing.seconds + added_s
                timed.append(Trial(trial.entry, one, solve_s))
        yield from self.priced(timed)
        return timed

    def priced(self, trials: Iterable[Trial]) -> Rounds[None]:
        setup, folder = self.ledger.setup, self.ledger.folder
        yield [job for t in trials for job in prices(setup, folder, t.configuration)]
