"""The family of plates: how one is drawn, meshed and solved."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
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

    @property
    def ranges(self) -> Float[np.ndarray, "2 input"]:
        """The least and the greatest of each number that makes a plate."""
        shape = np.outer([-1, 1], self.amplitudes)
        return np.column_stack([self.radius, shape, self.strain]).astype(np.float32)

    @property
    def average(self) -> dict[str, np.ndarray]:
        return named(self.ranges.mean(axis=0))

    def sampler(self) -> Callable[[Array], Array]:
        """A function from a key's words to the numbers of one plate."""
        return eqx.Partial(_uniform, self.ranges)

    def mesher(self, elements: Elements) -> "NodePositions":
        morph = Morph(elements.turns(), elements.depths(), self.modes)
        edge = morph(np.zeros((2 * self.modes - 1, 1)))
        waves = morph(np.eye(2 * self.modes - 1)) - edge
        return NodePositions(
            *(
                x.transpose(3, 1, 0, 2)
                .reshape(-1, 2 * elements.nodes)
                .astype(np.float32)
                for x in (edge, waves)
            )
        )

    def solve(self, fidelity: Fidelity) -> "Solve":
        middle = sum(self.radius) / 2, sum(self.strain) / 2
        prepared = solver.prepared(fidelity.elements, self.modes, *middle)
        steps, tolerance = (np.array(x, np.float32) for x in fidelity[-2:])
        return Solve(solver.in_float32(prepared), steps, tolerance)


class NodePositions(eqx.Module):
    """A `Morph` as one product, from a batch of inputs to the nodes, ring by ring."""

    edge: np.ndarray
    waves: np.ndarray

    def __call__(self, inputs: dict[str, Batch]) -> Float[Array, "sample 2 node"]:
        nodes = self.edge + void(inputs).T @ self.waves
        return nodes.reshape(len(nodes), 2, -1)


class Solve(eqx.Module):
    """A rung, from a batch of inputs to the stress at its nodes.

    The steps and the tolerance are arrays, so that all share one compilation.
    """

    solver: solver.Solver
    steps: np.ndarray
    tolerance: np.ndarray

    def __call__(self, inputs: dict[str, Batch]) -> Float[Array, "sample 3 depth turn"]:
        stress = self.solver(void(inputs), inputs[STRAIN], self.steps, self.tolerance)
        return stress.transpose(3, 0, 1, 2)


def named(numbers: np.ndarray) -> dict[str, np.ndarray]:
    """The inputs, from their numbers on the last axis."""
    return {
        RADIUS: numbers[..., 0],
        SHAPE: numbers[..., 1:-1],
        STRAIN: numbers[..., -1],
    }


def void(inputs: dict[str, Batch]) -> Batch:
    """The Fourier coefficients of each sample's void."""
    radius = inputs[RADIUS][None]
    return radius.__array_namespace__().concat([radius, radius * inputs[SHAPE].T])


def field(stress: np.ndarray, own: Elements, other: Elements) -> np.ndarray:
    """The von Mises stress `[sample, node]` on another mesh, ring by ring."""
    components = interpolated(stress, own, other).swapaxes(0, 1)
    return von_mises(*components).reshape(len(stress), -1)


def _uniform(ranges: Array, words: Array) -> Array:
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    return jax.random.uniform(key, ranges.shape[1:], np.float32, *ranges)
