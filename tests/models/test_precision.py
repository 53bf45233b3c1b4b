import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak.models.precision import lowered
from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder

FINE = 1 + 2.0**-12  # float32 holds it, and bfloat16 rounds it to 1
STRICT = {"xla_allow_excess_precision": False}


def in_bfloat16(function, *args):
    # Without this option, XLA may skip a rounding where it has no faster product to
    # gain by it.
    strict = jax.jit(
        lambda *args: lowered("bfloat16", function, *args), compiler_options=STRICT
    )
    return np.asarray(strict(*args))


@pytest.mark.parametrize(
    "product",
    [
        lambda a: a @ a,
        lambda a: jax.lax.conv(
            a.reshape(1, 1, 16), a[0].reshape(1, 1, 4), (1,), "VALID"
        ),
        lambda a: jax.lax.scan(
            lambda _, __: (None, jax.checkpoint(jnp.matmul)(a, a)), None, length=2
        )[1],
        lambda a: jax.lax.cond(a[0, 0] > 0, jnp.matmul, jnp.add, a, a),
        lambda a: jax.grad(lambda b: (b @ a).sum())(a),
    ],
)
def test_operands_are_rounded_wherever_the_product_is(product):
    a = np.full((4, 4), FINE, np.float32)
    result = in_bfloat16(product, a)
    assert result.dtype == np.float32
    assert (result == 4).all() and (np.asarray(product(jnp.asarray(a))) > 4).all()


def test_sums_and_complex_products_stay_in_float32():
    a = np.full((1, 1), FINE, np.float32)
    assert in_bfloat16(lambda a: a + a, a) == 2 * FINE
    assert (
        in_bfloat16(jnp.matmul, np.float32([[1, 2**-12]]), np.ones((2, 1), np.float32))
        == FINE
    )
    assert in_bfloat16(jnp.matmul, 1j * a, np.ones((1, 1), np.complex64)) == 1j * FINE


def test_a_network_in_2d_trains_and_predicts_in_bfloat16():
    u = waves()[..., None] * np.cos(np.arange(16) * np.pi / 8)
    keys = {"scale": "smoke", "boundary": "periodic", "options": {"depth": 1}}
    model = jaxbreak.train("ffno", u, 0.05, recipe={"precision": "bfloat16"}, **keys)
    assert jaxbreak.nrmse(model.rollout(u[:, :1]), u).mean() < 1


def waves():
    return np.sin(
        np.arange(8)[:, None, None, None]
        + np.arange(3)[:, None, None] / 4
        + np.arange(16) * np.pi / 8
    )


@pytest.mark.slow
def test_a_study_records_the_precision_of_a_model_and_leaves_the_solver_alone(tmp_path):
    model = {"name": "ffno", "recipe": {"precision": "bfloat16"}}
    study = jaxbreak.Study(
        problems="ks_1d", models=model, budgets=0.5, data_shares=0.1, scale="smoke"
    )
    report = jaxbreak.run_study(study, tmp_path, progress=False)
    assert set(report.results.precision) == {"bfloat16"}
    assert np.isfinite(report.results.nrmse).all()
    assert "products in bfloat16" in report.page.read_text(encoding="utf-8")
    (comparison,) = formats.comparisons(RunFolder(tmp_path))
    assert {rung.timing.precision for rung in comparison.rungs} == {"float32"}


@pytest.mark.skipif(
    jax.default_backend() != "cpu", reason="needs a device without TF32"
)
def test_tf32_is_refused_where_it_would_mean_float32():
    with pytest.raises(jaxbreak.InputError, match="tf32 needs an NVIDIA GPU"):
        jaxbreak.train(
            "ffno", waves(), 0.01, scale="smoke", recipe={"precision": "tf32"}
        )
