"""The Gaussian process: its likelihood, its shapes, its charges and two fidelities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import jaxbreak
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, FRAMES, Input, Layout
from jaxbreak.surrogates import registry
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.gp import multi_fidelity, regression
from jaxbreak.training import fitting
from tests.study import tiny

X = np.linspace(0, 1, 24)


def relative(predicted, true):
    return np.linalg.norm(predicted - true) / np.linalg.norm(true)


def fitted(layout, arrays, count, given=0, form=None, **options):
    spec = registry.resolve("gp", "small", layout, options, {}, Form(**form or {}))
    data = InMemory({name: np.float32(x[:count]) for name, x in arrays.items()})
    return fitting.fit(spec.build(0), data, given).surrogate


def test_the_gradient_is_that_of_the_likelihood():
    x, y = np.split(np.random.default_rng(0).normal(size=(20, 5)), [3], axis=1)
    logs = np.log([0.7, 2, 5, 0.01])
    numerical = optimize.approx_fprime(
        logs, lambda p: regression._negative_log_likelihood(p, x, y)[0]
    )
    np.testing.assert_allclose(
        regression._negative_log_likelihood(logs, x, y)[1], numerical, atol=1e-4
    )


def test_an_input_without_effect_gets_a_long_length_and_noise_is_not_fitted():
    random = np.random.default_rng(0)
    x, new = random.normal(size=(2, 120, 2))
    found = regression.fit(x, np.sin(2 * x[:, :1]) + 0.1 * random.normal(size=(120, 1)))
    assert found.lengths[1] > 10 * found.lengths[0]
    inside = new[abs(new[:, 0]) < 2]
    assert np.std(found(inside) - np.sin(2 * inside[:, :1])) < 0.06


@pytest.mark.parametrize("count", [30, 256])
def test_numbers_in_any_units_give_a_field_in_float32(count):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 300))
    fields = np.stack([1e9 * np.sin(a[:, None] * X), 1e-6 * np.exp(b[:, None] * X)], 1)
    inputs = tuple(Input(name, (), False) for name in "abc")
    layout = Layout(0, ("p", "u"), (24,), inputs=inputs)
    arrays = {"a": 1e11 * a, "b": 1e-7 * b, "c": 0 * a + 0.1}
    model = fitted(layout, arrays | {FIELDS: fields[:, None]}, count)
    new = {name: jnp.float32(x[256:]) for name, x in arrays.items()}
    predicted = np.asarray(model(new))[:, 0]
    for channel in range(2):
        assert relative(predicted[:, channel], fields[256:, channel]) < 2e-3
    seen = {name: jnp.float32(x[:2]) for name, x in arrays.items()}
    assert np.isfinite(jax.grad(lambda x: model(x).sum())(seen)["a"]).all()


@pytest.mark.parametrize("form", [{}, {"grid": 12, "stride": 2}])
def test_a_start_that_few_numbers_determine_gives_a_trajectory(form):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 80, 1, 1, 1))
    t, x = np.arange(5)[:, None, None] / 4, np.arange(24) * np.pi / 12
    fields = a * np.exp(-a * b * t / 4) * np.sin(x) + b * np.cos(2 * x)
    model = fitted(Layout(4, ("u",), (24,)), {FIELDS: fields}, 60, 1, form)
    predicted = model.rollout({FRAMES: jnp.float32(fields[60:, :1])}, 4)
    assert relative(predicted, fields[60:, 1:]) < 5e-3


def test_a_few_true_solutions_mend_the_bias_of_many_cheap_ones():
    a = np.random.default_rng(0).uniform(0, 1, 60)
    true = (2 + np.sin(20 * a)).reshape(-1, 1, 1, 1)
    cheap = 0.8 * true + 0.1 * a.reshape(true.shape)
    layout = Layout(0, ("u",), (1,), inputs=(Input("a", (), False),), is_quantity=True)
    better = multi_fidelity.corrected(layout, {"a": a, FIELDS: cheap}, true[:8])[FIELDS]
    assert relative(cheap, true) > 0.15
    assert relative(better, true) < 0.015


def test_a_study_charges_a_fit_what_it_took_and_both_fidelities(tmp_path):
    problem = jaxbreak.SteadyProblem(
        inputs=lambda key, _: {"a": jax.random.uniform(key)},
        solver=lambda case, n: (2 + jnp.sin(3 * case["a"])) * (1 - 1 / n),
        fidelities=[1000, 5],
    )
    gp = {"name": "gp", "options": {"points": 16}}
    models = [
        gp,
        gp | {"label": "cheap", "train_on": 5},
        gp | {"label": "both", "train_on": 5, "corrections": 4},
    ]
    study = jaxbreak.Study(
        problems=problem, models=models, budgets=600, data_shares=0.5, scale="smoke"
    )
    report = jaxbreak.run_study(study, tmp_path, progress=False)
    assert not report.failures
    rows = report.results.drop_duplicates("model").set_index("model")
    assert (rows.n_train == 16).all()
    assert (rows.spent_s < 60).all()
    assert rows.nrmse["cheap"] == pytest.approx(0.2, abs=0.01)
    assert max(rows.nrmse["gp"], rows.nrmse["both"]) < 0.01
    runs = {
        name: run.training for name, (run,) in tiny.comparison(tmp_path).runs.items()
    }
    assert runs["both"].data_s > runs["cheap"].data_s + runs["gp"].data_s / 4
    model = jaxbreak.load_model(tmp_path, rows.checkpoint["gp"])
    assert model({"a": [0.5]}) == pytest.approx(2 + np.sin(1.5), rel=0.01)


def test_corrections_need_a_rung_to_correct():
    study = jaxbreak.Study(
        problems="ks_1d", models={"name": "gp", "corrections": 4}, budgets=1
    )
    with pytest.raises(jaxbreak.InputError, match="corrections: name the cheaper rung"):
        jaxbreak.dry_run(study)
