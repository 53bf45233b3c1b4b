from functools import partial, reduce

import numpy as np
import pytest

from jaxbreak.core import metrics, task
from jaxbreak.core.dataset import COST, InMemory
from jaxbreak.core.errors import SolverFailed
from jaxbreak.core.layout import FIELDS, FRAMES, MASK, ROW, START, Layout
from jaxbreak.core.start import is_same_start
from jaxbreak.core.task import MEAN, PERSISTENCE, ZERO, TrajectoryTask
from jaxbreak.solvers import regridding

POINT, LINE = Layout(3, ("u",), (1,)), Layout(1, ("u",), (64,))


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


def noise(seed=0):
    return np.random.default_rng(seed).standard_normal((16, *LINE.shape), np.float32)


def projected(fields, modes):
    return np.fft.irfft(np.fft.rfft(fields)[..., :modes], fields.shape[-1])


def compare(predicted, true):
    data = InMemory({FIELDS: true})
    return TrajectoryTask(LINE).compare({FIELDS: predicted}, data, slice(0, len(true)))


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("modes", [1, 4, 33])
def test_a_coarse_projection_of_the_start_is_the_same_start(modes, offset):
    true = offset + noise()
    compare(projected(true, modes), true)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(
    "start",
    [noise(seed=1), 2 * noise(), noise() / 2, noise()[::-1], 1.05 * noise()],
    ids=["unrelated", "doubled", "halved", "of other seeds", "a little larger"],
)
def test_another_start_is_refused_whatever_offset_it_shares(start, offset):
    with pytest.raises(SolverFailed, match="frame 0 is not the reference's"):
        compare(offset + start, offset + noise())


@pytest.mark.parametrize(
    "change",
    [
        lambda u: 1.5 * u,
        lambda u: 0.8 * u,
        lambda u: np.roll(u, 1, axis=-1),
        lambda u: np.roll(projected(u, 5), -4, axis=-1),
        lambda u: 1.3 * projected(u, 5),
    ],
    ids=["larger", "smaller", "shifted", "coarse and shifted", "coarse and larger"],
)
def test_a_smooth_start_that_is_scaled_or_shifted_is_refused(change):
    true = projected(noise(), 5) + 0.02 * noise(seed=1)
    with pytest.raises(SolverFailed, match="frame 0 is not the reference's"):
        compare(change(true), true)


@pytest.mark.parametrize("modes", [2, 4])
@pytest.mark.parametrize("points", [8, 16, 32])
@pytest.mark.parametrize(
    "upsampled",
    [
        regridding.by_fourier,
        regridding.by_cell_means,
        partial(regridding.by_periodic_spline, 0, 1),
        partial(regridding.by_periodic_spline, 0, 3),
    ],
    ids=["Fourier", "constant", "linear", "cubic"],
)
def test_a_start_that_is_sampled_and_interpolated_is_the_same(upsampled, points, modes):
    true = projected(noise(), modes)
    coarse = true[..., :: 64 // points]
    if upsampled is regridding.by_cell_means:
        coarse = regridding.regridded(true, (points,), upsampled)
    compare(regridding.regridded(coarse, (64,), upsampled), true)


@pytest.mark.parametrize(
    ("ndim", "points", "stored", "k", "degree"),
    [(2, 16, 64, 2, 1), (3, 8, 32, 1, 1), (1, 8, 64, 2, 3)],
)
def test_one_wave_that_cell_means_damp_is_the_same_start(
    ndim, points, stored, k, degree
):
    wave = np.sin(2 * np.pi * k * (np.arange(stored) + 0.5) / stored)
    true = reduce(np.multiply.outer, [np.float32([[1], [2]]), *[wave] * ndim])
    coarse = regridding.regridded(true, (points,) * ndim, regridding.by_cell_means)
    spline = partial(regridding.by_periodic_spline, 0.5, degree)
    assert is_same_start(regridding.regridded(coarse, (stored,) * ndim, spline), true)


def test_samples_that_all_start_alike_are_accepted():
    true = noise()
    true[:, 0] = 0.1
    compare(true + 1e-3 * noise(seed=1), true)


def test_a_solver_that_diverges_is_scored_and_not_refused():
    errors = compare(np.full_like(noise(), np.nan), noise())
    assert np.isinf(errors.squared_error).all()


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
