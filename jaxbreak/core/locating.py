"""Find the cells that points lie in, and interpolate from one mesh to another."""

from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jaxbreak.core.mesh import Mesh

_INSIDE = -1e-9  # the least barycentric coordinate of a point within a cell
_STEPS = 64  # of a walk, which may go in circles
_NEIGHBOURS = 8  # cells that are searched for the nearest to a point outside them all
_PAIRS = 2**17  # of a point and a cell, that are held at once


class Located(NamedTuple):
    """Where some points lie in a mesh. One outside it belongs to the nearest cell.

    Attributes:
        nodes: The vertices of each point's cell.
        shares: Its barycentric coordinates there.
        gaps: Its distance from that cell, in the cell's longest edges.
    """

    nodes: np.ndarray
    shares: np.ndarray
    gaps: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Interpolate `[..., node]` to the points. A linear field stays exact."""
        return (values[..., self.nodes] * self.shares).sum(axis=-1)


def interpolated(values: np.ndarray, mesh: Mesh, points: np.ndarray) -> np.ndarray:
    """Values `[..., node]` on a mesh, at other points."""
    is_same = np.array_equal(mesh.points, points)
    return values if is_same else located(mesh, points)(values)


def located(mesh: Mesh, points: np.ndarray) -> Located:
    """Each point walks to its cell from the one with the nearest centre.

    A boundary may bar its way. It is then tried in every cell whose bounding ball holds
    it, and failing that, it lies outside.
    """
    mesh = mesh._replace(cells=np.sort(mesh.cells, axis=1))
    corners = mesh.points[mesh.cells]
    centres = corners.mean(axis=1)
    tree, search = KDTree(centres, balanced_tree=False), _Search(corners, points)
    rows, cells = np.arange(len(points)), tree.query(points)[1]
    neighbours = mesh.neighbours()
    for _ in range(_STEPS):
        shares = search.enter(rows, cells)
        cells = neighbours[shares.argmin(axis=1), cells]
        goes_on = (shares.min(axis=1) < _INSIDE) & (cells >= 0)
        rows, cells = rows[goes_on], cells[goes_on]
        if not len(rows):
            break
    if len(rest := search.outside):
        radii = np.sqrt(np.square(corners - centres[:, None]).sum(axis=2).max(axis=1))
        _in_balls(search, rest, centres, radii * (1 + 1e-6))
    if len(rest := search.outside):
        near = tree.query(points[rest], [*range(1, min(_NEIGHBOURS, len(centres)) + 1)])
        search.approach(rest, np.column_stack([search.cells[rest], near[1]]))
    gaps = search.distances / mesh.sizes(search.cells)
    shares = _barycentric(corners[search.cells], points)
    return Located(mesh.cells[search.cells], shares, gaps)


class _Search:
    """For each point, the best cell so far: the one that it lies deepest in."""

    def __init__(self, corners: np.ndarray, points: np.ndarray) -> None:
        self.corners, self.points = corners, points
        self.cells = np.zeros(len(points), int)
        self.depths = np.full(len(points), -np.inf)
        self.distances = np.zeros(len(points))

    @property
    def outside(self) -> np.ndarray:
        return np.flatnonzero(self.depths < _INSIDE)

    def enter(self, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Try each of these points in a cell, and return its coordinates there."""
        shares = _barycentric(self.corners[cells], self.points[rows])
        depths = shares.min(axis=1)
        np.maximum.at(self.depths, rows, depths)
        is_best = depths == self.depths[rows]
        self.cells[rows[is_best]] = cells[is_best]
        return shares

    def approach(self, rows: np.ndarray, choices: np.ndarray) -> None:
        """Give each point the nearest of its choices of cell."""
        points = self.points[rows]
        distances = np.array([_distance(self.corners[c], points) for c in choices.T])
        self.cells[rows] = choices[np.arange(len(rows)), distances.argmin(axis=0)]
        self.distances[rows] = distances.min(axis=0)


def _in_balls(
    search: _Search, rows: np.ndarray, centres: np.ndarray, radii: np.ndarray
) -> None:
    tree = KDTree(search.points[rows], balanced_tree=False)
    counts = tree.query_ball_point(centres, radii, return_length=True)
    hit = np.flatnonzero(counts)
    ends = np.flatnonzero(np.diff(np.cumsum(counts[hit]) // _PAIRS)) + 1
    for cells in filter(len, np.split(hit, ends)):
        held = tree.query_ball_point(centres[cells], radii[cells])
        flat = np.fromiter(chain.from_iterable(held), int)
        search.enter(rows[flat], np.repeat(cells, counts[cells]))


def _barycentric(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The coordinates of each point in its cell; on a surface, of its projection."""
    edges = corners[:, 1:] - corners[:, :1]
    matrix, offset = edges.mT, (points - corners[:, 0])[..., None]
    if edges.shape[1] < edges.shape[2]:
        matrix, offset = edges @ matrix, edges @ offset
    shares = np.linalg.solve(matrix, offset)[..., 0]
    return np.column_stack([1 - shares.sum(axis=1), shares])


def _distance(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The distance to the nearest edge of each cell, or to a point on its near face."""
    shares = np.maximum(_barycentric(corners, points), 0)
    feet = [np.einsum("pv,pvd->pd", shares / shares.sum(axis=1)[:, None], corners)]
    for one, other in combinations(corners.swapaxes(0, 1), 2):
        edge = other - one
        along = ((points - one) * edge).sum(axis=1) / np.square(edge).sum(axis=1)
        feet.append(one + np.clip(along, 0, 1)[:, None] * edge)
    return np.linalg.norm(np.array(feet) - points, axis=2).min(axis=0)
