"""N* for every model, budget, ladder and case, with its interval and flags."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxbreak.analysis import allocation, performance
from jaxbreak.analysis.interval import Bootstrap
from jaxbreak.analysis.ladders import (
    Ladder,
    ladders,
    persistence_error,
    reference_error,
)
from jaxbreak.analysis.performance import Outcome, Performance
from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Run
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.storage.comparison import TRAINING, Comparison

FLAGS = {
    "diverged": "the surrogate's error is infinite, for at least one seed",
    "trivial": "the surrogate is no better than a free baseline",
    "coarsest_rung": "no cheaper rung was measured, so N* is a lower bound",
    "below_reference_error": (
        "the error is smaller than the reference's distance from a finer run of itself"
    ),
    "noisy": "a timing behind this N* scattered widely, or had to share its core",
    "from_scratch": "a foundation model that was trained from random weights",
    "no_search": "the solver offered no settings to search, so N* may be too small",
    "failed_rung": "a rung of this ladder failed, so N* may be too small",
    "missing_seeds": "the runs of some seeds failed, and the others may flatter it",
}


@dataclass(frozen=True)
class Result:
    """A row of `results.csv` or `front.csv`. See docs/results.md for the columns."""

    problem: str
    variant: str
    model: str
    budget_s: float
    spent_s: float
    n_train: int
    data_percent: float
    ladder: str
    case: Case
    nrmse: float
    inference_s: float
    rung: str | None
    rung_s: float | None
    n_star: float
    n_star_low: float
    n_star_high: float
    flags: tuple[str, ...]
    nrmse_frame_0: float
    allocation: str
    swept: str
    seeds: int
    checkpoint: str
    n_star_end_to_end: float | None
    precision: str
    speed_up: float | None = None
    speed_up_low: float | None = None
    speed_up_high: float | None = None
    n_star_with_search: float | None = None


class Analysis:
    """All that follows from one problem's measurements.

    Attributes:
        models: The labels of those that have a finished run.
    """

    def __init__(self, comparison: Comparison) -> None:
        _require_one_machine(comparison)
        self.comparison, self.label = comparison, comparison.label
        self.ladders = {ladder.name: ladder for ladder in ladders(comparison)}
        self.models = [model for model, runs in comparison.runs.items() if runs]
        self._seeds: dict[Performance, list[Run]] = {}
        self._trained: dict[tuple[str, Case], list[Performance]] = {}
        self._results: dict[tuple[Performance, str, Case], Result] = {}
        for model in self.models:
            runs = comparison.runs[model]
            groups, swept = allocation.configurations(runs), allocation.swept(runs)
            for case in CASES:
                trained = [self._performance(model, s, case, swept) for s in groups]
                self._seeds |= zip(trained, groups, strict=True)
                self._trained[model, case] = trained

    @cached_property
    def results(self) -> list[Result]:
        """At each budget the most accurate configuration on validation data."""
        rows = []
        for model in self.models:
            best = {case: self._optima(model, case) for case in CASES}
            rows += [
                self.result(best[case][budget], ladder, case)
                for budget in best["avg"]
                for ladder in self.ladders
                for case in CASES
            ]
        return rows

    @cached_property
    def front(self) -> list[Result]:
        """Every configuration, of any model, that no other beats."""
        return [
            self.result(method, ladder, case)
            for case in CASES
            for method in performance.front(self.surrogates(case))
            for ladder in self.ladders
        ]

    def surrogates(self, case: Case) -> list[Performance]:
        """Every configuration that was trained."""
        return [one for model in self.models for one in self._trained[model, case]]

    def reported(self, case: Case) -> list[Performance]:
        """The configurations that have a row in `results` or in `front`."""
        optima = [m for name in self.models for m in self._optima(name, case).values()]
        return list(dict.fromkeys([*optima, *performance.front(self.surrogates(case))]))

    def methods(self, case: Case) -> list[Performance]:
        """What a user can choose from: the tuned ladder, and every surrogate."""
        return [*self.ladders["tuned"].performances(case), *self.surrogates(case)]

    def headline(self, model: str) -> tuple[Result, Result]:
        """On both ladders, the configuration that a verdict on a model speaks of.

        That is the most accurate one that pays off against the tuned ladder in the
        average case, or else the largest budget's.
        """
        rungs = self.ladders["tuned"].performances("avg")
        paying = [
            method
            for method in performance.front(self._trained[model, "avg"])
            if math.isfinite(performance.compare(method, rungs).n_star)
        ]
        largest = [*self._optima(model, "avg").values()][-1]
        chosen = min(paying, key=lambda method: method.nrmse, default=largest)
        return self.result(chosen, "paper", "avg"), self.result(chosen, "tuned", "avg")

    def curve(self, model: str, ladder: str, case: Case) -> list[Result]:
        """A result for each budget, smallest first."""
        wanted = model, ladder, case
        return [r for r in self.results if (r.model, r.ladder, r.case) == wanted]

    def final(self, model: str, ladder: str, case: Case) -> Result:
        return self.curve(model, ladder, case)[-1]

    def final_runs(self, model: str, case: Case) -> list[Run]:
        """The seeds behind `final`."""
        return self._seeds[[*self._optima(model, case).values()][-1]]

    def flags(self, method: Performance, ladder: str, case: Case) -> tuple[str, ...]:
        comparison, seeds = self.comparison, self._seeds[method]
        outcome, tuned = self._outcome(method, ladder, case), self.ladders["tuned"]
        timings = [comparison.generation.solve, *(run.timing for run in seeds)]
        if outcome.rung:
            matched = tuned.timings[tuned.performances(case).index(outcome.rung)]
            timings += [matched] if matched else []
        starts = [run.training.pretraining for run in seeds]
        raised = {
            "diverged": "diverged" in outcome.flags,
            "trivial": performance.is_trivial(method, tuned.performances(case)),
            "coarsest_rung": "coarsest_rung" in outcome.flags
            and not self.ladders[ladder].searched_below,
            "below_reference_error": method.nrmse
            < (reference_error(comparison, case) or 0),
            "noisy": any(timing.noisy for timing in timings)
            or any(run.training.noisy_data for run in seeds),
            "from_scratch": any(start and not start.checkpoint for start in starts),
            "no_search": ladder == "tuned" and not comparison.searched,
            "failed_rung": any(
                ladder == "tuned" or name in comparison.paper
                for name in comparison.failed_rungs
            ),
            "missing_seeds": len(seeds) < comparison.seeds,
        }
        return tuple(flag for flag in FLAGS if raised[flag])

    def result(self, method: Performance, ladder: str, case: Case) -> Result:
        if (method, ladder, case) not in self._results:
            self._results[method, ladder, case] = self._result(method, ladder, case)
        return self._results[method, ladder, case]

    def uncharged_s(self) -> dict[str, float]:
        """The time that no budget is charged for, by purpose."""
        reported = {
            run.training.checkpoint: run
            for model in self.models
            for case in CASES
            for method in self._optima(model, case).values()
            for run in self._seeds[method]
        }
        seconds = dict(self.comparison.wall_s)
        charged_s = allocation.really_spent_s(list(reported.values()))
        seconds[TRAINING] = max(0.0, seconds.get(TRAINING, 0) - charged_s)
        return seconds

    def _result(self, method: Performance, ladder: str, case: Case) -> Result:
        comparison, seeds = self.comparison, self._seeds[method]
        first, outcome = seeds[0].training, self._outcome(method, ladder, case)
        intervals = self._bootstrap.intervals(seeds, self.ladders[ladder], case)
        search_s = allocation.really_spent_s(comparison.runs[method.name])
        with_search = replace(method, upfront_s=max(search_s, method.upfront_s))
        return Result(
            problem=comparison.problem,
            variant=comparison.variant,
            model=method.name,
            budget_s=first.budget_s,
            spent_s=method.upfront_s,
            n_train=first.n_train,
            data_percent=100 * first.data_s / first.budget_s,
            ladder=ladder,
            case=case,
            nrmse=method.nrmse,
            inference_s=method.solve_s,
            rung=outcome.rung.name if outcome.rung else None,
            rung_s=outcome.rung.solve_s if outcome.rung else None,
            n_star=outcome.n_star,
            n_star_low=intervals.n_star[0],
            n_star_high=intervals.n_star[1],
            flags=self.flags(method, ladder, case),
            nrmse_frame_0=persistence_error(comparison, case),
            allocation="power_law" if first.data_share is None else "swept",
            swept=method.swept,
            seeds=len(seeds),
            checkpoint=first.checkpoint,
            n_star_end_to_end=self._end_to_end(method, self.ladders[ladder], case),
            precision=seeds[0].timing.precision,
            speed_up=outcome.speed_up,
            speed_up_low=intervals.speed_up[0],
            speed_up_high=intervals.speed_up[1],
            n_star_with_search=self._outcome(with_search, ladder, case).n_star,
        )

    def _outcome(self, method: Performance, ladder: str, case: Case) -> Outcome:
        return performance.compare(method, self.ladders[ladder].performances(case))

    def _end_to_end(
        self, method: Performance, ladder: Ladder, case: Case
    ) -> float | None:
        """N* if a program also pays for its start-up, in the data and in the match."""
        reference = self.comparison.generation.solve
        if not reference.end_to_end:
            return None
        overhead_s = reference.end_to_end_s - reference.seconds
        n_train = self._seeds[method][0].training.n_train
        surrogate = replace(
            method,
            upfront_s=method.upfront_s + n_train * overhead_s,
            solve_s=method.solve_s + overhead_s * (self.comparison.given_frames > 1),
        )
        rungs = [
            replace(rung, solve_s=timing.end_to_end_s) if timing else rung
            for rung, timing in zip(
                ladder.performances(case), ladder.timings, strict=True
            )
        ]
        return performance.compare(surrogate, rungs).n_star

    def _performance(
        self, model: str, seeds: Sequence[Run], case: Case, swept: Sequence[str]
    ) -> Performance:
        given, first = self.comparison.given_frames, seeds[0].training
        settings = first.recipe | first.options
        inference_s = float(np.mean([run.solve_s for run in seeds]))
        return Performance(
            name=model,
            nrmse=allocation.mean_error([run.test for run in seeds], case, given),
            solve_s=inference_s + self.comparison.given_s,
            upfront_s=float(np.mean([run.upfront_s for run in seeds])),
            budget_s=first.budget_s,
            checkpoint=first.checkpoint,
            swept=", ".join(f"{k}={settings[k]}" for k in swept if k in settings),
        )

    def _optima(self, model: str, case: Case) -> dict[float, Performance]:
        trained = self._trained[model, case]
        given = self.comparison.given_frames
        validations = ([run.validation for run in self._seeds[m]] for m in trained)
        errors = [allocation.mean_error(seeds, case, given) for seeds in validations]
        best = allocation.optima([method.budget_s or 0 for method in trained], errors)
        return {budget: trained[index] for budget, index in best.items()}

    @cached_property
    def _bootstrap(self) -> Bootstrap:
        return Bootstrap(self.comparison)


def _require_one_machine(comparison: Comparison) -> None:
    runs = [run for listed in comparison.runs.values() for run in listed]
    measured = [comparison.reference, *comparison.rungs, *runs]
    machines = {str(one.timing.hardware) for one in measured if one.timing}
    if len(machines) > 1:
        raise InputError(
            f"{comparison.label} mixes timings from {' and '.join(sorted(machines))}; "
            "run it on one of them"
        )
