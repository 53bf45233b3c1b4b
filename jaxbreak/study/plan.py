"""The stages of a study. Each is planned from the finished records of those before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jaxbreak.analysis import allocation
from jaxbreak.errors import InputError
from jaxbreak.folder import Entry, RunFolder
from jaxbreak.study import jobs
from jaxbreak.study.arena import Arena, Candidate
from jaxbreak.study.jobs import Job, Train


@dataclass(frozen=True)
class Plan:
    """The jobs of one problem."""

    arena: Arena
    folder: RunFolder

    def costing(self) -> list[Job[Any]]:
        return [*(self._step(candidate) for candidate in self.arena.candidates), self._generation]

    def calibration(self) -> list[Job[Any]]:
        self._check_budgets()
        return [self._calibrate, self._search]

    def rungs(self) -> list[jobs.MeasureRung]:
        search = self._search.result()
        return [jobs.MeasureRung(self.arena, self.folder, name) for name in dict.fromkeys(search.paper + search.tuned)]

    def sweep(self) -> list[Train]:
        """Every candidate at every data share of every swept budget. Shares that buy the same data run once."""
        study, generation_s = self.arena.study, self._generation.result().seconds
        planned: dict[tuple[Any, ...], list[Train]] = {}
        for candidate in self.arena.candidates:
            for budget in sorted(study.budgets):
                for share in sorted(study.data_shares):
                    runs = self._runs(candidate, budget, share, share * budget / generation_s)
                    planned.setdefault((candidate.model, candidate.key, budget, runs[0].n_train), runs)
        return [run for runs in planned.values() for run in runs]

    def extrapolation(self) -> list[Train]:
        """One run per larger budget, with the power law's data and the largest swept budget's hyperparameters."""
        study, sweep, planned = self.arena.study, self.sweep(), []
        for model in study.models if study.larger_budgets else ():
            own = [(job, job.result()) for job in sweep if job.candidate.model == model.shown]
            optima = allocation.optima([run for _, run in own], "avg", study.given_frames)
            winner = next(job.candidate for job, run in own if run is optima[max(optima)][0])
            for budget in sorted(study.larger_budgets):
                wanted = allocation.power_law(list(optima), [seeds[0].n_train for seeds in optima.values()], budget)
                planned += self._runs(winner, budget, None, wanted)
        return planned

    def entry(self) -> Entry:
        """The manifest's index of this problem, once its ladders are measured. It lists the runs finished so far."""
        arena, runs = self.arena, self.sweep()
        if all(job.done for job in runs):
            runs += self.extrapolation()
        finished = [job for job in runs if job.done]
        return Entry(
            problem=arena.entry.shown,
            variant=arena.entry.variant,
            facts=arena.problem.facts(),
            layout=arena.problem.layout,
            given_frames=arena.study.given_frames,
            trajectories=arena.trajectories,
            generation=self._generation.key,
            step_times=tuple(self._step(candidate).key for candidate in arena.candidates),
            calibration=self._calibrate.key,
            search=self._search.key,
            rungs=tuple(job.key for job in self.rungs()),
            runs={
                model: tuple(job.key for job in finished if job.candidate.model == model)
                for model in dict.fromkeys(job.candidate.model for job in finished)
            },
        )

    def _runs(self, candidate: Candidate, budget: float, share: float | None, wanted: float) -> list[Train]:
        costs = self._generation.result().seconds, self._step(candidate).result().seconds
        n_train = allocation.affordable(wanted, budget, *costs, self.arena.study.max_trajectories)
        return [Train(self.arena, self.folder, candidate, budget, share, n_train, s) for s in self.arena.study.seeds]

    def _check_budgets(self) -> None:
        for candidate in self.arena.candidates:
            generation_s, step_s = self._generation.result().seconds, self._step(candidate).result().seconds
            if (budget := min(self.arena.study.budgets)) < generation_s + step_s:
                raise InputError(
                    f"budgets: {budget:g} s cannot pay for one trajectory of {self.arena.label} ({generation_s:.3g} s) "
                    f"and one step of {candidate.model} ({step_s:.3g} s); use {2 * (generation_s + step_s):.2g} or more"
                )

    def _step(self, candidate: Candidate) -> jobs.TimeStep:
        return jobs.TimeStep(self.arena, self.folder, candidate)

    @property
    def _generation(self) -> jobs.TimeGeneration:
        return jobs.TimeGeneration(self.arena, self.folder)

    @property
    def _calibrate(self) -> jobs.Calibrate:
        return jobs.Calibrate(self.arena, self.folder)

    @property
    def _search(self) -> jobs.SearchLadder:
        return jobs.SearchLadder(self.arena, self.folder)


@dataclass(frozen=True)
class Stage:
    name: str
    jobs: Callable[[Plan], Sequence[Job[Any]]]
    guess_s: Callable[[Arena], float]  # how long it takes, before it can be planned
    reportable: bool = False  # whether there is something to report once it is done


def swept_runs(arena: Arena) -> int:
    """Runs per swept budget, at most: shares that buy the same data run once."""
    return len(arena.candidates) * len(arena.study.data_shares) * len(arena.study.seeds)


def larger_runs(arena: Arena) -> int:
    return len(arena.study.models) * len(arena.study.seeds)


STAGES = (
    Stage("Costing", Plan.costing, lambda arena: 0),
    Stage("Test data, ladder search", Plan.calibration, lambda a: 25 + 15 * a.problem.guess_s()),
    Stage("Rungs", Plan.rungs, lambda a: 25 + 4 * a.test_trajectories * a.problem.guess_s(), reportable=True),
    Stage("Allocation sweep", Plan.sweep, lambda a: swept_runs(a) * sum(a.study.budgets), reportable=True),
    Stage(
        "Larger budgets", Plan.extrapolation, lambda a: larger_runs(a) * sum(a.study.larger_budgets), reportable=True
    ),
)
