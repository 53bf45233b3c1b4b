import dataclasses
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak import nrmse
from jaxbreak.core.layout import Layout, Trajectories
from jaxbreak.models.registry import resolve
from jaxbreak.models.surrogate import Windows
from jaxbreak.training import checkpoint, trainer
from jaxbreak.training.batches import Batches
from jaxbreak.training.loop import Loop
from jaxbreak.training.rollout import rollout as rollout_with_static

LAYOUT = Layout(4, ("u",), (16,))


def waves(count, seed=0):
    """Waves that travel one point a frame, around a mean of 5."""
    phase = np.random.default_rng(seed).uniform(0, 2 * np.pi, (count, 1, 1, 1))
    return (
        5
        + np.sin(2 * np.pi * (np.arange(16) - np.arange(5)[:, None, None]) / 16 + phase)
    ).astype(np.float32)


def rollout(surrogate, given):
    return rollout_with_static(surrogate, Trajectories.of(given))


def train(model, ticks=100, options=None, **recipe):
    """Train under a clock that ticks once a reading, so that the result does not depend
    on the machine.
    """
    blueprint = resolve(model, "smoke", LAYOUT, options or {}, recipe)
    blueprint.check()
    now = itertools.count().__next__
    return blueprint, trainer.train(
        blueprint.build(0), blueprint.recipe, Trajectories.of(waves(32)), ticks, now=now
    )


def share_of_trivial_error(surrogate):
    true = waves(4, seed=1)
    return (
        nrmse(rollout(surrogate, true[:, :1]), true).mean()
        / nrmse(true[:, [0] * 5], true).mean()
    )


@pytest.fixture(scope="module")
def trained_ffno():
    return train("ffno", history=2)


def test_ffno_learns_and_spends_its_budget(trained_ffno):
    _, trained = trained_ffno
    assert share_of_trivial_error(trained.surrogate) < 0.1
    assert trained.seconds == pytest.approx(100, abs=1)


def test_a_checkpoint_repeats_the_rollout(trained_ffno, tmp_path):
    blueprint, trained = trained_ffno
    checkpoint.save(tmp_path / "saved", trained.surrogate)
    loaded = checkpoint.load(tmp_path / "saved", blueprint.build(seed=1))
    np.testing.assert_array_equal(
        rollout(loaded, waves(2)[:, :1]), rollout(trained.surrogate, waves(2)[:, :1])
    )


def test_calls_of_any_length_take_each_batch_once_with_its_own_rate():
    blueprint = resolve(
        Sum(jnp.ones(())),
        "smoke",
        LAYOUT,
        {},
        {"schedule": "halving", "learning_rate": 1},
    )
    loop = Loop(
        blueprint.build(0), blueprint.recipe, Batches.of(Trajectories.of(waves(4)), 1)
    )
    taken = []
    loop.run = lambda _, windows, rates, bounds: taken.extend(
        (np.asarray(windows.key_data)[i].tobytes(), rates[i]) for i in range(*bounds)
    )
    calls = [
        np.linspace(0, 0.9, count)
        for count in (1, 2, loop.most - 4, 3, loop.most, 5, 5)
    ]
    for shares in calls:
        loop(None, shares)
    keys, rates = zip(*taken, strict=True)
    assert len(set(keys)) == len(keys)
    np.testing.assert_array_equal(rates, 0.5 ** np.floor(10 * np.concatenate(calls)))


def test_training_leaves_the_module_that_it_was_given_intact():
    module = Sum(jnp.full((), 3.0))
    assert train(module, ticks=5)[1].surrogate.params.weight != module.weight == 3


def test_early_windows_are_filled_with_frame_0():
    frames = Trajectories.of(np.arange(5.0).reshape(1, 5, 1, 1))
    windows, padded, _, keys = Batches.of(frames, history=3).request(10, 10)()
    assert set(map(tuple, windows.reshape(100, 4))) == {
        (0, 0, 0, 1),
        (0, 0, 1, 2),
        (0, 1, 2, 3),
        (1, 2, 3, 4),
    }
    # A position is padding if the frame after it is frame 0 too, so that it has no
    # increment to predict.
    np.testing.assert_array_equal(padded, windows[:, :, 1:, 0, 0] == 0)
    assert len(np.unique(keys.reshape(100, 2), axis=0)) == 100
    assert (
        Batches.of(frames, history=1, given_frames=3)
        .request(10, 10)()[0][:, :, -1]
        .min()
        == 3
    )


