"""Any network as a direct model, on a coarser grid, with a stride, or as a hybrid."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak import FunctionProblem, InputError
from jaxbreak.core.layout import FIELDS, FRAMES, SOLVED, START, Layout
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.grids import regridded
from jaxbreak.surrogates.registry import resolve
from jaxbreak.surrogates.surrogate import Batch, SurrogateMethod
from tests.training.waves import Sum, rollout

POINT = Layout(4, ("u",), (1,))


class Multiples(eqx.Module):
    """Its nth output is n times the last frame."""

    factors: jax.Array

    def __init__(self, channels):
        self.factors = jnp.arange(1.0, channels + 1)

    def __call__(self, history):
        return self.factors[:, None] * history[-1]


def built(model, layout=POINT, problem=None, recipe=None, **form):
    spec = resolve(model, "smoke", layout, {}, recipe or {}, Form(**form), problem)
    spec.check()
    return spec.build(0)


def test_a_direct_model_gives_every_frame_in_one_call_and_then_starts_again():
    surrogate = built(Multiples, mode="direct")
    given = np.ones((1, 1, 1, 1), np.float32)
    assert rollout(surrogate, given).ravel().tolist() == [1, 2, 3, 4, 5]
    later = surrogate.rollout({FRAMES: given}, 6)
    assert later.ravel().tolist() == [2, 3, 4, 5, 10, 15]


def test_a_direct_model_follows_the_last_of_several_given_frames():
    given = np.float32([7, 2]).reshape(1, 2, 1, 1)
    frames = rollout(built(Multiples, mode="direct"), given)
    assert frames.ravel().tolist() == [7, 2, 4, 6, 8]


def test_a_stride_skips_frames_and_interpolates_them():
    surrogate = built(Sum(), stride=2)  # it doubles at each call
    frames = rollout(surrogate, np.ones((1, 1, 1, 1), np.float32)).ravel()
    assert frames.tolist() == pytest.approx([1, 1.375, 2, 2.875, 4])  # a parabola
    trained_on = surrogate.wrapper.training_frames(np.random.default_rng(0), (50,), 1)
    assert {tuple(pair) for pair in trained_on.tolist()} == {(0, 2), (2, 4)}


def test_a_coarse_model_keeps_the_modes_of_its_grid_and_is_timed_there():
    x = np.arange(16) * np.pi / 8
    surrogate = built(Sum(), Layout(1, ("u",), (16,)), grid=6)
    given = np.float32(np.sin(2 * x) + np.cos(5 * x)).reshape(1, 1, 1, 16)
    frames = rollout(surrogate, given)
    np.testing.assert_allclose(frames[0, 1, 0], 2 * np.sin(2 * x), atol=1e-5)
    assert SurrogateMethod(surrogate).arguments({FRAMES: given})[FRAMES].shape[-1] == 6


def test_a_change_of_an_open_grid_keeps_a_plane():
    x, y = np.meshgrid(np.linspace(0, 1, 9), np.linspace(0, 1, 7), indexing="ij")
    layout = Layout(1, ("u",), (9, 7), "open")
    coarse = regridded(np.float32(1 + 2 * x - y), (4, 3), layout)
    assert coarse[[0, -1], [0, -1]] == pytest.approx([1, 2], abs=1e-5)
    np.testing.assert_allclose(
        regridded(coarse, (9, 7), layout), 1 + 2 * x - y, atol=1e-5
    )


def test_unrolled_training_feeds_the_network_its_own_output():
    surrogate = built(Sum(), recipe={"unroll": 3, "loss": "mse"})
    true = np.float32([1, 2, 5, 5]).reshape(1, 4, 1, 1)  # predicted: 2, 4, 8
    batch = Batch({FIELDS: true}, np.arange(4)[None], np.zeros((1, 2), np.uint32))
    assert surrogate.loss(batch)[0] == pytest.approx((0 + 1 + 9) / 3)


def silenced(surrogate):
    return surrogate.replace(
        params=jax.tree.map(jnp.zeros_like, surrogate.weights.params)
    )


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_hybrid_without_a_correction_is_its_rung_at_any_precision(precision):
    problem = problems.resolve("ks_1d", "small", {})
    rung = problem.ladder().rung("n12_dt0.25_rk2_f1")
    true = problem.method(rung)({START: problem.sampler()(seeds(0, "test", range(2)))})
    recipe = {"precision": precision}
    surrogate = built("unet", problem.layout, problem, recipe, rung=rung.name)
    frames = rollout(silenced(surrogate), true[FIELDS][:, :1])
    np.testing.assert_allclose(frames, true[FIELDS], atol=2e-5)
    assert jax.tree.structure(surrogate.weights.params) == jax.tree.structure(
        built("unet", Layout(10, ("u",), (12,))).weights.params
    )


def decay(**keys):
    return FunctionProblem(
        initial=lambda key, rate: jnp.ones((1, 1)),
        solver=lambda u, rate: u * rate ** jnp.arange(5.0)[:, None, None],
        fidelities=[0.5, 0.25],
        **keys,
    )


def test_an_own_solver_with_a_step_is_corrected_in_the_loop():
    problem = decay(step=lambda u, rate: rate * u)
    frames = rollout(built(Sum(), POINT, problem, rung=0.25), np.ones((1, 1, 1, 1)))
    assert frames.ravel().tolist() == [1, 1 / 2, 1 / 4, 1 / 8, 1 / 16]


def test_a_step_that_is_not_the_solvers_is_refused():
    problem = decay(step=lambda u, rate: rate**2 * u)
    with pytest.raises(InputError, match="should advance by one frame"):
        built(Sum(), POINT, problem, rung=0.5)


def test_freezing_more_leaves_the_bases_of_pod_frozen():
    spec = resolve("pod_mlp", "smoke", POINT, {}, {"frozen": "head"})
    assert spec.recipe.frozen == ("projection", "head")


def test_an_own_solver_without_a_step_is_corrected_afterwards():
    solved = np.float32([1, 4, 3, 2, 1]).reshape(1, 5, 1, 1)
    surrogate = built(Sum(), POINT, decay(), {"history": 2}, rung=0.25)
    frames = SurrogateMethod(surrogate)({FRAMES: solved[:, :1], SOLVED: solved})[FIELDS]
    assert frames.ravel().tolist() == [1, 4 + 5, 3 + 7, 2 + 5, 1 + 3]


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ("unet", {"stride": 3}, r"stride: should divide the 10 frames, as \[1, 2, 5"),
        ("unet", {"grid": 17}, "grid: should have from 2 points"),
        ("unet", {"mode": "hybrid"}, "rung: a hybrid"),
        ("unet", {"mode": "direct", "rung": "n8_dt0.5_rk2_f1"}, "only a hybrid"),
        ("unet", {"rung": "n8_dt1_rk2_f1"}, "none ends after 1; choose"),
        ("unet", {"mode": "direct", "recipe": {"unroll": 2}}, "unroll: only"),
        ("pod_mlp", {"mode": "autoregressive"}, "always direct"),
        (Sum(), {"mode": "direct"}, r"all frames, \(frame × channel, \*grid\) = \(10,"),
    ],
)
def test_a_form_that_does_not_fit_is_refused(model, keys, message):
    problem = problems.resolve("ks_1d", "small", {})
    with pytest.raises(InputError, match=message):
        built(model, problem.layout, problem, **keys)
