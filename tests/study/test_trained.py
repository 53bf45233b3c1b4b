"""A trained model outside its run."""

import copy
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

import jaxbreak
from jaxbreak.core.layout import PRESENT, Input, Layout
from jaxbreak.solvers import registry
from jaxbreak.surrogates import known_answers
from jaxbreak.surrogates.form import Form
from jaxbreak.timing import clock
from jaxbreak.trained.model import checked_spec
from tests.study.untrained import untrained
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


def test_it_compiles_once_for_a_shape_and_any_batch_gives_the_same(model):
    given = waves(2500, seed=1)[:, :1]
    many, few = model.rollout(given), model.rollout(given[:3])
    with clock.compilations() as compiled:
        again = model.rollout(given[3:6].astype(float))
    assert not compiled
    np.testing.assert_allclose(np.vstack([few, again]), many[:6], atol=1e-5)
    np.testing.assert_allclose(model.rollout(given[-3:]), many[-3:], atol=1e-5)
    assert copy.deepcopy(model).rollout(given[:3]).flags.writeable


def test_steps_add_up_to_a_rollout_beyond_the_horizon():
    model = untrained("ffno", Layout(4, ("u",), (16,)), history=2)
    frames = waves(2)[:, :1]
    for _ in range(7):
        frames = np.hstack([frames, model.step(frames)[:, None]])
    np.testing.assert_allclose(frames, model.rollout(frames[:, :1], frames=7), 1e-5)
    assert jax.grad(lambda x: model.step(x).sum())(frames)[:, -3:].any(
        (0, 2, 3)
    ).tolist() == [False, True, True]


def test_a_learned_solver_gives_the_same_with_its_weights_folded_in():
    problem = registry.resolve("ks_1d", "small", {})
    form = Form(rung="n12_dt1_rk2_f1")
    model = untrained("learned_solver", problem.layout, form, problem)
    given = waves(1)[:, :1] / 10
    restarted = model.rollout(given, frames=12)
    np.testing.assert_allclose(model.rollout(given), restarted[:, :11], atol=1e-4)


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


NETWORK = """
from flax import linen
class Net(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(1)(linen.tanh(linen.Dense(4, name="lift")(x)))
"""


def network(old="", new=""):
    exec(NETWORK.replace(old, new), names := {"__name__": "__main__"})
    return names["Net"]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    trained = jaxbreak.train(network(), waves(4), 0.1)
    trained.save(folder := tmp_path_factory.mktemp("own"))
    return folder, trained.rollout(waves(1)[:, :1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("tanh", "gelu", "no longer gives the answers"), ("(4", "(5", "other arrays")],
)
def test_an_edited_network_is_refused(own, old, new, message):
    with pytest.raises(jaxbreak.InputError, match=message):
        jaxbreak.load_model(own[0], model=network(old, new))


@pytest.mark.parametrize("new", ['"lift")(2 * x / 2)', '"up")(x + 0 * x)'])
def test_a_network_that_is_only_spelt_otherwise_loads_as_trained(own, new):
    loaded = jaxbreak.load_model(own[0], model=network('"lift")(x)', new))
    np.testing.assert_allclose(loaded.rollout(waves(1)[:, :1]), own[1], atol=1e-5)


def test_a_model_without_stored_answers_loads_only_if_unchanged(own, tmp_path):
    shutil.copytree(own[0], tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "model.json").read_text())
    del stored["record"]["answers"]
    (tmp_path / "model.json").write_text(json.dumps(stored))
    respelt = network("(x)))", "(2 * x / 2)))")
    with pytest.raises(jaxbreak.InputError, match="check=False"):
        jaxbreak.load_model(tmp_path, model=respelt)
    assert jaxbreak.load_model(tmp_path, model=respelt, check=False).steps
    jaxbreak.load_model(tmp_path, model=network()).save(tmp_path / "again")
    assert jaxbreak.load_model(tmp_path / "again", model=respelt).steps


@pytest.mark.parametrize(
    ("frames", "mode"), [(0, None), (2, "direct"), (2, "autoregressive")]
)
def test_stored_answers_depend_on_every_input(frames, mode):
    inputs = (Input("nu", (), False), Input("a", (2, 8, 8), True))
    layout = Layout(frames, ("u",), (8, 8), inputs=inputs, static=(PRESENT,))

    def answers(blind):
        class Net(linen.Module):
            channels: int

            @linen.compact
            def __call__(self, x):
                seen = x if blind is None else x.at[..., blind].set(0)
                return linen.Dense(self.channels)(seen)

        spec = checked_spec(Net, "small", layout, {}, {}, Form(mode=mode))
        return known_answers.of(spec.build(0))

    whole = answers(None)
    assert known_answers.agree(whole * (1 + 1e-7), whole)
    assert not any(known_answers.agree(answers(blind), whole) for blind in (-1, -3))
