"""What a recipe may ask of the trainer."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxbreak import InputError, nrmse
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, NORM, START, Layout, Symmetry
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.surrogates.registry import resolve
from jaxbreak.training import trainer
from jaxbreak.training.batches import Batches, frame_chances, trajectory_norms
from tests.training.waves import LAYOUT, Sum, rollout, spec_of, train, waves


class Stencils(eqx.Module):
    """Its `table` is a fixed buffer."""

    layers: list[jax.Array]
    table: jax.Array

    def __init__(self):
        self.layers, self.table = [jnp.full((), 0.01) for _ in range(11)], jnp.ones(16)

    def __call__(self, history):
        shifts = [w * jnp.roll(history[-1], i - 5) for i, w in enumerate(self.layers)]
        return sum(shifts) * jax.lax.stop_gradient(self.table)


def test_a_frozen_path_holds_whole_names_only():
    layers = train(Stencils, 20, frozen="layers[1]")[1].surrogate.module().layers
    assert [float(w) == np.float32(0.01) for w in layers] == [i == 1 for i in range(11)]


@pytest.mark.parametrize(
    "recipe",
    [{"l2_penalty": 1e-6}, {"weight_decay": 0.1}, {"optimizer": optax.adamw(0.01)}],
)
def test_decay_leaves_a_fixed_buffer_alone(recipe):
    assert (train(Stencils, 20, **recipe)[1].surrogate.module().table == 1).all()


def test_an_own_optimiser_keeps_its_own_rate():
    def weight(predicted, true):  # its slope in the weight is that of the prediction
        return predicted.mean()

    recipe = {"predicts": "frame", "normalise": False, "schedule": "constant"}
    _, trained = train(Sum, 20, optimizer=optax.sgd(1e-3), loss=weight, **recipe)
    expected = 1 - trained.steps * 1e-3 * 5  # the waves have a mean of 5
    assert trained.surrogate.module().weight == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [{"optimizer": optax.lbfgs()}, {"optimizer": "optax:lion", "learning_rate": 0.003}],
)
def test_other_optimisers_descend(recipe):
    curve = train(Stencils, 60, loss="mse", **recipe)[1].curve
    assert curve[-1].loss < curve[0].loss / 2


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"optimizer": optax.scale_by_adam()}, "raises the loss"),
        ({"optimizer": optax.sgd(1), "learning_rate": 0.1}, "learning_rate: that is"),
        ({"optimizer": 3}, "an Optax transformation"),
        ({"frozen": ["tabel"]}, "did you mean 'table'"),
        ({"frozen": ["layers", "table"]}, "nothing to train"),
        ({"loss": "l2"}, "unknown loss"),
        ({"loss": lambda predicted, true: predicted - true}, "one number"),
        ({"augment": True}, "declares no `symmetries`"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(recipe, message):
    with pytest.raises(InputError, match=message):
        train(Stencils, 5, **recipe)


def test_the_optimiser_and_the_loss_are_part_of_a_runs_identity():
    recipes = [
        {"optimizer": optax.sgd(0.1)},
        {"optimizer": optax.sgd(0.2)},
        {"loss": lambda p, t: abs(p - t).mean()},
        {"loss": lambda p, t: abs(p - t).max()},
        {"optimizer": optax.sgd(0.1)},
    ]
    keys = [spec_of("ffno", **recipe).training_key for recipe in recipes]
    assert len(set(keys)) == 4
    assert keys[0] == keys[-1]


def test_a_frame_that_has_decayed_weighs_as_little_as_it_does_in_the_score():
    decaying = np.float32([100, 3, 4, 0]).reshape(1, 4, 1, 1)
    data, layout = InMemory({FIELDS: decaying}), Layout(3, ("u",), (1,))
    surrogate = spec_of(Sum(), layout, predicts="frame").build(0)
    norms = trajectory_norms(data, layout, given_frames=1)
    batch = Batches(data, surrogate.wrapper, 3, norms=norms).sample(1)
    assert batch.arrays[NORM] == pytest.approx(5 / 3**0.5)
    assert surrogate.loss(batch)[0] == pytest.approx(4 / (5 / 3**0.5))


@pytest.mark.parametrize(
    ("sizes", "share"), [([4, 4, 1, 0, 0], 1 / 2.27), ([0, 1, 9, 5, 2], 1 / 4)]
)
def test_a_frame_is_drawn_less_often_once_little_is_left(sizes, share):
    data = InMemory({FIELDS: np.float32(sizes).reshape(1, 5, 1, 1)})
    layout = Layout(4, ("u",), (1,))
    wrapper = spec_of(Sum(), layout).build(0).wrapper
    batches = Batches(data, wrapper, chances=frame_chances(data, layout, 1))
    starts = batches.sample(4000).frames[:, 0]
    assert (starts == 0).mean() == pytest.approx(share, abs=0.03)


def test_the_curve_follows_training_and_validation_is_off_the_clock():
    spec, true = spec_of(Stencils, learning_rate=0.03), waves(4, seed=1)

    def validate(surrogate):
        return float(nrmse(rollout(surrogate, true[:, :1]), true).mean())

    data, now = InMemory({FIELDS: waves(32)}), itertools.count().__next__
    run = trainer.train(
        spec.build(0), spec.recipe, data, 90, validate=validate, now=now
    )
    first, *_, last = run.curve
    assert (len(run.curve), last.steps, last.train_s) == (6, run.steps, run.seconds)
    assert last.validation == validate(run.surrogate) < first.validation


def test_a_short_run_of_known_steps_spends_little_off_the_clock(monkeypatch):
    monkeypatch.delattr("jaxbreak.training.budget.step_time")
    spec, data = spec_of(Stencils), InMemory({FIELDS: waves(32)})
    now = itertools.count(step=0.01).__next__
    run = trainer.train(spec.build(0), spec.recipe, data, 1, step_s=0.01, now=now)
    assert len(run.curve) == 3 and run.seconds == pytest.approx(1, abs=0.02)


def test_a_mirror_turns_a_velocity_round_and_moves_the_mask_with_it():
    mirror = Symmetry("mirror", "x", negates=("v",))
    layout = Layout(1, ("p", "v"), (3,), "open", ("mask",), symmetries=(mirror,))
    fields = np.tile(np.float32([[1, 2, 0], [3, 4, 0]]), (1, 2, 1, 1))
    data = InMemory({FIELDS: fields, "mask": np.array([[True, True, False]])})
    wrapper = resolve("unet", "smoke", layout, {}, {}).build(0).wrapper
    arrays = Batches(data, wrapper, augment=True).sample(20).arrays
    seen = {
        (*frames[1].ravel().tolist(), *mask.tolist())
        for frames, mask in zip(arrays[FIELDS], arrays["mask"], strict=True)
    }
    assert seen == {(1, 2, 0, 3, 4, 0, 1, 1, 0), (0, 2, 1, 0, -4, -3, 0, 1, 1)}


@pytest.mark.parametrize("name", ["ks_1d", "navier_stokes", "gray_scott", "kolmogorov"])
def test_an_augmented_trajectory_still_solves_its_equation(name):
    sizes = {"grid": 16, "stored_grid": 16, "initial": {"modes": 3, "amplitude": 0.4}}
    problem = problems.resolve(name, "smoke", sizes | {"spin_up": 0})
    solver = problem.method(problem.ladder().reference)
    true = solver({START: problem.sampler()(seeds(0, "test", range(2)))})[FIELDS]
    wrapper = resolve("pod_mlp", "smoke", problem.layout, {}, {}).build(0).wrapper
    moved = Batches(InMemory({FIELDS: true}), wrapper, augment=True).sample(12)
    fields = moved.arrays[FIELDS]
    assert len(np.unique(fields[:, 0, 0].reshape(12, -1)[:, 0])) > 4
    assert nrmse(solver({START: fields[:, 0]})[FIELDS], fields).max() < 1e-5


def test_pod_mlp_learns_a_solution_of_few_modes_and_keeps_its_bases():
    _, trained = train("pod_mlp", 200)
    true = waves(4, seed=1)
    predicted = rollout(trained.surrogate, true[:, :1])
    assert nrmse(predicted - 5, true - 5).mean() < 0.1
    decoder = np.asarray(trained.surrogate.module().projection.decoder)
    assert decoder.shape == (9, np.prod(LAYOUT.shape) - 16)
    assert np.abs(decoder[2:-1]).max() < 1e-4  # two modes span a travelling wave
