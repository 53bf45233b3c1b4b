"""The time of scoring one sample from a mesh with a quarter of the reference's nodes.

Both are graded Delaunay meshes of the unit square or cube, and share only its corners.
"""

from collections.abc import Callable, Iterator
from itertools import product
from timeit import timeit

import numpy as np
from scipy.spatial import Delaunay

from benchmarks.side_by_side import header, row
from jaxbreak.core import mesh, ragged
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, Arrays, Layout, Nodes
from jaxbreak.core.mesh_task import MeshTask


def solution(nodes: int, ndim: int) -> Arrays:
    inside = np.random.default_rng(nodes).random((nodes, ndim)) ** 2
    points = np.r_[list(product([0.0, 1.0], repeat=ndim)), 0.01 + 0.98 * inside]
    own = mesh.checked(points, Delaunay(points).simplices)
    values = np.sin(5 * points).sum(axis=1)[None, None]
    return mesh.batch([own]) | {FIELDS: ragged.of([values])}


def scoring(nodes: int, ndim: int) -> Callable[[], object]:
    task = MeshTask(Layout(0, ("u",), (nodes,), mesh=Nodes(ndim, ndim + 1)), 0)
    ours, true = solution(nodes // 4, ndim), InMemory(solution(nodes, ndim))
    return lambda: task.compare(ours, true, slice(0, 1))


def table() -> Iterator[str]:
    yield header("Cells", "10,000 nodes", "100,000 nodes", "Ratio")
    for cells, ndim in {"Triangles": 2, "Tetrahedra": 3}.items():
        calls = [scoring(nodes, ndim) for nodes in (10_000, 100_000)]
        turns = [[timeit(call, number=1) for call in calls] for _ in range(7)]
        few, many = np.median(turns, axis=0)
        yield row(cells, f"{few:.2g} s", f"{many:.2g} s", f"{many / few:.1f}×")
