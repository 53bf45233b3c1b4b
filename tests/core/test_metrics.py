import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak.core import metrics
from jaxbreak.core.measurement import Errors


def test_the_error_is_one_norm_over_frames_and_channels_without_frame_0():
    # One trajectory, three frames, two channels.
    true = np.array([[[[9.0], [9]], [[3], [0]], [[0], [4]]]])
    predicted = np.array([[[[0.0], [0]], [[3], [1]], [[0], [4]]]])
    assert jaxbreak.nrmse(predicted, true) == pytest.approx([1 / 5])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_non_finite_trajectory_has_infinite_error_and_is_not_dropped(bad):
    true = np.ones((2, 3, 1, 4), np.float32)
    predicted = true.copy()
    predicted[1, 2, 0, 0] = bad
    errors = jaxbreak.nrmse(predicted, true)
    assert errors.tolist() == [0, np.inf]
    assert (
        metrics.summarise(errors, "avg") == metrics.summarise(errors, "worst") == np.inf
    )


def test_a_huge_float32_error_does_not_overflow():
    true = np.ones((1, 2, 1, 4), np.float32)
    assert jaxbreak.nrmse(1e30 * true, true) == pytest.approx([1e30])


def test_given_frames_are_not_scored():
    true = np.ones((1, 4, 1, 1))
    errors = metrics.compare([(true + np.array([0, 9, 0.5, 0.5])[:, None, None], true)])
    assert metrics.per_trajectory(errors, given_frames=2) == pytest.approx([0.5])


def test_shapes_are_not_broadcast():
    with pytest.raises(jaxbreak.InputError, match="shape"):
        jaxbreak.nrmse(np.ones((1, 1, 1, 4)), np.ones((1, 3, 1, 4)))


def test_infinite_errors_survive_as_strict_json():
    text = Errors(
        squared_error=[[0, np.inf]], squared_norm=[[1, 0.1]]
    ).model_dump_json()
    assert '"Infinity"' in text
    assert Errors.model_validate_json(text).squared_error.tolist() == [[0, np.inf]]


@pytest.mark.parametrize(
    "dtype", [np.uint8, np.int64, np.float16, jnp.bfloat16, np.complex64]
)
def test_the_error_does_not_depend_on_the_type(dtype):
    true = np.full((1, 2, 1, 4), 200).astype(dtype)
    assert jaxbreak.nrmse(
        np.full(true.shape, 100).astype(dtype), true
    ) == pytest.approx([0.5])


def test_both_parts_of_a_complex_field_count():
    true = np.full((1, 2, 1, 4), 3 + 4j)
    assert jaxbreak.nrmse(true.conj(), true) == pytest.approx([8 / 5])


def test_land_is_not_scored_whether_masked_or_nan():
    true = np.ones((1, 2, 1, 4))
    predicted = 1.5 * true
    true[..., 0] = predicted[..., 0] = 1e36
    masked = np.ma.masked_greater(true, 1e30)
    for land in (masked, masked.filled(np.nan)):
        assert jaxbreak.nrmse(predicted, land) == pytest.approx([0.5])


@pytest.mark.parametrize(
    ("true", "message"),
    [
        (np.ones((3, 1, 8, 8)), "nothing to score"),
        (np.ones((0, 2, 1, 8)), "nothing to score"),
        (
            np.array([1, 0])[:, None, None, None] * np.ones((2, 2, 1, 8)),
            "trajectory 1 is zero",
        ),
    ],
)
def test_an_undefined_error_is_refused(true, message):
    with pytest.raises(jaxbreak.InputError, match=message):
        jaxbreak.nrmse(true + 1, true)
