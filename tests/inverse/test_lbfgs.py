import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.inverse.inversion import iteration_counts
from jaxbreak.inverse.lbfgs import minimise

COUNTS = iteration_counts(120)


@jax.jit
def minimum(start, wall, iterations):
    """Of Rosenbrock's valley, which is NaN where x is beyond the wall."""

    def valley(point, wall):
        x, y = point
        return (1 - x) ** 2 + 100 * (y - x**2) ** 2 + 0 * jnp.sqrt(wall - x)

    both = jax.vmap(jax.value_and_grad(valley))
    return minimise(lambda points: both(points, wall), start, iterations, COUNTS)


def run(walls, iterations=120):
    return minimum(np.zeros((3, 2), np.float32), np.float32(walls), iterations)


def test_a_trial_that_is_not_finite_is_rejected_and_a_start_that_is_not_fails():
    points = np.asarray(run([9, 1.01, -1]).points)
    assert points[:2, -1] == pytest.approx(1, abs=2e-3)
    assert np.isnan(points[2]).all()


def test_no_sample_feels_the_others():
    np.testing.assert_array_equal(run([9, 9, 9]).points[0], run([9, 0.5, -1]).points[0])


def test_a_run_that_stops_early_gives_what_a_longer_one_kept():
    """Errors come from one long run, and costs from runs that stop."""
    whole = run([9, 9, 9]).points
    for i, count in enumerate(COUNTS):
        np.testing.assert_array_equal(run([9, 9, 9], count).points[:, i], whole[:, i])
    assert len(np.unique(whole[0, :, 0])) > 10


def test_the_counts_rise_in_fine_steps_to_the_limit():
    steps = np.diff(COUNTS)
    assert (COUNTS[0], COUNTS[-1], iteration_counts(2)) == (2, 120, (2,))
    assert ((steps == 1) | (steps <= 0.2 * np.array(COUNTS[:-1]))).all()
