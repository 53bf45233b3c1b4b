"""The plane part of a mesh that a picture shows."""

import numpy as np

from jaxbreak.core.locating import Located
from jaxbreak.core.mesh import Mesh

#: For a tetrahedron with this many vertices below a plane, and those first, the edges
#: that the plane cuts. Each three make a triangle.
_CUT_EDGES = {
    1: [(0, 1), (0, 2), (0, 3)],
    2: [(0, 2), (0, 3), (1, 3), (0, 2), (1, 3), (1, 2)],
    3: [(0, 3), (1, 3), (2, 3)],
}


def section(mesh: Mesh) -> tuple[Mesh, Located]:
    """A mesh in two dimensions, and the map from nodal values to its nodes.

    A volume is cut halfway along z. A surface or a point cloud is seen from above.
    """
    if mesh.cells.shape[1] < 4 or not len(mesh.cells):
        nodes = np.arange(len(mesh.points))[:, None]
        same = Located(nodes, np.ones(nodes.shape), np.zeros(len(nodes)))
        return mesh._replace(points=mesh.points[:, :2]), same
    heights = (
        mesh.points[:, 2] - (mesh.points[:, 2].min() + mesh.points[:, 2].max()) / 2
    )
    cells = np.take_along_axis(mesh.cells, heights[mesh.cells].argsort(axis=1), axis=1)
    below = (heights[cells] < 0).sum(axis=1)
    cut = [
        cells[below == n][:, edges].reshape(-1, 2) for n, edges in _CUT_EDGES.items()
    ]
    edges, triangles = np.unique(np.concatenate(cut), axis=0, return_inverse=True)
    low, high = heights[edges].T
    shares = np.column_stack([high, -low]) / (high - low)[:, None]
    onto = Located(edges, shares, np.zeros(len(edges)))
    return Mesh(onto(mesh.points.T[:2]).T, triangles.reshape(-1, 3)), onto
