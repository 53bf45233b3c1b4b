"""The paper's Table 1: floating-point operations per second of both sides."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, START, Scale
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.spectral.problem import SpectralProblem
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates.autoregressive import Autoregressive
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.timing import throughput
from jaxbreak.training import trainer


class Workload(NamedTuple):
    workload: str
    unit: str
    flop: float
    seconds: float


def workloads(scale: Scale, training_s: float) -> list[Workload]:
    """FFNO and the reference solver on Navier-Stokes, each timed by the protocol."""
    problem = problems.resolve("navier_stokes", scale, {})
    assert isinstance(problem, SpectralProblem)
    layout, reference = problem.layout, problem.ladder().reference
    starts = problem.sampler()(seeds(0, "train", range(2)))
    data = InMemory(problem.method(reference)({START: starts}))
    spec = models.resolve("ffno", scale, layout, {}, {})
    trained = trainer.train(spec.build(0), spec.recipe, data, training_s)
    surrogate, size = trained.surrogate, spec.recipe.batch_size
    wrapper, weights = surrogate.wrapper, surrogate.weights
    assert isinstance(wrapper, Autoregressive)
    batch = wrapper.example_batch(size)

    # XLA counts the body of a loop once, so each body is counted alone and multiplied
    # by its trips.
    @jax.grad
    def gradient(params: Any, batch: Any) -> jax.Array:
        return surrogate.replace(params=params).loss(batch)[0]

    step = count(gradient, weights.params, batch)
    window = batch.arrays[FIELDS][:, :-1]
    context = wrapper.context(weights, batch.arrays)
    arguments = wrapper, weights, window, context, jax.random.key(0)
    frame = count(type(wrapper).step, *arguments) / size
    stepper = problem.stepper_at(reference.fidelity)
    time_step = count(type(stepper).step_fourier, stepper, jnp.fft.rfft2(starts[0]))
    time_steps = layout.frames * reference.fidelity.steps
    inputs = problem.task().inputs(data, slice(0, len(data)))
    inference_s = SurrogateMethod(surrogate).time(inputs).seconds
    # The path whose operations were counted.
    by_fft = throughput.cost(problem.rollouts(reference.fidelity)[0], starts)
    return [
        Workload("FFNO training", "step", step, trained.seconds / trained.steps),
        Workload("FFNO inference", "trajectory", frame * layout.frames, inference_s),
        Workload(
            "Spectral solver", "trajectory", time_step * time_steps, by_fft.seconds
        ),
    ]


def count(function: Callable[..., Any], *args: Any) -> float:
    """XLA's count of the operations of one call, with the usual count for FFTs.

    That is 5 n log₂ n for a complex FFT of n points, and half of it for a real one. XLA
    multiplies the logarithms of the axes instead, which overstates a 2D FFT tenfold.
    """
    arrays, rest = eqx.partition(args, eqx.is_array)
    traced = jax.jit(lambda arrays: function(*eqx.combine(arrays, rest))).trace(arrays)
    total = traced.lower(lowering_platforms=("cpu",)).cost_analysis()["flops"]
    for equation in throughput.equations(traced.jaxpr.jaxpr):
        if equation.primitive.name in ("scan", "while"):
            raise ValueError("XLA would count this function's loop as one trip")
        if equation.primitive.name == "fft":
            total += _conventional(equation) - _by_xla(equation)
    return float(total)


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
