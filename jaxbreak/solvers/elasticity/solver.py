"""The plate's equilibrium, by a quasi-Newton method with a line search.

All voids share one factorised tangent and one first guess: those of the average plate.
Each update is conjugate to the last, so few are needed, and none assembles a matrix.
The same code runs on JAX, to be timed, and on NumPy, to be screened without compiling.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np

from jaxbreak.solvers.elasticity.elements import Quadrature, Recovery
from jaxbreak.solvers.elasticity.material import YOUNG, Gradient, Sheet
from jaxbreak.solvers.elasticity.mesh import Batch, Elements, Morph
from jaxbreak.solvers.elasticity.substructures import StiffnessInverse, tangent
from jaxbreak.solvers.spectral.arrays import Module

State = TypeVar("State", bound=tuple[Any, ...])

_MOST_UPDATES = 300  # in one load step; a sample that needs more has failed
_MORE_STEPS, _MOST_STEPS = 4, 16  # multiples of the load steps, after a failure
_TEMPLATE_TOLERANCE = 1e-3


class _Iterate(NamedTuple):
    moving: Batch
    updates: Any
    displacement: Batch
    gradient: Gradient
    direction: Batch
    correction: Batch  # the last that the shared tangent gave
    energy: Batch  # of that correction


class Solver(Module):
    """The solver on one mesh.

    Attributes:
        guess: The average plate's displacement, for each unit of strain.
    """

    morph: Morph
    quadrature: Quadrature
    recovery: Recovery
    inverse: StiffnessInverse
    guess: np.ndarray

    def __call__(self, void: Batch, strain: Batch, steps: Any, tolerance: Any) -> Batch:
        """The stress `[component, depth, turn, sample]`."""
        rest = self.nodes(void)
        moved = self.displacement(rest, strain, steps, tolerance)
        return self.recovery(rest, rest + moved)

    def nodes(self, void: Batch) -> Batch:
        return void.__array_namespace__().moveaxis(self.morph(void), 2, 0)

    def displacement(
        self, rest: Batch, strain: Batch, steps: Any, tolerance: Any
    ) -> Batch:
        """Solve in load steps. A sample that fails starts again with more of them."""
        xp = rest.__array_namespace__()
        sheet = Sheet.of(self.quadrature.gradient(rest), self.quadrature.weights)

        def attempt(state: tuple[Batch, Any]) -> tuple[Batch, Any]:
            known, count = state
            moved = self._in_steps(rest, sheet, strain, count, tolerance)
            return xp.where(xp.isnan(known), moved, known), _MORE_STEPS * count

        def goes_on(state: tuple[Batch, Any]) -> Any:
            known, count = state
            return xp.isnan(known[0, 0, 0, 0]).any() & (count <= _MOST_STEPS * steps)

        return _while(goes_on, attempt, (xp.full_like(rest, xp.nan), steps))[0]

    def _in_steps(
        self, rest: Batch, sheet: Sheet, strain: Batch, steps: Any, tolerance: Any
    ) -> Batch:
        """Raise the strain in equal steps, and extrapolate from each to the next.

        A step ends once an update's energy norm is `tolerance` of the solution's, or is
        lost in rounding.
        """
        rounding = 4 * np.finfo(rest.dtype).eps

        def load_step(state: tuple[Batch, Any]) -> tuple[Batch, Any]:
            per_strain, step = state
            applied = strain * step / steps
            enough = YOUNG * ((tolerance * applied) ** 2 + rounding**2)
            moved = self._equilibrium(rest, sheet, per_strain * applied, enough)
            return moved / applied, step + 1

        guess = rest.__array_namespace__().broadcast_to(self.guess, rest.shape)
        per_strain, _ = _while(lambda state: state[1] <= steps, load_step, (guess, 1))
        return per_strain * strain

    def _equilibrium(
        self, rest: Batch, sheet: Sheet, guess: Batch, enough: Batch
    ) -> Batch:
        xp = rest.__array_namespace__()

        def update(old: _Iterate) -> _Iterate:
            force = self.quadrature.integral(sheet.force(old.gradient))
            force = force.reshape(rest.shape)
            correction = self.inverse(force)
            energy = _total(force * correction)
            polak_ribiere = (energy - _total(force * old.correction)) / old.energy
            direction = xp.maximum(polak_ribiere, 0) * old.direction - correction
            change = self.quadrature.gradient(direction)
            curvature = _total(sheet.stiffness(old.gradient, change).inner(change))
            slope = _total(force * direction)
            length = xp.where(old.moving, -slope / curvature, 0)
            return _Iterate(
                old.moving & (xp.abs(length * slope) > enough),
                old.updates + 1,
                old.displacement + length * direction,
                old.gradient.plus(length, change),
                direction,
                correction,
                energy,
            )

        none, gradient = xp.zeros_like(guess), self.quadrature.gradient(rest + guess)
        moving, energy = xp.ones_like(enough, bool), xp.ones_like(enough)
        last = _while(
            lambda now: now.moving.any() & (now.updates < _MOST_UPDATES),
            update,
            _Iterate(moving, 0, guess, gradient, none, none, energy),
        )
        inverted = _total(xp.where(last.gradient.area > 0, 0, energy)) > 0
        return xp.where(last.moving | inverted, xp.nan, last.displacement)


@lru_cache(maxsize=8)
def prepared(elements: Elements, modes: int, radius: float, strain: float) -> Solver:
    """The solver, in float64, for plates near one with a round void and this strain."""
    turns = (elements.spaced(1)[:, None] + np.arange(elements.around)) / elements.around
    morph, quadrature = Morph(turns, elements.depths(), modes), Quadrature(elements)
    rest = np.moveaxis(morph(radius * np.eye(2 * modes - 1, 1)), 2, 0)
    sheet = Sheet.of(quadrature.gradient(rest), quadrature.weights)

    def inverse(moved: np.ndarray) -> StiffnessInverse:
        matrices = tangent(quadrature, sheet, quadrature.gradient(rest + moved))
        return StiffnessInverse(matrices, _free(rest[..., 0]))

    uniform = rest * np.array([((1 + strain) ** -0.5 - 1) / strain, 1])[:, None, None]
    parts = morph, quadrature, Recovery(elements)
    first = Solver(*parts, inverse(strain * uniform), uniform)
    moved = first.displacement(rest, np.array([strain]), 1, _TEMPLATE_TOLERANCE)
    return Solver(*parts, inverse(moved), moved / strain)


def in_float32(solver: Solver) -> Solver:
    arrays, rest = eqx.partition(solver, eqx.is_array)
    return eqx.combine(jax.tree.map(lambda x: x.astype(np.float32), arrays), rest)


def _free(nodes: np.ndarray) -> np.ndarray:
    """The grips fix y at the top and the bottom. One corner fixes x as well."""
    x, y = nodes[:, :, 0], nodes[:, :, 1]
    is_corner = np.isclose(x, 0.5) & np.isclose(y, -0.5)
    return ~np.stack([is_corner, np.isclose(np.abs(y), 0.5)], axis=2)


def _total(x: Batch) -> Batch:
    """Each sample's sum, as a product. XLA's own sum over leading axes is slow."""
    flat = x.reshape(-1, x.shape[-1])
    return np.ones(len(flat), x.dtype) @ flat


def _while(
    goes_on: Callable[[State], Any], update: Callable[[State], State], state: State
) -> State:
    if not isinstance(state[0], np.ndarray):
        return jax.lax.while_loop(goes_on, update, state)
    with np.errstate(all="ignore"):
        while goes_on(state):
            state = update(state)
    return state
