"""How a budget is split between data and training: the best of a sweep, and the power
law beyond it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbreak.core import metrics
from jaxbreak.core.metrics import Case
from jaxbreak.storage.records import Run

MOST_ON_DATA = 0.9


def configurations(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs, grouped so that those in a group differ only in their seed."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.budget_s, run.data_share, run.candidate].append(run)
    return list(groups.values())


def swept(run: Run, among: Sequence[Run]) -> dict[str, Any]:
    """The hyperparameters of `run` in which some other run differs from it."""
    settings = [other.recipe | other.options for other in among]
    return {
        k: v
        for k, v in (run.recipe | run.options).items()
        if any(other.get(k) != v for other in settings)
    }


def validation_error(seeds: Sequence[Run], case: Case, given_frames: int) -> float:
    return float(
        np.mean(
            [
                metrics.summarise(
                    metrics.per_trajectory(r.validation, given_frames), case
                )
                for r in seeds
            ]
        )
    )


def optima(
    runs: Sequence[Run], case: Case, given_frames: int
) -> dict[float, list[Run]]:
    """For each budget, smallest first, the configuration of least validation error.

    The test set has no say.
    """
    ranked = sorted(
        configurations(runs),
        key=lambda seeds: validation_error(seeds, case, given_frames),
    )
    return {
        budget: next(s for s in ranked if s[0].budget_s == budget)
        for budget in sorted({r.budget_s for r in runs})
    }


def power_law(
    budgets: Sequence[float], n_train: Sequence[float], budget: float
) -> float:
    """N_data at `budget`, from the least-squares line through the optima in log-log
    space.

    The exponent is kept within [0, 1]. A few noisy optima can suggest that more budget
    wants less data, or that data should take an ever larger share of it; the paper's
    exponents all lie in this range.
    """
    x, y = np.log(budgets), np.log(n_train)
    exponent = np.clip(np.polyfit(x, y, 1)[0], 0, 1)
    return math.exp(y.mean() + exponent * (math.log(budget) - x.mean()))


def affordable(
    wanted: float, budget: float, generation_s: float, step_s: float, limit: int
) -> int:
    """The nearest count, from 1 up, that takes at most 90% of the budget and leaves
    room for a step.
    """
    most = min(MOST_ON_DATA * budget, budget - step_s) / generation_s
    return max(1, min(round(wanted), math.floor(most), limit))
