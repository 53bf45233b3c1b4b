"""The training runs of one problem: a sweep of data shares, and larger budgets."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxbreak.analysis import allocation
from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Errors
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.jobs.data import Generate
from jaxbreak.study.jobs.measure import ScoreMethod
from jaxbreak.study.jobs.training import ModelSubject, TimeStep, Train, price_s
from jaxbreak.study.plan.ledger import Ledger, Rounds
from jaxbreak.study.setup import Configuration, Setup


@dataclass(frozen=True)
class Sweep:
    """The plan of one problem's training runs.

    A run can be planned once a trajectory and a training step have been timed.

    Attributes:
        chosen: The configurations that searches have added to the study's. They have
            been trained already, so a step is known to fit the budgets.
    """

    setup: Setup
    folder: RunFolder
    chosen: Sequence[Configuration] = ()

    def steps(self) -> list[TimeStep]:
        return [TimeStep(self.setup, self.folder, c) for c in self.setup.configurations]

    def trained(self, ledger: Ledger, runs: Sequence[Train]) -> Rounds[None]:
        """Generate the data of those runs that are new, and then train them."""
        runs = [r for r in runs if (r.configuration.model, r.key) not in ledger.runs]
        yield from ledger.generate(self.data(runs))
        yield from ledger.train(runs)

    def swept(self) -> list[Train]:
        """Every configuration at every data share of every swept budget.

        Shares that buy the same data run once.
        """
        study = self.setup.study
        planned: dict[tuple[Any, ...], list[Train]] = {}
        for configuration in self._costed():
            for budget in sorted(study.budgets):
                for share in sorted(study.data_shares):
                    seeds = self.runs(configuration, budget, share)
                    alike = configuration.model, configuration.key, budget
                    planned.setdefault((*alike, seeds[0].n_train), seeds)
        return [run for seeds in planned.values() for run in seeds]

    def runs(
        self,
        configuration: Configuration,
        budget: float,
        share: float,
        most: float = math.inf,
    ) -> list[Train]:
        """A run for each seed, on at most `most` trajectories.

        There are none until the cost of a trajectory is known.
        """
        if not (each_s := self.price_s(configuration)):
            return []
        on_data_s = share * budget - self.corrections_s(configuration)
        wanted = min(max(on_data_s, 0) / each_s, most)
        return self._seeds(configuration, budget, share, wanted)

    def extrapolated(self) -> list[Train]:
        """The runs at the larger budgets.

        The amount of data follows the power law, and the settings are the best of the
        largest swept budget.
        """
        study = self.setup.study
        if not study.larger_budgets:
            return []
        swept, planned = self.swept(), []
        for model in study.models:
            optima = self._optima(
                [r for r in swept if r.configuration.model == model.shown]
            )
            if len(optima) < 2:
                continue
            budgets = [run.budget for run in optima]
            n_trains = [run.result().training.n_train for run in optima]
            for budget in sorted(study.larger_budgets):
                wanted = allocation.power_law(budgets, n_trains, budget)
                planned += self._seeds(optima[-1].configuration, budget, None, wanted)
        return planned

    def foreseen(self) -> list[Train]:
        return [run for run in self.swept() + self.extrapolated() if not run.done]

    def data(self, runs: Sequence[Train], always: bool = False) -> list[Generate]:
        """The jobs that these runs wait for, one for each rung that makes their data.

        Args:
            always: Whether to include those whose data were there anyway.
        """
        wanted: list[Generate] = []
        for run in runs:
            source, corrected = run.configuration.source, run.configuration.corrected
            for rung in (source, corrected) if corrected else (source,):
                wanted.append(Generate(self.setup, self.folder, run.n_train, rung))
            if count := min(run.n_train, run.configuration.spec.form.corrections):
                wanted.append(Generate(self.setup, self.folder, count))
        wanted.sort(key=lambda job: job.n_train)
        largest = {job.rung and job.rung.name: job for job in wanted}
        is_awaited = not all(run.done for run in runs)
        jobs = largest.values()
        return [
            job for job in jobs if always or job.done or (is_awaited and job.lacking())
        ]

    def price_s(self, configuration: Configuration) -> float:
        return price_s(self.setup, self.folder, configuration)

    def corrections_s(self, configuration: Configuration) -> float:
        """The cost of the reference's samples that correct a cheaper rung's."""
        each_s = Generate(self.setup, self.folder, 1).each_s() or 0
        return configuration.spec.form.corrections * each_s

    def validation(self, run: Train) -> Errors | None:
        """A run's validation errors, or None until it has been scored."""
        score = ScoreMethod(self.setup, self.folder, ModelSubject(run))
        if not (run.done and score.done and (errors := score.result().validation)):
            return None
        return errors.infinite() if run.result().training.diverged else errors

    def check_budgets(self) -> None:
        for configuration in self._costed():
            each_s, step_s = self.price_s(configuration), self._step_s(configuration)
            if (budget := min(self.setup.study.budgets)) < each_s + step_s:
                raise InputError(
                    f"budgets: {budget:g} s cannot pay for one trajectory of "
                    f"{self.setup.label} ({each_s:.3g} s) and one step of "
                    f"{configuration.model} ({step_s:.3g} s); use "
                    f"{2 * (each_s + step_s):.2g} or more"
                )

    def _optima(self, runs: Sequence[Train]) -> list[Train]:
        """At each budget, smallest first, a run of the best finite configuration."""
        groups: dict[Any, list[tuple[Train, Errors]]] = defaultdict(list)
        for run in runs:
            if errors := self.validation(run):
                alike = run.configuration.key, run.budget, run.data_share
                groups[alike].append((run, errors))
        firsts = [seeds[0][0] for seeds in groups.values()]
        given = self.setup.task.given_frames
        means = [
            allocation.mean_error([errors for _, errors in seeds], "avg", given)
            for seeds in groups.values()
        ]
        best = allocation.optima([run.budget for run in firsts], means)
        return [firsts[i] for i in best.values() if means[i] < math.inf]

    def _seeds(
        self,
        configuration: Configuration,
        budget: float,
        share: float | None,
        wanted: float,
    ) -> list[Train]:
        study = self.setup.study
        costs = self.price_s(configuration), self._step_s(configuration)
        most = min(self.setup.most_trajectories, configuration.spec.capacity or 2**63)
        limits = most, self.setup.most_on_data
        n_train = allocation.affordable(wanted, budget, *costs, *limits)
        return [
            Train(self.setup, self.folder, configuration, budget, share, n_train, seed)
            for seed in study.seeds
        ]

    def _step_s(self, configuration: Configuration) -> float:
        if not any(configuration is one for one in self.setup.configurations):
            return 0.0
        return TimeStep(self.setup, self.folder, configuration).result().seconds

    def _costed(self) -> list[Configuration]:
        stepped = [step.configuration for step in self.steps() if step.done]
        return [one for one in (*stepped, *self.chosen) if self.price_s(one)]
