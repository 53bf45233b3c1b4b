"""Data sets on meshes: a file for each sample, or arrays of points and values."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbreak.core import mesh
from jaxbreak.core.arrays import as_real
from jaxbreak.core.errors import InputError, cause, unknown, within
from jaxbreak.core.layout import FIELDS, POINTS
from jaxbreak.core.mesh import Mesh
from jaxbreak.storage.outside import containers, opening, splits
from jaxbreak.storage.outside.axes import CHANNEL, FRAME, SAMPLE, Variable
from jaxbreak.storage.outside.readers.array import FileArray
from jaxbreak.storage.outside.samples import Samples, Shard

SUFFIXES = (".vtu", ".xdmf", ".xmf")
_KINDS = {
    2: ("triangle", "triangle6", "quad"),
    3: ("tetra", "tetra10", "pyramid", "wedge", "hexahedron"),
}
_THINNED = 64  # nodes by which samples are compared, to find copies and order


class Sample(NamedTuple):
    """One solution on its mesh.

    Attributes:
        outputs: By name, each as `[frame, component, node]`.
        inputs: By name, each as `[component, node]` or `[component]`.
        times: Of its frames, from the first, if the file states them.
    """

    mesh: Mesh
    outputs: dict[str, np.ndarray]
    inputs: dict[str, np.ndarray]
    times: tuple[float, ...] = ()


class MeshSet(ABC):
    """Samples by number.

    Attributes:
        samples: The same in arrays of one shape, from which the splits are chosen.
    """

    samples: Samples

    @abstractmethod
    def read(self, row: int) -> Sample: ...

    @abstractmethod
    def name(self, row: int) -> str:
        """What a message calls a sample."""


def files_at(path: Path) -> list[Path]:
    """The mesh files of a pattern, or of a folder and its own folders.

    A folder that holds arrays has none, unless those are the values of XDMF files.
    """
    found = opening.expanded(path)
    if path.is_dir() and not containers.is_zarr(path):
        found = [*path.glob("[!.]*"), *path.glob("[!.]*/[!.]*")]
    meshes = [one for one in found if one.suffix.lower() in SUFFIXES]
    arrays = {one for one in found if one.suffix.lower() in containers.LISTERS}
    if meshes and arrays - {heavy for one in meshes for heavy in _heavy(one)}:
        return []
    return sorted(meshes, key=opening.by_numbers)


class MeshFiles(MeshSet):
    """Files that meshio reads. An XDMF file may hold a series of frames."""

    def __init__(
        self, paths: Sequence[Path], outputs: Sequence[str], inputs: Sequence[str]
    ) -> None:
        self._paths, self._outputs, self._inputs = paths, outputs, inputs
        self._cached = lru_cache(8)(self._read)

    def read(self, row: int) -> Sample:
        with within(self.name(row)):
            return self._cached(row)

    def name(self, row: int) -> str:
        path = self._paths[row]
        return f"{path.parent.name}/{path.name}"

    @cached_property
    def samples(self) -> Samples:  # type: ignore[override]
        """A few nodes of each file. They are read when first needed, and then kept."""
        thinned = lru_cache(None)(self._thinned)
        first, shards = thinned(0), []
        for row, split in enumerate(splits.of_files(self._paths)):
            path, variables = self._paths[row], {}
            for name, like in first.items():
                opened = partial(_opened, thinned, row, name)
                array = FileArray(
                    path, name, like.shape, like.dtype, opened, sources=_heavy(path)
                )
                variables[name] = Variable(array, (SAMPLE, FRAME, CHANNEL, "x"))
            shards.append(Shard(variables, split))
        return Samples(shards, (FIELDS,), tuple(first)[1:])

    def _thinned(self, row: int) -> dict[str, np.ndarray]:
        own, first = self.read(row), self.read(0)
        nodes = np.linspace(0, len(own.mesh.points) - 1, _THINNED).astype(int)
        arrays = {
            FIELDS: np.concatenate([*own.outputs.values()], axis=1)[..., nodes],
            POINTS: own.mesh.points.T[None, :, nodes],
        }
        for name, x in own.inputs.items():
            x = x[:, nodes] if x.ndim > 1 else x[:, None].repeat(_THINNED, axis=1)
            arrays[name] = x[None]
        if _form(own) != _form(first):
            raise InputError(
                f"{self.name(row)} has {_form(own)}, but {self.name(0)} has "
                f"{_form(first)}; all files should hold the same arrays"
            )
        return {name: x[None] for name, x in arrays.items()}

    def _read(self, row: int) -> Sample:
        first, frames, times = _by_meshio(self._paths[row])
        own = _mesh(first.points, first.cells)
        names = self._outputs or sorted(frames[0].keys() - {*self._inputs})
        if not names:
            raise InputError("it has no values at its points; project any on cells")
        outputs = {
            name: np.stack([_nodal(first, frame, name) for frame in frames])
            for name in names
        }
        inputs = {name: _input(first, frames, name) for name in self._inputs}
        return Sample(own, outputs, inputs, times)


class MeshArrays(MeshSet):
    """Arrays with the nodes along their spatial axes. NaN in the points is padding."""

    def __init__(self, samples: Samples, points: Sequence[str], cells: Any) -> None:
        self.samples, self._points, self._cells = samples, points, cells

    def name(self, row: int) -> str:
        return f"sample {row}"

    def read(self, row: int) -> Sample:
        samples = self.samples

        def read(*names: str) -> np.ndarray:
            values = samples.read(names, np.array([row]))[0]
            return values.reshape(*values.shape[:2], -1)

        points, cells = read(*self._points), self._cells
        if len(points) > 1:
            raise InputError("points: they have frames, and a mesh must stay fixed")
        is_node = ~np.isnan(points[0]).all(axis=0) | (cells is not None)
        cells = cells[row] if np.ndim(cells) == 3 else cells
        with within(self.name(row)):
            own = mesh.checked(points[0].T[is_node], cells)
            outputs = {name: _on(read(name), is_node, name) for name in samples.outputs}
            inputs = {}
            for name in (name for name in samples.inputs if name not in self._points):
                x = np.concatenate(read(name))
                is_nodal = samples.variables[name].space
                inputs[name] = _on(x, is_node, name) if is_nodal else x[:, 0]
        return Sample(own, outputs, inputs)


def arrays(
    path: Path, wanted: opening.Wanted, points: Sequence[str], cells: str | None
) -> MeshArrays:
    samples, listed = opening.samples(path, replace(wanted, is_grid=False)), None
    if cells:
        listing = containers.arrays_in(opening.expanded(path)[0])
        if cells not in listing:
            raise InputError(f"cells: {unknown('array', cells, listing)}")
        listed = listing[cells].values()
        if listed.ndim == 3 and len(listed) != len(samples):
            raise InputError(
                f"cells: has shape {listed.shape}, not [cell, vertex] or that for each "
                f"of the {len(samples)} samples"
            )
    return MeshArrays(samples, points, listed)


def _on(values: np.ndarray, is_node: np.ndarray, name: str) -> np.ndarray:
    if values.shape[-1] != len(is_node):
        raise InputError(
            f"{name} has {values.shape[-1]:,} values for {len(is_node):,} points; "
            "check `axes`"
        )
    return values[..., is_node]


def _by_meshio(path: Path) -> tuple[Any, list[dict[str, Any]], tuple[float, ...]]:
    """A file's mesh, the point data of each of its frames, and their times."""
    with _reading() as meshio:
        if path.suffix.lower() == ".vtu":
            return (only := meshio.vtu.read(path)), [only.point_data], ()
        if 'CollectionType="Temporal"' not in path.read_text(errors="replace"):
            return (only := meshio.xdmf.read(path)), [only.point_data], ()
        with meshio.xdmf.TimeSeriesReader(path) as series:
            points, cells = series.read_points_cells()
            steps = sorted(map(series.read_data, range(series.num_steps)), key=_time)
        first = meshio.Mesh(points, cells, cell_data=steps[0][2])
        times = tuple(step[0] - steps[0][0] for step in steps)
        return first, [step[1] for step in steps], times


