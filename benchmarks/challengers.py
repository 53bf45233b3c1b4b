"""Solvers that the search for a periodic ladder leaves out, for `challenge.py`.

Each is built for the grid, time step and snapshots of a rung. Most replace one part of
the ladder's own rollout, so that they lose nothing to it in the transforms.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxbreak.solvers.spectral import equations, schemes
from jaxbreak.solvers.spectral.arrays import Modes, State, single
from jaxbreak.solvers.spectral.equations import Equation, squared_wavenumbers
from jaxbreak.solvers.spectral.fidelity import Fidelity
from jaxbreak.solvers.spectral.paths import Paths
from jaxbreak.solvers.spectral.rollout import Rollout
from jaxbreak.solvers.spectral.schemes import Nonlinear, Scheme
from jaxbreak.solvers.spectral.splitting import OnGrid, moved


class Challenger(NamedTuple):
    """A way to build solvers.

    Attributes:
        like: The scheme of the ladder whose steps cost about as much, with its order.
        share: Of that scheme's work, which this is expected to take.
    """

    build: Callable[[Paths, Fidelity], Rollout]
    like: tuple[str, int]
    share: float = 1
    equation: type = Equation


class TwoStep(Scheme):
    """The next solution as a sum of the last two, and of their nonlinear terms.

    Attributes:
        first: The weights of the first step, which is exponential Euler.
    """

    first: tuple[Modes, Modes]
    weights: tuple[Modes, ...]

    starting_steps: ClassVar[int] = 1

    def start(self, nonlinear: Nonlinear, u: Modes) -> State:
        term = nonlinear(u)
        earlier = self.weights[2] * u + self.weights[3] * term
        return self.first[0] * u + self.first[1] * term, earlier

    def step(self, nonlinear: Nonlinear, state: State) -> State:
        (u, earlier), (a, b, c, d) = state, self.weights
        term = nonlinear(u)
        return a * u + b * term + earlier, c * u + d * term


class FiniteDifferences(Scheme):
    """Euler's scheme with the five-point Laplacian.

    Attributes:
        rates: Each species' diffusivity over the squared spacing.
    """

    rates: list[float]
    dt: float

    def step(self, nonlinear: Nonlinear, state: State) -> State:
        species, slopes = state[0], []
        roll = species[0].__array_namespace__().roll
        for one, rate, reaction in zip(
            species, self.rates, nonlinear(species), strict=True
        ):
            around = sum(roll(one, by, axis) for by in (-1, 1) for axis in (1, 2))
            slopes.append(rate * (around - 4 * one) + reaction)
        return (moved(species, self.dt, slopes),)


def _own(paths: Paths, fidelity: Fidelity) -> tuple[Any, np.ndarray]:
    """The ladder's rollout, and the squared wavenumbers of its active modes."""
    size = 2 * fidelity.modes + 1
    k2 = squared_wavenumbers(paths.delivery.ndim, size, paths.extent)
    return paths.by_matrices(fidelity), k2


def _in_two_steps(paths: Paths, fidelity: Fidelity, is_bdf: bool) -> Rollout:
    (rollout, k2), dt = _own(paths, fidelity), paths.delivery.dt(fidelity)
    z = dt * rollout.basis.equation.linear(paths.parameters, k2)
    if is_bdf:
        weights = [w / (3 - 2 * z) for w in (4, 4 * dt, -1, -2 * dt)]
    else:
        weights = [w / (1 - z / 2) for w in (1 + z / 2, 1.5 * dt, 0, -dt / 2)]
    euler = single(np.exp(z)), single(dt * schemes.phi_functions(z, 1)[0])
    return replace(rollout, scheme=TwoStep(euler, tuple(map(single, weights))))


def _by_differences(paths: Paths, fidelity: Fidelity) -> Rollout:
    given, points = paths.parameters, fidelity.points
    rates = [given[f"diffusivity_{i}"] * (points / paths.extent) ** 2 for i in (1, 2)]
    rollout, dt = _own(paths, fidelity)[0], paths.delivery.dt(fidelity)
    shorter = FiniteDifferences(rates, dt / fidelity.grading)
    return replace(
        rollout,
        basis=OnGrid(given, points, paths.delivery.points(fidelity)),
        scheme=FiniteDifferences(rates, dt),
        opening=rollout.opening and (shorter, rollout.opening[1]),
    )


_EULER = ("rk", 1)
CHALLENGERS = {
    "BDF2": Challenger(partial(_in_two_steps, is_bdf=True), _EULER),
    "Crank-Nicolson": Challenger(partial(_in_two_steps, is_bdf=False), _EULER),
    "Finite differences": Challenger(_by_differences, _EULER, 0.5, equations.GrayScott),
}
