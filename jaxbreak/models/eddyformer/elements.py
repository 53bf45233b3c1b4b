"""The fixed linear maps of spectral elements, along one axis, in float64.

The unit interval is cut into equal elements. In each a field is a polynomial in
ξ ∈ [0, 1], held as its values at the nodes, so neighbours keep separate copies of their
common edge.
"""

from functools import cache
from typing import Literal, TypeAlias

import numpy as np
from jaxtyping import Float
from numpy.polynomial import chebyshev, legendre

#: A grid covers a period, or an interval with both its ends, or a period and then its
#: first point once more.
Sampling: TypeAlias = Literal["period", "interval", "closed_period"]

SPAN = 2  # the width of a convolution's kernel, in elements
NEIGHBOURS = (-1, 0, 1)  # the elements that it reaches


def nodes(count: int) -> Float[np.ndarray, " node"]:
    """Return the Chebyshev-Lobatto points of [0, 1]."""
    return (1 - np.cos(np.linspace(0, np.pi, count))) / 2


def positions(elements: int, count: int) -> Float[np.ndarray, "element node"]:
    """Return where every element's nodes lie in the unit interval."""
    return (np.arange(elements)[:, None] + nodes(count)) / elements


def lagrange(
    count: int, xi: Float[np.ndarray, "*points"]
) -> Float[np.ndarray, "*points node"]:
    """Map values at the nodes to their polynomial's values at `xi`."""
    return _chebyshev(xi, count) @ _expansion(nodes(count))


@cache
def grid_to_nodes(
    points: int, elements: int, count: int, sampling: Sampling
) -> Float[np.ndarray, "element node grid"]:
    """Map values on the grid to the nodes, by trigonometric interpolation."""
    x = positions(elements, count)
    gaps = points - 1
    if sampling == "period":
        return _fourier(x, points, nyquist=points / 2)
    if sampling == "interval":
        # With its mirror image the interval is a period that has no jump, so this is a
        # cosine series.
        mirror = np.eye(points)[np.r_[:gaps, gaps:0:-1]]
        return _fourier(x / 2, 2 * gaps, nyquist=gaps) @ mirror
    # As in the reference, the last point is not read, and the top mode of an odd period
    # is halved.
    return _fourier(x, gaps, nyquist=gaps // 2) @ np.eye(gaps, points)


@cache
def nodes_to_grid(
    points: int, elements: int, count: int, sampling: Sampling
) -> Float[np.ndarray, "grid element node"]:
    """Map values at the nodes to the grid, where each point reads its own element.

    A point on an edge belongs to the later element.
    """
    gaps = points if sampling == "period" else points - 1
    # In integers, so that rounding never carries a point over an edge.
    scaled = np.arange(points) * elements
    element = np.minimum(scaled // gaps, elements - 1)
    xi = scaled / gaps - element
    membership = np.eye(elements)[element]
    return membership[:, :, None] * lagrange(count, xi)[:, None]


@cache
def refine(coarse: int, fine: int) -> Float[np.ndarray, "fine coarse"]:
    """Map values at the coarse nodes to their polynomial's values at the fine ones."""
    return lagrange(coarse, nodes(fine))


@cache
def coarsen(fine: int, coarse: int) -> Float[np.ndarray, "coarse fine"]:
    """Map the fine nodes to the coarse, by a low-pass filter that keeps both ends.

    The result is the line between the end values, plus ξ (1 - ξ) times a truncated
    series.
    """

    def line(xi: np.ndarray) -> np.ndarray:
        return np.stack([1 - xi, xi], axis=1) @ np.eye(fine)[[0, -1]]

    def bubble(xi: np.ndarray) -> np.ndarray:
        return (xi * (1 - xi))[:, None]

    source = nodes(fine)
    target = nodes(coarse)
    gauss = (1 + chebyshev.chebpts1(coarse)) / 2
    remainder = _expansion(source)[:coarse] @ (np.eye(fine) - line(source))
    quotient_at_gauss = _chebyshev(gauss, coarse) @ remainder / bubble(gauss)
    quotient = _expansion(gauss)[: coarse - 2] @ quotient_at_gauss
    quotient_at_target = _chebyshev(target, coarse - 2) @ quotient
    return line(target) + bubble(target) * quotient_at_target


@cache
def kernel_basis(
    count: int, terms: int
) -> Float[np.ndarray, "neighbour target source term"]:
    """Return the quadrature of a convolution, for each Fourier term of its kernel g.

    The convolution is ∫ g((x - y) / SPAN) v(y) dy over |x - y| < SPAN / 2.

    The terms are in the order of a packed real transform: the cosines from mode 0 up,
    then the sines back down.
    """
    xi = nodes(count)
    # Each target, in each neighbour's coordinates.
    centre = xi - np.array(NEIGHBOURS)[:, None]
    lower = np.clip(centre - SPAN / 2, 0, 1)
    upper = np.clip(centre + SPAN / 2, 0, 1)
    weights = _integrals(count, lower, upper)

    term = np.arange(terms)
    mode = np.minimum(term, terms - term)
    separation = centre[..., None] - xi
    angle = 2 * np.pi * mode * separation[..., None] / SPAN
    waves = np.where(2 * term <= terms, np.cos(angle), -np.sin(angle))
    multiplicity = np.where(2 * term % terms == 0, 1, 2)
    return weights[..., None] * (waves * multiplicity)


def _integrals(
    count: int, lower: np.ndarray, upper: np.ndarray
) -> Float[np.ndarray, "*limits node"]:
    """Integrate each node's Lagrange polynomial exactly, by Gauss-Legendre."""
    points, weights = legendre.leggauss(count)
    half_length = (upper - lower)[..., None] / 2
    xi = lower[..., None] + half_length * (1 + points)
    return half_length * (weights @ lagrange(count, xi))


def _fourier(
    x: Float[np.ndarray, "*points"], samples: int, nyquist: float
) -> Float[np.ndarray, "*points sample"]:
    """Map the samples of a unit period to their Fourier series at `x`."""
    k = np.arange(samples // 2 + 1)
    separation = x[..., None] - np.arange(samples) / samples
    angle = 2 * np.pi * k * separation[..., None]
    multiplicity = np.where((k == 0) | (k == nyquist), 1, 2)
    return np.cos(angle) @ multiplicity / samples


def _chebyshev(
    xi: Float[np.ndarray, "*points"], terms: int
) -> Float[np.ndarray, "*points term"]:
    return chebyshev.chebvander(2 * xi - 1, terms - 1)


def _expansion(xi: Float[np.ndarray, " point"]) -> Float[np.ndarray, "term point"]:
    """Map values at `xi` to the Chebyshev coefficients of their polynomial."""
    return np.linalg.inv(_chebyshev(xi, len(xi)))
