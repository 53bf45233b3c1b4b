"""A thin sheet of incompressible neo-Hookean rubber, whose shear modulus is 1.

Its energy for each unit of undeformed area is (F:F + 1/J² − 3)/2, where F is the
deformation gradient in the plane and J its determinant. The thickness changes by 1/J.
Under small strains this is plane stress, with Young's modulus 3 and Poisson's ratio ½.
"""

from typing import NamedTuple

import numpy as np

from jaxbreak.solvers.elasticity.mesh import Batch

YOUNG = 3.0


class Gradient(NamedTuple):
    """The derivatives of x and y along an element's coordinates r and t."""

    xr: Batch
    yr: Batch
    xt: Batch
    yt: Batch

    @property
    def area(self) -> Batch:
        return self.xr * self.yt - self.xt * self.yr

    @property
    def cofactor(self) -> "Gradient":
        return Gradient(self.yt, -self.xt, -self.yr, self.xr)

    def plus(self, factor: Batch, other: "Gradient") -> "Gradient":
        return Gradient(*(a + factor * b for a, b in zip(self, other, strict=True)))

    def inner(self, other: "Gradient") -> Batch:
        return sum(a * b for a, b in zip(self, other, strict=True))


class Sheet(NamedTuple):
    """The undeformed geometry at quadrature points, times their weights.

    The energy is written in the elements' own coordinates, so that no iteration has to
    transform a gradient.
    """

    rr: Batch
    rt: Batch
    tt: Batch
    cubed_area: Batch

    @classmethod
    def of(cls, rest: Gradient, weights: Batch) -> "Sheet":
        scale = weights / rest.area
        return cls(
            scale * (rest.xt**2 + rest.yt**2),
            -scale * (rest.xr * rest.xt + rest.yr * rest.yt),
            scale * (rest.xr**2 + rest.yr**2),
            weights * rest.area**3,
        )

    def force(self, now: Gradient) -> Gradient:
        """The derivative of the energy by the deformed gradient."""
        return self._stretching(now).plus(-self.cubed_area / now.area**3, now.cofactor)

    def stiffness(self, now: Gradient, change: Gradient) -> Gradient:
        """The derivative of `force` along a change."""
        pressure = self.cubed_area / now.area**3
        growth = now.cofactor.inner(change) / now.area
        thinning = self._stretching(change).plus(3 * pressure * growth, now.cofactor)
        return thinning.plus(-pressure, change.cofactor)

    def _stretching(self, g: Gradient) -> Gradient:
        return Gradient(
            self.rr * g.xr + self.rt * g.xt,
            self.rr * g.yr + self.rt * g.yt,
            self.rt * g.xr + self.tt * g.xt,
            self.rt * g.yr + self.tt * g.yt,
        )


def stress(rest: Gradient, now: Gradient) -> tuple[Batch, Batch, Batch]:
    """The components xx, yy and xy of Cauchy's stress, FFᵀ − I/J²."""
    left = Sheet.of(rest, 1 / rest.area)._stretching(now)
    pressure = (rest.area / now.area) ** 2
    return (
        left.xr * now.xr + left.xt * now.xt - pressure,
        left.yr * now.yr + left.yt * now.yt - pressure,
        left.xr * now.yr + left.xt * now.yt,
    )


def free_edge_stress(rest: Gradient, now: Gradient) -> tuple[Batch, Batch, Batch]:
    """The same on a free edge along t, from the stretch λ of that edge alone.

    The stress there is λ² − 1/λ along the edge, which needs no one-sided derivative.
    """
    length = now.xt**2 + now.yt**2
    squared = length / (rest.xt**2 + rest.yt**2)
    along = (squared - 1 / squared**0.5) / length
    return along * now.xt**2, along * now.yt**2, along * now.xt * now.yt


def von_mises(xx: np.ndarray, yy: np.ndarray, xy: np.ndarray) -> np.ndarray:
    return np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2)
