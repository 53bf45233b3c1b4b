"""The plans of least regret, against every plan and every number of solves."""

import numpy as np
import pytest

from jaxbreak.analysis import regret
from jaxbreak.analysis.performance import Performance

pytestmark = pytest.mark.filterwarnings("error")


def drawn(seed):
    random = np.random.default_rng(seed)
    solvers = [Performance(f"rung{i}", 0, random.uniform(1, 3)) for i in range(2)]
    budgets = 10 ** random.uniform(0.5, 3, 4)
    surrogates = [
        Performance(f"net{i}", 0, 10 ** random.uniform(-2, 0.3), budget, budget)
        for i, budget in enumerate(budgets)
    ]
    fewest = int(10 ** random.uniform(0, 1.7))
    return solvers, surrogates, fewest, fewest + int(10 ** random.uniform(0, 3))


def test_both_plans_equal_brute_force():
    deferred = 0
    for seed in range(100):
        solvers, surrogates, fewest, most = drawn(seed)
        methods = solvers + surrogates
        counts = np.arange(fewest, most + 1)
        totals = np.array([method.total_s(counts) for method in methods])
        least = totals.min(axis=0)
        committed = (totals / least).max(axis=1)
        chosen = regret.commitments(methods, fewest, most)[0]
        assert chosen.method == methods[committed.argmin()]
        assert chosen.regret == pytest.approx(committed.min())

        after = np.arange(1, most)[:, None]
        regrets = {}
        for solver in solvers:
            for net in surrogates:
                later = np.where(counts > after, net.total_s(counts - after), 0)
                costs = solver.total_s(np.minimum(counts, after)) + later
                regrets[solver, net] = (costs / least).max(axis=1)
        best = min(one.min() for one in regrets.values())
        if plan := regret.deferral(methods, fewest, most):
            own = regrets[plan.solver, plan.surrogate][plan.after - 1]
            assert plan.regret == pytest.approx(best) == own
            assert best < committed.min()
            deferred += 1
        else:
            assert best >= committed.min() * (1 - 1e-12)
    assert 10 < deferred < 90


@pytest.mark.parametrize("n_star", [100, 10**6, 10**11])
def test_with_free_inference_it_is_the_ski_rental_problem(n_star):
    """Rent until one day short of the price, and regret 2 − 1 / N* at most."""
    methods = [Performance("rung", 0, 1), Performance("net", 0, 0, n_star, n_star)]
    plan = regret.deferral(methods, 1, 10**15)
    assert plan.after == n_star - 1
    assert plan.regret == pytest.approx(2 - 1 / n_star, rel=1e-12)
