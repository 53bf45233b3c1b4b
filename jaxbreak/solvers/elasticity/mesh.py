"""The plate's meshes: rings of nodes, morphed to fit between the void and the edge.

The plate is [−½, ½]². A node has a `turn`, the share of a full turn from the lower
right corner, and a `depth` along that ray, which is 0 at the void and 1 at the edge.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import legendre

from jaxbreak.solvers.spectral.arrays import Module

#: A NumPy or a JAX array. Its last axis is the samples.
Batch: TypeAlias = Any

SIDES = 4


class Elements(NamedTuple):
    """A mesh of curved quadrilaterals, with their nodes at Gauss-Lobatto points.

    Attributes:
        around: The elements around the void, a multiple of four.
        across: The elements from the void to the edge.
        order: The degree of their polynomials in each direction.
        grading: How many times wider the spacing is at the edge than at the void.
    """

    around: int
    across: int
    order: int
    grading: float

    @property
    def nodes(self) -> int:
        return self.around * self.order * (self.across * self.order + 1)

    def spaced(self, count: int) -> np.ndarray:
        """The nodes of `count` equal elements on [0, 1]."""
        inner = legendre.Legendre.basis(self.order).deriv().roots().real
        starts = np.add.outer(np.arange(count), (1 + np.r_[-1, inner]) / 2)
        return np.append(starts, count) / count

    def turns(self) -> np.ndarray:
        return self.spaced(self.around)[:-1]

    def depths(self) -> np.ndarray:
        even = self.spaced(self.across)
        if self.grading == 1:
            return even
        return (self.grading**even - 1) / (self.grading - 1)

    def ungraded(self, depths: np.ndarray) -> np.ndarray:
        """Where depths lie on the scale of `spaced`."""
        if self.grading == 1:
            return depths
        return np.log1p(depths * (self.grading - 1)) / np.log(self.grading)

    def triangles(self) -> np.ndarray:
        """Cells between the nodes, which are numbered ring by ring.

        Each quadrilateral is cut along its shorter diagonal.
        """
        node = np.arange(self.nodes, dtype=np.int32).reshape(
            -1, self.around * self.order
        )
        later = np.roll(node, -1, axis=1)
        corners = np.stack([node[:-1], node[1:], later[1:], later[:-1]], axis=-1)
        recedes = (SIDES * self.turns() % 1 > 0.5 - 1e-9)[:, None]
        corners = np.where(recedes, np.roll(corners, 1, axis=-1), corners)
        return corners[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


class Morph(Module):
    """Places nodes, as an affine function of the void's Fourier coefficients.

    The void's radius is c₀ + Σ (c₂ₖ₋₃ cos kθ + c₂ₖ₋₂ sin kθ), for k from 2 to `modes`.
    """

    void: np.ndarray
    edge: np.ndarray
    depths: np.ndarray

    def __init__(self, turns: np.ndarray, depths: np.ndarray, modes: int) -> None:
        angles = 2 * np.pi * turns - np.pi / 4
        rays = np.stack([np.cos(angles), np.sin(angles)])
        waves = [f(k * angles) for k in range(2, modes + 1) for f in (np.cos, np.sin)]
        self.void = rays[..., None] * np.stack([np.ones_like(angles), *waves], axis=-1)
        self.edge = rays / (2 * np.abs(rays).max(axis=0))
        self.depths = depths

    def __call__(self, coefficients: Batch) -> Batch:
        """The nodes `[depth, axis, *turn, sample]`."""
        void = self.void @ coefficients
        depths = self.depths.reshape(-1, *[1] * void.ndim)
        return (1 - depths) * void + depths * self.edge[..., None]
