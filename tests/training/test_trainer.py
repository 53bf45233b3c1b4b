import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak.training import checkpoint
from jaxbreak.training.batches import Batches
from jaxbreak.training.loop import Loop
from tests.training.waves import (
    Sum,
    dataset,
    rollout,
    share_of_trivial_error,
    spec_of,
    train,
    waves,
)


@pytest.fixture(scope="module")
def trained_ffno():
    return train("ffno", history=2)


def test_ffno_learns_and_spends_its_budget(trained_ffno):
    _, trained = trained_ffno
    assert share_of_trivial_error(trained.surrogate) < 0.1
    assert trained.seconds == pytest.approx(100, abs=1)
    assert not trained.diverged


def test_a_checkpoint_repeats_the_rollout(trained_ffno, tmp_path):
    spec, trained = trained_ffno
    checkpoint.save(tmp_path / "saved", trained.surrogate)
    loaded = checkpoint.load(tmp_path / "saved", spec.build(seed=1))
    given = waves(2)[:, :1]
    np.testing.assert_array_equal(
        rollout(loaded, given), rollout(trained.surrogate, given)
    )


def test_calls_of_any_length_take_each_batch_once_with_its_own_rate():
    spec = spec_of(Sum(), schedule="halving", learning_rate=1)
    surrogate, taken = spec.build(0), []
    loop = Loop(
        surrogate, spec.recipe, Batches(dataset(4), surrogate.wrapper)
    ).at_fastest()
    loop.run = lambda _, batches, rates, bounds: taken.extend(
        (np.asarray(batches.key_data)[i].tobytes(), rates[i]) for i in range(*bounds)
    )
    counts = 1, 2, loop.most - 4, 3, loop.most, 5, 5
    calls = [np.linspace(0, 0.9, count) for count in counts]
    for shares in calls:
        loop(None, shares)
    keys, rates = zip(*taken, strict=True)
    assert len(set(keys)) == len(keys)
    np.testing.assert_array_equal(rates, 0.5 ** np.floor(10 * np.concatenate(calls)))


def test_training_leaves_the_module_that_it_was_given_intact():
    module = Sum(jnp.full((), 3.0))
    _, trained = train(module, ticks=5)
    assert trained.surrogate.module().weight != module.weight == 3


def test_a_training_that_diverges_says_so():
    _, trained = train(Sum(), ticks=10, learning_rate=1e38)
    assert trained.diverged
    assert trained.steps >= 1


class Spectral(eqx.Module):
    weight: jax.Array

    def __call__(self, history):
        return jnp.fft.irfft(self.weight * jnp.fft.rfft(history[-1]))


def test_complex_parameters_descend():
    module = Spectral(jnp.zeros(9, jnp.complex64))
    _, trained = train(module, predicts="frame", learning_rate=0.03)
    shift = np.exp(-2j * np.pi / 16)
    assert trained.surrogate.module().weight[1] == pytest.approx(shift, abs=0.01)


class Idle(eqx.Module):
    weight: jax.Array
    bias: jax.Array

    def __call__(self, history):
        return history[-1] + 1e-15 * (self.weight + self.bias)  # far below Adam's ε


def test_weight_decay_spares_the_named_parameters():
    module = Idle(jnp.ones(()), jnp.ones(()))
    _, trained = train(module, ticks=10, weight_decay=1, no_decay=["bias"])
    params = trained.surrogate.weights.params
    assert params.weight < params.bias == 1


def test_the_trainer_is_usable_alone():
    trained = jaxbreak.train(Sum(jnp.zeros(())), waves(4), 0.01)
    assert trained.steps >= 1
    assert trained.rollout(waves(3)[:, :1]).shape == (3, 5, 1, 16)
    assert trained.cost(waves(3)[:, :1]).seconds > 0
    expected = r"expected shape \(trajectory, 1 to 4 frames, 1, 16\)"
    with pytest.raises(jaxbreak.InputError, match=expected):
        trained.rollout(waves(3)[:, 0])
