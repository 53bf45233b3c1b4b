"""Gray-Scott by Strang splitting, which keeps both species on the grid.

Diffusion is exact and takes one matrix product for each axis, so a step needs two
thirds of the products that one pseudo-spectral evaluation of the reaction does.
"""

import numpy as np

from jaxbreak.solvers.spectral.arrays import Fields, Modes, State, single
from jaxbreak.solvers.spectral.dense import FEWEST_LANES
from jaxbreak.solvers.spectral.equations import Parameters, squared_wavenumbers
from jaxbreak.solvers.spectral.fourier import resample
from jaxbreak.solvers.spectral.rollout import Basis
from jaxbreak.solvers.spectral.schemes import Nonlinear, Scheme
from jaxbreak.solvers.spectral.waves import Waves, along


class OnGrid(Basis):
    """The grid values of u and v, each shaped `[group, *grid, lane]` as in `Dense`.

    Attributes:
        coarsening: The matrix that resamples one axis to the output grid.
    """

    feed: float
    kill: float
    coarsening: np.ndarray

    def __init__(self, given: Parameters, points: int, delivered: int) -> None:
        self.feed, self.kill = given["feed_rate"], given["kill_rate"]
        identity = np.eye(points, dtype=np.float32)
        self.coarsening = np.ascontiguousarray(resample(identity, 1, delivered).T)

    def transform(self, states: Fields) -> tuple[Modes, None]:
        values = states.swapaxes(0, 1)[..., None]
        has_lanes = len(states) >= FEWEST_LANES
        return tuple(values.swapaxes(1, -1) if has_lanes else values), None

    def nonlinear(self, active: Modes) -> Modes:
        u, v = active
        reacted = u * v * v
        return self.feed * (1 - u) - reacted, reacted - (self.feed + self.kill) * v

    def snapshot(self, active: Modes) -> Modes:
        delivered, points = self.coarsening.shape
        if delivered < points:
            active = [_on_every_axis(self.coarsening, species) for species in active]
        return active[0].__array_namespace__().stack(list(active))

    def fields(self, snapshots: Modes, initial: None, times: slice) -> Fields:
        trajectories = -1 if snapshots.shape[-1] > 1 else 3
        return snapshots[None].swapaxes(0, trajectories)[:, :, :, 0, ..., 0]


class Strang(Scheme):
    """Exact diffusion between two half steps of reaction, by the midpoint rule.

    Attributes:
        diffusion: For each species, the matrix of a diffusion step along one axis.
    """

    diffusion: list[np.ndarray]
    dt: float

    def __init__(
        self, given: Parameters, points: int, extent: float, dt: float
    ) -> None:
        waves = Waves(1, points, points, extent)
        k2 = squared_wavenumbers(1, points, extent).ravel()
        decays = [np.exp(-dt * given[f"diffusivity_{i}"] * k2) for i in (1, 2)]
        self.diffusion = [single(waves.heights * d @ waves.weights) for d in decays]
        self.dt = float(dt)

    def step(self, nonlinear: Nonlinear, state: State) -> State:
        def reacted(species: Modes) -> Modes:
            midway = moved(species, self.dt / 4, nonlinear(species))
            return moved(species, self.dt / 2, nonlinear(midway))

        diffused = tuple(map(_on_every_axis, self.diffusion, reacted(state[0])))
        return (reacted(diffused),)


def moved(species: Modes, dt: float, slopes: Modes) -> Modes:
    return tuple(one + dt * slope for one, slope in zip(species, slopes, strict=True))


def _on_every_axis(matrix: np.ndarray, values: Modes) -> Modes:
    for axis in range(-2, -values.ndim, -1):
        values = along(axis, matrix, values)
    return values
