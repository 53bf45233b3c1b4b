"""Methods by their error and costs alone: matches, fronts and the cheapest choice.

Reports, `advise` and `compute` all reduce their inputs to `Performance`s and end here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from jaxbreak.analysis.breakeven import match, n_star
from jaxbreak.core import pareto
from jaxbreak.core.task import BASELINES, PERSISTENCE

#: A method must have less than this share of a free baseline's error to be better.
BASELINE_MARGIN = 0.99


@dataclass(frozen=True)
class Performance:
    """A rung, a free baseline, or a model that was trained with one configuration.

    Attributes:
        budget_s: None unless it was trained.
        checkpoint: The path of the weights of its best seed on validation data.
        swept: The hyperparameters in which it differs from the model's other runs.
        n_train: The number of its training trajectories.
        tolerance: The factor by which a rung's error may exceed one that it matches.
        p99_s: The 99th percentile of `solve_s`, if that is a latency.
        is_windowed: Whether it is a hybrid that was trained on parts of its rollout.
    """

    name: str
    nrmse: float
    solve_s: float
    upfront_s: float = 0.0
    budget_s: float | None = None
    checkpoint: str | None = None
    swept: str = ""
    n_train: int = 0
    tolerance: float = 1.0
    p99_s: float | None = None
    is_windowed: bool = False

    @property
    def is_baseline(self) -> bool:
        """Whether it is a free baseline.

        Repeating a given frame counts as one, even if a solver had to compute that
        frame.
        """
        if self.budget_s is not None or self.name not in BASELINES:
            return False
        return self.solve_s == 0 or self.name == PERSISTENCE

    @property
    def matches_from(self) -> float:
        """The least error of a surrogate that this method counts as equalling."""
        margin = BASELINE_MARGIN if self.is_baseline else 1
        return self.nrmse * margin / self.tolerance

    def total_s(self, solves: float) -> float:
        return self.upfront_s + self.solve_s * solves


@dataclass(frozen=True)
class Match:
    """A surrogate against a ladder.

    Attributes:
        rung: The matched rung. If none is accurate enough, it is the cheapest that
            matches the most accurate rung.
            None if the surrogate diverged, or if every rung did.
        speed_up: The rung's cost over that of inference.
        flags: Any of `diverged`, `trivial`, `coarsest_rung` and `no_match`.
    """

    rung: Performance | None
    n_star: float
    speed_up: float | None
    flags: tuple[str, ...]


def compare(surrogate: Performance, rungs: Sequence[Performance]) -> Match:
    """Find the cheapest rung that is as accurate (Eq. 2), and N* against it (Eq. 1)."""
    if math.isinf(surrogate.nrmse):
        return Match(None, math.inf, None, ("diverged",))
    errors = np.array([rung.matches_from for rung in rungs])
    if not np.isfinite(errors).any():
        return Match(None, math.inf, None, ("no_match",))
    costs = np.array([rung.solve_s for rung in rungs])
    matched = errors.min() <= surrogate.nrmse
    best = min(rung.matches_from * rung.tolerance for rung in rungs)
    rung = rungs[int(match(surrogate.nrmse if matched else best, errors, costs))]
    solvers = [r.solve_s for r in rungs if r.solve_s and not r.is_baseline]
    raised = {
        "trivial": is_trivial(surrogate, rungs),
        "coarsest_rung": matched and rung.solve_s == min(solvers, default=None),
        "no_match": not matched,
    }
    return Match(
        rung,
        float(n_star(surrogate.upfront_s, surrogate.solve_s, rung.solve_s)),
        rung.solve_s / surrogate.solve_s if surrogate.solve_s else math.inf,
        tuple(flag for flag, is_raised in raised.items() if is_raised),
    )


def is_trivial(surrogate: Performance, among: Sequence[Performance]) -> bool:
    baselines = [method.matches_from for method in among if method.is_baseline]
    return min(baselines, default=math.inf) <= surrogate.nrmse < math.inf


def next_cheaper(rungs: Sequence[Performance], solve_s: float) -> str | None:
    """The name of the most accurate rung that costs less than this."""
    below = [r for r in rungs if r.solve_s < solve_s and not r.is_baseline]
    return min(below, key=lambda r: (r.nrmse, -r.solve_s)).name if below else None


def least_accurate(
    rungs: Sequence[Performance], target: Performance, solve_s: float
) -> str | None:
    """The name of the rung that only just matches a target, within this cost."""
    within = [r for r in rungs if r.solve_s < solve_s and not r.is_baseline]
    accurate = [rung for rung in within if rung.matches_from <= target.nrmse]
    return max(accurate, key=lambda rung: rung.nrmse).name if accurate else None


def error_to_win(inference_s: float, rungs: Sequence[Performance]) -> float:
    """The error that a surrogate with this cost per solve must get below to pay off.

    It is zero if an exact rung is as fast, and infinite if no rung is as fast.
    """
    as_fast = [rung.matches_from for rung in rungs if rung.solve_s <= inference_s]
    return min(as_fast, default=math.inf)


def cost_at(rungs: Sequence[Performance], error: float) -> float:
    """A solver's cost at this error, interpolated along the ladder's front."""
    finite = sorted((r.nrmse, r.solve_s) for r in rungs if r.nrmse < math.inf)
    best = [finite[i] for i in pareto.front([[cost] for _, cost in finite])]
    errors, costs = np.log(np.maximum(best, 1e-12)).T
    return float(np.exp(np.interp(np.log(error), errors, costs)))


def front(methods: Sequence[Performance]) -> list[Performance]:
    """The Pareto front of these methods in error, cost per solve and up-front cost.

    They are in order of cost per solve. One that diverged is on no front.
    """

    def merits(method: Performance) -> tuple[float, float, float]:
        return method.solve_s, method.nrmse, method.upfront_s

    ordered = sorted((one for one in methods if math.isfinite(one.nrmse)), key=merits)
    rows = [merits(method) for method in ordered]
    ranks = [rows.index(row) for row in rows]  # equals share one, so both are kept
    return list(compress(ordered, ~pareto.beaten(ranks, rows)))


@dataclass(frozen=True)
class Switch:
    """From this number of solves on, in one direction, another method is cheapest."""

    solves: float
    method: Performance


@dataclass(frozen=True)
class Choice:
    best: Performance
    runner_up: Performance | None
    fewer: Switch | None
    more: Switch | None


def choose(among: Sequence[Performance], solves: float, error: float) -> Choice:
    """The cheapest way to get a number of solves within an error.

    Of two that cost the same, the more accurate wins.

    Args:
        among: Must hold the reference, whose error is zero.
    """
    accurate = [method for method in among if method.nrmse <= error]
    best, *others = sorted(accurate, key=lambda m: (m.total_s(solves), m.nrmse))

    # Total costs are straight lines in N, so the first to cross the best takes over.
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
        max(fewer, key=lambda s: (s.solves, -s.method.upfront_s), default=None),
        min(more, key=lambda s: (s.solves, s.method.solve_s), default=None),
    )


def _crossing(cheap_to_start: Performance, cheap_to_run: Performance) -> float:
    extra_s = cheap_to_run.upfront_s - cheap_to_start.upfront_s
    return float(n_star(extra_s, cheap_to_run.solve_s, cheap_to_start.solve_s))
