"""What a learned solver adds to its rung: a closure, recovery, and a bound."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxbreak.solvers.spectral.arrays import Fields, Modes, State
from jaxbreak.solvers.spectral.dense import Dense
from jaxbreak.solvers.spectral.equations import Equation
from jaxbreak.solvers.spectral.rollout import Basis
from jaxbreak.solvers.spectral.schemes import Nonlinear, Scheme


class _WithOtherTerm(Scheme):
    """A scheme that steps a changed nonlinear term."""

    scheme: Scheme

    @abstractmethod
    def term(self, nonlinear: Nonlinear, u: Modes) -> Modes: ...

    @property
    def starting_steps(self) -> int:  # type: ignore[override]
        return self.scheme.starting_steps

    def start(self, nonlinear: Nonlinear, u: Modes) -> State:
        return self.scheme.start(partial(self.term, nonlinear), u)

    def step(self, nonlinear: Nonlinear, state: State) -> State:
        return self.scheme.step(partial(self.term, nonlinear), state)


class Closed(_WithOtherTerm):
    """A spectral eddy viscosity, which grows with the resolved gradients.

    Attributes:
        viscosity: The rate of damping of each mode, per unit of those gradients.
        sizes: The weight of each mode in them.
        axes: Those of the modes.
    """

    viscosity: Array
    sizes: Array
    axes: tuple[int, ...]

    def term(self, nonlinear: Nonlinear, u: Modes) -> Modes:
        slopes = self.sizes * u
        squares = (slopes * slopes.conj()).real.sum(self.axes, keepdims=True)
        return nonlinear(u) - self.viscosity * jnp.sqrt(squares + 1e-12) * u


class Bounded(_WithOtherTerm):
    """Keeps an unstable scheme finite in training, so that it has a gradient.

    The backward pass evaluates the term again. That is as fast as storing its parts,
    and takes less memory and less compiling.
    """

    limit: Array

    def term(self, nonlinear: Nonlinear, u: Modes) -> Modes:
        return jax.checkpoint(partial(self._bounded, nonlinear), prevent_cse=False)(u)

    def _bounded(self, nonlinear: Nonlinear, u: Modes) -> Modes:
        def clipped(x: Array) -> Array:
            return jnp.clip(x, -self.limit, self.limit)

        if jnp.iscomplexobj(u):
            return nonlinear(jax.lax.complex(clipped(u.real), clipped(u.imag)))
        return nonlinear(clipped(u))


class Recovering(Basis):
    """Fills in the dropped modes of each snapshot from the nonlinear term there.

    Fast modes follow their forcing, as in the post-processed Galerkin method of
    García-Archilla, Novo and Titi. Here the gain of each is learned.
    """

    basis: Dense
    finer: Equation
    gains: Array

    def transform(self, states: Fields) -> tuple[Modes, Modes]:
        return self.basis.transform(states)

    def nonlinear(self, active: Modes) -> Modes:
        return self.basis.nonlinear(active)

    def snapshot(self, active: Modes) -> Modes:
        return self.basis.snapshot(active)

    def fields(self, snapshots: Modes, initial: Modes, times: slice) -> Fields:
        basis = self.basis
        assert basis.growth is not None
        if times.start == 0:
            return basis.fields(snapshots, initial, times)
        is_alike = initial.shape[-1] == snapshots.shape[-1]
        passive = basis.growth[times] * (
            initial if is_alike else initial.swapaxes(1, -1)
        )
        u = basis.fit(snapshots, basis.delivered) + passive
        u = u + self.gains[: len(u)] * jax.vmap(lambda snapshot: self.finer(snapshot))(
            u
        )
        return replace(basis, growth=None).fields(u, initial, times)
