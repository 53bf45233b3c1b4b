"""A data set's solutions on meshes as a study sees them: checked, and in its layout."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbreak.core import mesh, ragged, shapes
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError, within
from jaxbreak.core.layout import CELLS, FIELDS, POINTS, START, Arrays, Input, Layout
from jaxbreak.solvers.mesh.base import nodes_of
from jaxbreak.storage.outside.meshes import MeshSet, Sample

_INSPECTED = 8  # evenly spread samples, which set the layout


class Solutions:
    """The samples of a data set, or of a rung beside it.

    An input that has one value at all nodes is a number. A component that is zero
    everywhere is left out, as VTK adds one to the vectors of a plane.

    Args:
        like: The data set, if these are a rung's samples.
    """

    def __init__(self, source: MeshSet, like: "Solutions | None" = None) -> None:
        self.source = source
        rows = np.unique(np.linspace(0, len(self) - 1, _INSPECTED).astype(int))
        some = [source.read(row) for row in rows.tolist()]
        self._components: list[int] = like._components if like else _components(some)
        self._numbers: set[str] = like._numbers if like else _numbers(some)
        self._times: tuple[float, ...] = like._times if like else some[0].times
        count, nodes = nodes_of([one.mesh for one in some], are_inputs=True)
        inputs = [
            Input(name, (len(x),) * (len(x) > 1), is_field=False)
            if name in self._numbers
            else Input(name, (*(len(x),) * (len(x) > 1), count), is_field=True)
            for name, x in sorted(some[0].inputs.items())
        ]
        for one in inputs:
            shapes.require_free_name(one.name, on_mesh=True)
        names = [
            f"{name}_{i}" if kept > 1 else name
            for name, kept in zip(some[0].outputs, self._components, strict=False)
            for i in range(kept)
        ]
        frames = len(next(iter(some[0].outputs.values()))) - 1
        if frames and not nodes.connectivity:
            raise InputError(
                "samples with frames should all have one mesh, but these differ in "
                "their cells; interpolate them to one, or keep only the last frame"
            )
        self.layout = Layout(
            frames, tuple(names), (count,), "open", inputs=tuple(inputs), mesh=nodes
        )

    def __len__(self) -> int:
        return len(self.source.samples)

    def read(self, rows: np.ndarray) -> Arrays:
        samples = [self.source.read(row) for row in rows.tolist()]
        checked = []
        for row, sample in zip(rows.tolist(), samples, strict=True):
            with within(self.source.name(row)):
                checked.append(self._arrays(sample))
        arrays = {name: ragged.of(one[name] for one in checked) for name in checked[0]}
        numbers = {name: np.stack(list(arrays[name])) for name in self._numbers}
        return arrays | numbers | mesh.batch(one.mesh for one in samples)

    def _arrays(self, sample: Sample) -> Arrays:
        layout, outputs = self.layout, list(sample.outputs.values())
        for name, x in (sample.outputs | sample.inputs).items():
            if not np.isfinite(x).all():
                raise InputError(f"{name} holds NaN or infinity; remove this sample")
        kept = [x[:, :n] for x, n in zip(outputs, self._components, strict=False)]
        arrays = {FIELDS: np.concatenate(kept, axis=1)}
        dropped = (x[:, n:] for x, n in zip(outputs, self._components, strict=False))
        if arrays[FIELDS].shape[:2] != layout.shape[:2] or any(map(np.any, dropped)):
            raise InputError(f"its channels are not {', '.join(layout.channels)}")
        if layout.frames:
            self._require_same_frames(sample)
        for name, x in sample.inputs.items():
            if name in self._numbers and x.ndim > 1:
                if np.ptp(x, axis=1).any():
                    raise InputError(f"{name} varies over its nodes, unlike in others")
                x = x[:, 0]
            arrays[name] = x if len(x) > 1 else x[0]
        return arrays

    def _require_same_frames(self, sample: Sample) -> None:
        assert self.layout.mesh
        if sample.mesh.connectivity != self.layout.mesh.connectivity:
            raise InputError(
                "it has frames, so it needs the cells of the other samples"
            )
        own, usual = sample.times, self._times
        if (
            own
            and usual
            and (len(own) != len(usual) or not np.allclose(own, usual, 1e-4, 0))
        ):
            raise InputError(
                f"its frames are at other times than the data set's, up to {own[-1]:g} "
                f"and not {usual[-1]:g} after the first"
            )


class Rows(Dataset):
    """Some of the solutions, read straight from their files."""

    def __init__(
        self, solutions: Solutions, rows: np.ndarray, starts: np.ndarray, price_s: float
    ) -> None:
        self._solutions, self._rows, self._starts = solutions, rows, starts
        self.price_s = price_s

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def names(self) -> Collection[str]:
        return START, FIELDS, POINTS, CELLS, *self._solutions.layout.known

    def request(self, indices: Mapping[str, Any]) -> Callable[[], Arrays]:
        """All arrays are of the same samples, and whole."""
        at = next(iter(indices.values()))
        arrays = self._solutions.read(self._rows[at]) | {START: self._starts[at]}
        return lambda: {name: arrays[name] for name in indices}


def _components(some: Sequence[Sample]) -> list[int]:
    """How many components of each output are kept."""
    is_plane = some[0].mesh.points.shape[1] == 2
    return [
        x.shape[1]
        - (
            is_plane
            and x.shape[1] == 3
            and not any(s.outputs[name][:, 2:].any() for s in some)
        )
        for name, x in some[0].outputs.items()
    ]


def _numbers(some: Sequence[Sample]) -> set[str]:
    return {
        name
        for name, x in some[0].inputs.items()
        if x.ndim == 1 or not any(np.ptp(s.inputs[name], axis=1).any() for s in some)
    }
