"""Parameters, steady problems, plain Python solvers, and what is delivered."""

import os
import sys

import exponax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak import CommandProblem, FunctionProblem, InputError, SteadyProblem
from jaxbreak.core import metrics
from jaxbreak.core.errors import SolverFailed
from jaxbreak.core.layout import FIELDS, FRAMES
from jaxbreak.solvers.deliver import as_delivered
from jaxbreak.solvers.problem import seeds, small_seed
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.source import Source
from jaxbreak.storage.code import code_digest


def stored(problem, folder, count=8):
    source = Source(problem, problem.ladder().reference, 0, "key")
    return source.fill(folder / "test", "test", count, keep_starts=True)


def errors(problem, data, rung):
    task, method = problem.task(), problem.method(problem.ladder().rung(rung))
    return metrics.per_trajectory(task.score(method, data), task.given_frames)


def decay(xp, **keys):
    def uniform(key, shape):
        if xp is np:
            return np.random.default_rng(key).random(shape)
        return jax.random.uniform(key, shape)

    def solver(u, bias, parameters):
        later = bias * u * xp.exp(-parameters["nu"] * xp.arange(1, 4))[:, None, None]
        return xp.concatenate([u[None], later])

    return FunctionProblem(
        initial=lambda key, _: uniform(key, (1, 32)),
        parameters=lambda key, _: {"nu": uniform(key, ())},
        solver=solver,
        fidelities=[1, 1.02],
        **keys,
    )


@pytest.mark.parametrize("problem", [lambda: decay(jnp), lambda: decay(np, jit=False)])
def test_a_parameter_is_stored_and_never_scored(tmp_path, problem):
    data = stored(problem := problem(), tmp_path)
    fields, nu = data.read(FIELDS), data.read("nu")
    assert fields[:, 1, 0, 0] == pytest.approx(
        fields[:, 0, 0, 0] * np.exp(-nu), rel=1e-5
    )
    assert not np.isin(nu, fields[:, 0]).any()  # it has a key of its own
    assert errors(problem, data, "1.02") == pytest.approx(0.02, rel=1e-3)


def test_numpy_in_a_jax_problem_is_told_of_jit():
    with pytest.raises(InputError, match="jit=False"):
        decay(np)


def medium(seed, cells):
    x = (np.arange(cells) + 0.5) / cells
    return {"a": np.random.default_rng(seed).normal() * np.outer(x, x), "h": 1 / cells}


@pytest.mark.parametrize(
    ("solver", "shape"),
    [
        (lambda case, _: case["a"].mean(), (1,)),
        (lambda case, _: case["a"][0, :3], (3,)),
        (lambda case, _: case["a"], (1, 8, 8)),
        (lambda case, _: np.stack([case["a"]] * 2), (2, 8, 8)),
    ],
)
def test_a_steady_solution_is_a_number_a_vector_or_a_field(tmp_path, solver, shape):
    problem = SteadyProblem(
        inputs=medium, solver=solver, fidelities=[8], jit=False, processes=1
    )
    assert problem.layout.solution_shape == shape
    data = stored(problem, tmp_path, 2)
    expected = solver({"a": data.read("a", 1)}, 8)
    np.testing.assert_allclose(
        data.read(FIELDS, 1).ravel(), np.ravel(expected), rtol=1e-5
    )


def test_a_plain_solver_runs_in_other_processes_and_its_failure_names_the_rung(
    tmp_path,
):
    def solver(case, cells):
        return os.getpid() + 0 / (cells - 4)

    problem = SteadyProblem(
        inputs=medium, solver=solver, fidelities=[8, 4], jit=False, processes=2
    )
    data = stored(problem, tmp_path)
    assert os.getpid() not in data.read(FIELDS)
    with pytest.raises(SolverFailed, match=r"fidelity 4 failed: ZeroDivisionError"):
        errors(problem, data, "4")


def test_a_rung_that_draws_other_inputs_has_failed(tmp_path):
    keys = {"solver": lambda case, _: case["a"].mean(), "fidelities": [16, 8]}
    same = SteadyProblem(inputs=medium, jit=False, processes=1, **keys)
    assert errors(same, stored(same, tmp_path / "a"), "8").max() < 1e-5
    other = SteadyProblem(
        inputs=lambda key, n: {"a": jax.random.normal(key, (n, n))}, **keys
    )
    with pytest.raises(SolverFailed, match="its input a is not the reference's"):
        errors(other, stored(other, tmp_path / "b"), "8")


def test_inputs_that_ignore_their_seed_are_refused():
    problem = SteadyProblem(
        inputs=lambda *_: {"a": np.random.rand(32)},
        solver=lambda case, _: case["a"],
        fidelities=[1],
        jit=False,
    )
    with pytest.raises(InputError, match="two different values of a"):
        _ = problem.layout


def test_small_seeds_are_distinct_between_splits_and_data_seeds():
    every = [seeds(d, s, range(1000)) for d in range(20) for s in ("train", "test")]
    small = [small_seed(seed) for seed in np.concatenate(every).tolist()]
    assert len(set(small)) == len(small) and max(small) < 2**31


