"""How a budget is split between data and training: a sweep, and a power law."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from jaxbreak.core import metrics
from jaxbreak.core.measurement import Errors, Run
from jaxbreak.core.metrics import Case

#: The largest fraction of a budget that may go to data: if they must be generated, and
#: if they exist already.
MOST_ON_DATA, MOST_ON_EXISTING_DATA = 0.9, 0.99999


def configurations(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs, grouped so that those in a group differ only in their seed."""
    groups = defaultdict(list)
    for run in runs:
        training = run.training
        key = training.budget_s, training.data_share, training.configuration
        groups[key].append(run)
    return list(groups.values())


def swept(runs: Sequence[Run]) -> list[str]:
    """The names of the hyperparameters in which these runs differ."""
    settings = [run.training.settings for run in runs]
    names = dict.fromkeys(name for one in settings for name in one)
    return [
        name
        for name in names
        if any(one.get(name) != settings[0].get(name) for one in settings)
    ]


def really_spent_s(runs: Iterable[Run]) -> float:
    """The seconds that these runs took together, counting shared data once.

    Runs share their trajectories, so only each rung's largest set was generated.
    """
    trainings = {run.training.checkpoint: run.training for run in runs}.values()
    data_s: dict[str | None, float] = defaultdict(float)
    for training in trainings:
        source = training.form.get("train_on")
        data_s[source] = max(data_s[source], training.data_s)
    return sum(data_s.values()) + sum(training.train_s for training in trainings)


def mean_error(seeds: Sequence[Errors], case: Case, given_frames: int) -> float:
    """The error averaged over training seeds. It is infinite if any seed's is."""
    return float(np.mean([metrics.overall(one, case, given_frames) for one in seeds]))


def best_seed(seeds: Sequence[Run], case: Case, given_frames: int) -> int:
    """The index of the seed whose weights are handed out: the best on validation."""
    errors = [metrics.overall(run.validation, case, given_frames) for run in seeds]
    return int(np.argmin(errors))


def optima(budgets: Sequence[float], errors: Sequence[float]) -> dict[float, int]:
    """For each budget, smallest first, the index of the configuration of least error.

    Args:
        errors: The validation errors, since the test set must not affect the choice.
    """
    best: dict[float, int] = {}
    for i in np.lexsort((errors, budgets)).tolist():
        best.setdefault(budgets[i], i)
    return best


def power_law(
    budgets: Sequence[float], n_train: Sequence[float], budget: float
) -> float:
    """N_data at `budget`, from the least-squares line through the optima in log-log.

    The exponent is kept within [0, 1]. A few noisy optima can suggest that more budget
    wants less data, or that data should take an ever larger share of it; the paper's
    exponents all lie in this range.
    """
    x, y = np.log(budgets), np.log(n_train)
    exponent = np.clip(np.polyfit(x, y, 1)[0], 0, 1)
    return math.exp(y.mean() + exponent * (math.log(budget) - x.mean()))


def affordable(
    wanted: float,
    budget: float,
    generation_s: float,
    step_s: float,
    limit: int,
    most_share: float = MOST_ON_DATA,
) -> int:
    """The number of trajectories nearest to `wanted` that the budget can pay for.

    It is at least 1. Otherwise it is at most `limit`, takes at most `most_share` of the
    budget, and leaves time for one training step.
    """
    most = min(most_share * budget, budget - step_s) / generation_s
    return max(1, min(round(wanted), math.floor(most), limit))
