"""The paper's Table 1: floating-point operations per second of a surrogate and of a
spectral solver.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxbreak.core.layout import Scale, Trajectories
from jaxbreak.models import registry as models
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.spectral.problem import SpectralProblem
from jaxbreak.timing import throughput
from jaxbreak.training import rollout, trainer
from jaxbreak.training.batches import Batches


class Workload(NamedTuple):
    workload: str
    unit: str
    flop: float
    seconds: float


def workloads(scale: Scale, training_s: float) -> list[Workload]:
    """FFNO and the reference solver on Navier-Stokes, each timed by the protocol."""
    problem = problems.resolve("navier_stokes", scale, {})
    assert isinstance(problem, SpectralProblem)
    layout, reference, starts = (
        problem.layout,
        problem.reference,
        problem.draw(seeds(0, "train", range(2))),
    )
    data = Trajectories.of(problem.solve(reference, starts))
    blueprint = models.resolve("ffno", scale, layout, {}, {})
    trained = trainer.train(blueprint.build(0), blueprint.recipe, data, training_s)
    surrogate, batch = trained.surrogate, blueprint.recipe.batch_size
    windows = jax.tree.map(
        lambda x: x[0], Batches.of(data, surrogate.history).request(1, batch)()
    )

    # XLA counts the body of a loop once, so each body is counted alone and multiplied
    # by its trips.
    gradient = jax.grad(
        lambda params, batch: dataclasses.replace(surrogate, params=params).loss(batch)[
            0
        ]
    )
    step = count(gradient, surrogate.params, windows)
    frame = (
        count(
            type(surrogate).predict,
            surrogate,
            windows.frames[:, :-1],
            windows.static,
            jax.random.key(0),
        )
        / batch
    )
    stepper = problem.stepper_at(reference.fidelity)
    time_step = count(type(stepper).step_fourier, stepper, jnp.fft.rfft2(starts[0]))
    time_steps = layout.frames * reference.fidelity.steps
    inference_s = rollout.time_rollout(surrogate, data.first(1)).seconds
    # The path whose operations were counted.
    by_fft = throughput.cost(problem.paths(reference.fidelity)[0], starts)
    return [
        Workload("FFNO training", "step", step, trained.seconds / trained.steps),
        Workload("FFNO inference", "trajectory", frame * layout.frames, inference_s),
        Workload(
            "Spectral solver", "trajectory", time_step * time_steps, by_fft.seconds
        ),
    ]


def count(function: Callable[..., Any], *args: Any) -> float:
    """XLA's count for one call, but with 5 n log₂ n for a complex FFT of n points, and
    half of that for a real one.

    XLA multiplies the logarithms of a transform's axes instead of adding them, which
    overstates a 2D FFT tenfold.
    """
    arrays, rest = eqx.partition(args, eqx.is_array)
    traced = jax.jit(lambda arrays: function(*eqx.combine(arrays, rest))).trace(arrays)
    total = traced.lower(lowering_platforms=("cpu",)).cost_analysis()["flops"]
    for equation in _equations(traced.jaxpr.jaxpr):
        if equation.primitive.name in ("scan", "while"):
            raise ValueError("XLA would count this function's loop as one trip")
        if equation.primitive.name == "fft":
            total += _conventional(equation) - _by_xla(equation)
    return float(total)


def _equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _conventional(fft: JaxprEqn) -> float:
    ends: list[Any] = [fft.invars[0].aval, fft.outvars[0].aval]
    real = [end for end in ends if not np.issubdtype(end.dtype, np.complexfloating)]
    return (2.5 * real[0].size if real else 5 * ends[0].size) * math.log2(
        math.prod(fft.params["fft_lengths"])
    )


def _by_xla(fft: JaxprEqn) -> float:
    alone = jax.jit(lambda x: fft.primitive.bind(x, **fft.params)).trace(
        fft.invars[0].aval
    )
    return alone.lower(lowering_platforms=("cpu",)).cost_analysis()["flops"]