def test_a_program_gets_its_inputs_and_gives_a_steady_number(tmp_path):
    code = "import sys, numpy as np; np.save(sys.argv[1], np.load(sys.argv[2])['a'].sum() * float(sys.argv[3]))"
    command = [sys.executable, "-c", code, "{out}", "{inputs}", "{h}"]
    data = stored(
        CommandProblem(command=command, inputs=medium, fidelities=[8]), tmp_path, 2
    )
    assert data.read(FIELDS).ravel() == pytest.approx(
        data.read("a").sum((1, 2)) / 8, rel=1e-5
    )
    with pytest.raises(InputError, match=r"no argument holds \{inputs\}"):
        CommandProblem(
            command=[*command[:4], "{fidelity}"], inputs=medium, fidelities=[8]
        )


RANGE = {"from": 0.01, "to": 0.1}


@pytest.mark.parametrize(
    ("stepper", "parameters", "name"),
    [
        ("Burgers", lambda nu: {"diffusivity": nu}, "diffusivity"),
        ("Advection", lambda c: {"velocity": c}, "velocity"),
        (
            "generic.GeneralLinearStepper",
            lambda nu: {"linear_coefficients": (0.0, 0.0, nu)},
            "linear_coefficients_2",
        ),
    ],
)
def test_an_exponax_problem_draws_a_parameter_from_its_range(
    tmp_path, stepper, parameters, name
):
    sizes = {
        "ndim": 1,
        "extent": 3,
        "grid": 32,
        "stored_grid": 32,
        "dt": 0.05,
        "horizon": 0.4,
        "frames": 4,
    }
    problem = resolve(
        "exponax",
        "small",
        {"stepper": stepper, "parameters": parameters(RANGE), **sizes},
    )
    data = stored(problem, tmp_path, 4)
    drawn, fields = data.read(name), data.read(FIELDS, 3)
    assert len(set(drawn)) == 4 and 0.01 <= drawn.min() <= drawn.max() <= 0.1
    kind = (
        exponax.stepper.generic.GeneralLinearStepper
        if "." in stepper
        else getattr(exponax.stepper, stepper)
    )
    step = kind(1, 3.0, 32, 0.05, **parameters(float(drawn[3])))
    np.testing.assert_allclose(
        exponax.repeat(step, 8)(fields[0]), fields[-1], atol=1e-4
    )


def test_the_last_frame_alone_is_delivered_and_scored(tmp_path):
    whole = stored(decay(jnp), tmp_path / "whole").read(FIELDS)
    last = stored(as_delivered(decay(jnp, deliver="last")), tmp_path / "last")
    np.testing.assert_array_equal(last.read(FIELDS), whole[:, [0, -1]])
    assert as_delivered(resolve("ks_1d", "smoke", {"deliver": "last"})).frames == 1


def test_a_quantity_of_interest_makes_a_problem_steady(tmp_path):
    whole = stored(decay(jnp), tmp_path / "whole").read(FIELDS)
    problem = as_delivered(decay(jnp, deliver=lambda u: (u[-1] ** 2).sum()))
    data = stored(problem, tmp_path / "energy")
    assert set(problem.layout.known) == {FRAMES, "nu"}
    np.testing.assert_array_equal(data.read(FRAMES), whole[:, :1])
    assert data.read(FIELDS).ravel() == pytest.approx((whole[:, -1] ** 2).sum((1, 2)))
    assert errors(problem, data, "1.02") == pytest.approx(1.02**2 - 1, rel=1e-3)


def test_a_field_that_was_not_reshaped_is_not_taken_for_numbers():
    with pytest.raises(InputError, match="64 values in a row; reshape"):
        SteadyProblem(
            inputs=lambda key, n: {"a": jnp.ones((n, n))},
            solver=lambda case, _: case["a"].ravel(),
            fidelities=[8],
        )


def test_settings_in_a_dict_or_an_object_count_and_a_log_does_not():
    source = """
class S:
    def __init__(self):
        self.n, self.calls = 1, 0

    def __call__(self):
        self.calls += 1
        STATS["calls"] += 1
        log.append(OPT["n"] * self.n * LIMITS[0])
"""
    names = {"OPT": {"n": 1}, "STATS": {"calls": 0}, "log": [], "LIMITS": [1]}
    exec(source, names := names | {"__name__": "__main__"})
    solver = names["S"]()
    keys, listed = [code_digest(solver)], code_digest(solver, with_files=True)
    solver()
    assert (code_digest(solver), code_digest(solver, with_files=True)) == (
        *keys,
        listed,
    )
    names["LIMITS"][0] = 2
    assert code_digest(solver, with_files=True) != listed
    for settings in (names["OPT"], vars(solver)):
        settings["n"] = 2
        keys.append(code_digest(solver))
    assert len(set(keys)) == 3


def test_python_code_counts_by_what_it_does():
    def key(source):
        exec(source, names := {"__name__": "__main__"})
        return code_digest(names["f"])

    source = (
        "K = 2\ndef helper(x):\n    return K * x\ndef f(x):\n    return helper(x) + 1"
    )
    renamed = source.replace("helper", "double").replace("x", "u")
    assert key(source) == key(
        renamed.replace("f(u):", 'f(u):\n    """Text."""  # more')
    )
    changes = [("2", "3"), ("K * x", "K + x"), ("+ 1", "+ 1.0")]
    assert len({key(source), *(key(source.replace(*pair)) for pair in changes)}) == 4
