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
from jaxbreak.solvers.spectral.arrays import Fields, Modes, State, single
from jaxbreak.solvers.spectral.equations import Equation, squared_wavenumbers
from jaxbreak.solvers.spectral.fidelity import Fidelity
from jaxbreak.solvers.spectral.fourier import resample
from jaxbreak.solvers.spectral.paths import Paths
from jaxbreak.solvers.spectral.rollout import Basis, Rollout
from jaxbreak.solvers.spectral.schemes import Nonlinear, Scheme
from jaxbreak.solvers.spectral.waves import Waves, along


class Challenger(NamedTuple):
    """A way to build solvers.

    Attributes:
        like: The scheme of the ladder whose steps cost about as much, with its order.
        share: Of that scheme's work, which this is expected to take.
    """

    build: Callable[[Paths, Fidelity], Rollout]
    like: tuple[str, int]
    share: float = 1
    equation: type[Equation] = Equation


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


class OnGrid(Basis):
    """Gray-Scott's u and v on the grid, as `[group, x, y, lane]`."""

    feed: float
    kill: float
    coarsening: np.ndarray

    def transform(self, states: Fields) -> tuple[Modes, None]:
        values = states.swapaxes(0, 1)[..., None]
        return tuple(values.swapaxes(1, -1) if len(states) >= 16 else values), None

    def nonlinear(self, active: Modes) -> Modes:
        u, v = active
        reacted = u * v * v
        return self.feed * (1 - u) - reacted, reacted - (self.feed + self.kill) * v

    def snapshot(self, active: Modes) -> Modes:
        if len(self.coarsening) < active[0].shape[1]:
            active = [_on_both_axes(self.coarsening, one) for one in active]
        return active[0].__array_namespace__().stack(list(active))

    def fields(self, snapshots: Modes, initial: None, times: slice) -> Fields:
        trajectories = -1 if snapshots.shape[-1] > 1 else 3
        return snapshots[None].swapaxes(0, trajectories)[:, :, :, 0, ..., 0]


class Strang(Scheme):
    """Exact diffusion between two half steps of reaction, by the midpoint rule."""

    diffusion: list[np.ndarray]
    dt: float

    def step(self, nonlinear: Nonlinear, state: State) -> State:
        def reacted(species: Modes) -> Modes:
            midway = _moved(species, self.dt / 4, nonlinear(species))
            return _moved(species, self.dt / 2, nonlinear(midway))

        diffused = tuple(map(_on_both_axes, self.diffusion, reacted(state[0])))
        return (reacted(diffused),)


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
        return (_moved(species, self.dt, slopes),)


def _moved(species: Modes, dt: float, slopes: Modes) -> Modes:
    return tuple(one + dt * slope for one, slope in zip(species, slopes, strict=True))


def _on_both_axes(matrix: np.ndarray, values: Modes) -> Modes:
    return along(-3, matrix, along(-2, matrix, values))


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


def _on_grid(paths: Paths, fidelity: Fidelity, is_split: bool) -> Rollout:
    given, points, extent = paths.parameters, fidelity.points, paths.extent
    diffusivities = given["diffusivity_1"], given["diffusivity_2"]
    waves, k2 = Waves(1, points, points, extent), squared_wavenumbers(1, points, extent)

    def scheme(dt: float) -> Scheme:
        if not is_split:
            return FiniteDifferences(
                [d * (points / extent) ** 2 for d in diffusivities], dt
            )
        decays = [np.exp(-dt * d * k2.ravel()) for d in diffusivities]
        return Strang([single(waves.heights * e @ waves.weights) for e in decays], dt)

    identity = np.eye(points, dtype=np.float32)
    coarsening = resample(identity, 1, paths.delivery.points(fidelity)).T.copy()
    basis = OnGrid(given["feed_rate"], given["kill_rate"], coarsening)
    rollout, dt = _own(paths, fidelity)[0], paths.delivery.dt(fidelity)
    opening = rollout.opening and (scheme(dt / fidelity.grading), rollout.opening[1])
    return replace(rollout, basis=basis, scheme=scheme(dt), opening=opening)


_EULER = ("rk", 1)
CHALLENGERS = {
    "BDF2": Challenger(partial(_in_two_steps, is_bdf=True), _EULER),
    "Crank-Nicolson": Challenger(partial(_in_two_steps, is_bdf=False), _EULER),
    "Strang splitting": Challenger(
        partial(_on_grid, is_split=True), _EULER, 1, equations.GrayScott
    ),
    "Finite differences": Challenger(
        partial(_on_grid, is_split=False), _EULER, 0.5, equations.GrayScott
    ),
}
