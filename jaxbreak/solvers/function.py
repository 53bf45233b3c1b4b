"""A user's own solver, written in JAX."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array
from pydantic import model_validator

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, SolverFailed, blame
from jaxbreak.core.layout import (
    FIELDS,
    START,
    Arrays,
    Layout,
    channel_names,
    require_channels_first,
)
from jaxbreak.core.measurement import Timing
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.own import OwnProblem
from jaxbreak.solvers.problem import Sampler, Stepper, key_data
from jaxbreak.storage.identity import Identity, digest, plain_part, with_contents
from jaxbreak.storage.tracing import trace
from jaxbreak.timing import throughput
from jaxbreak.timing.compiled import Compiled
from jaxbreak.timing.throughput import Vmapped

_KEY = np.zeros(2, np.uint32)


class FunctionProblem(OwnProblem):
    """A problem solved by two JAX functions of one trajectory.

    jaxbreak batches, shards and times them. See `OwnProblem` for the other arguments.

    Args:
        initial: `initial(key, fidelity)` returns the initial state as one array. It
            must sample the same function for a key at every fidelity.
        solver: `solver(state, fidelity)` returns `[frame, channel, *grid]`, frame 0
            included. The reference's output sets the stored grid.
        channels: Their names.
        step: `step(frame, fidelity)` returns the next frame on that fidelity's grid.
            With it a hybrid corrects the solver in the loop, and without it afterwards.
    """

    initial: plugins.Plugin
    solver: plugins.Plugin
    channels: tuple[str, ...] | None = None
    step: plugins.Plugin = None

    @model_validator(mode="after")
    def _every_listed_rung_fits(self) -> Self:
        if not 3 <= len(self._shape) <= 5 or self._shape[0] < 2:
            raise InputError(
                f"solver: returns shape {self._shape}, not (frame, channel, *grid) "
                "with frame 0 and more"
            )
        if not self.channels:
            require_channels_first(self._shape[1:], "solver", "or name the `channels`")
        if self.channels and len(self.channels) != self._shape[1]:
            raise InputError(
                f"channels: give {self._shape[1]} names, one for each channel of the "
                "solver"
            )
        ladder = self.ladder()
        for rung in filter(None, [*ladder.paper, *ladder.listed, ladder.finer]):
            _FunctionSolver(self, rung).upsampled_noise()
        return self

    @property
    def layout(self) -> Layout:
        frames, channels, *grid = self._shape
        names = self.channels or channel_names(channels)
        return Layout(
            frames - 1, names, tuple(grid), self.boundary, symmetries=self.symmetries
        )

    def sampler(self) -> Sampler:
        return _Keys(_FunctionSolver(self, self.ladder().reference))

    def method(self, rung: Rung) -> Compiled:
        """A setting from `ranges` that the solver refuses is a rung that failed."""
        try:
            solver = _FunctionSolver(self, rung)
            solver.upsampled_noise()
        except InputError as error:
            raise SolverFailed(str(error)) from error
        return solver

    def restartable(self, rung: Rung, frames: int) -> Stepper | None:
        if self.step is None:
            return None
        solver = _FunctionSolver(self, rung)
        shape = solver.trajectory.shape[1:]
        frame = jax.ShapeDtypeStruct(shape, np.float32)
        step = eqx.Partial(_at_fidelity, self.step, rung.fidelity)
        with blame(f"step at fidelity {rung.name}"):
            returned = eqx.filter_eval_shape(step, frame).shape
        if returned != shape:
            raise InputError(
                f"step: returns shape {returned} at fidelity {rung.name}, not a frame, "
                f"(channel, *grid) = {shape}"
            )
        solver.require_same(step)
        advance = Vmapped(eqx.Partial(_repeated, step, frames))
        return Stepper(advance, shape[1:], trace(step, frame).digest)

    def identity(self, rung: Rung) -> Identity:
        try:
            solver = _FunctionSolver(self, rung)
            upsampled = solver.upsampled_noise()
        except InputError:
            return Identity(digest("refused", plain_part(rung.fidelity)), opaque=False)
        drawing, solving = trace(solver.draw, _KEY), trace(solver.solve, solver.state)
        # A callback may hold the fidelity where no trace shows it.
        opaque = drawing.opaque or solving.opaque
        hidden = with_contents(plain_part(rung.fidelity)) if opaque else None
        return Identity(
            digest(drawing.digest, solving.digest, upsampled, hidden), opaque
        )

    def _solver_name(self) -> str:
        return plugins.name_of(self.solver)

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return _FunctionSolver(self, self.ladder().reference).trajectory.shape


class _FunctionSolver(Compiled):
    """The user's functions at one fidelity. Making it only traces them."""

    def __init__(self, problem: FunctionProblem, rung: Rung) -> None:
        self._problem, self._rung = problem, rung
        self.draw = eqx.Partial(_from_key_data, problem.initial, rung.fidelity)
        self.solve = eqx.Partial(_at_fidelity, problem.solver, rung.fidelity)
        with blame(f"initial at fidelity {rung.name}"):
            self.state = eqx.filter_eval_shape(self.draw, _KEY)
        if not isinstance(self.state, jax.ShapeDtypeStruct):
            raise InputError(
                "initial: should return one array; stack the fields of a state"
            )
        with blame(f"solver at fidelity {rung.name}"):
            self.trajectory = eqx.filter_eval_shape(self.solve, self.state)
        if not isinstance(self.trajectory, jax.ShapeDtypeStruct):
            raise InputError("solver: should return one array, (frame, channel, *grid)")
        self.function, self.values = Vmapped(self.solve), self.state.size

    @cached_property
    def adaptive(self) -> bool:
        return throughput.is_adaptive(self.solve, self.state)

    def arguments(self, inputs: Arrays) -> np.ndarray:
        return throughput.apply(Vmapped(self.draw), inputs[START], self.values)

    def __call__(self, inputs: Arrays) -> Arrays:
        results = self.apply(arguments := self.arguments(inputs))
        self._require_frame_0(arguments[0], results[0])
        stored = [self._problem.on_stored_grid(one, self._rung) for one in results]
        return {FIELDS: np.stack(stored)}

    def upsampled_noise(self) -> np.ndarray | None:
        """What `upsample`, which cannot be traced, does at this rung, if anything."""
        if self.trajectory.shape == self._problem.layout.shape:
            return None
        noise = np.random.default_rng(0).random(self.trajectory.shape, np.float32)
        with blame(f"upsample at fidelity {self._rung.name}"):
            return self._problem.on_stored_grid(noise, self._rung)

    def require_same(self, step: Callable[[Array], Array]) -> None:
        """Roughly, since a restarted multistep scheme differs a little."""
        first, second = eqx.filter_jit(lambda: self.solve(self.draw(_KEY))[:2])()
        miss = np.linalg.norm(eqx.filter_jit(step)(first) - second)
        if miss > 0.25 * np.linalg.norm(second - first) + 1e-5 * np.linalg.norm(first):
            raise InputError(
                f"step: at fidelity {self._rung.name} it does not lead from the "
                "solver's frame 0 to its frame 1; it should advance by one frame"
            )

    def _require_frame_0(self, state: np.ndarray, trajectory: np.ndarray) -> None:
        """Exponax's `rollout` and `lax.scan` leave the initial state out by default.

        A state may be in other variables than a frame. So the solver is refused only
        if, started from its own first frame, it returns its second.
        """
        first, second = trajectory[:2]
        if state.size != first.size or np.iscomplexobj(state):
            return
        tolerance = 0.1 * np.linalg.norm(second - first) + 1e-5 * np.linalg.norm(first)
        if not np.linalg.norm(first - state.reshape(first.shape)) > tolerance:
            return
        restart = first.reshape(1, *state.shape).astype(state.dtype)
        again = self.apply(restart)[0, 0]
        complaint = (
            f"solver: at fidelity {self._rung.name}, frame 0 is not the initial state"
        )
        remedy = "return that state as frame 0 (in Exponax, `include_init=True`)"
        if np.linalg.norm(again - second) < tolerance < np.linalg.norm(again - first):
            raise InputError(f"{complaint} but the frame after it; {remedy}")
        warnings.warn(f"{complaint}; unless that is meant, {remedy}", stacklevel=1)


class _Keys(Sampler):
    """A start is a random key, from which each rung draws the state on its own grid."""

    def __init__(self, reference: _FunctionSolver) -> None:
        self._reference = reference

    def __call__(self, seeds: np.ndarray) -> np.ndarray:
        return key_data(seeds)

    def time(self, seeds: np.ndarray) -> Timing:
        draw, values = self._reference.draw, self._reference.values
        adaptive = throughput.is_adaptive(draw, _KEY)
        return throughput.cost(Vmapped(draw), key_data(seeds), values, adaptive)


def _from_key_data(initial: Any, fidelity: Any, words: Array) -> Array:
    return initial(jax.random.wrap_key_data(words, impl="threefry2x32"), fidelity)


def _repeated(step: Any, count: int, frame: Array) -> Array:
    return jax.lax.scan(lambda u, _: (step(u), None), frame, length=count)[0]


def _at_fidelity(solver: Any, fidelity: Any, state: Array) -> Array:
    return solver(state, fidelity)
