"""A user's JAX solver, as a function of its inputs by name.

In a forward solve, each rung draws its inputs on its own grid from a random key. An
inversion has no key for the unknown, so it needs a rule that restricts a field from the
reference's grid to the rung's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, PyTree

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FRAMES, Arrays
from jaxbreak.solvers import placement, regridding
from jaxbreak.solvers.callables import JaxSolver
from jaxbreak.solvers.problem import key_data, seeds
from jaxbreak.timing.throughput import Batched, Vmapped, apply

_DRAWS = 8  # the number of samples on which a restriction is chosen
# A restriction may miss a rung's own draws by this fraction of the draws' spread, plus
# this multiple of what the rung's grid cannot resolve.
_MISFIT = 0.1
_ALIASING = 1.5


def named(solver: JaxSolver, cases: PyTree) -> dict[str, Any]:
    """A batch of the solver's inputs by name, with the initial state as `FRAMES`."""
    inputs = dict(solver.problem.inputs_of(cases))
    if solver.problem.layout.is_steady:
        return inputs
    state = cases[0] if isinstance(cases, tuple) else cases
    is_frame = state[0].size == np.prod(shape := _frame_shape(solver))
    return inputs | {FRAMES: state.reshape(-1, 1, *shape) if is_frame else state}


def function(solver: JaxSolver) -> Batched:
    state = None
    if not solver.problem.layout.is_steady:
        state = solver.case[0] if isinstance(solver.case, tuple) else solver.case
    shapes = state and state.shape, _frame_shape(solver)
    return eqx.Partial(_solved, solver.function, *shapes)


def known(solver: JaxSolver, unknown: str, inputs: Arrays) -> Arrays:
    drawn = named(solver, solver.arguments(inputs))
    return {name: values for name, values in drawn.items() if name != unknown}


def restriction(solver: JaxSolver, unknown: str) -> Callable[[np.ndarray], np.ndarray]:
    """Find the map that brings the unknown from the reference's grid to this rung's.

    It is the interpolation rule that best turns the reference's draws into the rung's,
    for the same keys. If no rule comes close, the rung is refused.
    """
    problem, keys = solver.problem, key_data(seeds(0, "train", range(_DRAWS)))
    fine, coarse = (
        named(one, apply(Vmapped(one.draw), keys, one.values))[unknown]
        for one in (JaxSolver(problem, problem.ladder().reference), solver)
    )
    if fine.shape == coarse.shape:
        _require_fit(solver, fine, fine - coarse, unresolved=0)
        return np.asarray
    ndim = len(problem.layout.grid)
    if (
        not problem.layout.has_grid(unknown)
        or fine.shape[:-ndim] != coarse.shape[:-ndim]
    ):
        raise InputError(
            f"unknown: at fidelity {solver.rung.name} it has shape {coarse.shape[1:]}, "
            f"which is not the reference's {fine.shape[1:]} on another grid"
        )
    grid = coarse.shape[-ndim:]
    rules = placement.between(fine, coarse, ndim)
    restricted, stored = regridding.regridded(fine, grid, rules), fine.shape[-ndim:]
    back = placement.between(restricted, fine, ndim)
    unresolved = _rms(regridding.regridded(restricted, stored, back) - fine)
    _require_fit(solver, fine, restricted - coarse, unresolved)
    return partial(regridding.regridded, grid=grid, rules=rules)


def prolonged(solver: JaxSolver, frames: np.ndarray) -> np.ndarray:
    """Interpolate solved frames to the stored grid, as the forward problem does.

    The user's `upsample` expects a frame 0 too, so the first frame stands in for it.
    """
    first = int(not solver.problem.layout.is_steady)
    whole = np.concatenate([frames[:, :first], frames], axis=1)
    solutions = whole.reshape(-1, *solver.solution.shape)
    stored = [solver.problem.on_stored_grid(one, solver.rung) for one in solutions]
    return np.stack(stored)[:, first:]


def require_plain(solver: JaxSolver, unknown: str) -> None:
    """Refuse complex solutions, and an unknown initial state that is not a frame."""
    if solver.is_complex:
        raise InputError(
            "the solver returns complex numbers; for an inversion, return the real and "
            "imaginary parts as channels"
        )
    state = solver.case[0] if isinstance(solver.case, tuple) else solver.case
    if unknown == FRAMES and (
        state.size != np.prod(_frame_shape(solver)) or state.dtype.kind != "f"
    ):
        raise InputError(
            f"unknown: at fidelity {solver.rung.name}, `initial` returns {state.dtype} "
            f"of shape {state.shape}, which is not a frame; to recover the initial "
            "state, let the solver start from its frame 0"
        )


def _require_fit(
    solver: JaxSolver, fine: np.ndarray, misfit: np.ndarray, unresolved: float
) -> None:
    if _rms(misfit) > _MISFIT * _rms(fine - fine.mean(axis=0)) + _ALIASING * unresolved:
        raise InputError(
            f"unknown: at fidelity {solver.rung.name}, the same key gives other values "
            "than the reference's on that grid, so this rung would invert for another "
            "quantity; draw the same one at every fidelity, and scale it by a cell's "
            "size or a time step inside the solver"
        )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))


def _frame_shape(solver: JaxSolver) -> tuple[int, ...]:
    layout = solver.problem.layout
    if layout.is_quantity:
        return layout.frame_shape
    return len(layout.channels), *solver.solution.shape[-len(layout.grid) :]


def _solved(
    solver: Batched,
    state_shape: tuple[int, ...] | None,
    frame_shape: tuple[int, ...],
    inputs: dict[str, Array],
) -> Array:
    if state_shape is None:
        return solver(inputs).reshape(-1, 1, *frame_shape)
    states = inputs[FRAMES].reshape(-1, *state_shape)
    parameters = {name: x for name, x in inputs.items() if name != FRAMES}
    frames = solver((states, parameters) if parameters else states)
    return frames.reshape(len(states), -1, *frame_shape)[:, 1:]
