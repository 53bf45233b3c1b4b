"""Any fair view of the reference's samples passes, and other samples do not."""

from functools import reduce

import numpy as np
import pytest

from jaxbreak.solvers import answers, sameness
from jaxbreak.solvers.regridding import (
    by_cell_means,
    by_fourier,
    by_spline,
    centres,
    regridded,
)


def noise(seed=0, count=16):
    return np.random.default_rng(seed).standard_normal((count, 1, 64), np.float32)


def projected(fields, modes):
    return np.fft.irfft(np.fft.rfft(fields)[..., :modes], fields.shape[-1])


def fault(ours, true, grid=None):
    return sameness.other_start(ours[:, None], true, grid)


def periodic(degree, old, new, at=lambda n: np.arange(n) / n):
    return by_spline(at(old), at(new), degree, period=1)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("modes", [1, 4, 33])
@pytest.mark.parametrize("is_known", [False, True])
def test_a_coarse_projection_of_the_start_is_the_same_start(modes, offset, is_known):
    true = offset + noise()
    grid = (2 * modes - 1,) if is_known else None
    assert not fault(projected(true, modes), true, grid)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(
    "start",
    [noise(1), 2 * noise(), noise() / 2, noise()[::-1], 1.05 * noise(), 0.95 * noise()],
    ids=["unrelated", "doubled", "halved", "of other seeds", "larger", "smaller"],
)
def test_another_start_is_refused_whatever_offset_it_shares(start, offset):
    assert fault(offset + start, offset + noise())


def with_one_other(u):
    return np.concatenate([u[:7], projected(noise(2, 1), 5), u[8:]])


CHANGES = {
    "larger": lambda u: 1.3 * u,
    "smaller": lambda u: 0.7 * u,
    "in kPa": lambda u: 1e-3 * u,
    "in nm": lambda u: 1e-9 * u,
    "in kelvin": lambda u: u + 273,
    "offset a little": lambda u: u + 0.2,
    "negated": lambda u: -u,
    "zero": lambda u: 0 * u,
    "mirrored": lambda u: u[..., ::-1],
    "shifted": lambda u: np.roll(u, 4, axis=-1),
    "two swapped": lambda u: u[[1, 0, *range(2, 16)]],
    "one other": with_one_other,
}


@pytest.mark.parametrize("grid", [None, (16,)])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_coarse_start_that_was_changed_is_refused(change, grid):
    true = projected(noise(), 5) + 0.02 * noise(seed=1)
    assert not fault(projected(true, 8), true, grid)
    assert fault(change(projected(true, 8)), true, grid)


@pytest.mark.parametrize("factor", [1e-3, 0.7, 1.5])
def test_a_rough_start_is_compared_on_what_both_grids_resolve(factor):
    assert "times as large" in fault(factor * projected(noise(), 8), noise(), (16,))


def test_a_grid_that_holds_one_wave_well_may_not_damp_it():
    true = projected(noise(), 2) - projected(noise(), 1)
    assert fault(0.9 * true, true, (32,)) == "it is 0.9 times as large"


def test_a_small_channel_is_checked_too():
    true = np.concatenate([1e5 * noise(), noise(1)], axis=1)
    assert "in channel 1" in fault(true * [[1], [0.5]], true)


