"""N* for every model, budget, ladder and case, with its interval and flags."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from jaxbreak.analysis import assurance, charges, flags, performance
from jaxbreak.analysis.interval import Bootstrap
from jaxbreak.analysis.ladders import ladders, persistence_error
from jaxbreak.analysis.learning import MANY_SOLVES
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.prices import Prices
from jaxbreak.analysis.surrogates import Surrogates
from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import CostKind, Run, Training
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.manifest import Evidence

_ALIKE = 1.1  # a verdict counts errors, and values of N*, within this factor as equal


@dataclass(frozen=True)
class Result:
    """A row of `results.csv` and its like. `report.columns` describes it."""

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
    cost_kind: CostKind = "throughput"
    inference_p99_s: float | None = None
    rung_p99_s: float | None = None
    nrmse_low: float | None = None
    nrmse_high: float | None = None
    nrmse_sd: float | None = None
    parameters: int | None = None

    @property
    def has_one_seed(self) -> bool:
        """Whether its intervals leave out the luck of training."""
        return self.seeds == 1 and self.allocation != "declared"

    @property
    def is_void(self) -> bool:
        """Whether its N* and its speed-up mean nothing."""
        return flags.have(self.flags, flags.Effect.VOID)

    @property
    def is_lower_bound(self) -> bool:
        """Whether its N* is a lower bound, and its speed-up an upper one."""
        return flags.have(self.flags, flags.Effect.LOWER_BOUND)


def foremost(paying: Sequence[tuple[float, float]]) -> int:
    """Among pairs of error and N*, the index of the one that a verdict speaks of.

    A far larger budget often gains next to nothing. So the candidates are those within
    10% of the least error. Of these, the ones within 10% of their least N* are kept,
    and the most accurate is chosen.
    """
    errors, counts = np.array(paying).T
    accurate = errors <= _ALIKE * errors.min()
    soon = accurate & (counts <= _ALIKE * counts[accurate].min())
    return int(np.lexsort((counts, errors, ~soon))[0])


class Analysis:
    """All that follows from one problem's measurements.

    Args:
        tolerance: The factor by which a solver's error may exceed one that it matches.

    Attributes:
        trained: The configurations, with their seeds.
        models: The labels of the models that have a finished run.
    """

    def __init__(self, comparison: Comparison, tolerance: float = 1.0) -> None:
        _require_one_machine(comparison)
        self.comparison = comparison
        self.label = comparison.label
        self.ladders = {
            one.name: replace(one, tolerance=tolerance) for one in ladders(comparison)
        }
        self.trained = Surrogates(comparison)
        self.models = self.trained.models
        self._results: dict[tuple[Performance, str, Case], Result] = {}

    @cached_property
    def results(self) -> list[Result]:
        """At each budget the most accurate configuration on validation data."""
        rows = []
        for model in self.models:
            optima = [self.trained.optima(model, case) for case in CASES]
            rows += [
                self.result(surrogate, ladder, case)
                for of_budget in zip(*optima, strict=True)
                for ladder in self.ladders
                for case, surrogate in zip(CASES, of_budget, strict=True)
            ]
        return rows

    @cached_property
    def front(self) -> list[Result]:
        """The Pareto front of all configurations, without a search's rejects."""
        return [
            self.result(method, ladder, case)
            for case in CASES
            for method in self._front(case)
            for ladder in self.ladders
        ]

    @cached_property
    def verdicts(self) -> list[Result]:
        """On both ladders, the configurations that verdicts and searches name."""
        return [
            self.result(method, ladder, "avg")
            for method in self._named()
            for ladder in self.ladders
        ]

    def surrogates(self, case: Case) -> list[Performance]:
        """Every configuration that was trained."""
        return [one for model in self.models for one in self.trained.of(model, case)]

    def reported(self, case: Case) -> list[Performance]:
        """The configurations that are in `results`, in `front` or in a verdict."""
        shown = [*self._optima(case), *self._front(case)]
        if case == "avg":
            shown += map(self.spoken_of, self.models)
        return list(dict.fromkeys(shown))

    def methods(self, case: Case) -> list[Performance]:
        """What a user can choose from: the tuned ladder, and every surrogate."""
        return [*self.ladders["tuned"].performances(case), *self.surrogates(case)]

    def assured_error(self, method: Performance, case: Case) -> float:
        """The most that a method's error may be on new samples.

        For the average case that is a 95% bound, for a rung as for a surrogate.
        """
        if method.budget_s is not None:
            return self.trained.assured_error(method, case)
        if case == "worst":
            return method.nrmse
        tuned = self.ladders["tuned"]
        return assurance.upper_bound(tuned.errors[tuned.rungs.index(method.name)])

    def within(self, error: float, case: Case) -> list[Performance]:
        """The methods that can be relied on for an error. The reference always can."""
        return [m for m in self.methods(case) if self.assured_error(m, case) <= error]

    def cheapest_surrogate(self, asked: Evidence) -> Performance | None:
        """The best surrogate within the error of a search, if there is any."""
        trained = [m for m in self.within(asked.error, "avg") if m.budget_s is not None]
        solves = asked.solves or MANY_SOLVES
        return (
            performance.choose(trained, solves, asked.error).best if trained else None
        )

    def priced(self, method: Performance, prices: Prices) -> Performance:
        """A method with its costs in money.

        A surrogate pays the solver's price for its data, for the frames that it is
        given, and for a solver that runs before it.
        """
        if method.budget_s is None:
            return replace(method, solve_s=method.solve_s * prices.solver)
        seeds = self.trained.seeds(method)
        data_s = fmean(run.training.data_s for run in seeds)
        solver_s = fmean(run.solver_s for run in seeds) + self.comparison.given_s
        return replace(
            method,
            solve_s=prices.cost(method.solve_s, solver_s),
            upfront_s=prices.cost(method.upfront_s, data_s),
        )

    def spoken_of(self, model: str) -> Performance:
        """The configuration that a verdict on a model speaks of.

        That is the `foremost` of those that pay off against the tuned ladder in the
        average case. If none does, it is the best configuration at the largest budget.
        For `auto` it is what the search chose.
        """
        if model in self.comparison.evidence:
            return self.trained.optima(model, "avg")[-1]
        rungs = self.ladders["tuned"].performances("avg")
        n_star = {
            surrogate: performance.compare(surrogate, rungs).n_star
            for surrogate in self.trained.of(model, "avg")
        }
        paying = [surrogate for surrogate in n_star if math.isfinite(n_star[surrogate])]
        if not paying:
            return self.trained.optima(model, "avg")[-1]
        return paying[foremost([(one.nrmse, n_star[one]) for one in paying])]

    def headline(self, model: str) -> tuple[Result, Result]:
        """The results of `spoken_of`, on both ladders."""
        chosen = self.spoken_of(model)
        return self.result(chosen, "paper", "avg"), self.result(chosen, "tuned", "avg")

    def shown(self, ladder: str, case: Case) -> list[Result]:
        """The rows of `results`, and any other configuration that a verdict names."""
        methods = self._optima(case) + (self._named() if case == "avg" else [])
        return [self.result(one, ladder, case) for one in dict.fromkeys(methods)]

    def headline_runs(self, model: str) -> list[Run]:
        """The seeds behind `headline`."""
        return self.trained.seeds(self.spoken_of(model))

    def curve(self, model: str, ladder: str, case: Case) -> list[Result]:
        """A result for each budget, smallest first."""
        wanted = model, ladder, case
        return [r for r in self.results if (r.model, r.ladder, r.case) == wanted]

    def final(self, model: str, ladder: str, case: Case) -> Result:
        return self.curve(model, ladder, case)[-1]

    def final_runs(self, model: str, case: Case) -> list[Run]:
        """The seeds behind `final`."""
        return self.trained.seeds(self.trained.optima(model, case)[-1])

    def result(self, method: Performance, ladder: str, case: Case) -> Result:
        if (method, ladder, case) not in self._results:
            self._results[method, ladder, case] = self._result(method, ladder, case)
        return self._results[method, ladder, case]

    def uncharged_s(self) -> dict[str, float]:
        """The time that no budget of `results` is charged for, by purpose."""
        optima = [surrogate for case in CASES for surrogate in self._optima(case)]
        runs = [run for surrogate in optima for run in self.trained.seeds(surrogate)]
        return charges.uncharged_s(self.comparison, runs)

    def _optima(self, case: Case) -> list[Performance]:
        by_model = [self.trained.optima(model, case) for model in self.models]
        return [surrogate for optima in by_model for surrogate in optima]

    def _front(self, case: Case) -> list[Performance]:
        chosen = (self.trained.chosen(model, case) for model in self.models)
        return performance.front([one for own in chosen for one in own])

    def _named(self) -> list[Performance]:
        found = map(self.cheapest_surrogate, self.comparison.evidence.values())
        named = [*map(self.spoken_of, self.models), *filter(None, found)]
        return list(dict.fromkeys(named))

    def _result(self, method: Performance, name: str, case: Case) -> Result:
        comparison = self.comparison
        ladder = self.ladders[name]
        seeds = self.trained.seeds(method)
        first = seeds[0].training
        match = performance.compare(method, ladder.performances(case))
        intervals = self._bootstrap.intervals(seeds, ladder, case)
        raised = flags.of_seeds(comparison, seeds)
        raised |= flags.of_match(comparison, method, self.ladders, name, case)
        return Result(
            problem=comparison.problem,
            variant=comparison.variant,
            model=method.name,
            budget_s=first.budget_s,
            spent_s=method.upfront_s,
            n_train=first.n_train,
            data_percent=100 * first.data_s / first.budget_s,
            ladder=name,
            case=case,
            nrmse=method.nrmse,
            inference_s=method.solve_s,
            rung=match.rung.name if match.rung else None,
            rung_s=match.rung.solve_s if match.rung else None,
            n_star=match.n_star,
            n_star_low=intervals.n_star[0],
            n_star_high=intervals.n_star[1],
            flags=tuple(flag for flag in flags.FORWARD if flag in raised),
            nrmse_frame_0=persistence_error(comparison, case),
            allocation=_allocation(first),
            swept=method.swept,
            seeds=len(seeds),
            checkpoint=method.checkpoint or "",
            n_star_end_to_end=charges.n_star_end_to_end(
                comparison, method, seeds[0], ladder, self.ladders["tuned"], case
            ),
            precision=seeds[0].timing.precision,
            cost_kind=comparison.cost,
            inference_p99_s=method.p99_s,
            rung_p99_s=match.rung.p99_s if match.rung else None,
            speed_up=match.speed_up,
            speed_up_low=intervals.speed_up[0],
            speed_up_high=intervals.speed_up[1],
            n_star_with_search=charges.n_star_with_search(
                comparison, method, ladder, case
            ),
            nrmse_low=intervals.error[0],
            nrmse_high=intervals.error[1],
            nrmse_sd=self.trained.spread(method, case),
            parameters=None if first.external else first.parameters,
        )

    @cached_property
    def _bootstrap(self) -> Bootstrap:
        return Bootstrap(self.comparison)


def _allocation(training: Training) -> str:
    if training.external:
        return "declared"
    return "power_law" if training.data_share is None else "swept"


def _require_one_machine(comparison: Comparison) -> None:
    runs = [run for listed in comparison.runs.values() for run in listed]
    measured = [comparison.reference, *comparison.rungs, *runs]
    machines = {str(one.timing.hardware) for one in measured if one.timing}
    if len(machines) > 1:
        raise InputError(
            f"{comparison.label} mixes timings from {' and '.join(sorted(machines))}; "
            "run it on one of them"
        )
