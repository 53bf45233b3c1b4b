"""A user's own steady solver on meshes, as functions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from jaxbreak.core import plugins, shapes
from jaxbreak.core.docstrings import with_inherited_arguments
from jaxbreak.core.errors import InputError, blame, within
from jaxbreak.core.layout import CELLS, FIELDS, POINTS, Arrays, Input, Layout
from jaxbreak.core.mesh import Mesh
from jaxbreak.core.method import Method
from jaxbreak.solvers import calls
from jaxbreak.solvers.inputs import require_repeatable, shapes_of
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.mesh.base import OnMeshes, nodes_of
from jaxbreak.solvers.mesh.solving import Mesher, MeshSolver, unpacked
from jaxbreak.solvers.programs import in_worker, processes
from jaxbreak.solvers.programs.workers import Workers
from jaxbreak.solvers.steady import SteadyProblem
from jaxbreak.storage.code import code_digest
from jaxbreak.storage.identity import Identity, digest

_INSPECTED = 6  # meshes that show their size, and whether they share their cells
_MOST_NUMBERS = 256  # in an input


@with_inherited_arguments
class MeshProblem(OnMeshes, SteadyProblem):
    """A steady solver, such as by finite elements, whose mesh may differ by sample.

    It also takes the arguments of `OnMeshes`, `CallableProblem` and `OwnProblem`.

    Args:
        inputs: `inputs(seed, fidelity)` returns a dict of numbers and short vectors,
            the same at every fidelity.
        mesh: `mesh(inputs, fidelity)` returns `(points [node, ndim], cells [cell,
            vertex])`, and may add more for the solver.
        solver: `solver(inputs, mesh, fidelity)` gets what `mesh` returned, and returns
            `[node]` or `[channel, node]`.
        jit: False, since these functions are plain Python. They may call JAX.
    """

    mesh: plugins.Plugin
    jit: bool = False

    @model_validator(mode="before")
    @classmethod
    def _no_keys_of_grids(cls, values: Any) -> Any:
        for key in filter(values.get, ["jit", "upsample", "masked", "symmetries"]):
            raise InputError(f"{key}: that is for a solver on a grid; leave it out")
        return values

    @model_validator(mode="after")
    def _has_mesher(self) -> Self:
        if not callable(self.mesh):
            raise InputError(f"mesh: should be a function, not {self.mesh!r}")
        return self

    def facts(self) -> dict[str, str]:
        facts = super().facts()
        return {key: facts[key] for key in facts if key != "grid"} | self.mesh_facts()

    def try_out(self) -> None:
        """Nothing is left to check, since finding the layout has solved a sample."""

    def solving(self, fidelity: Any) -> Callable[[Any], Any]:
        return partial(calls.on_mesh, self.mesh, self.solver, fidelity)

    def method(self, rung: Rung) -> Method:
        return self._on_workers(MeshSolver, rung, self.solving(rung.fidelity))

    def mesher(self, rung: Rung) -> Method:
        if rung.name not in self._meshers:
            self._meshers[rung.name] = self._on_workers(
                Mesher, rung, self._meshing(rung)
            )
        return self._meshers[rung.name]

    def mesh_of(self, inputs: Any, rung: Rung) -> Mesh:
        return _mesh(unpacked(list(self._meshing(rung)(inputs)), None))

    def points_of(self, inputs: Any, rung: Rung) -> np.ndarray:
        points, *cells = self._meshing(rung)(inputs)
        if not cells:
            raise InputError(points)  # meshing failed, and this is the message
        return points

    def identity(self, rung: Rung) -> Identity:
        key = digest(super().identity(rung).digest, code_digest(self.mesh))
        return Identity(key, opaque=True)

    def layout_at(self, rung: Rung) -> Layout:
        if rung.name not in self._meshes:
            self._meshes[rung.name] = self._inspected(rung)
        count, nodes = nodes_of(list(self._meshes[rung.name].values()))
        return replace(self.layout, grid=(count,), mesh=nodes)

    def example(self) -> tuple[Mesh, np.ndarray]:
        return _mesh(self._solved), self._solved[FIELDS]

    @cached_property
    def _layout(self) -> Layout:
        reference = self.ladder().reference
        draw = self.drawing(reference.fidelity)
        with blame(f"inputs at fidelity {reference.name}"):
            self.check_case(case := draw(0))
            require_repeatable(lambda: draw(0), "inputs")
        inputs = tuple(map(_input, sorted(shapes_of(case, "inputs").items())))
        self._meshes[reference.name] = meshes = self._inspected(reference)
        count, nodes = nodes_of(list(meshes.values()))
        channels = shapes.named(self._solved[FIELDS].shape[1], self.channels)
        _ = self._workers, self._meshers  # so that the variants share them
        return Layout(0, channels, (count,), "open", inputs=inputs, mesh=nodes)

    @cached_property
    def _solved(self) -> Arrays:
        """The reference's arrays for one case."""
        reference, faults = self.ladder().reference, []
        _ = self._meshes or self.layout
        for seed, first in islice(self._meshes[reference.name].items(), 2):
            case = self.drawing(reference.fidelity)(seed)
            try:
                with within(_sample_name(seed, reference)), processes.owned():
                    solved = unpacked(
                        list(self.solving(reference.fidelity)(case)), None
                    )
            except InputError as error:
                faults.append(error)
                continue
            if not all(map(np.array_equal, first, _mesh(solved))):
                raise InputError(
                    "mesh: gave two different meshes for the same inputs; draw all "
                    "that is random in `inputs`, or seed it"
                )
            return solved
        raise faults[0]

    def _inspected(self, rung: Rung) -> dict[int, Mesh]:
        """A few of a rung's meshes, by their seeds. Some may fail, but not most."""
        meshes, faults = {}, []
        for seed in range(_INSPECTED):
            with blame(f"inputs at fidelity {rung.name}"):
                case = self.drawing(rung.fidelity)(seed)
            try:
                with within(_sample_name(seed, rung)), processes.owned():
                    meshes[seed] = self.mesh_of(case, rung)
            except InputError as error:
                faults.append(error)
        if len(faults) >= len(meshes):
            raise faults[0]
        return meshes

    @cached_property
    def _meshes(self) -> dict[str, dict[int, Mesh]]:
        return {}

    @cached_property
    def _meshers(self) -> dict[str, Method]:
        return {}

    @cached_property
    def _workers(self) -> Workers:
        return Workers(self.processes, [self.inputs, self.mesh, self.solver])

    def _meshing(self, rung: Rung) -> Callable[[Any], Any]:
        return partial(calls.on_mesh, self.mesh, None, rung.fidelity)

    def _on_workers(
        self, kind: type[MeshSolver], rung: Rung, work: Callable[[Any], Any]
    ) -> Method:
        solver = in_worker.Solver(self.drawing(rung.fidelity), work)
        drawn = partial(self.drawn_inputs, rung)
        return kind(rung.name, solver, self._workers, self.layout, drawn)


def _mesh(arrays: Arrays) -> Mesh:
    return Mesh(arrays[POINTS].T, arrays[CELLS].T)


def _sample_name(seed: int, rung: Rung) -> str:
    return f"the sample of seed {seed} at fidelity {rung.name}"


def _input(item: tuple[str, tuple[int, ...]]) -> Input:
    name, shape = item
    shapes.require_free_name(name, on_mesh=True)
    if math.prod(shape) > _MOST_NUMBERS:
        raise InputError(
            f"the input {name} has shape {shape}, and on a mesh an input is up to "
            f"{_MOST_NUMBERS} numbers; give the coefficients that make the field"
        )
    return Input(name, shape, is_field=False)
