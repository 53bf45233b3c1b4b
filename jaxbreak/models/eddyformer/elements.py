"""The fixed linear maps of spectral elements, along one axis, in float64.

The unit interval is cut into equal elements. In each a field is a polynomial in ξ ∈ [0,
1], held as its values at the nodes, so neighbours keep separate copies of their common
edge.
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
    """The Chebyshev-Lobatto points of [0, 1]."""
    return (1 - np.cos(np.linspace(0, np.pi, count))) / 2


def positions(elements: int, count: int) -> Float[np.ndarray, "element node"]:
    return (np.arange(elements)[:, None] + nodes(count)) / elements


def lagrange(
    count: int, xi: Float[np.ndarray, "*points"]
) -> Float[np.ndarray, "*points node"]:
    """From values at the nodes to their polynomial's values at `xi`."""
    return _chebyshev(xi, count) @ _expansion(nodes(count))


@cache
def grid_to_nodes(
    points: int, elements: int, count: int, sampling: Sampling
) -> Float[np.ndarray, "element node grid"]:
    """Trigonometric interpolation."""
    x, gaps = positions(elements, count), points - 1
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
    """Each point reads the polynomial of its element.

    One on an edge belongs to the later element.
    """
    gaps = points if sampling == "period" else points - 1
    # In integers, so that rounding never carries a point over an edge.
    scaled = np.arange(points) * elements
    element = np.minimum(scaled // gaps, elements - 1)
    return (
        np.eye(elements)[element, :, None]
        * lagrange(count, scaled / gaps - element)[:, None]
    )


@cache
def refine(coarse: int, fine: int) -> Float[np.ndarray, "fine coarse"]:
    return lagrange(coarse, nodes(fine))


@cache
def coarsen(fine: int, coarse: int) -> Float[np.ndarray, "coarse fine"]:
    """A low-pass filter that keeps both end values: their line, plus ξ (1 - ξ) times a
    truncated series.
    """

    def line(xi: np.ndarray) -> np.ndarray:
        return np.stack([1 - xi, xi], axis=1) @ np.eye(fine)[[0, -1]]

    def bubble(xi: np.ndarray) -> np.ndarray:
        return (xi * (1 - xi))[:, None]

    source, target = nodes(fine), nodes(coarse)
    gauss = (1 + chebyshev.chebpts1(coarse)) / 2
    remainder = _expansion(source)[:coarse] @ (np.eye(fine) - line(source))
    quotient = _expansion(gauss)[: coarse - 2] @ (
        _chebyshev(gauss, coarse) @ remainder / bubble(gauss)
    )
    return line(target) + bubble(target) * (_chebyshev(target, coarse - 2) @ quotient)


@cache
def kernel_basis(
    count: int, terms: int
) -> Float[np.ndarray, "neighbour target source term"]:
    """The quadrature of ∫ g((x - y) / SPAN) v(y) dy over |x - y| < SPAN / 2, for each
    term of g's Fourier series.

    The terms are in the order of a packed real transform: the cosines from mode 0 up,
    then the sines back down.
    """
    xi, k = nodes(count), np.arange(terms)
    # Each target, in each neighbour's coordinates.
    centre = xi - np.array(NEIGHBOURS)[:, None]
    weights = _integrals(
        count, np.clip(centre - SPAN / 2, 0, 1), np.clip(centre + SPAN / 2, 0, 1)
    )

    angle = (
        2
        * np.pi
        * np.minimum(k, terms - k)
        * (centre[..., None] - xi)[..., None]
        / SPAN
    )
    series = np.where(2 * k <= terms, np.cos(angle), -np.sin(angle)) * np.where(
        2 * k % terms == 0, 1, 2
    )
    return weights[..., None] * series


def _integrals(
    count: int, lower: np.ndarray, upper: np.ndarray
) -> Float[np.ndarray, "*limits node"]:
    """Of each node's Lagrange polynomial. Gauss-Legendre quadrature makes them
    exact.
    """
    points, weights = legendre.leggauss(count)
    half = (upper - lower)[..., None] / 2
    return half * (weights @ lagrange(count, lower[..., None] + half * (1 + points)))


def _fourier(
    x: Float[np.ndarray, "*points"], samples: int, nyquist: float
) -> Float[np.ndarray, "*points sample"]:
    """From the samples of a unit period to their Fourier series at `x`."""
    k = np.arange(samples // 2 + 1)
    angle = 2 * np.pi * k * (x[..., None] - np.arange(samples) / samples)[..., None]
    return np.cos(angle) @ np.where((k == 0) | (k == nyquist), 1, 2) / samples


def _chebyshev(
    xi: Float[np.ndarray, "*points"], terms: int
) -> Float[np.ndarray, "*points term"]:
    return chebyshev.chebvander(2 * xi - 1, terms - 1)


def _expansion(xi: Float[np.ndarray, " point"]) -> Float[np.ndarray, "term point"]:
    """From values at `xi` to the Chebyshev coefficients of their polynomial."""
    return np.linalg.inv(_chebyshev(xi, len(xi)))
