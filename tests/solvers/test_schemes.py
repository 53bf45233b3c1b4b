"""Each scheme in time, and the interpolation between snapshots, has its order."""

import numpy as np
import pytest

from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral import schemes
from jaxbreak.solvers.spectral.fidelity import MULTISTEP, ORDERS, SPLITTING


def observed_order(kind, order, linear):
    """On ∂u/∂t = L u + u², which is linear in 1 / u."""
    start = np.array([0.6], type(linear))
    exact = 1 / ((1 / start + 1 / linear) * np.exp(-2 * linear) - 1 / linear)

    def error(steps):
        scheme = schemes.build(kind, order, np.array([linear]), 2 / steps)
        state = scheme.start(np.square, start)
        for _ in range(steps - scheme.starting_steps):
            state = scheme.step(np.square, state)
        return abs(state[0] - exact).item()

    return np.log2(error(128) / error(256))


@pytest.fixture
def unrounded(monkeypatch):
    monkeypatch.setattr(schemes, "single", lambda values: values)


@pytest.mark.usefixtures("unrounded")
@pytest.mark.parametrize(
    ("kind", "order"),
    [(kind, order) for kind in ORDERS if kind != SPLITTING for order in ORDERS[kind]],
)
def test_a_scheme_converges_at_its_order(kind, order):
    """A multistep scheme's first step is of order 2, which caps the whole at 3."""
    expected = min(order, 3) if kind in MULTISTEP else order
    assert expected - 0.3 < observed_order(kind, order, -1.0) < order + 0.5


@pytest.mark.usefixtures("unrounded")
def test_an_oscillating_linear_term_needs_complex_weights():
    assert observed_order("rk", 4, 2j) == pytest.approx(1, abs=0.2)
    assert observed_order("crk", 4, 2j) == pytest.approx(4, abs=0.2)
    assert observed_order("ab", 2, 2j) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("count", [1, 16])
def test_strang_splitting_converges_to_the_same_solution_at_second_order(count):
    problem = resolve("gray_scott", "smoke", {"horizon": 8, "stored_grid": 16})
    x = 2 * np.pi * np.arange(32, dtype=np.float32) / 32
    bump = 0.2 * np.sin(x)[:, None] * np.cos(2 * x)
    states = np.stack([[0.7 + bump, 0.3 - bump * i / 16] for i in range(count)])

    def solver(scheme):
        return problem.method(problem.ladder().rung(f"n32_{scheme}_f1")).function

    exact = solver("dt0.25_rk4").on_host(states)
    coarse, fine = (solver(f"dt{dt}_sp2").on_host(states) for dt in (1, 0.5))
    ratio = np.abs(coarse - exact).max() / np.abs(fine - exact).max()
    assert np.log2(ratio) == pytest.approx(2, abs=0.3)
    np.testing.assert_allclose(solver("dt0.5_sp2")(states), fine, atol=1e-5)


def test_the_phi_functions_are_smooth_where_their_formula_changes():
    below, above = np.transpose(
        schemes.phi_functions(np.array([-0.1 + 1e-12, -0.1]), 4)
    )
    np.testing.assert_allclose(below, above, rtol=1e-9)


def test_interpolated_frames_converge_at_fourth_order_in_the_snapshots():
    problem = resolve("ks_1d", "small", {"frames": 24, "horizon": 12, "dt": 0.25})
    x = 2 * np.pi * np.arange(16, dtype=np.float32) / 16
    states = np.cos(x)[None, None]

    def frames(suffix):
        rung = problem.ladder().rung(f"n16_dt0.25_rk2_f1{suffix}")
        return problem.method(rung).function.on_host(states)

    coarse, fine = (np.abs(frames(s) - frames("")).max() for s in ("_s8", "_s16"))
    assert np.log2(coarse / fine) > 3.3
