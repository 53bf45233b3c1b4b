"""The search among surrogates, which chooses on validation data alone."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from jaxbreak.analysis import allocation
from jaxbreak.core.errors import InputError
from jaxbreak.storage.manifest import Searched
from jaxbreak.study import index
from jaxbreak.study.jobs.data import Generate, TimeGeneration
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.measure import Time
from jaxbreak.study.jobs.resolution import Resolve
from jaxbreak.study.jobs.training import Train, Untrained, prices
from jaxbreak.study.plan import ladder
from jaxbreak.study.plan.candidates import Candidates
from jaxbreak.study.plan.ledger import Ledger, Rounds
from jaxbreak.study.plan.sweep import Sweep
from jaxbreak.study.setup import Configuration, configurations
from jaxbreak.study.spec import AUTO, ModelEntry

_USUAL_ERROR = 0.02  # what a learned solver aims at, unless the study says
_GROWTH = 3  # of the budget, from one round to the next
# The first budget is about 3 s for every 10 minutes of the search.
_FIRST_BUDGET_S, _OF_MINUTES = 3, 10
_DATA_SHARE, _DATA_BYTES, _MOST_TRAJECTORIES = 0.3, 2**27, 2**14
_OVERHEAD_S = 5  # of compiling and scoring a run, until that has been measured
_LAST_STAGES = 0.2  # the share of the time that is left to refinement and turns
# At most this share of the time left goes to timing untrained networks.
_TIMING_SHARE = 0.4
# The search aims at this fraction of the target error, since validation data are few
# and the winner tends to be the luckiest on them.
_MARGIN = 0.93
# A candidate has stalled if a round leaves more than this fraction of its error.
_STALLED = 0.97
# Timings taken alone drift, so a candidate is dropped only if slower by this factor.
_DRIFT = 1.25
# The speed-ups that learned solvers aim at: at first over the matched solver, and later
# over the best method so far.
_FIRST_GAINS, _LATER_GAINS = (1.7, 1.3, 2.4), (1.15, 1.35)


@dataclass(frozen=True)
class Trial:
    """A candidate's cost, and its validation error at each budget so far."""

    configuration: Configuration
    solve_s: float
    errors: tuple[float, ...] = ()


def searched(ledger: Ledger) -> Rounds[None]:
    """Search for each model that needs it, once the solver to beat is known."""
    setup = ledger.setup
    if not (entries := [model for model in setup.study.models if model.is_searched]):
        return
    error = setup.study.target_error or _USUAL_ERROR
    yield from ladder.refined(ledger, aim=error)
    analysis = index.analysis(ledger)
    measured, rungs = analysis.comparison, analysis.ladders["tuned"].performances("avg")
    solvers = [rung for rung in rungs if not rung.is_baseline]
    known = Candidates(setup, error, solvers, measured.screened, measured.given_s)
    for entry in entries:
        yield from _Search(entry, known, ledger, sum(measured.wall_s.values())).rounds()


