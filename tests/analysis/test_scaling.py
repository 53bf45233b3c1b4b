import numpy as np
import pytest

from jaxbreak.analysis import scaling
from jaxbreak.analysis.scaling import ScalingLaw
from tests.helpers import run

LAW = ScalingLaw(
    floor=0.002, a=0.5, alpha=0.6, d=0.4, beta=0.45, r_squared=1, scatter=1, points=0
)
GENERATION_S = 0.5


def sweep(
    budgets=(100, 400, 1600, 6400, 25_600), shares=(0.005, 0.02, 0.08, 0.25, 0.6, 0.9)
):
    budget, share = (grid.ravel() for grid in np.meshgrid(budgets, shares))
    return share * budget / GENERATION_S, (1 - share) * budget


@pytest.mark.parametrize("seed", range(5))
def test_the_fit_recovers_known_exponents_from_noisy_runs(seed):
    n, c = sweep()
    law = scaling.fit(
        n, c, LAW.error(n, c) * np.random.default_rng(seed).lognormal(0, 0.03, len(n))
    )
    assert (law.alpha, law.beta) == pytest.approx((LAW.alpha, LAW.beta), abs=0.06)
    assert law.r_squared > 0.99
    assert law.scatter == pytest.approx(1.03, abs=0.015)
    assert law.frontier(1e4, GENERATION_S) == pytest.approx(
        LAW.frontier(1e4, GENERATION_S), rel=0.15
    )


def test_runs_that_follow_no_law_get_a_poor_goodness_of_fit():
    n, c = sweep()
    assert (
        scaling.fit(n, c, np.random.default_rng(0).lognormal(-3, 1, len(n))).r_squared
        < 0.3
    )


def test_the_frontier_is_the_least_error_within_the_budget():
    n = np.arange(1, 2000)
    assert LAW.frontier(1000, GENERATION_S) == pytest.approx(
        n[LAW.error(n, 1000 - GENERATION_S * n).argmin()], abs=1
    )
    assert LAW.frontier(0.6, GENERATION_S) == 1


def test_too_few_points_give_a_message_and_no_fit():
    n, c = sweep(budgets=(100, 400), shares=(0.1, 0.3, 0.6))
    with pytest.raises(scaling.TooFewPoints, match="has 6"):
        scaling.fit(n, c, LAW.error(n, c))
    n, c = sweep(budgets=(100,), shares=np.linspace(0.01, 0.1, 10))
    with pytest.raises(scaling.TooFewPoints, match="add budgets"):
        scaling.fit(n, c, LAW.error(n, c))


def test_only_swept_allocations_enter_each_with_its_best_hyperparameters():
    runs = [
        run(0.3, configuration="narrow"),
        run(0.1, configuration="wide"),
        run(0.01, budget_s=900, data_share=None),
    ]
    np.testing.assert_allclose(scaling.sweep_points(runs, 1), [[2, 80, 0.1]])
