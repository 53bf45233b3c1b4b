"""Each fast path is Exponax's method."""

from dataclasses import replace

import equinox as eqx
import exponax
import jax
import numpy as np
import pytest

from jaxbreak import nrmse
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral import dense, fourier
from jaxbreak.timing import throughput

STEPS, FRAMES = 3, 2


def by_stock_exponax(problem, fidelity, state):
    stock = next(
        cls for cls in problem.stepper.__mro__ if cls.__module__.startswith("exponax.")
    )
    settings = problem.parameters | {
        "order": fidelity.order,
        "dealiasing_fraction": fidelity.dealiasing,
    }

    @eqx.filter_jit
    def solve(state):
        stepper = stock(
            problem.ndim, problem.extent, problem.grid, problem.dt, **settings
        )
        frames = exponax.rollout(exponax.repeat(stepper, STEPS), FRAMES)(state)
        return jax.vmap(
            lambda frame: exponax.map_between_resolutions(frame, problem.stored_grid)
        )(frames)

    return np.asarray(solve(state))


def built(name, grid, stored, **options):
    dt = 1 if name == "gray_scott" else 0.05
    sizes = {
        "grid": grid,
        "stored_grid": stored,
        "dt": dt,
        "frames": FRAMES,
        "horizon": FRAMES * STEPS * dt,
    }
    return resolve(name, "small", sizes | {"initial": {"modes": 1}} | options)


@pytest.mark.parametrize(
    ("name", "grid", "stored", "order", "dealiasing"),
    [
        ("ks_1d", 15, 15, 4, 1),
        ("ks_2d", 16, 12, 1, 2 / 3),
        ("ks_3d", 10, 10, 2, 2 / 3),
        ("navier_stokes", 16, 16, 3, 1),
        ("kolmogorov", 20, 7, 2, 2 / 3),
        ("gray_scott", 12, 12, 2, 2 / 3),
        ("gray_scott", 16, 16, 2, 1),
    ],
)
def test_both_paths_equal_stock_exponax_on_white_noise(
    name, grid, stored, order, dealiasing
):
    """Noise fills the masked and Nyquist modes, and aliases."""
    problem = built(name, grid, stored, order=order, dealiasing=dealiasing)
    fidelity = problem.reference.fidelity
    states = np.random.default_rng(0).random(
        (1, len(problem.layout.channels), *[grid] * problem.ndim), np.float32
    )
    expected, paths = (
        by_stock_exponax(problem, fidelity, states[0])[None],
        problem.paths(fidelity),
    )
    assert [type(path.function) for path in paths] == [fourier.Rollout, dense.Rollout]
    for path in paths:
        np.testing.assert_allclose(throughput.apply(path, states), expected, atol=3e-6)


def test_the_biharmonic_form_is_the_same_on_both_paths():
    problem = built("ks_2d", 12, 12, biharmonic=True)
    states = np.random.default_rng(0).random((1, 1, 12, 12), np.float32)
    assert (
        nrmse(
            *(
                throughput.apply(path, states)
                for path in problem.paths(problem.reference.fidelity)
            )
        )
        < 1e-6
    )


def test_a_forcing_that_is_masked_has_only_the_fft_path():
    problem = built("kolmogorov", 20, 20)
    assert len(problem.paths(replace(problem.reference.fidelity, points=10))) == 1


@pytest.mark.parametrize(
    ("seconds", "winner"),
    [([3, 2, 1, 2], fourier.Rollout), ([3, 2, 3, 9], dense.Rollout)],
)
def test_the_path_with_the_best_turn_is_taken_for_every_rung_on_its_grid(
    monkeypatch, seconds, winner
):
    turns = iter(seconds)
    monkeypatch.setattr(throughput.clock, "warm_up", lambda call: next(turns))
    problem = built("ks_1d", 8, 8)
    for steps in (1, 2):
        assert (
            type(
                problem.solver(
                    replace(problem.reference.fidelity, steps=steps)
                ).function
            )
            is winner
        )
