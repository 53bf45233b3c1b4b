"""Derivatives on the plate's mesh: at quadrature points, and at nodes.

A column is the elements between two rays, from the void to the edge. Each holds its own
copy of the nodes on those rays, so one matrix differentiates all columns, and nothing
is gathered or scattered. Vectors at nodes are `[ray, depth, axis, column, sample]`.
"""

import numpy as np
from numpy.polynomial import legendre
from scipy.interpolate import make_interp_spline

from jaxbreak.solvers.elasticity.material import Gradient, free_edge_stress, stress
from jaxbreak.solvers.elasticity.mesh import SIDES, Batch, Elements
from jaxbreak.solvers.spectral.arrays import Module


class Quadrature(Module):
    """Gauss's rule in a column, with one more point each way than the order."""

    derivatives: np.ndarray
    weights: np.ndarray

    def __init__(self, elements: Elements) -> None:
        order, across = elements.order, elements.across
        points, weights = legendre.leggauss(order + 1)
        values, slopes = (
            _spline(elements.spaced(1), order, (1 + points) / 2, n) for n in (0, 1)
        )
        nodes = np.eye(across * order + 1)
        own = np.stack([nodes[i * order :][: order + 1] for i in range(across)])
        self.derivatives = np.stack(
            [
                np.kron(values, np.concatenate(slopes @ own)),
                np.kron(slopes, np.concatenate(values @ own)),
            ]
        )
        self.weights = np.kron(weights, np.tile(weights, across))[:, None, None] / 4

    def gradient(self, vectors: Batch) -> Gradient:
        """The derivatives `[point, column, sample]`."""
        _, points, nodes = self.derivatives.shape
        flat = self.derivatives.reshape(-1, nodes) @ vectors.reshape(nodes, -1)
        r, t = flat.reshape(2, points, *vectors.shape[2:])
        return Gradient(r[:, 0], r[:, 1], t[:, 0], t[:, 1])

    def integral(self, force: Gradient) -> Batch:
        """The transpose of `gradient`, as `[node, axis, column, sample]`."""
        xp, nodes = force.xr.__array_namespace__(), self.derivatives.shape[-1]
        both = xp.stack([xp.stack(force[:2], axis=1), xp.stack(force[2:], axis=1)])
        matrix = self.derivatives.reshape(-1, nodes).T
        flat = matrix @ both.reshape(matrix.shape[1], -1)
        return flat.reshape(nodes, *both.shape[2:])


class Recovery(Module):
    """Stresses at nodes, from splines through the nodes' positions.

    Those positions are more accurate than the polynomials between them.
    """

    along_r: np.ndarray
    along_t: np.ndarray

    def __init__(self, elements: Elements) -> None:
        depths, degree = elements.spaced(elements.across), _degree(elements)
        self.along_r = _spline(depths, degree, depths, 1)
        self.along_t = _around(elements, elements.turns(), 1)

    def __call__(self, rest: Batch, now: Batch) -> Batch:
        """The stress `[component, depth, turn, sample]`."""
        xp = rest.__array_namespace__()
        both = self._gradient(rest), self._gradient(now)
        void = free_edge_stress(*(Gradient(*(x[:1] for x in g)) for g in both))
        inside = stress(*(Gradient(*(x[1:] for x in g)) for g in both))
        return xp.concat([xp.stack(void), xp.stack(inside)], axis=1)

    def _gradient(self, vectors: Batch) -> Gradient:
        xp = vectors.__array_namespace__()
        once = xp.moveaxis(vectors[:-1], 0, 3)
        rings = once.reshape(*once.shape[:2], -1, once.shape[-1])
        r = (self.along_r @ rings.reshape(len(rings), -1)).reshape(rings.shape)
        t = self.along_t @ rings
        return Gradient(r[:, 0], r[:, 1], t[:, 0], t[:, 1])


def interpolated(values: np.ndarray, own: Elements, other: Elements) -> np.ndarray:
    """Take values `[..., depth, turn]` to the nodes of another mesh, by splines."""
    depths = own.spaced(own.across)
    across = _spline(depths, _degree(own), own.ungraded(other.depths()))
    return across @ values @ _around(own, other.turns()).T


def _degree(elements: Elements) -> int:
    return max(3, elements.order | 1)


def _spline(nodes: np.ndarray, degree: int, at: np.ndarray, n: int = 0) -> np.ndarray:
    """The matrix from values at nodes to their spline's nth derivative."""
    spline = make_interp_spline(nodes, np.eye(len(nodes)), min(degree, len(nodes) - 1))
    return spline(at, n)


def _around(elements: Elements, turns: np.ndarray, n: int = 0) -> np.ndarray:
    """The same around a ring, by one spline a side. A corner gets the mean of two."""
    nodes = elements.spaced(elements.around // SIDES)
    matrix = np.zeros((len(turns), SIDES * (len(nodes) - 1)))
    sides = np.zeros((len(turns), 1))
    for side in range(SIDES):
        along = (SIDES * turns - side + 1) % SIDES - 1
        on = np.abs(along - 0.5) < 0.5 + 1e-9
        own = (side * (len(nodes) - 1) + np.arange(len(nodes))) % matrix.shape[1]
        matrix[np.ix_(on, own)] += _spline(nodes, _degree(elements), along[on], n)
        sides[on] += 1
    return matrix / sides
