"""Each fast path is Exponax's method."""

from dataclasses import replace

import equinox as eqx
import exponax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.core.layout import FIELDS, START
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral import dense, fourier, paths
from jaxbreak.timing import throughput
from jaxbreak.timing.devices import jit_once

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


def noise(problem, points, count=1):
    shape = (count, len(problem.layout.channels), *[points] * problem.ndim)
    return np.random.default_rng(0).random(shape, np.float32)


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
    fidelity, states = problem.ladder().reference.fidelity, noise(problem, grid)
    expected = by_stock_exponax(problem, fidelity, states[0])[None]
    both = problem.rollouts(fidelity)
    assert [type(path.basis) for path in both] == [fourier.Fourier, dense.Dense]
    for path in both:
        np.testing.assert_allclose(throughput.apply(path, states), expected, atol=3e-6)


@pytest.mark.parametrize(
    ("name", "options", "rung"),
    [
        ("ks_1d", {}, "n7_dt0.06_pc4_f1.34_s5_c11"),
        ("ks_2d", {"biharmonic": True}, "n12_dt0.05_ab3_f0.834_s1"),
        ("navier_stokes", {}, "n8_dt0.1_rk3_f1_s3_c12"),
        ("kolmogorov", {"parameters": {"convection_scale": 2}}, "n16_dt0.15_ab2_f1"),
        ("gray_scott", {}, "n6_dt1_ab2_f1_g2_c10"),
    ],
)
def test_both_paths_and_their_screening_agree_on_the_wider_settings(
    name, options, rung
):
    problem = built(name, 16, 12, **options)
    fidelity = problem.ladder().rung(rung).fidelity
    starts = noise(problem, 16, count=16)  # enough to fill the lanes
    states = fourier.resample(starts, problem.ndim, fidelity.grid)
    by_fft, by_matrices = problem.rollouts(fidelity)
    timed = throughput.apply(by_matrices, states)
    for screened in (by_fft.on_host(states), by_matrices.on_host(states[:2])):
        np.testing.assert_allclose(screened, timed[: len(screened)], atol=5e-6)


@pytest.mark.parametrize(
    "rung",
    [
        "n12_dt0.05_rk2_f0.667",  # the reference, which is Exponax's own stepper
        "n8_dt0.15_rk1_f1_c12",
        "n8_dt0.1_rk3_f1_s3",
        "n8_dt0.075_rk4_f1_g2",
        "n8_dt0.15_if4_f1",
        "n8_dt0.15_eab2_f1",
        "n8_dt0.05_ab3_f1_s1",
        "n8_dt0.06_pc3_f1_s5",
    ],
)
def test_reverse_mode_gradients_equal_finite_differences(rung):
    problem = built("ks_1d", 12, 12)
    fidelity = problem.ladder().rung(rung).fidelity
    starts = fourier.resample(4 * noise(problem, 12, count=2) - 2, 1, fidelity.grid)
    states, direction = np.split(starts, 2)
    nearby = np.concatenate([states + 0.01 * direction, states - 0.01 * direction])
    both = problem.rollouts(fidelity)
    ahead, behind = np.sin(both[1].on_host(nearby), dtype=float).sum(axis=(1, 2, 3))
    for path in both:
        gradient = jit_once(jax.grad(lambda u, path=path: jnp.sin(path(u)).sum()))
        slope = np.vdot(gradient(states), direction)
        assert slope == pytest.approx((ahead - behind) / 0.02, rel=2e-3, abs=2e-3)
        assert not throughput.is_adaptive(path, states)


def test_carried_modes_decay_by_the_linear_term_alone():
    problem = built("navier_stokes", 16, 16)
    wave = np.broadcast_to(np.cos(6 * 2 * np.pi * np.arange(16) / 16), (1, 1, 16, 16))
    rung = problem.ladder().rung("n4_dt0.15_rk1_f1_c16")
    frames = problem.method(rung).on_host({START: wave.astype(np.float32)})[FIELDS]
    decay = np.exp(-0.01 * 6**2 * np.array([0, 0.15, 0.3]))
    np.testing.assert_allclose(frames[0], np.multiply.outer(decay, wave[0]), atol=2e-6)


@pytest.mark.parametrize("matrices_over_fft", [0.5, 2])
@pytest.mark.parametrize(
    ("name", "parameters", "rung", "is_basdevant"),
    [
        ("kolmogorov", {"convection_scale": 2}, "n18_dt0.05_rk2_f0.667", True),
        ("navier_stokes", {}, "n18_dt0.05_rk2_f0.667", True),
        ("navier_stokes", {}, "n12_dt0.05_ab2_f0.667_c18", True),
        ("navier_stokes", {}, "n18_dt0.05_rk2_f0.778", False),  # 6 + 6 aliases to −6
    ],
)
def test_a_flow_takes_basdevants_form_unasked_only_where_it_changes_nothing(
    monkeypatch, name, parameters, rung, is_basdevant, matrices_over_fft
):
    monkeypatch.setattr(paths, "_UNRACED_POINTS", 0)
    monkeypatch.setattr(paths.Paths, "_race", lambda self, _: matrices_over_fft)
    problem = built(name, 18, 18, parameters=parameters)
    fidelity, states = problem.ladder().rung(rung).fidelity, 4 * noise(problem, 18)
    assert problem.paths.is_basdevant(fidelity) == is_basdevant
    fastest, by_exponax = problem.paths.fastest(fidelity), problem.rollouts(fidelity)[0]
    assert isinstance(fastest.basis, dense.Dense) == (matrices_over_fft < 1)
    np.testing.assert_allclose(
        fastest.on_host(states), by_exponax.on_host(states), atol=1e-5
    )


def test_a_forcing_that_is_masked_has_only_the_fft_path():
    problem = built("kolmogorov", 20, 20)
    fidelity = replace(problem.ladder().reference.fidelity, points=10)
    assert len(problem.rollouts(fidelity)) == 1


@pytest.mark.parametrize(("fft_s", "winner"), [(1, fourier.Fourier), (3, dense.Dense)])
def test_one_race_decides_the_path_for_every_time_step_on_a_grid(
    monkeypatch, fft_s, winner
):
    races = iter([2 / fft_s])
    monkeypatch.setattr(paths.Paths, "_race", lambda self, fidelity: next(races))
    monkeypatch.setattr(paths, "_UNRACED_POINTS", 0)
    problem = built("ks_1d", 8, 8)
    for name in ("n8_dt0.15_rk1_f1", "n8_dt0.05_ab2_f1"):
        method = problem.method(problem.ladder().rung(name))
        assert type(method.function.basis) is winner
