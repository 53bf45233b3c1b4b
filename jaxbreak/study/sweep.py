"""The training runs of one problem: a sweep of allocations, and larger budgets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxbreak.analysis import allocation
from jaxbreak.core.errors import InputError
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.jobs.data import TimeGeneration
from jaxbreak.study.jobs.measure import Score
from jaxbreak.study.jobs.training import ModelSubject, TimeStep, Train
from jaxbreak.study.setup import Configuration, Setup


@dataclass(frozen=True)
class Sweep:
    """A run can be planned once a trajectory and a step of its model have a cost."""

    setup: Setup
    folder: RunFolder

    def steps(self) -> list[TimeStep]:
        return [TimeStep(self.setup, self.folder, c) for c in self.setup.configurations]

    def swept(self) -> list[Train]:
        """Every configuration at every data share of every swept budget.

        Shares that buy the same data run once.
        """
        study, price_s = self.setup.study, self._price_s()
        planned: dict[tuple[Any, ...], list[Train]] = {}
        for configuration, step_s in self._costed():
            for budget in sorted(study.budgets):
                for share in sorted(study.data_shares):
                    wanted = share * budget / price_s
                    n_train = self._affordable(wanted, budget, price_s, step_s)
                    planned.setdefault(
                        (configuration.model, configuration.key, budget, n_train),
                        self._seeds(configuration, budget, share, n_train),
                    )
        return [run for seeds in planned.values() for run in seeds]

    def extrapolated(self) -> list[Train]:
        """At each larger budget, the power law's data and the last best settings."""
        study, price_s = self.setup.study, self._price_s()
        if not study.larger_budgets:
            return []
        swept, planned = self.swept(), []
        for model in study.models:
            optima = self._optima(
                [r for r in swept if r.configuration.model == model.shown]
            )
            if len(optima) < 2:
                continue
            winner = optima[-1].configuration
            step_s = TimeStep(self.setup, self.folder, winner).result().seconds
            budgets = [run.budget for run in optima]
            n_trains = [run.result().training.n_train for run in optima]
            for budget in sorted(study.larger_budgets):
                wanted = allocation.power_law(budgets, n_trains, budget)
                n_train = self._affordable(wanted, budget, price_s, step_s)
                planned += self._seeds(winner, budget, None, n_train)
        return planned

    def check_budgets(self) -> None:
        price_s = self._price_s()
        for configuration, step_s in self._costed():
            if (budget := min(self.setup.study.budgets)) < price_s + step_s:
                raise InputError(
                    f"budgets: {budget:g} s cannot pay for one trajectory of "
                    f"{self.setup.label} ({price_s:.3g} s) and one step of "
                    f"{configuration.model} ({step_s:.3g} s); use "
                    f"{2 * (price_s + step_s):.2g} or more"
                )

    def _optima(self, runs: Sequence[Train]) -> list[Train]:
        """At each budget, smallest first, a run of the best finite configuration."""
        groups = defaultdict(list)
        for run in runs:
            if (
                run.done
                and (score := Score(self.setup, self.folder, ModelSubject(run))).done
            ):
                errors = score.result().validation
                assert errors
                errors = errors.infinite() if run.result().training.diverged else errors
                groups[run.configuration.key, run.budget, run.data_share].append(
                    (run, errors)
                )
        firsts = [seeds[0][0] for seeds in groups.values()]
        given = self.setup.study.given_frames
        means = [
            allocation.mean_error([errors for _, errors in seeds], "avg", given)
            for seeds in groups.values()
        ]
        best = allocation.optima([run.budget for run in firsts], means)
        return [firsts[i] for i in best.values() if means[i] < float("inf")]

    def _seeds(
        self,
        configuration: Configuration,
        budget: float,
        share: float | None,
        n_train: int,
    ) -> list[Train]:
        return [
            Train(self.setup, self.folder, configuration, budget, share, n_train, seed)
            for seed in self.setup.study.seeds
        ]

    def _affordable(
        self, wanted: float, budget: float, price_s: float, step_s: float
    ) -> int:
        most = self.setup.study.max_trajectories
        return allocation.affordable(wanted, budget, price_s, step_s, most)

    def _costed(self) -> list[tuple[Configuration, float]]:
        steps = [step for step in self.steps() if step.done] if self._price_s() else []
        return [(step.configuration, step.result().seconds) for step in steps]

    def _price_s(self) -> float:
        return TimeGeneration(self.setup, self.folder).price_s() or 0.0
