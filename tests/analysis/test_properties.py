"""What must hold of any race, on seeded random ones."""

import numpy as np
import pytest

from jaxbreak.analysis.advice import choose, methods
from jaxbreak.analysis.results import results
from tests.helpers import race, run, timing


def random_race(seed, factor=1, rungs=8):
    random = np.random.default_rng(seed)

    def errors():
        return (
            10 ** random.uniform(-3, 0)
            * random.uniform(0.5, 1.5, 5)
            * random.choice([1, np.inf], p=[0.9, 0.1])
        )

    runs = [
        run(errors(), factor * 10 ** random.uniform(-3, 0), budget_s=factor * budget)
        for budget in (1, 10, 100)
    ]
    measured = [
        (f"rung{i}", (errors(), factor * 10 ** random.uniform(-2, 1)))
        for i in range(rungs)
    ]
    return race(
        runs, dict(measured[::2]), dict(measured[1::2]), reference_s=factor * 10
    )


def n_star(race):
    """`(budget, ladder, case)`"""
    return np.array([result.n_star for result in results(race)]).reshape(3, 2, 2)


@pytest.mark.parametrize("seed", range(12))
def test_n_star_is_unchanged_when_all_costs_are_rescaled(seed):
    np.testing.assert_allclose(
        n_star(random_race(seed, factor=37.3)), n_star(random_race(seed))
    )


@pytest.mark.parametrize("seed", range(12))
def test_adding_a_rung_never_lowers_n_star_and_tuned_is_never_below_paper(seed):
    values = np.array(
        [n_star(random_race(seed, rungs=count)) for count in (1, 2, 5, 8)]
    )
    assert (values[1:] >= values[:-1]).all()
    assert (values[:, :, 1] >= values[:, :, 0]).all()


@pytest.mark.parametrize("seed", range(12))
def test_advice_equals_brute_force(seed):
    drawn = random_race(seed)
    rows = results(drawn)
    rungs = [
        (0, r.timing.seconds, np.sqrt(r.errors.squared_error[:, 1]).mean())
        for r in drawn.rungs
    ]
    models = [
        (r.spent_s, r.inference.seconds, np.sqrt(r.test.squared_error[:, 1]).mean())
        for r in drawn.runs["net"]
    ]
    every = [(0, 0, 0.9), (0, 10, 0), *rungs, *models]

    def totals(solves, error):
        return sorted(
            upfront + each * solves for upfront, each, nrmse in every if nrmse <= error
        )

    for solves, error in 10 ** np.random.default_rng(seed).uniform(
        [0, -3], [5, 0], (30, 2)
    ):
        choice = choose(methods(drawn, rows, "avg"), solves, error)
        ranked = [
            method.total_s(solves)
            for method in (choice.best, choice.runner_up)
            if method
        ]
        assert ranked == pytest.approx(totals(solves, error)[:2])
        for switch, step, far in (
            (choice.fewer, 0.999, 1e-9),
            (choice.more, 1.001, 1e12),
        ):
            inside = switch.solves / step if switch else far
            if switch:
                assert switch.method.total_s(switch.solves * step) == pytest.approx(
                    totals(switch.solves * step, error)[0]
                )
            assert choice.best.total_s(inside) == pytest.approx(
                totals(inside, error)[0]
            )


def test_the_interval_covers_a_known_n_star():
    """The surrogate's mean error of 0.1 lies between the rungs', so the true N* is 100
    / (2 − 1).
    """
    random = np.random.default_rng(0)

    def noisy(seconds):
        return timing(*seconds * random.lognormal(0, 0.1, 20))

    def errors(mean):
        return mean * random.lognormal(-0.045, 0.3, 16)

    covered = []
    for _ in range(100):
        rungs = {
            "match": (errors(0.08), noisy(2.0)),
            "too_coarse": (errors(0.125), noisy(1.5)),
        }
        result = results(race([run(errors(0.1), inference=noisy(1.0))], rungs))[0]
        covered.append(result.n_star_low <= 100 <= result.n_star_high < np.inf)
    assert 0.8 <= np.mean(covered) < 1
