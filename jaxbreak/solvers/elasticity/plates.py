"""The family of plates: how one is drawn, meshed and solved."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from jaxbreak.solvers.elasticity import solver
from jaxbreak.solvers.elasticity.elements import interpolated
from jaxbreak.solvers.elasticity.material import von_mises
from jaxbreak.solvers.elasticity.mesh import Batch, Elements, Morph
from jaxbreak.solvers.elasticity.rungs import Fidelity

RADIUS, SHAPE, STRAIN = "radius", "shape", "strain"


class Plates(NamedTuple):
    """Plates whose radius and strain are uniform in these ranges.

    The void's radius at angle θ is `radius` (1 + Σ (aₖ cos kθ + bₖ sin kθ)), for k from
    2 to `modes`. The input `shape` holds aₖ and bₖ, uniform within ±`roughness`/k².
    """

    radius: tuple[float, float]
    strain: tuple[float, float]
    modes: int
    roughness: float

    @property
    def amplitudes(self) -> np.ndarray:
        return self.roughness / np.arange(2, self.modes + 1).repeat(2) ** 2

    def draw(self, seed: int) -> dict[str, Any]:
        random = np.random.default_rng(seed)
        return {
            RADIUS: random.uniform(*self.radius),
            STRAIN: random.uniform(*self.strain),
            SHAPE: random.uniform(-self.amplitudes, self.amplitudes),
        }

    def morph(self, elements: Elements) -> Morph:
        return Morph(elements.turns(), elements.depths(), self.modes)

    def solve(self, fidelity: Fidelity) -> "Solve":
        middle = sum(self.radius) / 2, sum(self.strain) / 2
        prepared = solver.prepared(fidelity.elements, self.modes, *middle)
        tolerance = np.array(fidelity.tolerance, np.float32)
        return Solve(solver.in_float32(prepared), fidelity.steps, tolerance)


class Solve(eqx.Module):
    """A rung, from a batch of inputs to the stress at its nodes.

    The tolerance is an array, so that all tolerances share one compilation.
    """

    solver: solver.Solver
    steps: int
    tolerance: np.ndarray

    def __call__(self, inputs: dict[str, Batch]) -> Float[Array, "sample 3 depth turn"]:
        stress = self.solver(void(inputs), inputs[STRAIN], self.steps, self.tolerance)
        return stress.transpose(3, 0, 1, 2)


def void(inputs: dict[str, Batch]) -> Batch:
    """The Fourier coefficients of each sample's void."""
    radius = inputs[RADIUS][None]
    return radius.__array_namespace__().concat([radius, radius * inputs[SHAPE].T])


def field(stress: np.ndarray, own: Elements, other: Elements) -> np.ndarray:
    """The von Mises stress `[sample, node]` on another mesh, ring by ring."""
    components = interpolated(stress, own, other).swapaxes(0, 1)
    return von_mises(*components).reshape(len(stress), -1)
