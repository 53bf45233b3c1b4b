"""A problem's trained configurations, each summarised over its seeds."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxbreak.analysis import allocation, assurance
from jaxbreak.analysis.learning import MANY_SOLVES
from jaxbreak.analysis.performance import Performance
from jaxbreak.core import metrics
from jaxbreak.core.measurement import Run
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.storage.comparison import Comparison


class Surrogates:
    """Every configuration that was trained, and the best of each budget.

    Attributes:
        models: The labels of the models that have a finished run.
    """

    def __init__(self, comparison: Comparison) -> None:
        self.models = [model for model, runs in comparison.runs.items() if runs]
        self._comparison = comparison
        self._seeds: dict[Performance, list[Run]] = {}
        self._trained: dict[tuple[str, Case], list[Performance]] = {}
        for model in self.models:
            runs = comparison.runs[model]
            groups = allocation.configurations(runs)
            swept = allocation.swept(runs)
            for case in CASES:
                trained = [self._mean(model, seeds, case, swept) for seeds in groups]
                self._seeds |= zip(trained, groups, strict=True)
                self._trained[model, case] = trained

    def of(self, model: str, case: Case) -> list[Performance]:
        return self._trained[model, case]

    def seeds(self, surrogate: Performance) -> list[Run]:
        return self._seeds[surrogate]

    def validation_error(self, surrogate: Performance, case: Case) -> float:
        errors = [run.validation for run in self.seeds(surrogate)]
        return allocation.mean_error(errors, case, self._comparison.given_frames)

    def spread(self, surrogate: Performance, case: Case) -> float | None:
        """The standard deviation of its seeds' test errors, if several are finite."""
        given = self._comparison.given_frames
        errors = [metrics.overall(r.test, case, given) for r in self.seeds(surrogate)]
        is_defined = len(errors) > 1 and np.isfinite(errors).all()
        return float(np.std(errors, ddof=1)) if is_defined else None

    def held_out(self, surrogate: Performance) -> np.ndarray:
        """Its error on each validation sample, and on any that was cross-validated.

        It is the mean over seeds. Where the samples are a cheaper rung's, that rung's
        own error is added in squares, since a fit is as likely to err to either side.
        """
        given = self._comparison.given_frames
        rungs = {rung.name: rung.test for rung in self._comparison.rungs}

        def errors(run: Run) -> np.ndarray:
            own, form = metrics.per_trajectory(run.validation, given), run.training.form
            source = None if form.get("corrections") else form.get("train_on")
            if not run.cross_validated or source not in {None, *rungs}:
                return own
            bias = (
                metrics.per_trajectory(rungs[source], given) if source else np.zeros(1)
            )
            folds = metrics.per_trajectory(run.cross_validated, given)
            return np.append(own, np.hypot(folds, bias.mean()))

        by_seed = [errors(run) for run in self.seeds(surrogate)]
        count = min(map(len, by_seed))
        return np.mean([own[:count] for own in by_seed], axis=0)

    def assured_error(self, surrogate: Performance, case: Case) -> float:
        """The most that its error may be on new samples, by the validation data.

        It allows for its being the luckiest of those that are about as accurate. Test
        data can only raise it.
        """
        own = self.held_out(surrogate)
        if case == "worst":
            return max(surrogate.nrmse, self.validation_error(surrogate, case))
        reach = assurance.RIVALRY * own.mean()
        rivals = sum(own.mean() / assurance.RIVALRY <= e <= reach for e in self._means)
        return max(surrogate.nrmse, assurance.upper_bound(own, max(1, rivals)))

    @cached_property
    def _means(self) -> list[float]:
        every = (one for model in self.models for one in self.of(model, "avg"))
        return [float(self.held_out(one).mean()) for one in every]

    def chosen(self, model: str, case: Case) -> list[Performance]:
        """Its configurations, without those that a search tried and did not choose.

        For `auto` that leaves the cheapest within its error, or else the nearest miss.
        """
        trained = self.of(model, case)
        if asked := self._comparison.evidence.get(model):
            merits = [
                (
                    max(asked.error, self.assured_error(one, "avg")),
                    one.total_s(asked.solves or MANY_SOLVES),
                )
                for one in self.of(model, "avg")
            ]
            return [trained[merits.index(min(merits))]]
        return [one for one in trained if not self.seeds(one)[0].is_trial] or trained

    def optima(self, model: str, case: Case) -> list[Performance]:
        """For each budget, smallest first, the most accurate on validation data."""
        trained = self.chosen(model, case)
        budgets = [self.seeds(one)[0].training.budget_s for one in trained]
        errors = [self.validation_error(one, case) for one in trained]
        return [trained[index] for index in allocation.optima(budgets, errors).values()]

    def _mean(
        self, model: str, seeds: Sequence[Run], case: Case, swept: Sequence[str]
    ) -> Performance:
        """The mean over seeds, but with no less error than its checkpoint has."""
        first = seeds[0].training
        settings = first.settings
        chosen = [f"{name}={settings[name]}" for name in swept if name in settings]
        tests = [run.test for run in seeds]
        inference_s = float(np.mean([run.solve_s for run in seeds]))
        given = self._comparison.given_frames
        best = seeds[allocation.best_seed(seeds, case, given)]
        errors = [allocation.mean_error(of, case, given) for of in (tests, [best.test])]
        p99_s = max(run.timing.p99_s for run in seeds) + self._comparison.given_s
        return Performance(
            name=model,
            nrmse=max(errors),
            solve_s=inference_s + self._comparison.given_s,
            upfront_s=float(np.mean([run.upfront_s for run in seeds])),
            budget_s=first.budget_s,
            checkpoint=best.training.checkpoint,
            swept=seeds[0].choice or ", ".join(chosen),
            n_train=first.n_train,
            p99_s=p99_s if self._comparison.is_latency else None,
            is_windowed="rung" in first.form and first.recipe.get("unroll", 1) > 1,
        )
