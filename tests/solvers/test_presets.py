from dataclasses import replace
from operator import attrgetter

import exponax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak import InputError, nrmse
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import PROBLEMS, resolve
from jaxbreak.solvers.spectral.steppers import catalogue
from tests.solvers import numpy_solvers
from tests.solvers.test_spectral import first_trajectory, solved


def taylor_green(key, x):
    return (4 * jnp.sin(2 * x[0]) * jnp.sin(2 * x[1]))[None]


def test_a_taylor_green_vortex_decays_at_the_known_rate():
    state, ours = first_trajectory(
        resolve("navier_stokes", "smoke", {"initial_function": taylor_green})
    )
    decay = np.exp(-8 * 0.01 * np.linspace(0, 1, 5))
    np.testing.assert_allclose(ours[0], np.multiply.outer(decay, state), atol=2e-5)


def test_nonlinear_navier_stokes_matches_numpy():
    state, ours = first_trajectory(
        resolve("navier_stokes", "smoke", {"dt": 0.0025, "initial": {"amplitude": 8}})
    )
    grid = numpy_solvers.Grid(2, 2 * np.pi, 32, 2 / 3)
    assert (
        nrmse(
            ours,
            grid.integrate(numpy_solvers.navier_stokes(grid, 0.01), state, 1, 4, 0.005)[
                None
            ],
        )
        < 2e-4
    )
    assert (
        nrmse(
            ours,
            grid.integrate(lambda w: -0.01 * grid.k2 * w, state, 1, 4, 0.005)[None],
        )
        > 0.3
    )


def test_gray_scott_matches_numpy():
    state, ours = first_trajectory(
        resolve("gray_scott", "smoke", {"horizon": 40, "dt": 0.05})
    )
    grid = numpy_solvers.Grid(2, 0.5, 32, 1)
    assert (
        nrmse(
            ours,
            grid.integrate(numpy_solvers.gray_scott(grid), state, 40, 4, 0.05)[None],
        )
        < 2e-4
    )
    assert nrmse(ours[:, [0] * 5], ours) > 0.2


def test_kolmogorov_flow_is_spun_up_and_its_time_step_is_bounded_by_the_cfl_limit():
    problem = resolve("kolmogorov", "small", {})
    state, true = first_trajectory(problem)
    assert state.std() > 2 * first_trajectory(problem.replace(spin_up=0))[0].std()
    assert nrmse(first_trajectory(problem, "n64_dt0.0125_rk2_f0.667")[1], true) < 0.01
    assert nrmse(first_trajectory(problem, "n64_dt0.2_rk2_f0.667")[1], true) == np.inf


@pytest.mark.parametrize("scale", ["smoke", "small", "paper"])
@pytest.mark.parametrize(
    "name",
    sorted(PROBLEMS.keys() - {"exponax", "breakflow", "darcy", "elasticity", "data"}),
)
def test_every_preset_resolves_and_2d_ones_store_at_least_32_points(name, scale):
    problem = resolve(name, scale, {})
    assert problem.ladder().paper
    assert len(problem.layout.grid) != 2 or min(problem.layout.grid) >= 32


SIZES = {
    "extent": 20,
    "grid": 10,
    "stored_grid": 8,
    "dt": 0.001,
    "horizon": 0.002,
    "frames": 1,
}
SIZES["initial"] = {"modes": 2}
TAKE_DT = [
    name
    for name in catalogue()
    if "Normalized" not in name and "Difficulty" not in name
]


@pytest.mark.slow
@pytest.mark.parametrize("stepper", TAKE_DT)
def test_every_exponax_stepper_with_a_time_step_has_ladders_and_equals_stock(stepper):
    ndim = 2 if "Vorticity" in stepper else 3 if "Velocity" in stepper else 1
    problem = resolve(
        "exponax",
        "small",
        SIZES | {"stepper": stepper, "ndim": ndim, "stored_grid": 10},
    )
    starts, ladder = problem.sampler()(seeds(0, "test", range(1))), problem.ladder()
    ours = solved(problem, ladder.reference, starts)
    stock = attrgetter(stepper)(exponax.stepper)(ndim, 20.0, 10, 0.001)
    np.testing.assert_allclose(ours[0, 1], stock(stock(starts[0])), atol=1e-4)
    twice = replace(ladder.reference.fidelity, steps=4)
    screened = problem.rollouts(twice)[0].on_host(starts)
    np.testing.assert_allclose(screened[0, 0], ours[0, 1], atol=1e-3)
    assert ladder.paper
    assert ladder.candidates()


def test_parameters_as_toml_gives_them_are_converted():
    options = SIZES | {
        "stepper": "AdvectionDiffusion",
        "ndim": 2,
        "dt": 1,
        "horizon": 1,
        "stored_grid": 10,
    }
    problem = resolve(
        "exponax",
        "small",
        options | {"parameters": {"velocity": [2, 4], "diffusivity": 0}},
    )
    state, ours = first_trajectory(problem)
    np.testing.assert_allclose(ours[0, 1], np.roll(state, (1, 2), (1, 2)), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stepper": "Burger"}, "unknown stepper 'Burger'; did you mean 'Burgers'"),
        ({"stepper": "GrayScott"}, "did you mean 'reaction.GrayScott'"),
        ({"stepper": "generic.NormalizedConvectionStepper"}, "takes no dt"),
        ({"stepper": "NavierStokesVorticity"}, "Expected num_spatial_dims = 2"),
        (
            {"parameters": {"difusivity": 1}},
            "parameters: unknown key 'difusivity'; did you mean 'diffusivity'",
        ),
        (
            {"parameters": {"diffusivity": "high"}},
            "parameters: diffusivity: should be a valid number",
        ),
        ({"parameters": {"order": 4}}, "option 'order' instead"),
        ({"stepper": "Diffusion", "order": 2}, "order: Diffusion has no such setting"),
        (
            {"dt": 0.0015},
            "dt: must divide the 0.002 between frames; the nearest is 0.002",
        ),
        ({"stored_grid": 16}, "stored_grid: 16 is finer"),
        ({"initial": {"mode": 3}}, "initial: unknown key 'mode'; did you mean 'modes'"),
        ({"initial": {"offset": [1, 2]}}, "initial.offset"),
        ({"initial": {"modes": 5}}, "initial.modes: a grid of 10 holds 4, not 5"),
        (
            {"initial_function": lambda key, x: x[0]},
            r"initial_function: returns shape \(10,\)",
        ),
    ],
)
def test_mistakes_name_their_key(options, message):
    with pytest.raises(InputError, match=message):
        resolve("exponax", "small", SIZES | {"stepper": "Burgers", "ndim": 1} | options)
