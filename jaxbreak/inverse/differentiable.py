"""A common form for solvers and surrogates, which `jax.grad` can differentiate."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from jaxbreak.core.errors import InputError, cause
from jaxbreak.core.layout import FRAMES, START, Arrays
from jaxbreak.inverse import own
from jaxbreak.solvers import regridding
from jaxbreak.solvers.callables import CallableProblem, JaxSolver
from jaxbreak.solvers.darcy.problem import PERMEABILITY, Darcy, interpolated
from jaxbreak.solvers.darcy.rungs import for_inversion
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem
from jaxbreak.solvers.spectral.fourier import resample
from jaxbreak.solvers.spectral.problem import SpectralProblem
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.timing.throughput import Batched


class Differentiable(NamedTuple):
    """A solver or surrogate on its own grid. Only `function` is timed.

    Attributes:
        function: Maps a batch of inputs, by name, to the frames that it solves for.
        known: Maps a task's inputs to those of `function`, except for the unknown.
        restrict: A linear map of a batch of unknowns, from the stored grid.
        prolong: A linear map of the frames of `function`, to the stored grid.
        values: The size of the state that one sample works on.
    """

    function: Batched
    known: Callable[[Arrays], Arrays]
    restrict: Callable[[np.ndarray], np.ndarray]
    prolong: Callable[[np.ndarray], np.ndarray]
    values: int


def of_rung(problem: Problem, rung: Rung, unknown: str) -> Differentiable:
    """A rung in differentiable form, for a problem that `require_solver` accepts."""
    layout, method = problem.layout, problem.method(rung)
    if isinstance(method, JaxSolver):
        return Differentiable(
            own.function(method),
            partial(own.known, method, unknown),
            own.restriction(method, unknown),
            partial(own.prolonged, method),
            method.values,
        )
    solver: Any = method
    if isinstance(problem, Darcy):
        function = eqx.Partial(_from_permeability, solver.function)
        grid, rule = (rung.fidelity.cells,) * 2, regridding.by_cell_means
        restrict = partial(regridding.regridded, grid=grid, rules=rule)
        prolong = partial(interpolated, cells=problem.cells)
    else:
        function = eqx.Partial(_from_frame, solver.function)
        restrict = partial(resample, ndim=len(layout.grid), points=rung.fidelity.grid)
        prolong = partial(resample, ndim=len(layout.grid), points=layout.grid[0])
    return Differentiable(function, lambda _: {}, restrict, prolong, solver.values)


def adjoint_variants(problem: Problem, rung: Rung) -> list[Rung]:
    """The rungs to try in an inversion, given one that is good at the forward task."""
    return for_inversion(rung) if isinstance(problem, Darcy) else [rung]


def of_surrogate(method: SurrogateMethod, unknown: str) -> Differentiable:
    wrapper = method.wrapper
    names = [name for name in wrapper.input_names if name != unknown]

    def known(inputs: Arrays) -> Arrays:
        given = {name: np.asarray(inputs[name], np.float32) for name in names}
        return wrapper.restricted(given) if given else {}

    return Differentiable(
        method.function,
        known,
        lambda values: wrapper.restricted({unknown: values})[unknown],
        lambda frames: wrapper.prolonged(frames, {}),
        method.values,
    )


def draws(problem: Problem, starts: np.ndarray, unknown: str) -> np.ndarray:
    """The true unknown of the samples with these starts, without solving the PDE."""
    if unknown != FRAMES:
        return problem.sampler().inputs(starts)[unknown]
    layout = problem.layout
    if isinstance(problem, SpectralProblem):
        return resample(starts, len(layout.grid), layout.grid[0])[:, None]
    reference: Any = problem.method(problem.ladder().reference)
    return own.named(reference, reference.arguments({START: starts}))[FRAMES]


def require_solver(problem: Problem, unknown: str) -> None:
    """Refuse a problem whose solver has no gradient. Nothing is computed."""
    if isinstance(problem, Darcy | SpectralProblem):
        return
    if not (isinstance(problem, CallableProblem) and problem.jit):
        raise InputError(
            "an inversion needs the solver's gradients, which a program, a data file, "
            "plain Python or a `deliver` function does not give; write the solver in "
            "JAX, or leave out `inverse`"
        )
    ladder = problem.ladder()
    for rung in (ladder.reference, *ladder.paper, *ladder.listed):
        solver = JaxSolver(problem, rung)
        own.require_plain(solver, unknown)
        case = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), solver.case)
        culprit = f"the solver at fidelity {rung.name}"
        _require_gradient(
            own.function(solver), own.named(solver, case), unknown, culprit
        )


def require_restrictions(problem: Problem, unknown: str) -> None:
    """Refuse a user's rung whose unknown is not the reference's on its own grid."""
    if isinstance(problem, CallableProblem):
        ladder = problem.ladder()
        for rung in (*ladder.paper, *ladder.listed):
            own.restriction(JaxSolver(problem, rung), unknown)


def _require_gradient(
    function: Batched, inputs: dict[str, Any], unknown: str, culprit: str
) -> None:
    def total(value: Array, others: dict[str, Array]) -> Array:
        return function(others | {unknown: value}).sum()

    try:
        jax.eval_shape(jax.grad(total), inputs[unknown], inputs)
    except Exception as error:
        raise InputError(
            f"jax.grad does not go through {culprit} ({cause(error)}); give its loops "
            "a fixed length, or an adjoint by jax.lax.custom_linear_solve, Lineax, "
            "Optimistix or Diffrax"
        ) from error


def _from_permeability(solver: Batched, inputs: dict[str, Array]) -> Array:
    return solver(inputs[PERMEABILITY])[:, None, None]


def _from_frame(solver: Batched, inputs: dict[str, Array]) -> Array:
    return solver(inputs[FRAMES][:, 0])
