"""A solve: from initial states, through snapshots in a spectral basis, to frames."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbreak.solvers.interpolation import interpolated, spline_weights
from jaxbreak.solvers.spectral.arrays import (
    Fields,
    Modes,
    Module,
    State,
    scan_on_host,
    scan_while_finite,
)
from jaxbreak.solvers.spectral.schemes import Scheme

Scan: TypeAlias = Callable[..., tuple[State, Any]]


class Basis(Module):
    """A discretisation in space, which runs on NumPy's arrays as well as on JAX's.

    Only the active modes, which dealiasing keeps, take time steps. The others neither
    enter nor feel the nonlinear term, so they are their initial values times exp(L t).
    """

    #: The most time steps between two calls of `cleaned`, if it is needed.
    burst: ClassVar[int | None] = None

    @abstractmethod
    def transform(self, states: Fields) -> tuple[Modes, Modes]:
        """The active modes of initial states, and all the modes that frames need."""

    @abstractmethod
    def nonlinear(self, active: Modes) -> Modes: ...

    @abstractmethod
    def snapshot(self, active: Modes) -> Modes:
        """What is kept of the active modes to make frames from."""

    @abstractmethod
    def fields(self, snapshots: Modes, initial: Modes, times: slice) -> Fields:
        """Snapshots as fields on the grid that is delivered.

        Args:
            snapshots: Stacked along a new first axis.
            initial: The second result of `transform`.
            times: Which snapshots these are, where number 0 is the initial state.
        """

    def cleaned(self, active: Modes) -> Modes:
        """Remove rounding errors of a kind that would grow unchecked."""
        return active


class Rollout(Module):
    """Frames 1 to `frames` of a batch of trajectories, from their initial states.

    The solution stays in the basis, and only snapshots return to the grid. Unless they
    are the frames themselves, a spline through them gives the frames. Every loop has a
    fixed length, so a rollout can be differentiated in reverse mode.

    Attributes:
        stride: The time steps from one snapshot to the next.
        opening: Another scheme and its number of steps, used up to the first snapshot.
        interpolation: The weights of the snapshots in each frame, if not a spline's.
        products: XLA's algorithm for the matrix products, if not true float32.
    """

    basis: Basis
    scheme: Scheme
    stride: int
    snapshots: int
    frames: int
    opening: tuple[Scheme, int] | None = None
    interpolation: Float[Array, "frame node"] | None = None
    products: str | None = None

    def __call__(
        self, states: Float[Array, "trajectory channel *grid"]
    ) -> Float[Array, "trajectory frame channel *delivered"]:
        with self._precision():
            return self._solve(jnp.asarray(states), jax.lax.scan)

    @np.errstate(over="ignore", invalid="ignore")
    def on_host(self, states: np.ndarray) -> np.ndarray:
        """Solve by loops in Python, which stop as soon as any trajectory diverges."""
        return self._solve(states, scan_on_host)

    def until_diverged(self, states: Array) -> Array:
        """Solve in JAX, but take no more steps once all trajectories have diverged."""
        with self._precision():
            return self._solve(jnp.asarray(states), scan_while_finite)

    def first_snapshots(self, states: Array, count: int) -> Array:
        """Only the first few snapshots, with no frames between them."""
        with self._precision():
            active, initial = self.basis.transform(states)
            snapshots = replace(self, snapshots=count)._snapshots(active, jax.lax.scan)
            return self.basis.fields(snapshots, initial, slice(1, 1 + count))

    def _precision(self) -> AbstractContextManager[Any]:
        if self.products is None:
            return nullcontext()
        return jax.default_matmul_precision(self.products)

    def _solve(self, states: Fields, scan: Scan) -> Fields:
        basis = self.basis
        active, initial = basis.transform(states)
        later = basis.fields(self._snapshots(active, scan), initial, slice(1, None))
        if self.snapshots == self.frames:
            return later

        first = states[:, None]
        if first.shape[-1] != later.shape[-1]:
            first = basis.fields(basis.snapshot(active)[None], initial, slice(0, 1))
        if self.interpolation is not None:
            return interpolated(first, later, self.interpolation)
        return interpolated(first, later, spline_weights(self.snapshots, self.frames))

    def _snapshots(self, u: Modes, scan: Scan) -> Modes:
        basis, scheme, stride = self.basis, self.scheme, self.stride
        parts = []
        if self.opening:
            (u,) = self._advanced((u,), *self.opening, scan)
            parts.append(basis.snapshot(u)[None])
        state = scheme.start(basis.nonlinear, u)
        if scheme.starting_steps and len(parts) < self.snapshots:
            state = self._advanced(state, scheme, stride - scheme.starting_steps, scan)
            parts.append(basis.snapshot(state[0])[None])

        def next_snapshot(state: State, _: None) -> tuple[State, Modes]:
            state = self._advanced(state, scheme, stride, scan)
            return state, basis.snapshot(state[0])

        if remaining := self.snapshots - len(parts):
            parts.append(scan(next_snapshot, state, length=remaining)[1])
        return parts[0].__array_namespace__().concat(parts)

    def _advanced(self, state: State, scheme: Scheme, steps: int, scan: Scan) -> State:
        if steps == 0:
            return state
        longest = min(steps, self.basis.burst or steps)
        length = next(n for n in range(longest, 0, -1) if steps % n == 0)

        def step(state: State, _: None) -> tuple[State, None]:
            return scheme.step(self.basis.nonlinear, state), None

        def burst(state: State, _: None) -> tuple[State, None]:
            u, *memory = scan(step, state, length=length)[0]
            return (self.basis.cleaned(u), *memory), None

        return scan(burst, state, length=steps // length)[0]


@np.errstate(over="ignore", invalid="ignore")
def linear_growth(linear: np.ndarray, horizon: float, snapshots: int) -> np.ndarray:
    """Return exp(L t) at time 0 and at each snapshot, along a new first axis."""
    times = np.linspace(0, horizon, snapshots + 1, dtype=np.float32)
    return np.exp(np.multiply.outer(times, linear))
