"""The breakeven complexity N* (the paper's Eq. 1) and the matched solver (Eq. 2)."""

import numpy as np
from numpy.typing import ArrayLike

from jaxbreak.core.errors import InputError


def breakeven(budget: float, inference_cost: float, classical_cost: float) -> float:
    """Eq. 1: N* = B / max(C_classical − C_inference, 0), the solves that repay B.

    The arguments are in one unit, such as seconds. N* is infinite unless inference is
    the cheaper.

    Args:
        budget: What data and training cost.
        inference_cost: The cost of one solve by the surrogate.
        classical_cost: The cost of one solve by the cheapest solver that is as
            accurate.
    """
    given = {
        "budget": budget,
        "inference_cost": inference_cost,
        "classical_cost": classical_cost,
    }
    for name, value in given.items():
        if np.size(value) != 1:
            raise InputError(f"{name} should be one number; call this once for each")
        if not 0 <= value < np.inf:
            raise InputError(f"{name} should be finite and not negative, not {value}")
    return float(n_star(budget, inference_cost, classical_cost))


def n_star(
    budget: ArrayLike, inference_cost: ArrayLike, classical_cost: ArrayLike
) -> np.ndarray:
    """N* for arrays of budgets and costs, without checks of the arguments."""
    saving = np.subtract(classical_cost, inference_cost)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(saving > 0, np.divide(budget, saving), np.inf)


def match(
    error: ArrayLike, rung_errors: np.ndarray, rung_costs: np.ndarray
) -> np.ndarray:
    """Eq. 2: the index of the cheapest rung whose error is at most `error`.

    Rungs are the last axis, and one must be accurate enough. A diverged rung matches
    nothing, and of two that cost the same the more accurate wins.
    """
    accurate = np.isfinite(rung_errors) & (rung_errors <= np.asarray(error)[..., None])
    order = np.lexsort((rung_errors, np.where(accurate, rung_costs, np.inf)), axis=-1)
    return order[..., 0]
