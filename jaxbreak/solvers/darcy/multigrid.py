"""−∇·(a∇u) = f on the unit square with u = 0 on its edge, by finite volumes.

Conjugate gradients are preconditioned by a multigrid V-cycle. The coarsest grid is
solved by sine transforms, as if `a` were constant. Where `a` varies little, that alone
preconditions well on any grid.
"""

from functools import cache
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Field: TypeAlias = Float[Array, "x y"]

_COARSEST = 8  # cells along an edge
_DAMPING = 0.8  # of Jacobi's smoother
_MOST_ITERATIONS = 200


class Faces(NamedTuple):
    """The operator: the transmissibilities of the faces across each axis."""

    x: Float[Array, "x+1 y"]
    y: Float[Array, "x y+1"]

    @classmethod
    def of(cls, permeability: Field) -> "Faces":
        """Take the harmonic mean of the permeabilities on both sides of each face.

        At the boundary, only the half cell between centre and wall resists the flow.
        """
        resistance = jnp.pad(0.5 / permeability, 1)
        return cls(
            1 / (resistance[:-1, 1:-1] + resistance[1:, 1:-1]),
            1 / (resistance[1:-1, :-1] + resistance[1:-1, 1:]),
        )

    @property
    def diagonal(self) -> Field:
        return self.x[:-1] + self.x[1:] + self.y[:, :-1] + self.y[:, 1:]

    def outflow(self, pressure: Field) -> Field:
        around = jnp.pad(pressure, 1)
        inflow = self.x[:-1] * around[:-2, 1:-1] + self.x[1:] * around[2:, 1:-1]
        inflow += self.y[:, :-1] * around[1:-1, :-2] + self.y[:, 1:] * around[1:-1, 2:]
        return self.diagonal * pressure - inflow

    def coarser(self) -> "Faces":
        x, y = self.x[::2], self.y[:, ::2]
        return Faces((x[:, ::2] + x[:, 1::2]) / 2, (y[::2] + y[1::2]) / 2)


def can_coarsen(cells: int) -> bool:
    return cells > _COARSEST and cells % 2 == 0


def solve(
    permeability: Field,
    source: Field | float,
    tolerance: float | Array,
    multigrid: bool,
) -> Field:
    """The pressure at the cells' centres.

    Its gradient is implicit: one more solve, of the adjoint, to the same tolerance.

    Args:
        tolerance: Iteration ends with the first update whose energy norm is at most
            this fraction of the solution's. So 1 allows a single iteration.
    """
    levels, cells = [Faces.of(permeability)], len(permeability)
    while multigrid and can_coarsen(cells >> (len(levels) - 1)):
        levels.append(levels[-1].coarser())
    return jax.lax.custom_linear_solve(
        levels[0].outflow,
        jnp.zeros_like(permeability) + source / cells**2,
        lambda _, inflow: _conjugate_gradients(levels, inflow, tolerance),
        symmetric=True,
    )


def _conjugate_gradients(
    levels: list[Faces], inflow: Field, tolerance: float | Array
) -> Field:
    def iterate(state: _State) -> _State:
        smoothed = _v_cycle(levels, state.residual)
        product = jnp.sum(state.residual * smoothed)
        direction = smoothed + product / state.product * state.direction
        outflow = levels[0].outflow(direction)
        step = jnp.where(product == 0, 0, product / jnp.sum(direction * outflow))
        return _State(
            pressure=state.pressure + step * direction,
            residual=state.residual - step * outflow,
            direction=direction,
            product=product,
            gain=step * product,
            energy=state.energy + step * product,
            iterations=state.iterations + 1,
        )

    def goes_on(state: _State) -> Array:
        is_changing = state.gain > tolerance**2 * state.energy
        return jnp.logical_and(is_changing, state.iterations < _MOST_ITERATIONS)

    zero = jnp.zeros_like(inflow)
    start = _State(zero, inflow, zero, 1.0, 1.0, 0.0, 0)
    return jax.lax.while_loop(goes_on, iterate, start).pressure


class _State(NamedTuple):
    """The state of the conjugate gradient iteration.

    `gain` is the last update's squared energy norm, and `energy` is the sum of those of
    all updates.
    """

    pressure: Field
    residual: Field
    direction: Field
    product: Array | float
    gain: Array | float
    energy: Array | float
    iterations: Array | int


def _v_cycle(levels: list[Faces], residual: Field) -> Field:
    faces, *coarser = levels
    cells = len(residual)
    if not coarser:
        waves, eigenvalues = _sines(cells)
        spectrum = waves @ residual @ waves.T / (eigenvalues * faces.x[1:-1].mean())
        return waves.T @ spectrum @ waves
    weights = _DAMPING / faces.diagonal
    guess = weights * residual
    left = (residual - faces.outflow(guess)).reshape(cells // 2, 2, cells // 2, 2)
    correction = _v_cycle(coarser, left.sum(axis=(1, 3)))
    guess += correction.repeat(2, axis=0).repeat(2, axis=1)
    return guess + weights * (residual - faces.outflow(guess))


@cache
def _sines(cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvectors along an axis, as rows, and the eigenvalues, for a = 1."""
    angles = np.pi * np.arange(1, cells + 1) / cells
    waves = np.sin(np.outer(angles, np.arange(cells) + 0.5))
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    along = 2 - 2 * np.cos(angles)
    return waves.astype(np.float32), np.add.outer(along, along).astype(np.float32)
