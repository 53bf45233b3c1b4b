"""A user's own solver that steps in time, as functions."""

import copy
import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array
from pydantic import Field, model_validator

from jaxbreak.core import plugins, shapes
from jaxbreak.core.docstrings import with_inherited_arguments
from jaxbreak.core.errors import InputError, SolverFailed, blame
from jaxbreak.core.layout import Layout
from jaxbreak.solvers import calls
from jaxbreak.solvers.callables import KEY, CallableProblem, JaxSolver
from jaxbreak.solvers.inputs import shapes_of
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Stepper
from jaxbreak.storage.tracing import trace
from jaxbreak.timing.throughput import Vmapped

_PARAMETERS = 2**31 - 1  # folded into a key; small numbers give the keys of `split`
_QUICK_VALUES = 2**16  # a larger state may take too long for a dry run


@with_inherited_arguments
class FunctionProblem(CallableProblem):
    """A time-dependent problem, given by functions that solve one trajectory.

    It also takes the arguments of `CallableProblem`, `OwnProblem` and `Problem`.

    Args:
        initial: `initial(key, fidelity)` returns the initial state as one array. It
            must sample the same function for a key at every fidelity.
        solver: `solver(state, fidelity)` returns `[frame, channel, *grid]`, frame 0
            included. The reference's output sets the stored grid.
        parameters: `parameters(key, fidelity)` returns a dict of numbers and fields,
            which is the solver's third argument. Its key differs from that of
            `initial`.
        controls: `controls(key, fidelity)` returns such a dict too, where each array
            has [a value for each interval](deploying.md#controls) between frames on its
            first axis. The solver gets them with the parameters.
        step: `step(frame, fidelity)` returns the next frame on that fidelity's grid.
            With it a hybrid corrects the solver in the loop, and without it afterwards.
        interval: The time between frames, for an export to state.
    """

    initial: plugins.Plugin
    parameters: plugins.Plugin = None
    controls: plugins.Plugin = None
    step: plugins.Plugin = None
    interval: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None

    @model_validator(mode="after")
    def _step_is_usable(self) -> Self:
        if self.step and (self._has_inputs or self.masked or not self.jit):
            raise InputError(
                "step: that needs a JAX solver without `parameters`, `controls` or a "
                "mask; leave it out, and a hybrid corrects the solver afterwards"
            )
        return self

    @property
    def draws(self) -> dict[str, Any]:
        more = {"parameters": self.parameters, "controls": self.controls}
        return {"initial": self.initial} | {
            name: draw for name, draw in more.items() if draw is not None
        }

    @property
    def _has_inputs(self) -> bool:
        return len(self.draws) > 1

    def frame_interval(self) -> float | None:
        return self.interval

    def drawing(self, fidelity: Any) -> Callable[[Any], Any]:
        """Draws `state`, `(state, parameters)` or `(state, (parameters, controls))`."""
        parts = {
            name: self._bound(calls.at_fidelity, draw, fidelity)
            for name, draw in self.draws.items()
        }
        if not self._has_inputs:
            return parts["initial"]
        inputs = parts.get("parameters")
        if self.controls:
            third = _another_key if self.jit else calls.a_third_seed
            both = inputs, parts["controls"], third
            inputs = self._bound(calls.parameters_and_controls, *both)
        another = _another_key if self.jit else calls.another_seed
        return self._bound(
            calls.state_and_parameters, parts["initial"], inputs, another
        )

    def solving(self, fidelity: Any) -> Callable[[Any], Any]:
        call = calls.with_parameters if self.parameters else calls.at_fidelity
        call = calls.with_controls if self.controls else call
        return self._bound(call, self.solver, fidelity)

    def inputs_of(self, case: Any) -> Mapping[str, Any]:
        if self.controls:
            return {**case[1][0], **case[1][1]}
        return case[1] if self.parameters else {}

    def check_case(self, case: Any) -> None:
        if self.controls:
            pair = map(shapes_of, case[1], ("parameters", "controls"))
            for name in set.intersection(*map(set, pair)):
                raise InputError(f"controls: {name} is one of the parameters too")
        shapes_of(self.inputs_of(case), "parameters")
        state = case[0] if self._has_inputs else case
        if self.jit and not isinstance(state, jax.ShapeDtypeStruct):
            raise InputError(
                "initial: should return one array; stack the fields of a state"
            )

    def try_out(self) -> None:
        """Check frame 0 at the coarsest fidelity whose state is the size of a frame."""
        if self.controls:
            self._require_causal()
        if not self.jit:
            return
        ladder = self.ladder()
        solvers = []
        for rung in (*ladder.paper, *ladder.listed, ladder.reference):
            with suppress(SolverFailed):  # its own job will say why
                solvers.append(JaxSolver(self, rung))
        for solver in sorted(solvers, key=lambda solver: solver.values):
            state = solver.case[0] if self._has_inputs else solver.case
            if state.size == math.prod(solver.solution.shape[1:]) <= _QUICK_VALUES:
                case = jax.device_get(solver.draw(KEY))
                with suppress(jax.errors.JaxRuntimeError):  # its own job will say why
                    solution = solver.apply(jax.tree.map(lambda x: x[None], case))[0]
                    self.check_start(solver, case, solution)
                return

    def _require_causal(self) -> None:
        """Refuse a solver whose earlier frames move with the last controls."""
        rung = (self.ladder().paper or [self.ladder().reference])[-1]
        draw, solve = self.drawing(rung.fidelity), self.solving(rung.fidelity)
        solve = eqx.filter_jit(solve) if self.jit else solve
        try:
            case, other = (draw(jax.random.key(i) if self.jit else i) for i in (0, 1))
            state, (parameters, controls) = copy.deepcopy(case)
            changed = {
                name: np.concatenate([values[:-1], other[1][1][name][-1:]])
                for name, values in controls.items()
            }
            usual = np.array(solve(case))
            moved = usual - solve((state, (parameters, changed)))
        except Exception:
            return  # its own job will say why
        if _norm(moved[:-1]) > 0.1 * _norm(moved[-1]) > 1e-5 * _norm(usual[-1]):
            raise InputError(
                f"solver (seen at fidelity {rung.name}): the last controls move "
                "earlier frames; value k should act from frame k to frame k + 1"
            )

    def check_start(self, solver: JaxSolver, case: Any, solution: np.ndarray) -> None:
        """Refuse a solver whose output leaves out the initial state.

        Exponax's `rollout` and `lax.scan` do so by default. But a state may be in other
        variables than a frame, so the solver is refused only if, started from its own
        first frame, it returns its second.
        """
        state, (first, second) = case[0] if self._has_inputs else case, solution[:2]
        is_spectrum = np.iscomplexobj(state) and not solver.is_complex
        if state.size != first.size or is_spectrum:
            return
        tolerance = 0.1 * _norm(second - first) + 1e-5 * _norm(first)
        if not _norm(first - state.reshape(first.shape)) > tolerance:
            return
        restart = first.reshape(state.shape).astype(state.dtype)
        case = (restart, case[1]) if self._has_inputs else restart
        again = solver.apply(jax.tree.map(lambda x: np.asarray(x)[None], case))[0, 0]
        seen_at = f"seen at fidelity {solver.rung.name}"
        complaint = f"solver ({seen_at}): frame 0 is not the initial state"
        remedy = "return that state as frame 0 (in Exponax, `include_init=True`)"
        if _norm(again - second) < tolerance < _norm(again - first):
            raise InputError(f"{complaint} but the frame after it; {remedy}")
        warnings.warn(f"{complaint}; unless that is meant, {remedy}", stacklevel=1)

    def restartable(self, rung: Rung, frames: int) -> Stepper | None:
        if self.step is None:
            return None
        solver = JaxSolver(self, rung)
        if solver.is_complex and len(self.layout.channels) > solver.solution.shape[1]:
            raise InputError(
                "step: that needs a real field; leave it out, and a hybrid corrects "
                "the solver afterwards"
            )
        shape = solver.solution.shape[1:]
        frame = jax.ShapeDtypeStruct(shape, np.float32)
        step = eqx.Partial(calls.at_fidelity, self.step, rung.fidelity)
        with blame(f"step at fidelity {rung.name}"):
            returned = eqx.filter_eval_shape(step, frame).shape
        if returned != shape:
            raise InputError(
                f"step: returns shape {returned} at fidelity {rung.name}, not a frame, "
                f"(channel, *grid) = {shape}"
            )
        _require_one_frame(step, solver)
        advance = Vmapped(eqx.Partial(_repeated, step, frames))
        return Stepper(advance, shape[1:], trace(step, frame).digest)

    def _layout_of(self, case: Any, solution: shapes.Shape) -> Layout:
        if not 3 <= len(solution) <= 5 or solution[0] < 2:
            raise InputError(
                f"solver: returns shape {solution}, not (frame, channel, *grid) with "
                "frame 0 and more; one that does not step in time is a SteadyProblem"
            )
        frames, count, *grid = solution
        if not self.channels:
            remedy = "or name the `channels`"
            shapes.require_channels_first(solution[1:], "solver", remedy)
        known = shapes_of(self.inputs_of(case), "parameters")
        controls = case[1][1] if self.controls else ()
        return Layout(
            frames - 1,
            shapes.named(count, self.channels),
            tuple(grid),
            inputs=shapes.with_controls(tuple(grid), frames - 1, known, controls),
        )


def _require_one_frame(step: Callable[[Array], Array], solver: JaxSolver) -> None:
    """Refuse a `step` that does not lead from the solver's frame 0 to its frame 1.

    The tolerance is wide, since a restarted multistep scheme differs a little.
    """
    first, second = eqx.filter_jit(lambda: solver.solve(solver.draw(KEY))[:2])()
    miss = _norm(eqx.filter_jit(step)(first) - second)
    if miss > 0.25 * _norm(second - first) + 1e-5 * _norm(first):
        raise InputError(
            f"step: at fidelity {solver.rung.name} it does not lead from the "
            "solver's frame 0 to its frame 1; it should advance by one frame"
        )


def _norm(values: Any) -> float:
    """The L² norm, in float64 so that squares cannot overflow. NaN counts as 0."""
    return float(
        np.sqrt(np.nansum(np.square(np.abs(np.asarray(values)), dtype=np.float64)))
    )


def _another_key(key: Array) -> Array:
    return jax.random.fold_in(key, _PARAMETERS)


def _repeated(step: Any, count: int, frame: Array) -> Array:
    return jax.lax.scan(lambda u, _: (step(u), None), frame, length=count)[0]
