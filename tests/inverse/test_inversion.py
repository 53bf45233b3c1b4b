"""An inversion solves the problem that was posed, through any kind of method."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak import InputError
from jaxbreak.core import metrics
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, START
from jaxbreak.inverse import differentiable, gradients
from jaxbreak.inverse.prior import Prior
from jaxbreak.inverse.task import OBSERVED, RECOVERED, SPREAD
from jaxbreak.solvers.darcy import multigrid
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.regridding import by_fourier, regridded
from jaxbreak.study.setup import resolve
from jaxbreak.surrogates.surrogate import SurrogateMethod

ROWS = slice(0, 3)
MATRIX = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def waves(key, points):
    x = 2 * np.pi * np.arange(points) / points
    a = jax.random.normal(key, (3,))
    return (2 + a[0] * np.sin(x) + a[1] * np.cos(x) + a[2] * np.sin(2 * x))[None]


def rates(key, points):
    return {"rate": jax.random.uniform(key, minval=0.5), "gain": 2.0}


def decay(u, points, known):
    times = jnp.arange(4.0)[:, None, None]
    return u / (1 + known["rate"] * times * u**2 / known["gain"])


def own(**changes):
    settings = {
        "initial": waves,
        "parameters": rates,
        "solver": decay,
        "fidelities": [16, 8],
        "upsample": lambda u, grid: regridded(u, grid, by_fourier),
    }
    return jaxbreak.FunctionProblem(**settings | changes)


def linear(solver=lambda case, _: MATRIX @ case["x"]):
    def inputs(key, _):
        return {"x": 1 + jax.random.normal(key, (4,)) * np.arange(1, 5)}

    return jaxbreak.SteadyProblem(inputs=inputs, solver=solver, fidelities=[1])


def posed(problem, inverse, **keys):
    study = jaxbreak.Study(problems=problem, scale="smoke", inverse=inverse, **keys)
    (setup,) = resolve(study)
    sampler = setup.problem.sampler()
    starts = sampler(seeds(0, "test", range(3)))
    solved = setup.problem.method(setup.ladder.reference)({START: starts})
    return setup, InMemory({START: starts} | solved | sampler.inputs(starts))


@cache
def example(name):
    if name == "own":
        return posed(own(), {"frames": [1, 3]})
    if name == "rate":
        return posed(own(), {"unknown": "rate", "lower": 0})
    name, _, kind = name.partition(" ")
    model = {
        "": {"name": "fno", "grid": 8 if name == "darcy" else 4},
        "pod_mlp": {"name": "pod_mlp"},
        "learned_solver": {
            "name": "learned_solver",
            "rung": "n8_dt0.25_rk2_f1",
            "options": {"closure": True},
        },
    }[kind]
    return posed(name, {"modes": 6}, models=model, budgets=1)


def through(setup, rung):
    """The forward method, and the same as it is differentiated."""
    unknown = setup.inverse.unknown
    if rung == "model":
        untrained = setup.configurations[0].spec.build(0)
        random = np.random.default_rng(0)
        shaken = jax.tree.map(
            lambda x: x + 0.1 * random.normal(size=x.shape).astype(np.float32),
            untrained.weights.params,
        )
        method = SurrogateMethod(untrained.replace(params=shaken))
        return method, differentiable.of_surrogate(method, unknown)
    rung = setup.ladder.rung(rung) if rung else setup.ladder.paper[-1]
    return setup.problem.method(rung), differentiable.of_rung(
        setup.problem, rung, unknown
    )


METHODS = [
    ("darcy", "n8_tol1e-05_arithmetic_sine"),
    ("darcy", "model"),
    ("ks_1d", None),
    ("ks_1d", "model"),
    ("darcy pod_mlp", "model"),
    ("ks_1d pod_mlp", "model"),
    ("ks_1d learned_solver", "model"),
    ("own", None),
    ("rate", None),
]


@pytest.mark.parametrize(("name", "rung"), METHODS)
def test_the_sensors_read_the_forward_method_and_its_gradient_is_right(name, rung):
    setup, data = example(name)
    forward, method = through(setup, rung)
    task = setup.inverse.task("test")
    function = setup.inverse.method(method, data).function
    inputs = task.inputs(data, ROWS)
    known = method.known(inputs)

    def read(unknown):
        return function.reading(method.function(known | {task.unknown: unknown}))

    true = method.restrict(task.truth(data, ROWS))
    solved = forward(setup.task.inputs(data, ROWS))[FIELDS]
    expected = task.sensors(solved[:, setup.task.given_frames :])
    assert np.abs(jax.jit(read)(true) - expected).max() < 1e-4 * np.abs(expected).max()

    batch = known | {name: inputs[name] for name in (OBSERVED, SPREAD)}
    both = jax.jit(jax.value_and_grad(lambda z: function.misfit(z, batch).sum()))
    shape = 3, setup.inverse.prior.modes
    point = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    steps = 0.01 * np.eye(point.size, dtype=np.float32).reshape(-1, *shape)
    differences = [(both(point + s)[0] - both(point - s)[0]) / 0.02 for s in steps]
    gradient = np.ravel(both(point)[1])
    assert np.linalg.norm(gradient - differences) < 0.01 * np.linalg.norm(gradient)


def test_a_linear_problem_gives_its_closed_form():
    setup, data = posed(linear(), {"noise": 0.2, "iterations": 40})
    problem = setup.inverse
    method = differentiable.of_rung(setup.problem, setup.ladder.reference, "x")
    inputs = problem.task("test").inputs(data, ROWS)
    inversion = problem.method(method, data)
    mean, covariance = problem.prior.centre, problem.prior.basis.T @ problem.prior.basis
    assert covariance == pytest.approx(np.diag(np.arange(1, 5) ** 2), rel=0.2, abs=0.8)
    found = inversion(inputs)[RECOVERED]
    for x, y, spread in zip(found, inputs[OBSERVED], inputs[SPREAD], strict=True):
        innovation = MATRIX @ covariance @ MATRIX.T + np.diag(spread.ravel() ** 2)
        weights = np.linalg.solve(innovation, y.ravel() - MATRIX @ mean)
        assert x == pytest.approx(mean + covariance @ MATRIX.T @ weights, abs=5e-3)
    assert np.abs(found - data.read("x")).max() > 0.1
    assert gradients.checked(inversion, inputs, 4).slope_error < 0.01


def test_a_gradient_that_is_cut_off_is_found_out():
    setup, data = posed(linear(lambda c, _: jax.lax.stop_gradient(c["x"])), {})
    method = differentiable.of_rung(setup.problem, setup.ladder.reference, "x")
    inputs = setup.inverse.task("test").inputs(data, ROWS)
    inversion = setup.inverse.method(method, data)
    assert gradients.checked(inversion, inputs, 4).slope_error > 0.9


def test_the_multigrid_adjoint_is_that_of_a_direct_solve():
    random = np.random.default_rng(0)
    a, weights = np.float32(random.uniform(3, 12, (2, 16, 16)))

    def direct(a):
        faces = multigrid.Faces.of(a)
        matrix = jax.vmap(faces.outflow)(jnp.eye(256).reshape(-1, 16, 16))
        pressure = jnp.linalg.solve(matrix.reshape(256, -1), jnp.ones(256) / 256)
        return pressure @ weights.ravel()

    def iterated(a, weights):
        return (multigrid.solve(a, 1.0, 1e-5, True) * weights).sum()

    true, adjoint = jax.jit(jax.grad(direct))(a), jax.jit(jax.grad(iterated))
    assert np.linalg.norm(adjoint(a, weights) - true) < 1e-3 * np.linalg.norm(true)
    assert not adjoint(a, 0 * weights).any()


def test_noise_belongs_to_a_sample_and_the_unknown_is_withheld():
    setup, data = example("darcy")
    task = setup.inverse.task("test")
    inputs = task.inputs(data, ROWS)
    exact = task.sensors(data.read(FIELDS))
    assert np.std((inputs[OBSERVED] - exact) / inputs[SPREAD]) == pytest.approx(1, 0.2)
    assert inputs[SPREAD].ravel() == pytest.approx(
        0.01 * np.sqrt((exact**2).mean(axis=(1, 2, 3, 4))), rel=0.01
    )
    alone = task.inputs(data, slice(2, 3))[OBSERVED]
    other_split = setup.inverse.task("validation").inputs(data, ROWS)[OBSERVED]
    assert (alone == inputs[OBSERVED][2]).all()
    assert (other_split != inputs[OBSERVED]).mean() > 0.99

    inversion = setup.inverse.method(through(setup, None)[1], data)
    sizes = [x[0].size for x in inversion.arguments(inputs).values()]
    assert "a" not in inputs and sorted(sizes) == [1, 6, 64]


def test_an_answer_that_is_not_finite_has_infinite_error():
    setup, data = example("darcy")
    inversion = setup.inverse.method(through(setup, None)[1], data)
    coefficients = np.zeros((3, 6))
    coefficients[1] = np.nan
    answer = inversion.recovered(coefficients)
    errors = setup.inverse.task("test").compare(answer, data, ROWS)
    assert np.isinf(metrics.per_trajectory(errors, 0)).tolist() == [False, True, False]


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_the_prior_has_the_modes_that_the_draws_span_in_any_unit(unit):
    normal = np.random.default_rng(0).normal(size=(200, 4))
    draws = np.float32(unit * (300 + normal @ MATRIX.T))
    assert Prior.fitted(draws, 64, None, None).modes == 4


def test_the_prior_keeps_to_its_bounds_and_refuses_wrong_ones():
    draws = np.random.default_rng(0).uniform(3, 12, (50, 4))
    extreme = Prior.fitted(draws, 4, 3, 12).on_host(50 * MATRIX)
    assert 3 <= extreme.min() < 3.1 and 11.9 < extreme.max() <= 12
    for bounds, complaint in {(4, 12): "ranges from 3", (5, None): "reaches 3"}.items():
        with pytest.raises(InputError, match=complaint):
            Prior.fitted(draws, 4, *bounds)
    with pytest.raises(InputError, match="nothing to recover"):
        Prior.fitted(np.ones((50, 4)), 4, None, None)


def test_an_upsample_that_is_not_linear_is_refused():
    setup, data = posed(own(upsample=lambda u, grid: np.abs(u).repeat(2, -1)), {})
    with pytest.raises(InputError, match=r"upsample: .* linear"):
        setup.inverse.method(through(setup, None)[1], data)


def test_a_state_that_is_not_frame_0_is_refused():
    problem = own(solver=lambda u, points, known: 1.2 * decay(u, points, known))
    with pytest.warns(match="frame 0"):
        setup, data = posed(problem, {})
    with pytest.raises(InputError, match="not the solver's frame 0"):
        setup.inverse.require_same_unknown(data)


def loaded(load):
    """A rod whose load is a function of four normal numbers and of its points."""

    def inputs(key, cells):
        return {
            "load": load(jax.random.normal(key, (4,)), (np.arange(cells) + 0.5) / cells)
        }

    return jaxbreak.SteadyProblem(
        inputs=inputs,
        solver=lambda case, _: jnp.cumsum(case["load"]) / len(case["load"]),
        upsample=lambda u, grid: u.repeat(grid[0] // len(u)),
        fidelities=[128, 8],
    )


def cosines(a, x, waves=(0, 1, 2, 3)):
    return a @ np.cos(np.pi * np.outer(waves, x))


@pytest.mark.parametrize(
    ("problem", "inverse"),
    [
        (lambda: loaded(lambda a, x: cosines(a, x) / len(x)), {}),
        (lambda: loaded(lambda a, x: 300 + cosines(a, x) * len(x) / 128), {}),
        (
            lambda: own(
                parameters=lambda key, n: (
                    rates(key, n) | {"gain": n * rates(key, n)["rate"]}
                )
            ),
            {"unknown": "gain"},
        ),
    ],
)
def test_a_rung_that_draws_another_unknown_is_refused(problem, inverse):
    setup, _ = posed(problem(), inverse)
    with pytest.raises(InputError, match="at fidelity 8, the same key gives other"):
        setup.try_out()


@pytest.mark.parametrize(
    "load",
    [
        lambda a, x: jnp.exp(cosines(a, x)),
        lambda a, x: jnp.sign(cosines(a, x, (1, 3, 7, 20))),
        lambda a, x: cosines(a, x, (1, 2, 9, 30) * (np.array([1, 2, 9, 30]) < len(x))),
    ],
)
def test_a_rung_that_only_cannot_resolve_the_unknown_is_kept(load):
    setup, data = posed(loaded(load), {})
    assert through(setup, None)[1].restrict(data.read("load")).shape == (3, 8)


def until_small(case, _):
    return jax.lax.while_loop(lambda x: x @ x > 1, lambda x: x / 2, case["x"])


def plain():
    return jaxbreak.SteadyProblem(
        inputs=lambda seed, _: {"x": np.random.default_rng(seed).random(4)},
        solver=lambda case, _: MATRIX @ case["x"],
        fidelities=[1],
        jit=False,
        processes=1,
    )


HYBRID = {"name": "fno", "rung": "n4_tol0.1_geometric_sine"}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"problems": plain}, "needs the solver's gradients"),
        ({"problems": lambda: linear(until_small)}, "does not go through the solver"),
        ({"problems": lambda: own(masked=True)}, "without a mask"),
        ({"deliver": np.mean}, "`deliver` function"),
        ({"models": jaxbreak.ExternalModel(predict=abs, budget_s=1)}, "external"),
        ({"models": "auto", "target_error": 0.1}, "name the models"),
        ({"problems": "darcy", "models": HYBRID, "budgets": 1}, "rung: a hybrid"),
        ({"given_frames": 2}, "given_frames: an inversion"),
        (
            {"inverse": {"unknown": "intial"}},
            "unknown: the problem has no input 'intial'; did you mean 'initial'",
        ),
        ({"inverse": {"frames": [1, 2]}}, "frames: .* end with the last, 4"),
        ({"inverse": {"frames": [5]}}, "frames: .* end with the last, 4"),
        ({"problems": "darcy", "inverse": {"frames": 1}}, "a steady problem has none"),
        ({"inverse": {"sensors": 9}}, "sensors: .* at most 8"),
        ({"inverse": {"noise": 0}}, "inverse.noise"),
        ({"inverse": {"upper": 1}}, "give a `lower`"),
        ({"inverse": {"sensor": 4}}, "did you mean 'sensors'"),
    ],
)
def test_what_cannot_be_inverted_is_refused_before_any_work(keys, complaint):
    keys = {"problems": "ks_1d", "scale": "smoke", "inverse": {}} | keys
    if callable(keys["problems"]):
        keys["problems"] = keys["problems"]()
    with pytest.raises(InputError, match=complaint):
        resolve(jaxbreak.Study(**keys))
