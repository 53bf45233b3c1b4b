import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.core.layout import FIELDS, FRAMES, Input, Layout
from jaxbreak.models.forecaster import Forecaster, Scales
from jaxbreak.surrogates.surrogate import Batch
from tests.training.waves import Sum, rollout, spec_of

POINT = Layout(4, ("u",), (1,))


def batch_of(windows, frames=(0, 1)):
    keys = jax.random.split(jax.random.key(0), len(windows))
    numbers = np.tile(frames, (len(windows), 1))
    return Batch({FIELDS: windows}, numbers, jax.random.key_data(keys))


@pytest.mark.parametrize(
    ("given", "expected"), [([1], [1, 3, 5, 9, 17]), ([1, 10], [1, 10, 12, 23, 45])]
)
def test_a_rollout_feeds_on_its_own_predictions(given, expected):
    surrogate = spec_of(Sum(), POINT, history=3, predicts="frame").build(0)
    frames = rollout(surrogate, np.float32(given).reshape(1, -1, 1, 1))
    assert frames.ravel().tolist() == expected


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_surrogate_is_differentiable_in_its_inputs(precision):
    surrogate = spec_of(Sum(), POINT, history=2, precision=precision).build(0)
    scales = Scales(*np.float32([[7], [2], [2]]))
    surrogate = surrogate.replace(scales=scales)
    # Each frame is twice the last, plus the one before, plus a constant.
    slope = jax.grad(lambda inputs: surrogate(inputs)[0, -1, 0, 0])
    gradient = slope({FRAMES: np.ones((2, 2, 1, 1), np.float32)})[FRAMES]
    assert gradient.reshape(2, 2).tolist() == [[5, 12], [0, 0]]


def test_noise_is_added_in_training_only():
    noisy = spec_of(Sum(), predicts="frame", noise=0.1).build(0)
    windows = np.ones((8, 2, 1, 16), np.float32)
    np.testing.assert_array_equal(noisy({FRAMES: windows[:, :1]}), 1)
    assert noisy.loss(batch_of(windows))[0] == pytest.approx(0.1, rel=0.2)


class Stencil(eqx.Module):
    weight: jax.Array

    def __call__(self, history):
        return (self.weight @ history[-1] + 1)[None]


def test_the_mask_and_inputs_follow_the_channels_and_obstacles_are_zeroed():
    layout = Layout(
        2, ("u",), (3,), static=("mask",), inputs=(Input("depth", (3,), True),)
    )
    surrogate = spec_of(
        Stencil(jnp.float32([2, 0, 10])), layout, predicts="frame"
    ).build(0)
    frames = rollout(surrogate, [[[[1, 0, 2]]]], mask=[[1, 0, 1]], depth=[[3, 4, 5]])
    assert frames[0, :, 0].tolist() == [[1, 0, 2], [33, 0, 55], [97, 0, 161]]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [("relative_l2", 0.1**0.5 * 2**0.5), ("channel_l2", 2 / 3), ("relative_l1", 1 / 2)],
)
def test_the_losses_on_a_case_worked_by_hand(loss, expected):
    layout = Layout(1, ("u", "v"), (1,))
    surrogate = spec_of(Sum(), layout, predicts="frame", loss=loss).build(0)
    windows = np.float32([[2, 2], [1, 3]]).reshape(1, 2, 2, 1)
    assert surrogate.loss(batch_of(windows))[0] == pytest.approx(expected)


class Padding(Forecaster):
    """Its loss has a decimal digit for each frame of the history: 1 if it is padded."""

    digits: jax.Array = eqx.field(default_factory=lambda: jnp.float32([100, 10, 1]))

    def predict(self, history, context, key):
        return history[-1]

    def loss(self, window, padded, context, key):
        return self.digits @ padded


@pytest.mark.parametrize(("target", "expected"), [(1, 110), (2, 100), (3, 0)])
def test_a_forecaster_is_told_which_frames_are_padding(target, expected):
    surrogate = spec_of(Padding, POINT, history=3).build(0)
    batch = batch_of(np.ones((1, 4, 1, 1), np.float32), target + np.arange(-3, 1))
    assert surrogate.loss(batch)[0] == expected


@pytest.mark.parametrize("unit", [1e-21, 1e20])
def test_the_loss_does_not_depend_on_the_unit(unit):
    def loss(unit):
        windows = np.float32(unit) * np.random.default_rng(0).random(
            (4, 2, 1, 16), np.float32
        )
        surrogate = spec_of(Sum()).build(0).replace(scales=Scales.of(windows))
        return float(surrogate.loss(batch_of(windows))[0])

    assert loss(unit) == pytest.approx(loss(1), rel=1e-4)
