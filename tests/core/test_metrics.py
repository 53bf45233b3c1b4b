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