@pytest.mark.parametrize("count", [1, 2, 16])
@pytest.mark.parametrize("modes", [2, 4])
@pytest.mark.parametrize("points", [8, 16, 32])
@pytest.mark.parametrize("rule", ["Fourier", "means", "repeated", 1, 3])
def test_a_start_that_is_sampled_and_interpolated_is_the_same(
    rule, points, modes, count
):
    true = projected(noise(count=count), modes)
    coarse = true[..., :: 64 // points]
    if rule == "means":
        coarse = regridded(true, (points,), by_cell_means)
    rules = {"Fourier": by_fourier, "means": by_cell_means, "repeated": by_cell_means}
    ours = regridded(coarse, (64,), rules.get(rule) or periodic(rule, points, 64))
    assert not fault(ours, true) and not fault(ours, true, (points,))


@pytest.mark.parametrize("points", [8, 16, 32])
@pytest.mark.parametrize("count", [1, 16])
def test_jumps_that_fall_between_coarse_points_are_the_same_start(points, count):
    def steps(n):
        edges = np.sort(np.random.default_rng(0).random((count, 2, 1)), axis=1)
        return 1.0 + ((edges[:, :1] < centres(n)) & (centres(n) < edges[:, 1:] + 0.2))

    ours = regridded(steps(points), (64,), by_spline(centres(points), centres(64), 1))
    assert not fault(ours, steps(64)) and not fault(ours, steps(64), (points,))


@pytest.mark.parametrize(
    ("ndim", "points", "stored", "k", "degree"),
    [(2, 16, 64, 2, 1), (3, 8, 32, 1, 1), (1, 8, 64, 2, 3)],
)
def test_one_wave_that_cell_means_damp_is_the_same_start(
    ndim, points, stored, k, degree
):
    wave = np.sin(2 * np.pi * k * centres(stored))
    true = reduce(np.multiply.outer, [np.float32([[1], [2]]), *[wave] * ndim])
    coarse = regridded(true, (points,) * ndim, by_cell_means)
    rule = periodic(degree, points, stored, centres)
    ours = regridded(coarse, (stored,) * ndim, rule)
    assert not fault(ours, true) and not fault(ours, true, (points,) * ndim)


def test_a_start_at_rest_may_differ_by_rounding_and_a_diverged_one_is_only_scored():
    run = np.stack([1e-6 * noise(), noise(1)], axis=1)
    assert not sameness.other_start(run, 0 * noise())
    assert not fault(np.full_like(noise(), np.nan), noise())


def test_each_sample_has_to_have_the_references_numbers():
    true = np.geomspace(1e-3, 1, 16)
    assert not sameness.other_numbers(np.array([float(f"{x:.3g}") for x in true]), true)
    assert sameness.other_numbers(1000 * true, true) == "it has 1 for 0.001"
    assert sameness.other_numbers(true[[1, 0, *range(2, 16)]], true)
    assert sameness.other_numbers(1000 + true[::-1], 1000 + true)


def misfit(ours, true, block=5):
    def pair(rows):
        return ours[rows, None], true[rows, None]

    return answers.other_answers(pair, len(true), block)


FIELDS = np.random.default_rng(0).random((16, 2, 6, 6))
NUMBERS = np.random.default_rng(0).uniform(1, 2, (200, 1, 1))


@pytest.mark.parametrize(
    ("ours", "true", "words"),
    [
        (FIELDS[sorted(range(16), key=str)], FIELDS, "another order"),
        (FIELDS[[15, *range(1, 15), 0]], FIELDS, "another order"),
        (NUMBERS[15::-1], NUMBERS[:16], "another order"),
        (NUMBERS[::-1], NUMBERS, "another order"),
        (FIELDS.swapaxes(2, 3), FIELDS, "axes are swapped"),
        (FIELDS[..., ::-1], FIELDS, "reversed"),
        (FIELDS[:, ::-1], FIELDS, "channels 0 and 1 are swapped"),
        (FIELDS * [[[1]], [[1e-3]]], FIELDS, "0.001 times as large"),
    ],
)
def test_answers_that_fit_when_read_otherwise_are_refused(ours, true, words):
    assert words in misfit(1.001 * ours, true)


@pytest.mark.parametrize("true", [FIELDS, NUMBERS[:4], NUMBERS[:16], NUMBERS])
@pytest.mark.parametrize("scatter", [0, 0.001, 0.03, 0.1])
def test_poor_answers_in_the_right_order_are_only_scored(true, scatter):
    for seed in range(20):
        errors = scatter * np.random.default_rng(seed).normal(size=true.shape)
        assert not misfit(true + errors, true)
        assert not misfit(0.01 * true.mean() + 0 * true, true)
        assert not misfit(0.5 * true + errors, true)