class _Search:
    """A search for the rung of a `learned_solver`, or among all models for `auto`.

    Args:
        spent_s: The time that the problem has taken before it.
    """

    def __init__(
        self, entry: ModelEntry, known: Candidates, ledger: Ledger, spent_s: float
    ) -> None:
        self.entry, self._known, self._ledger = entry, known, ledger
        self._setup, self._folder, self._ladder_s = ledger.setup, ledger.folder, spent_s
        self._jobs: dict[str, Job[Any]] = {}
        self._untrained: dict[str, str] = {}  # the key of each candidate's timing
        self._added_s: dict[str, float] = {}
        self._is_cut_short = False
        self._errors: dict[str, float] = {}  # each trained candidate's latest error
        self._tried: list[ModelEntry] = []
        self._entries: dict[str, ModelEntry] = {}  # by their descriptions
        self._best_s = known.match.solve_s  # the least cost that meets the target error
        self._least_total_s = (self._setup.study.solves or 0) * self._best_s

    def rounds(self) -> Rounds[None]:
        for jobs in self._auto() if self.entry.name == AUTO else self._rung():
            self._jobs |= {job.key: job for job in jobs}
            yield jobs
        done = [job for job in self._jobs.values() if job.done]
        self._ledger.preparation += [job for job in done if isinstance(job, Generate)]
        self._ledger.searches[self.entry.shown] = Searched(
            timed=self._untrained,
            added_s=self._added_s,
            jobs=tuple(j.key for j in done if not isinstance(j, Train | Generate)),
            is_cut_short=self._is_cut_short,
        )

    def _rung(self) -> Rounds[None]:
        """Choose a learned solver's rung, by training a few at the smallest budget.

        The greatest speed-up wins, among those that meet the target error if any does.
        """
        known, study = self._known, self._setup.study
        likely, modest = (known.repairable(gain) for gain in _FIRST_GAINS[:2])
        rungs = [*likely[:2], *modest[:1]] or [
            self._setup.ladder.rung(known.match.name)
        ]
        if self.entry.options.get("recovery"):
            rungs = known.carrying(rungs) or rungs
        swept = {name: values[:1] for name, values in self.entry.sweep.items()}
        entries = [self.entry.replace(rung=rung.name, sweep=swept) for rung in rungs]
        trials = yield from self._timed(
            list(self._resolved(entries))
            or configurations(entries[0], self._setup)  # raises the reason
        )
        budget, share = min(study.budgets), min(study.data_shares)
        trials = yield from self._trained(trials, budget, share)

        def merit(trial: Trial) -> tuple[bool, float]:
            error, target = trial.errors[-1], study.target_error
            speed_up = self._solver_s(max(error, target or 0)) / trial.solve_s
            return error <= (target or 1), speed_up

        if best := max(trials, key=merit, default=None):
            entry = self.entry.replace(rung=best.configuration.spec.form.rung)
            self._ledger.chosen += configurations(entry, self._setup, is_choice=True)

    def _auto(self) -> Rounds[None]:
        """Try the largest network of each family, and then what may beat the best.

        Learned solvers compete with them throughout.
        """
        families = yield from self._networks()
        solvers = yield from self._learned_solvers(_FIRST_GAINS, most=6)
        largest = [family[0] for family in families if family]
        # A smaller network takes more steps, which counts on a short budget.
        second = [trial for family in families for trial in family[1:2]]
        yield from self._halve([*solvers[:2], *largest, *solvers[2:], *second])
        while self._left_s() > 5 * _OVERHEAD_S:
            reached = self._known.match.solve_s / self._best_s
            gains = [reached * gain for gain in _LATER_GAINS]
            solvers = yield from self._learned_solvers(gains, most=4)
            networks = [trial for family in families for trial in self._next_of(family)]
            if not networks + solvers:
                return
            yield from self._halve(networks + solvers)
        self._is_cut_short = True

    def _next_of(self, family: Sequence[Trial]) -> list[Trial]:
        """The next network of a family to train, as a list of at most one.

        It is the largest untrained one that is faster than the best so far, unless a
        larger one has missed the target error.
        """
        for trial in family:
            error = self._errors.get(trial.configuration.choice)
            if error is None and trial.solve_s < self._best_s:
                return [trial]
            if error is not None and error > self._known.error:
                break
        return []

    def _halve(self, hopeful: list[Trial]) -> Rounds[None]:
        """Successive halving: the better half goes on, with three times the budget."""
        study, target = self._setup.study, _MARGIN * self._known.error
        solves, longest_s = study.solves or 0, max(study.budgets, default=math.inf)
        budget = self._first_budget(hopeful)
        while hopeful := self._affordable(hopeful, budget):
            self._errors |= {trial.configuration.choice: math.inf for trial in hopeful}
            trials = yield from self._trained(hopeful, budget, None)
            for trial in trials:
                self._errors[trial.configuration.choice] = trial.errors[-1]
                if trial.errors[-1] <= target:
                    total_s = budget + self._existing_s + solves * trial.solve_s
                    self._best_s = min(self._best_s, trial.solve_s)
                    self._least_total_s = min(self._least_total_s, total_s)

            most_s = min(longest_s, math.floor(self._left_s() - _OVERHEAD_S))
            last, budget = budget, min(_GROWTH * budget, most_s)
            if budget < 1.5 * last:
                return
            rounds = math.log(most_s / last, _GROWTH)
            left_to_gain_s = self._least_total_s - budget - self._existing_s
            may_win = [
                trial
                for trial in trials
                if _foreseen(trial, rounds) <= target < trial.errors[-1]
                and self._may_be_faster(trial)
                and (not solves or solves * trial.solve_s < left_to_gain_s)
            ]
            may_win.sort(key=lambda trial: _foreseen(trial, 1) * trial.solve_s**0.5)
            hopeful = may_win[: math.ceil(len(trials) / 2)]

    def _networks(self) -> Rounds[list[list[Trial]]]:
        """Time each family's networks, and keep those that may beat the solver.

        Each family is returned with its largest network first.
        """
        yield [resolve := Resolve(self._setup, self._folder)]
        kept: list[list[Trial]] = []
        last_s = (1 - _TIMING_SHARE) * self._left_s()
        for family in self._known.networks(resolve.result()) if resolve.done else ():
            cheaper: list[Trial] = []
            for configuration in self._resolved(family):
                if self._left_s() < last_s and (any(kept) or len(cheaper) > 2):
                    self._is_cut_short = True
                    break
                timed = yield from self._timed([configuration])
                if not timed or not self._may_be_faster(timed[0]):
                    break
                cheaper = [*timed, *cheaper]
                if 2 * timed[0].solve_s > self._best_s:  # the next would be too slow
                    break
            kept.append(cheaper)
        return kept

    def _learned_solvers(
        self, gains: Iterable[float], most: int
    ) -> Rounds[list[Trial]]:
        """Time the most promising untried learned solvers, and keep the fast enough."""
        by_rank = zip_longest(*map(self._known.learned_solvers, gains))
        entries = filter(None, chain.from_iterable(by_rank))
        count = max(1, min(most, int(self._left_s() / (5 * _OVERHEAD_S))))
        new: dict[str, Configuration] = {}
        for configuration in self._resolved(e for e in entries if e not in self._tried):
            new[configuration.choice] = configuration
            if len(new) == count:
                break
        trials = yield from self._timed(new.values())
        return [trial for trial in trials if self._may_be_faster(trial)]

    def _may_be_faster(self, trial: Trial) -> bool:
        return trial.solve_s < _DRIFT * self._best_s

    def _resolved(self, entries: Iterable[ModelEntry]) -> Iterator[Configuration]:
        """The configurations of these entries, skipping any unfit for this problem."""
        for entry in entries:
            self._tried.append(entry)
            with suppress(InputError):
                labelled = entry.replace(label=self.entry.shown)
                for one in configurations(labelled, self._setup, is_choice=True):
                    self._entries[one.choice] = entry
                    yield one

    def _timed(self, candidates: Iterable[Configuration]) -> Rounds[list[Trial]]:
        setup, folder = self._setup, self._folder
        jobs = [
            (c, Time(setup, folder, Untrained(setup, c), False)) for c in candidates
        ]
        yield [job for _, job in jobs]
        costs = {rung.name: rung.solve_s for rung in self._known.rungs}
        trials = []
        for one, job in jobs:
            if job.done:
                solver_s = costs[one.corrected.name] if one.corrected else 0
                added_s = self._added_s[one.choice] = solver_s + self._known.given_s
                trials.append(Trial(one, job.result().timing.seconds + added_s))
                self._untrained[one.choice] = job.key
        yield [job for t in trials for job in prices(setup, folder, t.configuration)]
        return trials

    def _trained(
        self, trials: Sequence[Trial], budget: float, share: float | None
    ) -> Rounds[list[Trial]]:
        """Train these candidates, and return those that succeed with their new error.

        Args:
            share: The share of the budget for data, or None to leave that to the
                search.
        """
        sweep, task = Sweep(self._setup, self._folder), self._setup.task
        allocated = (budget, share, math.inf) if share else self._allocation(budget)
        runs = [sweep.runs(t.configuration, *allocated) for t in trials]
        every_run = [run for seeds in runs for run in seeds]
        yield (data := sweep.data(every_run, always=True))
        failed = {job.rung.name for job in data if job.rung and not job.done}
        if failed & {self._entries[t.configuration.choice].train_on for t in trials}:
            trials = [self._on_reference(trial) for trial in trials]
            return (yield from self._trained(trials, budget, share))
        yield from self._ledger.train(every_run)
        after = []
        for trial, seeds in zip(trials, runs, strict=True):
            errors = [errors for run in seeds if (errors := sweep.validation(run))]
            if seeds and len(errors) == len(seeds):
                error = allocation.mean_error(errors, "avg", task.given_frames)
                history = (*trial.errors, error)
                after.append(Trial(trial.configuration, trial.solve_s, history))
        return after

    def _allocation(self, budget: float) -> tuple[float, float, float]:
        """The whole budget, the share of it for data, and the most trajectories.

        Data that exist take none of the search's time, so their cost comes on top.
        """
        if data_s := self._existing_s:
            return budget + data_s, data_s / (budget + data_s), self._most_trajectories
        return budget, _DATA_SHARE, self._most_trajectories

    @property
    def _most_trajectories(self) -> int:
        by_memory = max(256, _DATA_BYTES // self._setup.task.sample_bytes)
        return min(_MOST_TRAJECTORIES, by_memory, self._setup.most_trajectories)

    @property
    def _existing_s(self) -> float:
        """The declared cost of the samples that a candidate trains on, if any."""
        if self._setup.problem.available is None:
            return 0.0
        each_s = TimeGeneration(self._setup, self._folder).price_s() or 0
        return each_s * self._most_trajectories

    def _on_reference(self, trial: Trial) -> Trial:
        """The same trial, with training data from the reference.

        It is used when a cheap rung that solved the test set fails on a training
        sample.
        """
        entry = self._entries[trial.configuration.choice].replace(train_on=None)
        return replace(trial, configuration=next(self._resolved([entry])))

    def _first_budget(self, trials: Sequence[Trial]) -> float:
        """The budget of the first round of successive halving.

        It is a power of three, so that a longer search reuses the runs of a shorter
        one.
        """
        sweep, study = Sweep(self._setup, self._folder), self._setup.study
        price_s = max((sweep.price_s(t.configuration) for t in trials), default=0)
        least_s = 1 if self._existing_s else max(1, 8 * price_s)
        wanted = max(_FIRST_BUDGET_S * self._minutes / _OF_MINUTES, least_s)
        budget = float(_GROWTH ** round(math.log(wanted, _GROWTH)))
        return min(budget, max(study.budgets, default=math.inf))

    def _affordable(self, trials: Sequence[Trial], budget: float) -> list[Trial]:
        """The first trials that fit in two thirds of the time left; at least one."""
        is_first = not any(trial.errors for trial in trials)
        each_s = len(self._setup.study.seeds) * budget + _OVERHEAD_S * (1 + is_first)
        return list(trials[: max(1, int(2 / 3 * self._left_s() / each_s))])

    @property
    def _minutes(self) -> float:
        return self.entry.search.minutes

    def _left_s(self) -> float:
        """The seconds that are left for the search.

        The time spent on the ladder counts too, but for at most half of the total.
        """
        total_s = 60 * self._minutes
        spent_s = sum(job.result().wall_s for job in self._jobs.values() if job.done)
        return (1 - _LAST_STAGES) * total_s - min(self._ladder_s, total_s / 2) - spent_s

    def _solver_s(self, error: float) -> float:
        """A solver's cost at this error, interpolated along the ladder's front."""
        errors: list[float] = []
        costs: list[float] = []
        for rung in sorted(self._known.rungs, key=lambda r: (r.nrmse, r.solve_s)):
            if rung.nrmse < math.inf and rung.solve_s < min(costs, default=math.inf):
                errors.append(max(rung.nrmse, 1e-12))
                costs.append(rung.solve_s)
        return float(np.exp(np.interp(np.log(error), np.log(errors), np.log(costs))))


def _foreseen(trial: Trial, rounds: float) -> float:
    """A trial's predicted error after this many further rounds.

    Each is taken to gain a little more than the last did, unless the trial has stalled.
    """
    *earlier, error = trial.errors
    # A learned solver has few coefficients, and soon gains all that it can.
    usual = 0.9 if trial.configuration.name == "learned_solver" else 0.5
    gain = error / earlier[-1] if earlier else usual
    return error if gain > _STALLED else error * (0.97 * gain) ** rounds
