"""Exponential time differencing for ∂u/∂t = L u + N(u), where L is diagonal.

A step is plain arithmetic, so it runs on NumPy's arrays as well as on JAX's.

- `rk`: the Runge-Kutta schemes of Cox and Matthews, as Exponax has them: with only the
  real part of each weight.
- `crk`: the same with complex weights, which an odd-order linear term needs.
- `if`: the classical Runge-Kutta scheme under an integrating factor (Lawson).
- `ab`: Cox and Matthews' multistep schemes, of Adams-Bashforth type. They start with
  an `rk2` step, so their order is at most 3.
- `eab`: the same, started by an Euler step, which saves one evaluation of N.
- `pc`: an `ab` step of one order less predicts, and its evaluation of N both corrects
  this step and predicts the next.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import equinox as eqx
import jax
import numpy as np
from exponax import BaseStepper

from jaxbreak.solvers.spectral.arrays import (
    Modes,
    Module,
    State,
    single,
)
from jaxbreak.solvers.spectral.fidelity import MULTISTEP

Nonlinear: TypeAlias = Callable[[Modes], Modes]

_TAYLOR_RADIUS, _TAYLOR_TERMS = 0.1, 8


class Scheme(Module):
    """One time step of a fixed length."""

    #: How many time steps `start` takes.
    starting_steps: ClassVar[int] = 0

    def start(self, nonlinear: Nonlinear, u: Modes) -> State:
        return (u,)

    @abstractmethod
    def step(self, nonlinear: Nonlinear, state: State) -> State: ...


class OwnStep(Scheme):
    """A stepper's own `step_fourier`, whatever that does. It runs on JAX alone."""

    stepper: BaseStepper

    def step(self, nonlinear: Nonlinear, state: State) -> State:
        return (_step_fourier(self.stepper, state[0]),)


@eqx.filter_jit
def _step_fourier(stepper: BaseStepper, spectra: Modes) -> Modes:
    return jax.vmap(stepper.step_fourier)(spectra)


class RungeKutta(Scheme):
    """ETDRK1 to ETDRK4, which evaluate N as many times a step as their order."""

    order: int
    decay: Modes
    weights: tuple[Modes, ...]
    half_decay: Modes | None = None

    def step(self, nonlinear: Nonlinear, state: State) -> State:
        (u,) = state
        at_start, decayed = nonlinear(u), self.decay * u
        if self.order <= 2:
            euler = decayed + self.weights[0] * at_start
            if self.order == 1:
                return (euler,)
            return (euler + self.weights[1] * (nonlinear(euler) - at_start),)

        half, whole, first, middle, last = self.weights
        midpoint = self.half_decay * u + half * at_start
        at_middle = nonlinear(midpoint)
        if self.order == 3:
            end = decayed + whole * (2 * at_middle - at_start)
            at_middle = 2 * at_middle
        else:
            again = nonlinear(self.half_decay * u + half * at_middle)
            end = self.half_decay * midpoint + half * (2 * again - at_start)
            at_middle = at_middle + again
        at_end = nonlinear(end)
        return (decayed + first * at_start + middle * at_middle + last * at_end,)


class IntegratingFactor(Scheme):
    """RK4 on exp(−L t) u."""

    half_decay: Modes
    dt: Modes

    def step(self, nonlinear: Nonlinear, state: State) -> State:
        half, dt, midway = self.half_decay, self.dt, self.half_decay * state[0]
        at_start = half * nonlinear(state[0])
        at_middle = nonlinear(midway + dt / 2 * at_start)
        again = nonlinear(midway + dt / 2 * at_middle)
        at_end = nonlinear(half * (midway + dt * again))
        slopes = at_start + 2 * (at_middle + again)
        return (half * (midway + dt / 6 * slopes) + dt / 6 * at_end,)


class Multistep(Scheme):
    """A multistep scheme, which evaluates N once a step and keeps its differences.

    The first step is ETDRK2's, whose two evaluations also give the first backward
    difference. For `eab` it is ETDRK1's, which is accurate enough for order 2.

    Attributes:
        weights: One for each backward difference, from the zeroth.
        kind: One of `fidelity.MULTISTEP`.
    """

    decay: Modes
    weights: tuple[Modes, ...]
    kind: str

    starting_steps: ClassVar[int] = 1

    def start(self, nonlinear: Nonlinear, u: Modes) -> State:
        at_start = nonlinear(u)
        euler = self.decay * u + self.weights[0] * at_start
        if self.kind == "eab":
            return euler, at_start
        at_end = nonlinear(euler)
        change = at_end - at_start
        differences = (at_end if self.kind == "pc" else at_start, change, 0 * change)
        return euler + self.weights[1] * change, *differences[: len(self.weights) - 1]

    def step(self, nonlinear: Nonlinear, state: State) -> State:
        u, *differences = state
        if self.kind == "pc":
            predicted = self._extrapolated(u, differences)
            differences = _updated(differences, nonlinear(predicted))
            u = predicted + self.weights[-1] * differences[-1]
        else:
            differences = _updated(differences, nonlinear(u))
            u = self._extrapolated(u, differences)
        return u, *differences[:-1]

    def _extrapolated(self, u: Modes, differences: list[Modes]) -> Modes:
        terms = zip(self.weights, differences, strict=False)
        return sum((weight * term for weight, term in terms), self.decay * u)


def _updated(differences: list[Modes], newest: Modes) -> list[Modes]:
    """The backward differences one step later, which reach one order higher."""
    updated = [newest]
    for older in differences:
        updated.append(updated[-1] - older)
    return updated


# A growing mode may overflow in a long step, and the rung then diverges.
@np.errstate(over="ignore", invalid="ignore")
def build(kind: str, order: int, linear: np.ndarray, dt: float) -> Scheme:
    """A scheme whose weights are computed in double precision, and then rounded.

    Args:
        kind: A key of `fidelity.ORDERS`.
        linear: The diagonal of L, shaped to broadcast against the solution.
    """
    z = dt * linear.astype(np.result_type(linear, np.float64))
    decay, half_decay = single(np.exp(z)), single(np.exp(z / 2))
    if kind == "if":
        return IntegratingFactor(half_decay, single(np.array(dt)))

    def rounded(*weights: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(single(dt * (w.real if kind == "rk" else w)) for w in weights)

    phi1, phi2, phi3, phi4 = phi_functions(z, 4)
    if kind in MULTISTEP:
        weights = phi1, phi2, phi3 + phi2 / 2, phi4 + phi3 + phi2 / 3
        return Multistep(decay, rounded(*weights[:order]), kind)
    if order <= 2:
        return RungeKutta(order, decay, rounded(phi1, phi2)[:order])
    half = phi_functions(z / 2, 1)[0] / 2
    quadrature = phi1 - 3 * phi2 + 4 * phi3, 2 * phi2 - 4 * phi3, 4 * phi3 - phi2
    return RungeKutta(order, decay, rounded(half, phi1, *quadrature), half_decay)


def phi_functions(z: np.ndarray, count: int) -> list[np.ndarray]:
    """Return φ₁(z) to φ_count(z), where φₖ(z) = Σ zʲ / (j + k)!."""
    is_small = np.abs(z) < _TAYLOR_RADIUS  # where the recurrence cancels
    small, divisor = z[is_small], np.where(is_small, 1, z)
    functions = [np.exp(z)]
    for k in range(1, count + 1):
        phi = (functions[-1] - 1 / math.factorial(k - 1)) / divisor
        series = [1 / math.factorial(j + k) for j in range(_TAYLOR_TERMS)]
        phi[is_small] = np.polyval(series[::-1], small)
        functions.append(phi)
    return functions[1:]
