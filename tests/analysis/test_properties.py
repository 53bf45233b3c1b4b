"""What must hold of any comparison, on seeded random ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxbreak.analysis.performance import choose
from jaxbreak.analysis.results import Analysis
from jaxbreak.report import tables
from tests.helpers import comparison, run, timing


def random_comparison(seed, factor=1, rungs=8):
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
    return comparison(
        runs, dict(measured[::2]), dict(measured[1::2]), reference=factor * 10
    )


def n_star(measured):
    """`(budget, ladder, case)`"""
    return np.reshape([row.n_star for row in Analysis(measured).results], (3, 2, 2))


@pytest.mark.parametrize("seed", range(12))
def test_n_star_is_unchanged_when_all_costs_are_rescaled(seed):
    np.testing.assert_allclose(
        n_star(random_comparison(seed, factor=37.3)), n_star(random_comparison(seed))
    )


@pytest.mark.parametrize("seed", range(12))
def test_adding_a_rung_never_lowers_n_star_and_tuned_is_never_below_paper(seed):
    values = np.array(
        [n_star(random_comparison(seed, rungs=count)) for count in (1, 2, 5, 8)]
    )
    assert (values[1:] >= values[:-1]).all()
    assert (values[:, :, 1] >= values[:, :, 0]).all()


@pytest.mark.parametrize("seed", range(12))
def test_advice_equals_brute_force(seed):
    drawn = random_comparison(seed)
    methods = Analysis(drawn).methods("avg")
    rungs = [
        (0, r.timing.seconds, np.sqrt(r.test.squared_error[:, 1]).mean())
        for r in drawn.rungs
    ]
    models = [
        (
            r.training.spent_s,
            r.timing.seconds,
            np.sqrt(r.test.squared_error[:, 1]).mean(),
        )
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
        choice = choose(methods, solves, error)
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


#: An error, an inference cost and a budget, from so few values that ties are common.
MERITS = st.tuples(
    st.sampled_from([0.125, 0.25, 0.5, np.inf]),
    st.sampled_from([1.0, 2.0, 3.0]),
    st.sampled_from([10.0, 20.0, 40.0]),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(MERITS, min_size=1, max_size=8))
def test_the_front_holds_exactly_the_configurations_that_none_beats(drawn):
    runs = {"a": [], "b": []}
    for i, (error, inference_s, budget_s) in enumerate(drawn):
        names = {"configuration": str(i), "checkpoint": str(i)}
        runs["ab"[i % 2]].append(run(error, inference_s, budget_s=budget_s, **names))

    def beats(one, other):
        return one != other and all(np.less_equal(one, other))

    unbeaten = [
        str(i)
        for i, merits in enumerate(drawn)
        if merits[0] < np.inf and not any(beats(rival, merits) for rival in drawn)
    ]
    front = tables.results_frame(Analysis(comparison(runs, {"a": (0.1, 5.0)})).front)
    assert sorted(front.checkpoint) == sorted(4 * unbeaten)  # ladders and cases


def test_the_interval_covers_a_known_n_star():
    """An error of 0.1 lies between the rungs', so the true N* is 100 / (2 − 1)."""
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
        result = Analysis(comparison([run(errors(0.1), noisy(1.0))], rungs)).results[0]
        covered.append(result.n_star_low <= 100 <= result.n_star_high < np.inf)
    assert 0.8 <= np.mean(covered) < 1
