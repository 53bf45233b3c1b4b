"""The cheapest measured way to get a number of solves at an accuracy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jaxbreak.analysis.breakeven import n_star
from jaxbreak.analysis.ladders import ladders
from jaxbreak.analysis.results import Result
from jaxbreak.core import metrics
from jaxbreak.core.metrics import Case
from jaxbreak.storage.records import Race


@dataclass(frozen=True)
class Method:
    """A rung of the tuned ladder, or a model at one budget."""

    name: str
    nrmse: float
    solve_s: float
    upfront_s: float = 0.0
    budget_s: float | None = None  # None for a rung

    def total_s(self, solves: float) -> float:
        return self.upfront_s + self.solve_s * solves


@dataclass(frozen=True)
class Switch:
    """From this number of solves on, in one direction, another method is the
    cheapest.
    """

    solves: float
    method: Method


@dataclass(frozen=True)
class Choice:
    best: Method
    runner_up: Method | None
    fewer: Switch | None
    more: Switch | None


def methods(race: Race, results: Sequence[Result], case: Case) -> list[Method]:
    tuned = ladders(race)[1]
    rungs = zip(
        tuned.rungs,
        metrics.summarise(tuned.errors, case).tolist(),
        tuned.costs.tolist(),
        strict=True,
    )
    reported = [
        result for result in results if (result.ladder, result.case) == ("tuned", case)
    ]
    surrogates = [
        Method(r.model, r.nrmse, r.inference_s, r.spent_s, r.budget_s) for r in reported
    ]
    return [*(Method(*rung) for rung in rungs), *surrogates]


def choose(among: Sequence[Method], solves: float, error: float) -> Choice:
    """`among` must hold the reference, whose error is zero.

    Of two that cost the same, the more accurate wins.
    """
    best, *others = sorted(
        (m for m in among if m.nrmse <= error),
        key=lambda m: (m.total_s(solves), m.nrmse),
    )

    # Total costs are straight lines in N, so the first line to cross the best one takes
    # over from it.
    fewer = [
        Switch(_crossing(other, best), other)
        for other in others
        if other.upfront_s < best.upfront_s
    ]
    more = [
        Switch(_crossing(best, other), other)
        for other in others
        if other.solve_s < best.solve_s
    ]
    return Choice(
        best,
        others[0] if others else None,
        max(
            fewer,
            key=lambda switch: (switch.solves, -switch.method.upfront_s),
            default=None,
        ),
        min(
            (s for s in more if s.solves < math.inf),
            key=lambda s: (s.solves, s.method.solve_s),
            default=None,
        ),
    )


def _crossing(cheap_to_start: Method, cheap_to_run: Method) -> float:
    return float(
        n_star(
            cheap_to_run.upfront_s - cheap_to_start.upfront_s,
            cheap_to_run.solve_s,
            cheap_to_start.solve_s,
        )
    )
