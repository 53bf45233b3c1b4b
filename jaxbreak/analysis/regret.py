"""What to do when the number of solves is known only to lie in a range.

A plan's regret is the most that it can cost, as a multiple of what the cheapest method
would have cost had the number been known. The least total cost is concave in the number
of solves, so a straight line's ratio to it is largest at an end of any range.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxbreak.analysis.performance import Performance

# The moment to train is found by zooming in on a grid of whole numbers.
_GRID, _ZOOMS = 65, 12


@dataclass(frozen=True)
class Commitment:
    """One method for all the solves.

    Attributes:
        worst_at: The number of solves at which the regret is reached.
    """

    method: Performance
    regret: float
    worst_at: float


@dataclass(frozen=True)
class Deferral:
    """A solver for the first `after` solves, and then, if more come, a surrogate.

    It switches at most once. The earlier solves are not credited as training data,
    since that solver is usually less accurate than the one that made the data.
    """

    solver: Performance
    after: int
    surrogate: Performance
    regret: float


def commitments(
    methods: Sequence[Performance], fewest: float, most: float
) -> list[Commitment]:
    """Each method with its regret, least first. A tie goes to the more accurate."""
    ends = np.array([fewest, most], dtype=float)
    ranked = []
    for method in methods:
        ratios = _ratio(method.upfront_s + method.solve_s * ends, ends, methods)
        worst = ratios.argmax()
        ranked.append(Commitment(method, float(ratios[worst]), float(ends[worst])))
    return sorted(ranked, key=lambda one: (one.regret, one.method.nrmse))


def deferral(methods: Sequence[Performance], fewest: int, most: int) -> Deferral | None:
    """The best time to stop solving and train, if that beats every commitment.

    Args:
        methods: The methods that are accurate enough.
    """
    untrained = [method for method in methods if method.budget_s is None]
    if not untrained:
        return None
    solver = min(untrained, key=lambda method: (method.solve_s, method.nrmse))
    faster = [method for method in methods if method.solve_s < solver.solve_s]
    if fewest == most or not faster:
        return None
    plans = [_best_moment(solver, one, methods, fewest, most) for one in faster]
    best = min(plans, key=lambda plan: (plan.regret, plan.surrogate.nrmse))
    return best if best.regret < commitments(methods, fewest, most)[0].regret else None


def _best_moment(
    solver: Performance,
    surrogate: Performance,
    methods: Sequence[Performance],
    fewest: int,
    most: int,
) -> Deferral:
    """Find the number of solves after which switching has the least regret.

    The regret first falls and then rises with that number, so it has one minimum.
    """

    def regrets(after: np.ndarray) -> np.ndarray:
        solved = solver.solve_s * after
        trained = solved + surrogate.upfront_s
        outcomes = [
            _ratio(solved, after, methods),
            _ratio(trained + surrogate.solve_s, after + 1, methods),
            _ratio(trained + surrogate.solve_s * (most - after), most, methods),
        ]
        return np.max(outcomes, axis=0)

    first, last = float(fewest), float(most - 1)
    for _ in range(_ZOOMS):
        moments = np.unique(np.geomspace(first, last, _GRID).round())
        values = regrets(moments)
        best = int(values.argmin())
        around = moments[max(best - 1, 0) : best + 2]
        first, last = around[0], around[-1]
    return Deferral(solver, int(moments[best]), surrogate, float(values[best]))


def _ratio(
    cost: np.ndarray, solves: ArrayLike, methods: Sequence[Performance]
) -> np.ndarray:
    """Divide a cost by the least total cost of so many solves. 0 / 0 counts as 1."""
    counts = np.asarray(solves, dtype=float)
    least = np.min([m.upfront_s + m.solve_s * counts for m in methods], axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(cost == least, 1.0, cost / least)
