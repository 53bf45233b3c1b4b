"""A rung that solves the test set, and diverges on a training sample."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak.analysis.learning import Curve, Point
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.errors import Diverged
from jaxbreak.solvers.problem import key_data, seeds
from jaxbreak.solvers.source import Source
from jaxbreak.study.plan.search.state import Candidate, SearchState, Step
from jaxbreak.study.plan.search.trials import Trial
from jaxbreak.study.spec import ModelEntry
from tests.helpers import comparison, run, write_folder
from tests.study import tiny

WITHDRAWN = "Rung 5 diverged on training sample 2, so it was withdrawn"


def is_rare(u):
    """Whether this is the start of training sample 2."""
    data = key_data(seeds(0, "train", range(3)))[2]
    key = jax.random.wrap_key_data(data, impl="threefry2x32")
    return abs(u - jax.random.normal(key)) < 1e-6


def start(key, _):
    return jax.random.normal(key) * jnp.ones((1, 8))


def decay():
    """Every rung is exact, and takes the longer the more rounds it has."""

    def solve(u, rounds):
        rate = jnp.where((rounds == 5) & is_rare(u), jnp.inf, 0.7)
        u = jax.lax.fori_loop(0, rounds, lambda _, u: jnp.arcsinh(jnp.sinh(u)), u)
        return u * rate ** jnp.arange(4.0)[:, None, None]

    return jaxbreak.FunctionProblem(initial=start, solver=solve, fidelities=[80, 20, 5])


def test_it_is_no_match_no_advice_and_on_no_front(tmp_path):
    rungs = {"5": (0.01, 2.0), "20": (0.01, 5.0)}
    fit = run(0.1, form={"train_on": "5"})
    fit = fit.replace(cross_validated=fit.test)
    before = Analysis(comparison([fit], rungs))
    assert {(r.rung, r.n_star) for r in before.results} == {("5", 100)}

    measured = comparison([fit], rungs, diverged_rungs={"5": 2})
    after = Analysis(measured)
    assert {(r.rung, r.n_star) for r in after.results} == {("20", 25)}
    for ladder in after.ladders.values():
        assert "5" not in [ladder.rungs[i] for i in ladder.front("avg")]
    assert after.surrogates("avg")[0] in after.within(0.11, "avg")
    (advice,) = jaxbreak.advise(write_folder(tmp_path, measured).path, 1, 0.05)
    said = " ".join(str(advice).split())
    assert advice.method == "20" and said.count(WITHDRAWN) == 1
    assert "keep their results" in said


def test_one_steady_solution_of_nan_is_a_divergence_and_not_land(tmp_path):
    problem = jaxbreak.SteadyProblem(
        inputs=lambda key, n: {"a": start(key, n)[0]},
        solver=lambda given, n: jnp.where(is_rare(given["a"]), jnp.nan, given["a"]),
        fidelities=[8, 4],
    )
    source = Source(problem, problem.ladder().rung("4"), 0, "")
    with pytest.raises(Diverged) as raised:
        source.fill(tmp_path, "train", 8)
    assert raised.value.sample == 2


@pytest.mark.parametrize(
    ("capacity", "seen_error", "corrected", "expected"),
    [
        (None, 0.09, None, ("cheap", 40)),
        (None, 0.01, None, (None, 100)),
        (100, None, None, (None, 0)),
        (None, 0.09, "cheap", ("cheap", 0)),
    ],
    ids=["a network", "one that is short of data", "a fit", "a hybrid of that rung"],
)
def test_the_samples_before_it_are_used(capacity, seen_error, corrected, expected):
    spec = SimpleNamespace(capacity=capacity)
    one = SimpleNamespace(spec=spec, source="cheap", corrected=corrected)
    trial = Trial(ModelEntry(name="fno", train_on="cheap"), one)
    curve = Curve(0, 1, points=[Point(20, 1, 1, 9, 0.1, 0.1, seen_error)])
    state = SimpleNamespace(
        generated={"cheap": 40},
        _cut_short=lambda rung: rung == "cheap",
        trials=SimpleNamespace(resolved=lambda own: iter([Trial(*own, one)])),
        left_s=1000,
        data_s=lambda *_: 1,
    )
    candidate = Candidate("fno", trial, curve)
    step = SearchState._feasible(state, Step(candidate, trial, 100, 2))
    assert (step.trial.entry.train_on, step.samples) == expected
    assert candidate.trial is trial


@pytest.mark.slow
def test_a_search_withdraws_it_and_races_the_next_match(tmp_path):
    found = jaxbreak.find(decay(), 0.05, tmp_path, solves=1e6, progress=False)
    assert found.outcome == "surrogate" and not found.failures
    assert str(found).count(WITHDRAWN) == 1
    assert "Best solver: the solver at rung 20" in str(found)
    assert "mend" not in str(found.report) + str(found)
    assert {job.state for job in jaxbreak.status(tmp_path).jobs} == {"done"}
    assert set(found.report.results.rung) <= {"20", "80"}
    match = next(r for r in tiny.comparison(tmp_path).rungs if r.name == "20")
    assert match.timing.in_turns and not match.timing.is_rough

    records = tiny.records(tmp_path)
    again = jaxbreak.find(decay(), 0.05, tmp_path, solves=1e6, progress=False)
    assert str(again) == str(found) and tiny.records(tmp_path) == records

    # Another study in the folder makes no training data, and knows it all the same.
    jaxbreak.measure_ladder(decay(), tmp_path, test_trajectories=2, progress=False)
    assert jaxbreak.advise(tmp_path, 1, 0.05)[0].method == "20"


@pytest.mark.slow
def test_a_hybrid_diverges_with_it_and_what_needs_more_samples_fails(
    tmp_path, monkeypatch
):
    tiny.write(tmp_path)
    monkeypatch.chdir(tmp_path)
    models = [
        {"name": "gain:Gain", "label": "hybrid", "rung": 5},
        {"name": "gain:Gain", "label": "cheap", "train_on": 5},
    ]
    sizes = {"budgets": 0.1, "data_shares": [1e-6, 0.5], "max_trajectories": 8}
    study = jaxbreak.Study(problems=decay(), models=models, scale="smoke", **sizes)
    report = jaxbreak.run_study(study, "out", progress=False)
    assert len(report.failures) == 2
    assert all("on 8 trajectories: the solver diverged" in f for f in report.failures)
    errors = report.results.groupby("model").nrmse.min()
    assert np.isinf(errors["hybrid"]) and np.isfinite(errors["cheap"])
