"""A direct solver for one stiffness matrix, whose every step is a matrix product."""

import numpy as np

from jaxbreak.solvers.elasticity.elements import Quadrature
from jaxbreak.solvers.elasticity.material import Gradient, Sheet
from jaxbreak.solvers.elasticity.mesh import Batch
from jaxbreak.solvers.spectral.arrays import Module


def tangent(quadrature: Quadrature, sheet: Sheet, now: Gradient) -> np.ndarray:
    """The stiffness matrix of each column, for a batch of one sample."""
    units = [sheet.stiffness(now, Gradient(*unit)) for unit in np.eye(4)]
    moduli = np.reshape(units, (2, 2, 2, 2, *now.xr.shape[:2]))
    d = quadrature.derivatives
    forces = np.einsum("aibjqc,bqm->ciaqmj", moduli, d, order="C")
    columns, size = len(forces), 2 * d.shape[-1]
    matrices = d.reshape(-1, d.shape[-1]).T @ forces.reshape(columns, 2, -1, size)
    return matrices.swapaxes(1, 2).reshape(columns, size, size)


class StiffnessInverse(Module):
    """The inverse of a stiffness matrix, with each column's inner nodes condensed.

    Args:
        matrices: The stiffness of each column.
        free: For each `[ray, depth, axis, column]`, whether it may move.
    """

    condense: np.ndarray
    shared: np.ndarray
    expand: np.ndarray

    def __init__(self, matrices: np.ndarray, free: np.ndarray) -> None:
        columns, ray = len(matrices), free[0, ..., 0].size
        free = free.reshape(-1, columns).T
        matrices = matrices * free[:, None] * free[..., None]
        inner, outer = np.s_[ray:-ray], np.r_[:ray, -ray:0]
        interior = _inverse(matrices[:, inner, inner], free[:, inner])
        self.condense = -matrices[:, outer, inner] @ interior
        self.expand = np.concatenate([interior, self.condense.mT], axis=-1)

        rows = (ray * np.arange(columns)[:, None] + np.arange(2 * ray)) % (
            columns * ray
        )
        schur = np.zeros((columns * ray,) * 2)
        parts = matrices[:, outer] + self.condense @ matrices[:, inner]
        np.add.at(schur, (rows[..., None], rows[:, None]), parts[..., outer])
        self.shared = _inverse(schur, free[:, :ray].ravel())

    def __call__(self, forces: Batch) -> Batch:
        """The displacements under each column's share of the forces."""
        xp = forces.__array_namespace__()
        (columns, samples), ray = forces.shape[-2:], self.condense.shape[1] // 2
        own = xp.moveaxis(forces.reshape(-1, columns, samples), 0, 1)
        inner = own[:, ray:-ray]
        passed = self.condense @ inner
        on_rays = own[:, :ray] + passed[:, :ray]
        on_rays += xp.roll(own[:, -ray:] + passed[:, ray:], 1, axis=0)
        first = (self.shared @ on_rays.reshape(-1, samples)).reshape(on_rays.shape)
        last = xp.roll(first, -1, axis=0)
        between = self.expand @ xp.concat([inner, first, last], axis=1)
        moved = xp.concat([first, between, last], axis=1)
        return xp.moveaxis(moved, 0, 1).reshape(forces.shape)


def _inverse(matrices: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Invert on the free unknowns. The others' rows and columns are, and stay, zero."""
    fixed = ~free[..., None] * np.eye(free.shape[-1])
    return np.linalg.inv(matrices + fixed) - fixed
