"""A mesh of triangles or tetrahedra: its checks, and the weights of its integrals."""

import hashlib
import math
from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from jaxbreak.core import ragged
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import CELLS, POINTS, Arrays

#: The simplices of each kind of cell, by its dimension and its number of nodes. Those
#: are in VTK's order.
_PIECES = {
    (2, 3): ["012"],
    (2, 4): ["012", "023"],
    (2, 6): ["035", "314", "542", "345"],
    (3, 4): ["0123"],
    (3, 5): ["0124", "0234"],
    (3, 6): ["0123", "1234", "2345"],
    (3, 8): ["0126", "0236", "0376", "0746", "0456", "0516"],
    (3, 10): ["0467", "4158", "6529", "7893", "6845", "6859", "6897", "6874"],
}
_FLAT = 1e-12  # a cell has no volume below this share of the cube on its longest edge


class Mesh(NamedTuple):
    """Points `[node, ndim]` and simplices `[cell, vertex]`; a point cloud has none."""

    points: np.ndarray
    cells: np.ndarray

    def weights(self) -> np.ndarray:
        """The area or volume around each node. In a point cloud all weigh alike."""
        if not len(self.cells):
            return np.ones(len(self.points))
        vertices = self.cells.shape[1]
        shares = np.repeat(np.abs(self.volumes()) / vertices, vertices)
        return np.bincount(self.cells.ravel(), shares, len(self.points))

    def volumes(self) -> np.ndarray:
        """Each cell's area or volume, with a sign unless it lies on a surface."""
        edges = self.points[self.cells[:, 1:]] - self.points[self.cells[:, :1]]
        if self.is_surface:
            return np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) / 2
        return np.linalg.det(edges) / math.factorial(edges.shape[1])

    def sizes(self, cells: Any = slice(None)) -> np.ndarray:
        """The longest edge of each of these cells."""
        corners = self.points[self.cells[cells].T]
        edges = (one - other for one, other in combinations(corners, 2))
        return np.sqrt(np.max([np.square(edge).sum(axis=1) for edge in edges], axis=0))

    def neighbours(self) -> np.ndarray:
        """The cell across from each `[vertex, cell]`, or -1. Cells must be sorted."""
        keys = _facets(self.cells).ravel()
        order, across = np.argsort(keys), np.full(len(keys), -1)
        shared = np.flatnonzero(np.diff(keys[order]) == 0)
        one, other = order[shared], order[shared + 1]
        across[one], across[other] = other % len(self.cells), one % len(self.cells)
        return across.reshape(self.cells.T.shape)

    @property
    def is_used(self) -> np.ndarray:
        """Whether each node counts. Meshers may leave some that are in no cell."""
        cells = np.bincount(self.cells.ravel(), minlength=len(self.points))
        return (cells > 0) | (not len(self.cells))

    @property
    def is_surface(self) -> bool:
        return self.cells.shape[1] == self.points.shape[1] == 3

    @property
    def connectivity(self) -> str:
        """A digest that meshes share if they differ only in where their nodes lie."""
        cells = np.sort(self.cells, axis=1).astype("<i4").tobytes()
        return hashlib.sha256(b"%d " % len(self.points) + cells).hexdigest()[:16]


def batch(meshes: Iterable[Mesh]) -> Arrays:
    """Meshes as the ragged arrays of samples."""
    points, cells = zip(*meshes, strict=True)
    return {
        POINTS: ragged.of(x.T for x in points),
        CELLS: ragged.of(x.T for x in cells),
    }


def meshes(arrays: Arrays) -> list[Mesh]:
    pairs = zip(arrays[POINTS], arrays[CELLS], strict=True)
    return [Mesh(points.T, cells.T) for points, cells in pairs]


def checked(points: Any, cells: Any = None) -> Mesh:
    """A user's mesh in simplices, unless it cannot be integrated over.

    Cells may have either orientation. Without them it is a point cloud.
    """
    points = _points(points)
    if cells is None:
        return Mesh(points, np.zeros((0, points.shape[1] + 1), np.int32))
    cells = np.asarray(cells)
    is_surface = cells.shape[1:] == (3,)
    return of_blocks(points, [(2 if is_surface else points.shape[1], cells)])


