"""A trained model outside its run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from tests.training.waves import Sum, waves


@pytest.fixture(scope="module", params=["autoregressive", "direct"])
def model(request):
    keys = {"mode": request.param, "grid": 8, "stride": 2, "boundary": "periodic"}
    return jaxbreak.train(
        "fno", waves(16), 0.3, scale="smoke", validation=waves(2), **keys
    )


def test_it_saves_to_one_folder_that_can_be_moved(model, tmp_path):
    given = waves(2, seed=1)[:, :1]
    model.save(tmp_path / "here")
    loaded = jaxbreak.load_model((tmp_path / "here").rename(tmp_path / "there"))
    np.testing.assert_array_equal(loaded.rollout(given), model.rollout(given))
    assert loaded.curve.equals(model.curve)
    assert loaded.curve.validation.notna().all()
    with pytest.raises(jaxbreak.InputError, match="not empty"):
        model.save(tmp_path / "there")


def test_it_rolls_out_for_any_number_of_frames(model):
    given = waves(2, seed=1)[:, :1]
    usual, long = model.rollout(given), model.rollout(given, frames=11)
    assert long.shape == (2, 12, 1, 16)
    np.testing.assert_allclose(long[:, :5:2], usual[:, ::2], rtol=1e-4)
    again = model.rollout(usual[:, -1:])
    np.testing.assert_allclose(long[:, 6:9:2], again[:, 2::2], rtol=1e-4)


def test_it_works_under_jit_vmap_and_grad(model):
    states = waves(3, seed=1)[:, 0]

    def last(state):
        return model.rollout(state[None, None])[0, -1]

    expected = model.rollout(states[:, None])[:, -1]
    np.testing.assert_allclose(jax.jit(jax.vmap(last))(states), expected, rtol=1e-4)
    direction = 0.02 * np.sin(np.arange(16, dtype=np.float32) * np.pi / 8)
    slope = jax.grad(lambda state: jnp.sum(last(state) * direction))(states[0])
    change = (last(states[0] + direction) - last(states[0] - direction)) / 2
    assert np.vdot(slope, direction) == pytest.approx(
        np.vdot(change, direction), abs=2e-5
    )


def test_a_folder_never_decides_what_code_runs(tmp_path):
    recipe = {"optimizer": "optax:sgd", "loss": lambda p, t: abs(p - t).mean()}
    trained = jaxbreak.train(Sum, waves(4), 0.1, recipe=recipe)
    trained.save(tmp_path)
    with pytest.raises(jaxbreak.InputError, match="pass it too"):
        jaxbreak.load_model(tmp_path)
    assert (
        jaxbreak.load_model(tmp_path, model=Sum).network.weight
        == trained.network.weight
    )


def test_channels_that_come_last_are_refused():
    with pytest.raises(jaxbreak.InputError, match=r"\(32, 2\) would be 32 channels"):
        jaxbreak.train("fno", np.ones((4, 3, 32, 2)), 1)
    with pytest.raises(jaxbreak.InputError, match="put the channels before the grid"):
        jaxbreak.FunctionProblem(
            initial=lambda key, _: jnp.ones((32, 2)),
            solver=lambda u, _: jnp.stack([u, u]),
            fidelities=[1],
        )
