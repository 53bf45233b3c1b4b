import itertools
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest

from jaxbreak import InputError, nrmse
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, FRAMES, START
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.registry import resolve
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.timing import throughput
from jaxbreak.training import trainer
from tests.training.waves import rollout

BURGERS = {
    **{"stepper": "Burgers", "ndim": 1, "extent": 6, "grid": 32, "stored_grid": 32},
    **{"dt": 0.05, "horizon": 1, "frames": 4, "initial": {"modes": 2}},
}


@cache
def problem_of(name):
    if name == "steep":
        steep = {
            "horizon": 2,
            "frames": 16,
            "dt": 0.005,
            "parameters": {"diffusivity": 0.1},
        }
        initial = {"initial": {"modes": 2, "amplitude": 3}}
        return problems.resolve("exponax", "small", BURGERS | steep | initial)
    scale = "small" if name == "ks_1d" else "smoke"
    return problems.resolve(name, scale, BURGERS if name == "exponax" else {})


@cache
def solved(name, rung=None, count=2):
    problem = problem_of(name)
    ladder, starts = problem.ladder(), problem.sampler()(seeds(0, "test", range(count)))
    method = problem.method(ladder.rung(rung) if rung else ladder.reference)
    return method({START: starts})[FIELDS]


def spec_of(name, rung, **options):
    problem = problem_of(name)
    form = Form(rung=rung)
    return resolve(
        "learned_solver", "small", problem.layout, options, {}, form, problem
    )


@pytest.mark.parametrize(
    ("name", "rung", "options"),
    [
        ("ks_1d", "n10_dt1.25_rk3_f1_c16", {"closure": True, "recovery": True}),
        ("navier_stokes", "n12_dt0.25_ab2_f1_g2_c16_b", {"recovery": True}),
        ("gray_scott", "n12_dt1_pc2_f1", {"closure": True}),
        ("exponax", "n16_dt0.25_rk2_f1", {"closure": True}),
    ],
)
def test_before_training_it_is_its_rung(name, rung, options):
    expected = solved(name, rung)
    frames = rollout(spec_of(name, rung, **options).build(0), expected[:, :1])
    assert nrmse(frames, expected).max() < 1e-4


def test_it_does_exactly_the_work_of_its_rung():
    def operations(function, argument):
        program = jax.make_jaxpr(lambda x: function(x))(argument).jaxpr
        counted = ("dot_general", "mul", "add", "scan", "gather")
        names = [step.primitive.name for step in throughput.equations(program)]
        return [names.count(name) for name in counted]

    problem, name = problem_of("ks_1d"), "n12_dt1_rk2_f1"
    rung = problem.method(problem.ladder().rung(name))
    learned = SurrogateMethod(spec_of("ks_1d", name).build(0))
    states = np.ones((32, 1, 12), np.float32)
    assert learned.values == rung.values
    assert operations(learned.function, {FRAMES: states[:, None]}) == operations(
        rung.function, states
    )


def trained(name, rung, ticks, **recipe):
    spec, true = spec_of(name, rung), solved(name, count=72)
    spec = replace(spec, recipe=spec.recipe.replace(**recipe))
    data, now = InMemory({FIELDS: true[8:]}), itertools.count().__next__
    result = trainer.train(spec.build(0), spec.recipe, data, ticks, now=now)
    before = nrmse(solved(name, rung, count=8), true[:8]).mean()
    return before, nrmse(rollout(result.surrogate, true[:8, :1]), true[:8]).mean()


@pytest.mark.parametrize("unroll", [1, 2])
def test_training_repairs_the_error_of_a_long_step(unroll):
    """A window's snapshots lie between the frames here."""
    before, after = trained("ks_1d", "n16_dt1.25_rk1_f1", ticks=150, unroll=unroll)
    assert after < before / 2


def test_training_starts_from_a_rung_that_gives_nan():
    before, after = trained("steep", "n32_dt0.125_rk1_f1", ticks=200)
    assert before == np.inf
    assert after < 0.3


@pytest.mark.parametrize(
    ("name", "rung", "options", "message"),
    [
        ("gray_scott", "n12_dt1_sp2_f1", {}, "no coefficients by wavenumber"),
        ("ks_1d", "n12_dt1_rk2_f1", {"recovery": True}, "recovery: it needs"),
    ],
)
def test_a_rung_that_cannot_learn_is_refused(name, rung, options, message):
    with pytest.raises(InputError, match=message):
        spec_of(name, rung, **options).check()