def _time(step: tuple[float, Any, Any]) -> float:
    return step[0]


@contextmanager
def _reading() -> Iterator[Any]:
    try:
        import meshio
    except ImportError:
        raise InputError(
            'mesh files need meshio: pip install "jaxbreak[mesh]"'
        ) from None
    try:
        yield meshio
    except Exception as error:
        raise InputError(f"cannot read it ({cause(error)})") from error


def _mesh(points: np.ndarray, blocks: Sequence[Any]) -> Mesh:
    """The cells of the highest dimension. Others mark boundaries."""
    ndim = max((block.dim for block in blocks), default=0)
    if not ndim:
        return mesh.checked(points)
    own = [block for block in blocks if block.dim == ndim]
    for kind in {block.type for block in own} - {*_KINDS.get(ndim, ())}:
        raise InputError(unknown("kind of cell", kind, [*_KINDS[2], *_KINDS[3]]))
    return mesh.of_blocks(points, [(ndim, block.data) for block in own])


def _nodal(file: Any, frame: dict[str, Any], name: str) -> np.ndarray:
    if name in file.cell_data and name not in frame:
        raise InputError(f"{name} lies on its cells; project it to the points")
    if name not in frame:
        raise InputError(unknown("array", name, {*frame, *file.field_data}))
    if len(values := as_real(frame[name], name)) != len(file.points):
        raise InputError(
            f"{name} has {len(values):,} values for {len(file.points):,} points"
        )
    return values.reshape(len(values), -1).T


def _input(file: Any, frames: Sequence[dict[str, Any]], name: str) -> np.ndarray:
    """Field data are numbers. Point data that change have a channel for each frame."""
    if name in file.field_data:
        return as_real(file.field_data[name], name).ravel()
    values = [_nodal(file, frame, name) for frame in frames if name in frame]
    values = values or [_nodal(file, frames[0], name)]
    is_constant = all(np.array_equal(x, values[0]) for x in values)
    return values[0] if is_constant else np.concatenate(values)


def _form(sample: Sample) -> str:
    arrays = [f"{name} {x.shape[:2]}" for name, x in sample.outputs.items()]
    arrays += [f"{name} {x.shape[:1]}" for name, x in sample.inputs.items()]
    return f"{', '.join(arrays)} in {sample.mesh.points.shape[1]}D"


def _opened(thinned: Any, row: int, name: str) -> Any:
    return nullcontext(thinned(row)[name])


def _heavy(path: Path) -> tuple[Path, ...]:
    """The HDF5 files that an XDMF file keeps its values in."""
    if path.suffix.lower() == ".vtu":
        return ()
    names = re.findall(r">\s*([^<>\n]+?):/", path.read_text(errors="replace"))
    return tuple(path.parent / name for name in sorted(set(names)))
