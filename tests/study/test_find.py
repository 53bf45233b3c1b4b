"""The search among surrogates, and studies of hybrids and of cheap training data."""

import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak.storage import store
from tests.study import tiny

FORMS = """
problems = "decay:problem"
budgets = 0.2
data_shares = 0.5
max_trajectories = 20
test_trajectories = 3
validation_trajectories = 2

[[models]]
name = "gain:Gain"
label = "cheap"
train_on = 2

[[models]]
name = "gain:Gain"
label = "hybrid"
rung = 1
"""


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    home = tmp_path_factory.mktemp("forms")
    report = jaxbreak.run_study(tiny.write(home, FORMS), home / "out", progress=False)
    assert not report.failures
    return home, report, tiny.comparison(home / "out")


def test_training_data_come_from_the_named_rung_at_its_price(forms):
    home, _, measured = forms
    groups = list((home / "out").glob("trajectories/*/train"))
    by_rung = {store.attributes_of(group)["rung"]: group for group in groups}
    assert by_rung.keys() == {"64", "2", "1"}
    first, second = store.Stored(by_rung["2"], 1).read("fields")[0, :2, 0]
    np.testing.assert_allclose(second, 0.85**2 * first, rtol=1e-5)
    (run,) = measured.runs["cheap"]
    price_s = store.attributes_of(by_rung["2"])["c_gen_s"]
    assert run.training.data_s == pytest.approx(20 * price_s)


def test_a_hybrid_pays_for_its_solver_in_every_solve_and_in_its_data(forms):
    home, _, measured = forms
    (run,) = measured.runs["hybrid"]
    rung = next(rung for rung in measured.rungs if rung.name == "1")
    assert run.solve_s > rung.solve_s
    groups = (home / "out").glob("trajectories/*/train")
    prices = {(a := store.attributes_of(g))["rung"]: a["c_gen_s"] for g in groups}
    # Both prices hold the drawing of a start, which is done only once.
    assert prices["64"] < run.training.data_s / 20 < prices["64"] + prices["1"]


def test_a_hybrid_after_a_solver_needs_that_solvers_output_once_loaded(
    forms, monkeypatch
):
    home, _, measured = forms
    monkeypatch.chdir(home)
    checkpoint = measured.runs["hybrid"][0].training.checkpoint
    model = jaxbreak.load_model("out", checkpoint, "gain:Gain")
    solved = np.ones((1, 4, 1, 64), np.float32)
    assert model.rollout(solved[:, :1], solved=solved).shape == solved.shape
    with pytest.raises(jaxbreak.InputError, match="corrects rung 1"):
        model.rollout(solved[:, :1])


def test_the_curves_of_every_run_are_written(forms):
    home, _, measured = forms
    rows = (home / "out" / "curves.csv").read_text().splitlines()
    points = sum(len(runs[0].training.curve) for runs in measured.runs.values())
    assert rows[0].endswith("train_s,steps,loss,validation")
    assert len(rows) - 1 == points >= 4


@pytest.mark.slow
def test_a_loaded_model_is_held_to_what_it_was_trained_with(tmp_path):
    def problem(rate, has_step=True):
        return jaxbreak.FunctionProblem(
            initial=lambda key, _: jax.random.normal(key, (1, 4)),
            solver=lambda u, f: u * (f * rate) ** jnp.arange(5.0)[:, None, None],
            step=(lambda u, f: f * rate * u) if has_step else None,
            fidelities=[1.0, 0.9],
        )

    models = [{"name": "unet", "rung": 0.9}, "pod_mlp"]
    sizes = {"scale": "smoke", "budgets": 0.1, "data_shares": 0.1, "given_frames": 2}
    study = jaxbreak.Study(problems=problem(0.5), models=models, **sizes)
    results = jaxbreak.run_study(study, tmp_path, progress=False).results
    hybrid, direct = results.checkpoint.unique()

    with warnings.catch_warnings(action="error", category=UserWarning):
        jaxbreak.load_model(tmp_path, hybrid, problem=problem(0.5))
    with pytest.warns(match="not the one that it was trained with"):
        jaxbreak.load_model(tmp_path, hybrid, problem=problem(0.6))
    with pytest.raises(jaxbreak.InputError, match="`step`"):
        jaxbreak.load_model(tmp_path, hybrid, problem=problem(0.5, has_step=False))
    with pytest.raises(jaxbreak.InputError, match="start from 2 frames, not from 1"):
        jaxbreak.load_model(tmp_path, direct).rollout(np.ones((1, 1, 1, 4)))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"models": "auto"}, "target_error: auto needs"),
        ({"models": {"name": "auto", "grid": 8}, "target_error": 0.1}, "auto chooses"),
        ({"models": ["auto", "fno"], "target_error": 0.1}, "budgets: give"),
        ({"models": {"name": "fno", "train_on": "n8"}, "budgets": 1}, "train_on: rung"),
        ({"models": {"name": "fno", "options": {"stride": 2}}, "budgets": 1}, "beside"),
        (
            {"models": {"name": "fno", "stride": 2}, "budgets": 1, "given_frames": 2},
            "stride: should divide the 1 frames",
        ),
    ],
)
def test_a_study_that_cannot_be_searched_or_formed_is_refused(keys, message):
    with pytest.raises(jaxbreak.InputError, match=message):
        jaxbreak.dry_run(jaxbreak.Study(problems="ks_1d", **keys))


def test_an_error_in_percent_is_refused(tmp_path):
    with pytest.raises(jaxbreak.InputError, match=r"0\.02 for 2%"):
        jaxbreak.find("ks_1d", 2, tmp_path)


SLOW_DECAY = tiny.PROBLEM.replace(
    "    return u *",
    "    u = jax.lax.fori_loop(0, 2000, lambda _, u: jnp.arcsinh(jnp.sinh(u)), u)\n"
    "    return u *",
).replace(
    "jax.random.normal(key, (1, 64))", "jax.random.normal(key) + jnp.ones((1, 8))"
)


@pytest.mark.slow
def test_find_hands_back_a_surrogate_that_beats_a_slow_solver(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slow.py").write_text(SLOW_DECAY)
    found = jaxbreak.find("slow:problem", 0.05, "out", solves=1e4, progress=False)
    assert found.nrmse <= 0.05
    assert found.speed_up > 1
    assert math.isfinite(found.n_star)
    assert (found.report.front.n_star_with_search >= found.report.front.n_star).all()

    model = eval(str(found).split("Load it with: ")[1].splitlines()[0])
    true = np.float32(1.5 * np.exp(-0.3 * np.arange(4))[:, None, None] * np.ones(8))
    assert jaxbreak.nrmse(model.rollout(true[None, :1]), true[None]) < 0.1

    before = tiny.records(tmp_path / "out")
    again = jaxbreak.find("slow:problem", 0.05, "out", solves=1e4, progress=False)
    assert str(again) == str(found)
    assert tiny.records(tmp_path / "out") == before
