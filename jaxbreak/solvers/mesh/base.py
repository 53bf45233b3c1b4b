"""What solvers and data on meshes share: their tasks, and their quantities."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import Layout, Nodes
from jaxbreak.core.mesh import Mesh
from jaxbreak.core.mesh_task import MeshTask, Quantity, QuantityTask
from jaxbreak.core.scoring import POOLED, WORST_CHANNEL
from jaxbreak.solvers.problem import Problem
from jaxbreak.storage.code import code_digest

_MOST_NUMBERS = 1024  # in a quantity


class OnMeshes(Problem):
    """A problem whose solutions are values at the nodes of a mesh.

    Args:
        quantities: Functions `quantity((points, cells), u)` by name, each of which
            returns a number or a few. Each is raced as a variant of the problem, from
            the same solves.
        quantity: The name of one, to race only that.
    """

    quantities: dict[str, plugins.Plugin] = Field(default_factory=dict)
    quantity: str | None = None

    @model_validator(mode="after")
    def _quantities_are_usable(self) -> Self:
        for name, function in self.quantities.items():
            if not callable(function) or name in ("", "main"):
                raise InputError(
                    f"quantities: {name!r} should be a function of a mesh and its "
                    'values, under a name other than "main"'
                )
        if self.quantity and self.quantity not in self.quantities:
            raise InputError(unknown("quantity", self.quantity, self.quantities))
        if self.deliver != "frames":
            raise InputError("deliver: on a mesh, name the function in `quantities`")
        return self

    @abstractmethod
    def example(self) -> tuple[Mesh, np.ndarray]:
        """One mesh of the reference, and its solution `[frame, channel, node]`."""

    def variants(self) -> dict[str, Problem]:
        """Shallow copies, which share what this one has cached and solved."""
        names = [] if self.quantity else self.quantities
        return {name: self.model_copy(update={"quantity": name}) for name in names}

    def task(self, given_frames: int = 1) -> MeshTask:
        nodal, given = self.layout, given_frames * (not self.layout.is_steady)
        if not self.quantity:
            return MeshTask(nodal, given, error=self.metric)
        if given:
            raise InputError("quantities: they need a steady problem")
        quantity = Quantity(self.quantity, self.quantities[self.quantity], nodal)
        shape = quantity(*self.example()).shape
        if not 0 < (count := math.prod(shape)) <= _MOST_NUMBERS:
            raise InputError(
                f"quantities: {self.quantity}: returns {count:,} numbers, not from 1 "
                f"to {_MOST_NUMBERS:,}"
            )
        names = [f"{self.quantity}_{i}" for i in range(count)]
        layout = Layout(
            0,
            tuple(names) if count > 1 else (self.quantity,),
            (1,),
            inputs=tuple(one for one in nodal.inputs if not one.is_field),
            is_quantity=True,
        )
        error = self.error or (WORST_CHANNEL if count > 1 else POOLED)
        quantity = replace(quantity, shape=shape)
        return QuantityTask(layout, 0, error=error, quantity=quantity)

    def scoring(self) -> list[str]:
        if not self.quantity:
            return []
        function = self.quantities[self.quantity]
        value = Quantity(self.quantity, function, self.layout)(*self.example())
        shown = np.array2string(value, formatter={"all": "{:.4g}".format})
        return [code_digest(function, with_files=True), shown]

    def mesh_facts(self) -> dict[str, str]:
        layout = self.layout
        nodes = layout.mesh
        assert nodes
        kind = {0: "points", 3: "triangles", 4: "tetrahedra"}[nodes.vertices]
        count = f"{'about ' * (not nodes.connectivity)}{layout.grid[0]:,} nodes"
        facts = {
            "mesh": f"{kind} in {nodes.ndim}D, with {count} in the reference",
            "frames": str(layout.frames or "none; it is steady"),
            "scoring": "integrals over the reference's mesh",
        }
        if self.quantity:
            facts["scoring"] = f"the quantity {self.quantity}, on each side's own mesh"
        elif not nodes.vertices:
            facts["scoring"] = "all points weigh alike, since the data have no cells"
        if layout.inputs:
            facts["inputs"] = ", ".join(one.name for one in layout.inputs)
        return facts


def nodes_of(meshes: Sequence[Mesh], are_inputs: bool = False) -> tuple[int, Nodes]:
    """The largest node count among these meshes, and what they have in common."""
    first = meshes[0]
    is_shared = len({mesh.connectivity for mesh in meshes}) == 1
    is_fixed = all(np.array_equal(mesh.points, first.points) for mesh in meshes)
    return max(len(mesh.points) for mesh in meshes), Nodes(
        ndim=first.points.shape[1],
        vertices=first.cells.shape[1] if len(first.cells) else 0,
        connectivity=first.connectivity if is_shared else "",
        are_inputs=are_inputs and not is_fixed,
    )
