"""The jobs of one problem, as far as its finished records determine them."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from jaxbreak.analysis.ladders import ladders
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.measurement import Timing
from jaxbreak.core.plugins import name_of
from jaxbreak.solvers import search
from jaxbreak.solvers.ladder import Rung
from jaxbreak.storage import comparison
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import Entry, Keys, Searched
from jaxbreak.study import refinement
from jaxbreak.study.candidates import Candidates
from jaxbreak.study.external import External
from jaxbreak.study.halving import Search
from jaxbreak.study.inversions import InversePlan
from jaxbreak.study.jobs.data import Calibrate, Generate, TimeGeneration
from jaxbreak.study.jobs.inversion import Pose
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.ladder import RungSubject, SearchLadder
from jaxbreak.study.jobs.measure import Subject, Time, TimeInTurns, measuring
from jaxbreak.study.jobs.training import ModelSubject, Train, prices
from jaxbreak.study.setup import Setup
from jaxbreak.study.sweep import Sweep
from jaxbreak.timing.turns import (
    FEWEST_ROUNDS,
    LONGEST_BRIEF_CALL_S,
    LONGEST_CALL_S,
    ROUNDS,
)

_MOST_ROUNDS = 30  # the most rounds of refinement
_MOST_TURNS = 2
_USUAL_ERROR = 0.02  # what a learned solver aims at, unless the study says
_NEAR = 2.0  # rungs within this factor of a target error are all measured


class Plan:
    """The jobs of each stage, for one problem.

    Jobs that would build on one that failed are left out. A stage is planned again
    until it has no new job, so a job may follow from another of the same stage, as a
    rung's timing follows from its score.
    """

    def __init__(self, setup: Setup, folder: RunFolder) -> None:
        self.setup, self.folder = setup, folder
        self._searches: list[Search] = []
        self._generation = TimeGeneration(setup, folder)
        self._calibrate = Calibrate(setup, folder)
        self._first_search = SearchLadder(setup, folder)
        self._aimed: SearchLadder | None = None
        self._deeper: list[SearchLadder] = []  # for a surrogate that is more accurate
        self._rounds: list[list[Rung]] = []  # the rungs of each round of refinement
        self._turns: list[TimeInTurns] = []
        # How many of `_rounds` the latest timing in turns includes.
        self._timed_rounds: int | None = None
        self._settled = False
        self._poses = [Pose(setup, folder, setup.inverse)] if setup.inverse else []
        self._inverse: InversePlan | None = None

    @property
    def sweep(self) -> Sweep:
        chosen = [one for search in self._searches for one in search.chosen]
        return Sweep(self.setup, self.folder, chosen)

    @property
    def _search(self) -> SearchLadder:
        """The search that reaches the study's target, once the first has ended."""
        first, target = self._first_search, self.setup.study.target_error
        if target and not self._aimed and first.done:
            self._aimed = first.reaching(target)
        return self._aimed or first

    @property
    def _deepest(self) -> SearchLadder:
        return next((job for job in self._deeper if job.done), self._search)

    def costing(self) -> list[Job[Any]]:
        return [*self.sweep.steps(), self._generation]

    def calibration(self) -> list[Job[Any]]:
        return [self._calibrate] if self._generation.done else []

    def search(self) -> list[Job[Any]]:
        if not (self._generation.done and self._calibrate.done):
            return []
        searches = {job.key: job for job in (self._first_search, self._search)}
        return [*self._poses, *searches.values()]

    def rungs(self) -> list[Job[Any]]:
        jobs = self._measuring(map(self._subject, self._first_rungs()))
        jobs += self._measuring(self._externals)
        for configuration in self.setup.configurations if self.has_ladders else ():
            jobs += prices(self.setup, self.folder, configuration)
        return jobs

    def searches(self) -> list[Job[Any]]:
        """The jobs of the searches among surrogates, which wait for the first rungs."""
        self._advance_searches()
        return [job for search in self._searches for job in search.jobs.values()]

    def swept(self) -> list[Train]:
        self._advance_searches()
        return self.sweep.swept() if self.has_ladders else []

    def extrapolated(self) -> list[Train]:
        self._advance_searches()
        return self.sweep.extrapolated() if self.has_ladders else []

    def data(self, runs: Sequence[Train]) -> list[Generate]:
        return self.sweep.data(runs)

    def training(self, runs: Sequence[Train]) -> list[Job[Any]]:
        return [*runs, *self._measuring(ModelSubject(r) for r in runs if r.done)]

    def refinement(self) -> list[Job[Any]]:
        self._advance()
        rungs = self._measuring(map(self._subject, self._refined_rungs()))
        return [*self._deeper, *rungs]

    def turns(self) -> list[Job[Any]]:
        """The jobs of timing in turns, and of any further rungs that it calls for.

        The turns may show a gap in the ladder that the timings taken alone had hidden.
        """
        return [*self.refinement(), *self._turns]

    def inversions(self) -> list[Job[Any]]:
        self._advance()
        for pose in self._poses if self._settled and not self._inverse else ():
            if pose.done:
                forward = comparison.read(self.folder, self._entry(self._runs()))
                self._inverse = InversePlan(pose, Analysis(forward), self._runs())
        return self._inverse.jobs() if self._inverse else []

    @property
    def has_ladders(self) -> bool:
        return self._generation.done and self._calibrate.done and self._search.done

    @property
    def _externals(self) -> list[External]:
        return self.setup.externals if self.has_ladders else []

    def solve_s(self) -> float:
        return self._generation.solve_s()

    def foreseen(self) -> list[Train]:
        """The runs that the records so far determine, also before there are ladders."""
        return self.sweep.swept() + self.sweep.extrapolated()

    def lacking(self) -> int:
        """The number of trajectories that the plan needs and has not stored yet."""
        study, unsolved = self.setup.study, self._calibrate.unsolved
        scored = unsolved("test", study.test_trajectories)
        scored += unsolved("validation", study.validation_trajectories)
        return scored + sum(job.lacking() for job in self.data(self.foreseen()))

    def entry(self) -> Entry:
        """The manifest's index of this problem's finished jobs, once it has ladders."""
        self.inversions()
        inverse = self._inverse.entry() if self._inverse else None
        return self._entry(self._runs()).model_copy(update={"inverse": inverse})

    def _runs(self) -> list[Train]:
        swept = self.swept() + self.extrapolated()
        tried = [run for search in self._searches for run in search.runs]
        distinct = {(run.configuration.model, run.key): run for run in tried + swept}
        return list(distinct.values())

    def _advance_searches(self) -> bool:
        """Advance the searches among surrogates, and say whether all have ended."""
        setup = self.setup
        entries = [model for model in setup.study.models if model.is_searched]
        if entries and not self._searches:
            jobs = self.rungs()
            jobs += [self._generation, self._calibrate, self._search]
            if not (self.has_ladders and all(job.ended for job in jobs)):
                return False
            measured = comparison.read(self.folder, self._entry(runs=[]))
            rungs = ladders(measured)[-1].performances("avg")
            known = Candidates(
                setup,
                setup.study.target_error or _USUAL_ERROR,
                [rung for rung in rungs if not rung.is_baseline],
                measured.screened,
                measured.given_s,
            )
            spent_s = sum(job.result().wall_s for job in jobs if job.done)
            self._searches = [Search(e, known, self.folder, spent_s) for e in entries]
        ended = [search.advance() for search in self._searches]
        return all(ended)

    def _first_rungs(self) -> list[Rung]:
        """The rungs to measure before any training.

        With models the tuned ladder starts sparse, since it is later refined around
        them.
        """
        if not self.has_ladders:
            return []
        ladder, found = self.setup.ladder, self._search.result()
        names: Sequence[str] = found.tuned
        study = self.setup.study
        if study.models:
            names = search.thinned(names, found.screened)
        if target := study.target_error:
            errors = {one.rung: one.nrmse_avg / target for one in found.screened}
            near = [n for n in found.tuned if 1 / _NEAR < errors.get(n, 0) < _NEAR]
            names = [*names, *near]
        rungs = [*ladder.paper, *map(ladder.rung, names)]
        for one in self.setup.configurations:
            rungs += filter(None, [one.source, one.corrected])
        distinct = {rung.name: rung for rung in rungs}
        return [
            rung for name, rung in distinct.items() if name != ladder.reference.name
        ]

    def _refined_rungs(self) -> list[Rung]:
        return [rung for one_round in self._rounds for rung in one_round]

    def _advance(self) -> None:
        """Refine the ladder and time it in turns, as far as the records allow.

        Each step follows from those before it once all their jobs have ended, so any
        process that reads the folder arrives at the same jobs.
        """
        while self.has_ladders and not self._settled and self._advance_searches():
            rungs = self._measuring(map(self._subject, self._all_rungs()))
            awaited = [
                *self.costing(),
                *rungs,
                *self._measuring(self._externals),
                *self.training(self._runs()),
                *self._deeper,
                *self._turns,
            ]
            if not all(job.ended for job in awaited):
                return
            analysis = Analysis(comparison.read(self.folder, self._entry(self._runs())))
            errors = [one.nrmse for one in analysis.surrogates("avg")]
            deeper = self._search.reaching(min(errors, default=math.inf))
            if not self._deeper and deeper.key != self._search.key:
                self._deeper.append(deeper)
                continue
            new = []
            if len(self._rounds) < _MOST_ROUNDS and len(self._turns) < _MOST_TURNS:
                near_front = self._deepest.result().tuned
                new = refinement.next_rungs(
                    analysis,
                    self.setup.ladder,
                    near_front,
                    self.setup.study.target_error,
                )
            if new:
                self._rounds.append(new)
            elif self._needs_turns(analysis):
                self._timed_rounds = len(self._rounds)
                self._turns += self._in_turns(analysis)
            else:
                self._settled = True

    def _all_rungs(self) -> list[Rung]:
        return [*self._first_rungs(), *self._refined_rungs()]

    def _needs_turns(self, analysis: Analysis) -> bool:
        """Whether to time in turns: once, and again if a new rung may be a match."""
        if self._timed_rounds is None:
            return True
        rounds = refinement.contenders(analysis, self.setup.study.target_error)
        added = chain.from_iterable(self._rounds[self._timed_rounds :])
        return any(rounds.get(rung.name, 0) > FEWEST_ROUNDS for rung in added)

    def _in_turns(self, analysis: Analysis) -> list[TimeInTurns]:
        """The job that times the surrogates and the rungs near a front in turns.

        Methods whose calls take long are left out.
        """
        rounds = refinement.contenders(analysis, self.setup.study.target_error)
        # These solvers are part of a surrogate's cost, so they get all rounds too.
        for run in self._runs():
            if run.configuration.corrected:
                rounds[run.configuration.corrected.name] = ROUNDS
        if self.setup.task.given_frames > 1:
            rounds[self.setup.ladder.reference.name] = ROUNDS
        reference = self._subject(self.setup.ladder.reference)
        timing = self._generation.result().solve
        timed: list[tuple[str, Subject, Timing]] = [
            (self._generation.key, reference, timing)
        ]
        subjects: list[Subject] = [ModelSubject(r) for r in self._runs() if r.done]
        subjects += self._externals
        subjects += [self._subject(r) for r in self._all_rungs() if r.name in rounds]
        for job in self._measuring(subjects):
            if isinstance(job, Time) and job.done:
                timed.append((job.key, job.subject, job.result().timing))
        members, most_rounds = {}, {}
        for key, subject, timing in timed:
            most = ROUNDS
            if isinstance(subject, RungSubject):
                most = rounds.get(subject.rung.name, FEWEST_ROUNDS)
            longest_s = LONGEST_CALL_S if most > FEWEST_ROUNDS else LONGEST_BRIEF_CALL_S
            if timing.call_s and timing.call_s <= longest_s:
                members[key], most_rounds[key] = (subject, timing), most
        job = TimeInTurns(self.setup, self.folder, members, most_rounds)
        # A lone method's scatter would be mistaken for the machine's changing pace.
        return [job] if len(members) > 1 else []

    def _subject(self, rung: Rung) -> RungSubject:
        return RungSubject(self.setup, rung, self._generation.price_s() or 0)

    def _measuring(self, subjects: Iterable[Subject]) -> list[Job[Any]]:
        return measuring(self.setup, self.folder, subjects)

    def _keys(self, subject: Subject, weights: str | None = None) -> Keys | None:
        """The keys of a method's records, or None until it is scored and timed."""
        score, *timing = jobs = self._measuring([subject])
        if not all(job.done for job in jobs):
            return None
        cost = timing[0].key if timing else None
        return Keys(score=score.key, cost=cost, weights=weights)

    def _facts(self) -> dict[str, str]:
        facts = self.setup.problem.facts()
        if cause := self._calibrate.result().refined_failure:
            unknown = (
                f"the finer run failed, so the reference's error is unknown ({cause})"
            )
            facts["caveat"] = "; ".join(filter(None, [facts.get("caveat"), unknown]))
        return facts

    def _entry(self, runs: Sequence[Train]) -> Entry:
        setup, study = self.setup, self.setup.study
        measured, failed = {}, {}
        for rung in self._all_rungs():
            subject = self._subject(rung)
            if keys := self._keys(subject):
                measured[rung.name] = keys
            elif failure := self.folder.failure(self._measuring([subject])[-1].key):
                failed[rung.name] = failure.cause
        trained: dict[str, list[Keys]] = {model.shown: [] for model in study.models}
        for run in runs:
            one = run.configuration
            solver = one.corrected.name if one.corrected else None
            has_solver = solver in (None, setup.ladder.reference.name, *measured)
            if (
                run.done
                and has_solver
                and (keys := self._keys(ModelSubject(run), run.key))
            ):
                more = {"solver": solver, "choice": one.choice}
                trained[one.model].append(keys.model_copy(update=more))
        for external in self._externals:
            if keys := self._keys(external):
                declared = {"declared": external.training()}
                trained[external.title].append(keys.model_copy(update=declared))
        preparation: list[Job[Any]] = [*self.sweep.steps()]
        if runs:
            preparation += [*self.data(self.swept()), *self.data(self.extrapolated())]
            preparation += [job for job in self.searches() if isinstance(job, Generate)]
        return Entry(
            problem=setup.entry.shown,
            variant=setup.entry.variant,
            facts=self._facts(),
            layout=setup.problem.layout,
            given_frames=setup.task.given_frames,
            error=name_of(setup.task.error),
            trajectories=self.folder.trajectories(setup.data_key),
            generation=self._generation.key,
            calibration=self._calibrate.key,
            search=self._deepest.key,
            reference=setup.ladder.reference.name,
            paper=tuple(rung.name for rung in setup.ladder.paper),
            rungs=measured,
            failed_rungs=failed,
            runs={model: tuple(keys) for model, keys in trained.items()},
            searches={one.entry.shown: _searched(one) for one in self._searches},
            seeds=len(study.seeds),
            turns=next((job.key for job in reversed(self._turns) if job.done), None),
            preparation=tuple(job.key for job in preparation if job.done),
            identities=setup.computations(),
        )


def _searched(search: Search) -> Searched:
    others = (j for j in search.jobs.values() if not isinstance(j, Train | Generate))
    return Searched(
        timed={choice: job.key for choice, job in search.timed.items()},
        added_s=search.added_s,
        jobs=tuple(job.key for job in others if job.done),
        is_cut_short=search.is_cut_short,
    )
