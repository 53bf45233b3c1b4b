"""A data set on meshes as a problem. A `DataProblem` becomes one for a study."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxbreak.core import mesh, ragged, shapes
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError, within
from jaxbreak.core.layout import FIELDS, FRAMES, ROW, START, Arrays, Layout, Split
from jaxbreak.core.locating import interpolated
from jaxbreak.core.mesh import Mesh
from jaxbreak.core.method import Method
from jaxbreak.solvers import answers
from jaxbreak.solvers.data import inspection, splitting
from jaxbreak.solvers.data.files import named_axes
from jaxbreak.solvers.data.rungs import REFERENCE, DataLadder
from jaxbreak.solvers.inputs import require_same
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.mesh.base import OnMeshes
from jaxbreak.solvers.mesh.solutions import Rows, Solutions
from jaxbreak.solvers.problem import Sampler, place_of, seeds
from jaxbreak.storage.identity import Identity, data_digest, digest
from jaxbreak.storage.outside import meshes, opening
from jaxbreak.timing.declared import Declared

_COMPARED = 64  # nodes
_OF_GRIDS = ("mask", "solver", "upsample", "boundary", "symmetries")


class MeshData(OnMeshes):
    """Solutions on meshes that exist already.

    Attributes:
        declared: The `DataProblem` that names them.
    """

    declared: Any

    @property
    def layout(self) -> Layout:
        return self.layout_at(self.ladder().reference)

    def layout_at(self, rung: Rung) -> Layout:
        found, names = self._solutions[rung.name].layout, self.declared.channels
        usual = self._solutions[REFERENCE].layout.channels
        return replace(
            found, channels=shapes.named(len(found.channels), names or usual)
        )

    @property
    def has_own_units(self) -> bool:
        return True

    def facts(self) -> dict[str, str]:
        mesh_s = self.declared.mesh_s
        cost = f"{mesh_s:g} s, as declared" if mesh_s else "free; declare it as mesh_s"
        samples = self._solutions[REFERENCE].source.samples
        own = {"outputs": ", ".join(self.layout.channels)}
        facts = self.declared.described(samples, self._splits, own)
        return facts | self.mesh_facts() | {"a model's mesh": cost}

    def example(self) -> tuple[Mesh, np.ndarray]:
        first = self._solutions[REFERENCE].read(np.zeros(1, int))
        return mesh.meshes(first)[0], first[FIELDS][0]

    def ladder(self) -> DataLadder:
        return self.declared.ladder()

    def sampler(self) -> Sampler:
        return _LookUp(partial(self._read, self.ladder().reference))

    def holding_out(self, test: int, validation: int) -> "MeshData":
        """`declared` has the held-out counts. The variants share what is read here."""
        samples = self._solutions[REFERENCE].source.samples
        inspection.require_determined(samples)
        self.declared.require_enough(samples, self._splits)
        count = len(samples)
        for name, own in self._solutions.items():
            if len(own) not in (count, test):
                raise InputError(
                    f"rung {name}: has {len(own)} samples, and not all {count} or the "
                    f"{test} that test"
                )
        return self

    def try_out(self) -> None:
        """Refuse a rung whose values are in other units, or of other samples."""
        test = self.existing("test")
        for rung in self.ladder().paper:
            pair = partial(self._at_some_nodes, rung, test)
            with within(f"rung {rung.name}"):
                if fault := answers.other_answers(pair, len(test), len(test)):
                    raise InputError(f"its solutions are not the data set's ({fault})")

    def existing(self, split: Split) -> Dataset:
        rows, declared = self._splits.rows[split], self.declared
        starts, price_s = seeds(0, split, range(len(rows))), declared.cost_s
        return Rows(self._solutions[REFERENCE], rows, starts, declared.local_s(price_s))

    @property
    def available(self) -> int:
        return len(self._splits.rows["train"])

    def method(self, rung: Rung) -> Method:
        return Declared(partial(self._outputs, rung), self._cost_s(rung))

    def mesher(self, rung: Rung) -> Method | None:
        if rung.name == REFERENCE and not self.declared.mesh_s:
            return None
        seconds = self.declared.local_s(self.declared.mesh_s)
        return Declared(partial(self._outputs, rung), seconds)

    def identity(self, rung: Rung) -> Identity:
        declared, contents = self.declared, self._contents
        roles = declared.outputs, declared.inputs, declared.points, declared.cells
        own = rung.fidelity and (rung.fidelity.outputs, rung.fidelity.axes)
        files = contents[REFERENCE], contents[rung.name], self._splits.changes
        costs = self._cost_s(rung), declared.local_s(declared.mesh_s)
        return Identity(
            digest("meshes", files, roles, declared.axes, own, costs), False
        )

    @cached_property
    def _solutions(self) -> dict[str, Solutions]:
        declared = self.declared
        for key in (key for key in _OF_GRIDS if getattr(declared, key)):
            remedy = (
                "race a solver as a MeshProblem" if key == "solver" else "leave it out"
            )
            raise InputError(f"{key}: that is for data on a grid; {remedy}")
        found = {REFERENCE: Solutions(self._opened(declared))}
        for rung in declared.rungs:
            with within(f"rung {rung.name}"):
                found[rung.name] = own = Solutions(self._opened(rung), found[REFERENCE])
                if own.layout.shape[:2] != found[REFERENCE].layout.shape[:2]:
                    raise InputError(
                        "it should have the data set's frames and channels"
                    )
        return found

    @cached_property
    def _splits(self) -> splitting.Splits:
        samples, declared = self._solutions[REFERENCE].source.samples, self.declared
        tests, validation = declared.held_out
        return splitting.split(samples, tests, validation, declared.split)

    @cached_property
    def _contents(self) -> dict[str, str]:
        return {
            name: digest(
                data_digest(own.source.samples.files),
                [shard.split for shard in own.source.samples.shards],
            )
            for name, own in self._solutions.items()
        }

    def _opened(self, own: Any) -> meshes.MeshSet:
        """The samples of the data set, or of one of its rungs."""
        declared, path = self.declared, Path(own.path)
        outputs, inputs = own.outputs or declared.outputs, declared.inputs or ()
        for name in set(inputs) & set(outputs or ()):
            raise InputError(
                f"inputs: {name} is an output too, so a model could copy it"
            )
        if not declared.points:
            if not (files := meshes.files_at(path)):
                raise InputError(f"there are no VTU or XDMF files at {path}")
            return meshes.MeshFiles(files, outputs or (), inputs)
        axes = named_axes(own.axes or declared.axes)
        wanted = opening.Wanted(outputs, (*declared.points, *inputs), axes=axes)
        return meshes.arrays(path, wanted, declared.points, declared.cells)

    def _cost_s(self, rung: Rung) -> float:
        return self.declared.local_s((rung.fidelity or self.declared).cost_s)

    def _read(self, rung: Rung, starts: np.ndarray) -> Arrays:
        solutions = self._solutions[rung.name]
        if len(solutions) == len(self._solutions[REFERENCE]):
            return solutions.read(self.declared.places(self._splits, starts)[1])
        splits, indices = zip(*map(place_of, starts.tolist()), strict=True)
        if splits[0] != "test":
            raise InputError(f"rung {rung.name} holds only the test samples")
        return solutions.read(np.array(indices))

    def _at_some_nodes(
        self, rung: Rung, test: Dataset, rows: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """A rung's solutions and the true ones, at a few of the reference's nodes."""
        pairs = []
        for start in test.read(START, rows)[:, None]:
            ours, true = (
                self._read(one, start) for one in (rung, self.ladder().reference)
            )
            (own,), (points, _) = mesh.meshes(ours), mesh.meshes(true)[0]
            nodes = np.linspace(0, len(points) - 1, _COMPARED).astype(int)
            if not len(own.cells) and not np.array_equal(own.points, points):
                raise InputError("it has other points, and no cells to interpolate in")
            values = ours[FIELDS][0]
            values = (
                interpolated(values, own, points[nodes])
                if len(own.cells)
                else values[..., nodes]
            )
            pairs.append((values, true[FIELDS][0][..., nodes]))
        ours_all, true_all = map(np.stack, zip(*pairs, strict=True))
        return ours_all, true_all

    def _outputs(self, rung: Rung, inputs: Arrays) -> Arrays:
        outputs = self._read(rung, inputs[START])
        if ROW in inputs:  # it is being scored
            numbers = [one for one in self.layout.inputs if not one.is_field]
            require_same(outputs, inputs, numbers, 1)
        if FRAMES in inputs:  # a model on this rung's mesh starts from its frames
            given = len(inputs[FRAMES][0])
            outputs[FRAMES] = ragged.of(x[:given] for x in outputs[FIELDS])
        return outputs


class _LookUp(Sampler):
    """Gives the scalar inputs. Nodal inputs are read with each rung's own mesh."""

    def __init__(self, read: Callable[[np.ndarray], Arrays]) -> None:
        self._read = read

    def inputs(self, starts: np.ndarray) -> Arrays:
        return {n: x for n, x in self._read(starts).items() if not ragged.is_ragged(x)}
