"""The jobs of one problem, as far as its finished records determine them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxbreak.analysis import allocation
from jaxbreak.core.errors import InputError
from jaxbreak.storage import store
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import Entry
from jaxbreak.study import jobs
from jaxbreak.study.arena import Arena, Candidate
from jaxbreak.study.jobs import Job, Train


@dataclass(frozen=True)
class Plan:
    """Jobs that would build on one that failed are left out."""

    arena: Arena
    folder: RunFolder

    def costing(self) -> list[Job[Any]]:
        return [
            *(self._step(candidate) for candidate in self.arena.candidates),
            self._generation,
        ]

    def calibration(self) -> list[Job[Any]]:
        return [self._calibrate] if self._generation.done else []

    def search(self) -> list[Job[Any]]:
        return [self._search] if self._generation.done and self._calibrate.done else []

    def rungs(self) -> list[jobs.MeasureRung]:
        names = (
            (search := self._search.result()).paper + search.tuned
            if self.has_ladders
            else ()
        )
        return [
            jobs.MeasureRung(self.arena, self.folder, name)
            for name in dict.fromkeys(names)
        ]

    def sweep(self) -> list[Train]:
        return self._swept() if self.has_ladders else []

    def extrapolation(self) -> list[Train]:
        """One run per larger budget, with the power law's data and the largest swept
        budget's hyperparameters.
        """
        study, planned = self.arena.study, []
        finished = [job for job in self.sweep() if job.done]
        for model in study.models if study.larger_budgets else ():
            own = [
                (job, job.result())
                for job in finished
                if job.candidate.model == model.shown
            ]
            optima = allocation.optima(
                [run for _, run in own], "avg", study.given_frames
            )
            if len(optima) < 2:
                continue
            winner = next(
                job.candidate for job, run in own if run is optima[max(optima)][0]
            )
            for budget in sorted(study.larger_budgets):
                wanted = allocation.power_law(
                    list(optima),
                    [seeds[0].n_train for seeds in optima.values()],
                    budget,
                )
                planned += self._runs(winner, budget, None, wanted)
        return planned

    def data(self, runs: Sequence[Train]) -> list[jobs.Generate]:
        """The job that these runs wait for, unless their trajectories were there
        anyway.
        """
        job = jobs.Generate(
            self.arena, self.folder, max((run.n_train for run in runs), default=0)
        )
        return (
            [job]
            if runs
            and (job.done or (job.lacking() and not all(run.done for run in runs)))
            else []
        )

    def runs(self) -> list[Train]:
        """All that can be foreseen from the records so far."""
        return self._swept() + self.extrapolation()

    def lacking(self) -> int:
        """The trajectories that are foreseen, and not stored yet."""
        tests = store.lacking(
            self._calibrate.group("test"), self.arena.test_trajectories
        )
        return tests + sum(job.lacking() for job in self.data(self.runs()))

    @property
    def has_ladders(self) -> bool:
        return self._generation.done and self._calibrate.done and self._search.done

    def check_budgets(self) -> None:
        for candidate in self._costed:
            generation_s, step_s = (
                self._generation.result().seconds,
                self._step(candidate).result().seconds,
            )
            if (budget := min(self.arena.study.budgets)) < generation_s + step_s:
                raise InputError(
                    f"budgets: {budget:g} s cannot pay for one trajectory of "
                    f"{self.arena.label} ({generation_s:.3g} s) and one step of "
                    f"{candidate.model} ({step_s:.3g} s); use "
                    f"{2 * (generation_s + step_s):.2g} or more"
                )

    def entry(self) -> Entry:
        """The manifest's index of this problem, once it has ladders.

        It lists the jobs that have finished.
        """
        arena, stages = self.arena, (self.sweep(), self.extrapolation())
        runs = [job for stage in stages for job in stage]
        return Entry(
            problem=arena.entry.shown,
            variant=arena.entry.variant,
            facts=arena.problem.facts(),
            layout=arena.problem.layout,
            given_frames=arena.study.given_frames,
            trajectories=arena.trajectories,
            generation=self._generation.key,
            step_times=_finished(map(self._step, arena.candidates)),
            data=_finished(job for stage in stages for job in self.data(stage)),
            calibration=self._calibrate.key,
            search=self._search.key,
            rungs=_finished(self.rungs()),
            runs={
                model.shown: _finished(
                    job for job in runs if job.candidate.model == model.shown
                )
                for model in arena.study.models
            },
        )

    def _swept(self) -> list[Train]:
        """Every candidate at every data share of every swept budget.

        Shares that buy the same data run once.
        """
        study = self.arena.study
        planned: dict[tuple[Any, ...], list[Train]] = {}
        for candidate in self._costed:
            for budget in sorted(study.budgets):
                for share in sorted(study.data_shares):
                    runs = self._runs(
                        candidate,
                        budget,
                        share,
                        share * budget / self._generation.generation.seconds,
                    )
                    planned.setdefault(
                        (candidate.model, candidate.key, budget, runs[0].n_train), runs
                    )
        return [run for runs in planned.values() for run in runs]

    def _runs(
        self, candidate: Candidate, budget: float, share: float | None, wanted: float
    ) -> list[Train]:
        costs = (
            self._generation.generation.seconds,
            self._step(candidate).result().seconds,
        )
        n_train = allocation.affordable(
            wanted, budget, *costs, self.arena.study.max_trajectories
        )
        return [
            Train(self.arena, self.folder, candidate, budget, share, n_train, s)
            for s in self.arena.study.seeds
        ]

    @property
    def _costed(self) -> list[Candidate]:
        return [
            c
            for c in self.arena.candidates
            if self._generation.done and self._step(c).done
        ]

    def _step(self, candidate: Candidate) -> jobs.TimeStep:
        return jobs.TimeStep(self.arena, self.folder, candidate)

    @cached_property
    def _generation(self) -> jobs.TimeGeneration:
        return jobs.TimeGeneration(self.arena, self.folder)

    @cached_property
    def _calibrate(self) -> jobs.Calibrate:
        return jobs.Calibrate(self.arena, self.folder)

    @cached_property
    def _search(self) -> jobs.SearchLadder:
        return jobs.SearchLadder(self.arena, self.folder)


def _finished(planned: Iterable[Job[Any]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(job.key for job in planned if job.done))
