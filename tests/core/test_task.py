import numpy as np
import pytest

from jaxbreak.core import metrics, task
from jaxbreak.core.dataset import COST, InMemory
from jaxbreak.core.layout import FIELDS, FRAMES, MASK, ROW, START, Layout
from jaxbreak.core.task import MEAN, PERSISTENCE, ZERO, TrajectoryTask

POINT = Layout(3, ("u",), (1,))


def at_a_point(*trajectories):
    return InMemory({FIELDS: np.float32(trajectories)[:, :, None, None]})


@pytest.fixture
def blocks_of_two(monkeypatch):
    monkeypatch.setattr(task, "_BLOCK_BYTES", 2 * POINT.nbytes)


@pytest.mark.usefixtures("blocks_of_two")
@pytest.mark.parametrize(
    ("given_frames", "expected"),
    [
        (1, {PERSISTENCE: [5, 5, 5, 5], ZERO: [5, 0, 0, 0], MEAN: [5, 2, 3, 4]}),
        (2, {PERSISTENCE: [5, 6, 6, 6], ZERO: [5, 6, 0, 0], MEAN: [5, 6, 3, 4]}),
    ],
)
def test_baselines_continue_from_the_given_frames(given_frames, expected):
    # The blocks differ in length, so the mean of their means is not the mean.
    validation = at_a_point([0, 0, 0, 0], [0, 0, 0, 0], [3, 6, 9, 12])
    question = TrajectoryTask(POINT, given_frames)
    inputs = question.inputs(at_a_point([5, 6, 7, 8]), slice(0, 1))
    answers = {
        name: solve(inputs)[FIELDS].ravel().tolist()
        for name, solve in question.baselines(validation).items()
    }
    assert answers == expected


def test_inputs_hold_nothing_of_the_answer():
    layout = Layout(3, ("u",), (1,), static=(MASK,))
    others = dict.fromkeys((START, MASK, COST, "vorticity"), np.arange(2))
    data = InMemory(at_a_point([1, 2, 3, 4], [5, 6, 7, 8]).arrays | others)
    inputs = TrajectoryTask(layout, given_frames=2).inputs(data, slice(1, 2))
    values = {name: array.ravel().tolist() for name, array in inputs.items()}
    assert values == {FRAMES: [5, 6], START: [1], MASK: [1], ROW: [1]}


@pytest.mark.usefixtures("blocks_of_two")
def test_every_sample_is_scored_in_order_a_block_at_a_time():
    question, sizes = TrajectoryTask(POINT), []

    def solve(inputs):
        sizes.append(len(inputs[FRAMES]))
        return question.completed(inputs, inputs[FRAMES])

    errors = question.score(solve, at_a_point(*([n, 1, 1, 1] for n in range(1, 6))))
    assert sizes == [2, 2, 1]
    assert metrics.per_trajectory(errors).tolist() == [0, 1, 2, 3, 4]


def test_a_prediction_is_aligned_before_it_is_scored():
    question = TrajectoryTask(POINT, align=lambda ours, true: np.copysign(ours, true))
    outputs = at_a_point([1, -2, -3, -4]).arrays
    errors = question.compare(outputs, at_a_point([1, 2, 3, 4]), slice(0, 1))
    assert not errors.squared_error.any()


def test_each_channel_has_its_own_error_over_the_scored_frames(monkeypatch):
    monkeypatch.setattr(task, "_BLOCK_BYTES", 1)
    question = TrajectoryTask(Layout(3, ("p", "v", "w"), (1,)), given_frames=2)
    true = np.ones((2, 4, 1, 1), np.float32) * np.float32([1e5, 1, 0])[:, None]
    answer = np.float32([1e5, 1.43, 0])[:, None]
    errors = question.score(
        lambda inputs: question.completed(inputs, answer), InMemory({FIELDS: true})
    )
    assert metrics.overall(errors, "avg", 2) < 1e-5
    np.testing.assert_allclose(errors.by_channel, [[0, 0.43, np.nan]] * 2, rtol=1e-5)


def test_the_worst_channel_counts_and_a_complex_field_is_one_channel():
    true = np.ones((1, 2, 3, 1), np.float32) * np.float32([1e5, 1, 1e-3])[:, None]
    outputs = {FIELDS: true * np.float32([1.001, 1, 1.5])[:, None]}

    def error(*channels, **keys):
        question = TrajectoryTask(
            Layout(1, channels, (1,), **keys), error="worst_channel"
        )
        errors = question.compare(outputs, InMemory({FIELDS: true}), slice(0, 1))
        return metrics.overall(errors, "avg")

    assert error("p", "u", "v") == pytest.approx(0.5)
    assert error("p", "psi_real", "psi_imag") == pytest.approx(1e-3, rel=1e-3)
    assert error("p", "a", "b", complex_pairs=((1, 2),)) == pytest.approx(
        1e-3, rel=1e-3
    )
