import exponax
import jax
import numpy as np
import pytest

from jaxbreak import nrmse
from jaxbreak.core.layout import FIELDS, SPLITS, START
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral.fourier import resample
from jaxbreak.solvers.spectral.initial import RandomSeries
from jaxbreak.timing import throughput
from tests.solvers import numpy_solvers


def solved(problem, rung, starts):
    return problem.method(rung)({START: starts})[FIELDS]


def first_trajectory(problem, name=None):
    starts, ladder = problem.sampler()(seeds(0, "test", range(1))), problem.ladder()
    rung = ladder.rung(name) if name else ladder.reference
    return starts[0], solved(problem, rung, starts)


@pytest.mark.parametrize(
    ("ndim", "biharmonic"), [(1, False), (2, False), (2, True), (3, False)]
)
def test_kuramoto_sivashinsky_matches_numpy(ndim, biharmonic):
    options = {
        "grid": 16,
        "stored_grid": 16,
        "horizon": 1,
        "frames": 2,
        "dt": 0.005,
        "biharmonic": biharmonic,
    }
    state, ours = first_trajectory(resolve(f"ks_{ndim}d", "small", options))
    grid = numpy_solvers.Grid(ndim, 25, 16, 2 / 3)
    expected = grid.integrate(
        numpy_solvers.kuramoto_sivashinsky(grid, biharmonic), state, 1, 2, 0.005
    )
    assert nrmse(ours, expected[None]) < 5e-5
    assert nrmse(ours[:, [0, 0, 0]], expected[None]) > 0.05


def test_staying_in_fourier_space_equals_stock_exponax():
    state, ours = first_trajectory(
        resolve("ks_2d", "small", {"stored_grid": 16, "horizon": 1, "frames": 2})
    )
    stock = jax.jit(
        lambda u: exponax.rollout(
            exponax.stepper.KuramotoSivashinsky(2, 25, 32, 0.025), 40
        )(u)
    )(state)
    expected = jax.jit(
        jax.vmap(lambda frame: exponax.map_between_resolutions(frame, 16))
    )(stock[19::20])
    np.testing.assert_allclose(ours[0, 1:], expected, atol=2e-5)


@pytest.mark.parametrize("ndim", [2, 3])
def test_rounding_does_not_grow_over_a_long_run_of_a_linearly_unstable_pde(ndim):
    """The linear term alone grows by exp(100) in this one frame."""
    sizes = {
        "extent": 13,
        "grid": 20,
        "stored_grid": 20,
        "dt": 0.1,
        "horizon": 400,
        "frames": 1,
    }
    problem = resolve(f"ks_{ndim}d", "small", sizes)
    starts = problem.sampler()(seeds(0, "test", range(1)))
    by_fft = problem.rollouts(problem.ladder().reference.fidelity)[0]
    assert np.abs(throughput.apply(by_fft, starts)).max() < 50


@pytest.mark.parametrize(("old", "new"), [(16, 8), (8, 16), (12, 9), (9, 12)])
def test_resampling_is_exact_below_nyquist_and_drops_the_rest(old, new):
    def field(points, high=0.0):
        x, y = 2 * np.pi * np.mgrid[:points, :points] / points
        return (
            1
            + np.sin(3 * x - 2 * y)
            + np.cos(x + 3 * y)
            + high * (np.cos(5 * x) + np.sin(5 * y))
        )

    np.testing.assert_allclose(
        resample(field(old, high=old > new), 2, new), field(new), atol=1e-6
    )


@pytest.mark.parametrize(
    ("series", "ndim", "points", "rms"),
    [
        (RandomSeries(modes=5), 1, 16, 0.913),
        (RandomSeries(modes=5), 2, 16, 1.826),
        (RandomSeries(modes=5), 3, 12, 3.476),
        (RandomSeries(modes=12, amplitude=0.05, offset=1), 2, 32, 0.194),
        (RandomSeries(family="gaussian", modes=127), 2, 256, 0.274),
    ],
)
def test_initial_states_have_the_published_size(series, ndim, points, rms):
    keys = jax.random.split(jax.random.key(0), 150 if points > 100 else 1000)
    states = np.asarray(
        jax.jit(jax.vmap(lambda key: series.draw(key, 1, ndim, points)))(keys), float
    )
    assert np.sqrt(np.mean((states - series.offset[0]) ** 2)) == pytest.approx(
        rms, rel=0.04
    )
    np.testing.assert_allclose(
        states.reshape(len(keys), -1).mean(axis=1), series.offset[0], atol=1e-5
    )


def test_a_key_gives_one_function_on_every_grid():
    draw = jax.jit(RandomSeries(modes=5).draw, static_argnums=(1, 2, 3))
    fine, coarse = (
        np.asarray(draw(jax.random.key(1), 1, 2, points)) for points in (32, 8)
    )
    np.testing.assert_allclose(resample(fine, 2, 8), coarse, atol=1e-5)


def test_splits_and_data_seeds_never_share_a_seed():
    drawn = [
        seeds(data_seed, split, range(1000)) for data_seed in (0, 1) for split in SPLITS
    ]
    assert len(np.unique(drawn)) == 6000
    assert len(np.unique(np.array(drawn[:3]).astype(np.uint32))) == 3000


@pytest.mark.parametrize(
    ("name", "reference", "frames", "grid"),
    [
        ("ks_1d", "n64_dt0.002_rk2_f0.667", 50, (64,)),
        ("ks_2d", "n256_dt0.1_rk2_f0.667", 50, (64, 64)),
        ("ks_3d", "n64_dt0.001_rk2_f0.667", 50, (64, 64, 64)),
        ("navier_stokes", "n256_dt0.001_rk2_f0.667", 10, (64, 64)),
        ("gray_scott", "n256_dt0.5_rk2_f1", 200, (64, 64)),
    ],
)
def test_the_paper_ladder_only_coarsens_the_grid_of_the_published_reference(
    name, reference, frames, grid
):
    problem = resolve(name, "paper", {})
    ladder = problem.ladder()
    assert ladder.reference.name == reference
    assert (problem.layout.frames, problem.layout.grid) == (frames, grid)
    _, _, settings = reference.partition("_")
    assert {rung.name.partition("_")[2] for rung in ladder.paper} == {settings}
    assert all(rung.fidelity.points < problem.grid for rung in ladder.paper)
