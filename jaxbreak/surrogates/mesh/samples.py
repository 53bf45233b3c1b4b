"""Ragged samples in the fixed shapes that a surrogate learns from."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from jaxbreak.core import mesh, ragged
from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import CELLS, FIELDS, POINTS, PRESENT, Arrays, Layout
from jaxbreak.core.mesh_task import MeshTask
from jaxbreak.core.task import Task


def for_training(layout: Layout, task: Task, data: Dataset) -> InMemory:
    """Read solutions on meshes into memory, as a surrogate of this layout sees them."""
    assert isinstance(task, MeshTask)
    is_sampled = layout.is_of_points and layout.is_steady
    parts = []
    for first, block in _blocks(layout, task, data):
        if is_sampled:
            weights = (one.weights() for one in mesh.meshes(block))
            block[PRESENT] = ragged.of((w / w.mean()).astype("f4") for w in weights)
            block[POINTS] = ragged.of(x.astype("f4") for x in block[POINTS])
        else:
            solutions = task.learned(block) if layout.is_quantity else block[FIELDS]
            block = stacked(layout, block | {FIELDS: solutions}, first)
        parts.append({name: block[name] for name in (FIELDS, *layout.known)})
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return NodeSamples(arrays, layout.grid[0]) if is_sampled else InMemory(arrays)


def stacked(layout: Layout, arrays: Arrays, first: int = 0) -> Arrays:
    """A batch without its ragged arrays, for a model of one connectivity or of none."""
    if not layout.mesh:
        return {name: x for name, x in arrays.items() if not ragged.is_ragged(x)}
    for i, own in enumerate(mesh.meshes(arrays), first):
        if own.connectivity != layout.mesh.connectivity:
            raise InputError(
                f"the mesh of sample {i} has other cells than this model's; "
                "coordinate_mlp and transolver take any mesh"
            )
    dense = {
        name: np.stack(list(x), dtype=np.float32) if ragged.is_ragged(x) else x
        for name, x in arrays.items()
        if name != CELLS
    }
    return dense | {PRESENT: np.ones_like(dense[POINTS][:, 0])}


def _blocks(layout: Layout, task: Task, data: Dataset) -> Iterator[tuple[int, Arrays]]:
    names = {FIELDS, POINTS, CELLS, *layout.known} - {PRESENT}
    for rows in task.blocks(len(data)):
        yield rows.start, data.request(dict.fromkeys(names, rows))()


class NodeSamples(InMemory):
    """The same number of nodes of each steady sample, drawn anew for each request.

    They are spread evenly over its numbering, so that each is as likely as any other.
    A smaller mesh is whole, and padded by repeats whose weight in `PRESENT` is zero.
    """

    def __init__(self, arrays: Arrays, nodes: int) -> None:
        self._counts, self._nodes = ragged.lengths(arrays[POINTS]), nodes
        self._firsts = np.cumsum(self._counts) - self._counts
        super().__init__({n: x for n, x in arrays.items() if not ragged.is_ragged(x)})
        self._nodal = {
            name: np.moveaxis(np.concatenate(list(x), axis=-1), -1, 0).copy()
            for name, x in arrays.items()
            if name not in self.arrays
        }
        self._random = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self._counts)

    @property
    def names(self) -> Collection[str]:
        return [*self.arrays, *self._nodal]

    def request(self, indices: Mapping[str, Any]) -> Callable[[], Arrays]:
        """All arrays are of the same samples, and there is only frame 0."""
        at = next(iter(indices.values()))
        rows = np.arange(len(self))[at[0] if isinstance(at, tuple) else at]
        counts, slots = self._counts[rows][..., None], np.arange(self._nodes)
        spread = slots + self._random.random((*rows.shape, self._nodes))
        drawn = np.minimum((spread * (counts / self._nodes)).astype(int), counts - 1)
        nodes = np.where(counts > self._nodes, drawn, slots % counts)
        places, arrays = self._firsts[rows][..., None] + nodes, {}
        for name in indices:
            if name in self.arrays:
                arrays[name] = self.arrays[name][rows]
            else:
                values = self._nodal[name].take(places, axis=0)
                arrays[name] = np.moveaxis(values, rows.ndim, -1)
        if PRESENT in arrays:
            arrays[PRESENT] = arrays[PRESENT] * (slots < counts)
        return lambda: arrays