class Sum(eqx.Module):
    weight: jax.Array

    def __call__(self, history):
        return self.weight * history.sum(axis=0)


@pytest.mark.parametrize(
    ("given", "expected"), [([1], [1, 3, 5, 9, 17]), ([1, 10], [1, 10, 12, 23, 45])]
)
def test_a_rollout_feeds_on_its_own_predictions(given, expected):
    recipe = {"history": 3, "predicts": "frame"}
    surrogate = resolve(
        Sum(jnp.ones(())), "smoke", Layout(4, ("u",), (1,)), {}, recipe
    ).build(0)
    assert (
        rollout(surrogate, np.float32(given).reshape(1, -1, 1, 1)).ravel().tolist()
        == expected
    )


class Spectral(eqx.Module):
    weight: jax.Array

    def __call__(self, history):
        return jnp.fft.irfft(self.weight * jnp.fft.rfft(history[-1]))


def test_complex_parameters_descend():
    _, trained = train(
        Spectral(jnp.zeros(9, jnp.complex64)), predicts="frame", learning_rate=0.03
    )
    assert trained.surrogate.params.weight[1] == pytest.approx(
        np.exp(-2j * np.pi / 16), abs=0.01
    )


def test_noise_is_added_in_training_only():
    surrogate = resolve(
        Sum(jnp.ones(())), "smoke", LAYOUT, {}, {"predicts": "frame"}
    ).build(0)
    window, keys = (
        np.ones((8, 2, 1, 16), np.float32),
        jax.random.split(jax.random.key(0), 8),
    )
    noisy = dataclasses.replace(surrogate, noise=0.1)
    np.testing.assert_array_equal(
        noisy.predict(window[:, :1], window[:, 0, :0], keys[0]), window[:, 1]
    )
    windows = Windows(
        window, np.zeros((8, 1), bool), window[:, 0, :0], jax.random.key_data(keys)
    )
    assert noisy.loss(windows)[0] == pytest.approx(0.1, rel=0.2)


class Stencil(eqx.Module):
    weight: jax.Array

    def __call__(self, history):
        return (self.weight @ history[-1] + 1)[None]


def test_static_fields_follow_the_channels_and_the_mask_zeroes_obstacles():
    layout = Layout(2, ("u",), (3,), static=("depth", "mask"))
    surrogate = resolve(
        Stencil(jnp.float32([2, 10, 0])), "smoke", layout, {}, {"predicts": "frame"}
    ).build(0)
    given = Trajectories(
        np.float32([[[[1, 0, 2]]]]), np.float32([[[3, 4, 5], [1, 0, 1]]])
    )
    assert rollout_with_static(surrogate, given)[0, :, 0].tolist() == [
        [1, 0, 2],
        [33, 0, 55],
        [97, 0, 161],
    ]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [("relative_l2", 0.1**0.5 * 2**0.5), ("channel_l2", 2 / 3), ("relative_l1", 1 / 2)],
)
def test_the_losses_on_a_case_worked_by_hand(loss, expected):
    layout = Layout(1, ("u", "v"), (1,))
    surrogate = resolve(
        Sum(jnp.ones(())), "smoke", layout, {}, {"predicts": "frame", "loss": loss}
    ).build(0)
    frames = np.float32([[2, 2], [1, 3]]).reshape(1, 2, 2, 1)
    windows = Windows(
        frames, np.zeros((1, 1), bool), frames[:, 0, :0], np.zeros((1, 2), np.uint32)
    )
    assert surrogate.loss(windows)[0] == pytest.approx(expected)


class Idle(eqx.Module):
    weight: jax.Array
    bias: jax.Array

    def __call__(self, history):
        return history[-1]


def test_weight_decay_spares_the_named_parameters():
    params = train(
        Idle(jnp.ones(()), jnp.ones(())), ticks=10, weight_decay=1, no_decay=["bias"]
    )[1].surrogate.params
    assert params.weight < params.bias == 1


def test_the_trainer_is_usable_alone():
    trained = jaxbreak.train(Sum(jnp.zeros(())), waves(4), 0.01)
    assert trained.steps >= 1
    assert trained.rollout(waves(3)[:, :1]).shape == (3, 5, 1, 16)
    assert trained.cost(waves(3)[:, :1]).seconds > 0
    with pytest.raises(
        jaxbreak.InputError,
        match=r"expected shape \(trajectory, 1 to 4 frames, 1, 16\)",
    ):
        trained.rollout(waves(3)[:, 0])