def of_blocks(points: Any, blocks: Iterable[tuple[int, np.ndarray]]) -> Mesh:
    """The same from several kinds of cell, each with its dimension."""
    points = _points(points)
    pieces = [_simplices(cells, ndim, len(points)) for ndim, cells in blocks]
    counts = [np.full(len(own), own.shape[1]) for own in pieces]
    owners = np.repeat(np.arange(sum(map(len, pieces))), np.concatenate(counts))
    simplices = np.concatenate([own.reshape(-1, own.shape[2]) for own in pieces])
    _require_valid(mesh := Mesh(points, simplices), owners)
    return mesh


def _points(given: Any) -> np.ndarray:
    points = np.asarray(given)
    if points.dtype.kind not in "iuf" or points.shape[1:] not in [(2,), (3,)]:
        hint = "; transpose them" * (points.shape[:1] in [(2,), (3,)])
        raise InputError(
            f"its points have shape {points.shape}, not real [node, ndim] in two or "
            f"three dimensions{hint}"
        )
    if not len(points):
        raise InputError("it has no points")
    if not (is_finite := np.isfinite(points).all(axis=1)).all():
        raise InputError(f"its point {is_finite.argmin()} is NaN or infinite")
    is_flat = points.shape[1] == 3 and not np.ptp(points[:, 2])  # as VTK stores 2D
    return np.array(points[:, :2] if is_flat else points, np.float64)


def _simplices(cells: np.ndarray, ndim: int, nodes: int) -> np.ndarray:
    """The pieces `[cell, piece, vertex]` of cells of one kind."""
    pieces = _PIECES.get((ndim, cells.shape[1] if cells.ndim == 2 else 0))
    if not (pieces and len(cells)):
        counts = [count for own, count in _PIECES if own == ndim]
        hint = "; transpose them" * (cells.ndim == 2 and len(cells) in counts)
        raise InputError(
            f"its cells have shape {cells.shape}, not [cell, vertex] with "
            f"{' or '.join(map(str, counts))} vertices{hint}"
        )
    if cells.dtype.kind not in "iu":
        raise InputError(f"its cells should be whole numbers, not {cells.dtype}")
    if cells.min() < 0 or cells.max() >= nodes:
        raise InputError(
            f"its cells name the nodes {cells.min()} to {cells.max()}, but its points "
            f"are numbered from 0 to {nodes - 1}"
        )
    return cells[:, [[*map(int, piece)] for piece in pieces]].astype(np.int32)


def _facets(cells: np.ndarray) -> np.ndarray:
    """A hash `[vertex, cell]` of the facet opposite each vertex, of sorted cells."""
    keys = np.zeros(cells.T.shape, np.uint64)
    for i, key in enumerate(keys):
        for column in np.delete(cells, i, axis=1).T.astype(np.uint64):
            key[:] = key * np.uint64(0x9E3779B97F4A7C15) + column
    return keys


def _require_valid(mesh: Mesh, owners: np.ndarray) -> None:
    """Refuse a cell without volume, or two on the same side of a facet that they share.

    Args:
        owners: The user's number for each simplex.
    """
    mesh = mesh._replace(cells=np.sort(mesh.cells, axis=1))
    volumes, vertices = mesh.volumes(), mesh.cells.shape[1]
    is_flat = np.abs(volumes) <= _FLAT * mesh.sizes() ** (vertices - 1)
    if is_flat.any():
        raise InputError(
            f"its cell {owners[is_flat.argmax()]} is degenerate, with no "
            f"{'area' if vertices == 3 else 'volume'}"
        )
    if mesh.is_surface:
        return
    sides = np.array([(volumes > 0) ^ bool(i % 2) for i in range(vertices)])
    keys = 2 * _facets(mesh.cells) + sides
    ordered = np.sort(keys, axis=None)
    for twice in ordered[1:][ordered[1:] == ordered[:-1]]:
        one, other = np.sort(owners[np.nonzero(keys == twice)[1][:2]])
        raise InputError(
            f"its cells {one} and {other} overlap, so one is inverted or listed twice"
        )
