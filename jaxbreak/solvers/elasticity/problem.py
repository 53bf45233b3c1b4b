"""A rubber plate with a void of random shape, from that shape to the stress."""

from functools import cached_property, lru_cache
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from jaxbreak.core import plugins, ragged
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import (
    CELLS,
    FIELDS,
    POINTS,
    START,
    Arrays,
    Input,
    Layout,
    Scale,
)
from jaxbreak.core.measurement import Timing
from jaxbreak.core.mesh import Mesh
from jaxbreak.solvers.elasticity import plates
from jaxbreak.solvers.elasticity.mesh import Elements
from jaxbreak.solvers.elasticity.plates import Plates
from jaxbreak.solvers.elasticity.rungs import Fidelity, PlateLadder
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.mesh.base import OnMeshes, nodes_of
from jaxbreak.solvers.problem import Sampler, key_data
from jaxbreak.storage.identity import Identity, digest
from jaxbreak.timing import throughput
from jaxbreak.timing.compiled import Compiled
from jaxbreak.timing.throughput import Vmapped

# Float32 cannot resolve smaller strains, nor the reference's mesh smaller voids.
Strain: TypeAlias = Annotated[float, Field(ge=0.01, le=1)]
Radius: TypeAlias = Annotated[float, Field(ge=0.02)]

_VERSION = 1  # raise it when a change makes stored samples unfit for reuse
_MODES: dict[Scale, int] = {"smoke": 3, "small": 4, "paper": 8}
_REFERENCES: dict[Scale, Fidelity] = {
    "smoke": Fidelity(12, 2, 4),
    "small": Fidelity(24, 3, 4),
    "paper": Fidelity(48, 5, 4),
}
# Samples are the lanes of vector instructions, so large meshes need wide batches too.
_MOST_VALUES = 256
_NODE_S = 3e-7  # a guess at the reference's time for each node


def peak(mesh: Mesh, stress: np.ndarray) -> float:
    return stress.max()


class Elasticity(OnMeshes):
    """The von Mises stress in a square of neo-Hookean rubber, stretched between grips.

    Args:
        scale: The size; by default the study's. The references have 432, 1,248 or 4,032
            nodes.
        radius: The range of the void's mean radius. The plate's side is 1.
        strain: The range of the plate's extension, between 0.01 and 1.
        modes: The highest wavenumber k in the void's radius; by default 3, 4 or 8, by
            scale.
        roughness: Each wave's share of the radius is within ± this over k².
    """

    scale: Scale
    radius: tuple[Radius, Radius] = (0.15, 0.25)
    strain: tuple[Strain, Strain] = (0.1, 0.3)
    modes: Annotated[int, Field(ge=2, le=16)] | None = None
    roughness: NonNegativeFloat = 0.6
    quantities: dict[str, plugins.Plugin] = Field({"peak": peak})

    @model_validator(mode="after")
    def _void_fits(self) -> Self:
        for name, (low, high) in {"radius": self.radius, "strain": self.strain}.items():
            if low > high:
                raise InputError(f"{name}: should be [low, high], not [{low}, {high}]")
        waves = self.plates.amplitudes.sum() / 2**0.5
        if waves >= 1 or self.radius[1] * (1 + waves) >= 0.5:
            raise InputError(
                f"the void's radius could be from {self.radius[0] * (1 - waves):.2g} "
                f"to {self.radius[1] * (1 + waves):.2g}, but must stay between 0 and "
                "0.5; lower radius or roughness"
            )
        return self

    @property
    def plates(self) -> Plates:
        modes = self.modes or _MODES[self.scale]
        return Plates(self.radius, self.strain, modes, self.roughness)

    @cached_property
    def layout(self) -> Layout:
        return self.layout_at(self.ladder().reference)

    def layout_at(self, rung: Rung) -> Layout:
        case = self.plates.average
        count, nodes = nodes_of([self.mesh_of(case, rung)])
        inputs = [Input(name, case[name].shape, is_field=False) for name in case]
        return Layout(
            0, ("von_mises",), (count,), "open", inputs=tuple(inputs), mesh=nodes
        )

    def facts(self) -> dict[str, str]:
        return {
            "equation": "equilibrium of a thin, incompressible neo-Hookean sheet",
            "domain": "a unit square with a void of mean radius {:g} to {:g}, "
            "stretched by {:.0%} to {:.0%}".format(*self.radius, *self.strain),
            "reference": self.ladder().reference.name,
        } | self.mesh_facts()

    def ladder(self) -> PlateLadder:
        return PlateLadder(
            _REFERENCES[self.scale], lambda rung, x: self.method(rung).on_host(x)
        )

    def sampler(self) -> Sampler:
        return _Sampler(self.plates)

    def method(self, rung: Rung) -> "_Solver":
        return _Solver(self.plates, rung.fidelity, _REFERENCES[self.scale].elements)

    def mesher(self, rung: Rung) -> Compiled:
        return _Mesher(self.plates, rung.fidelity.elements)

    def mesh_of(self, inputs: Any, rung: Rung) -> Mesh:
        one = {name: np.asarray(x)[None] for name, x in inputs.items()}
        arrays = _meshes(self.plates, rung.fidelity.elements, one)
        return Mesh(arrays[POINTS][0].T, arrays[CELLS][0].T.copy())

    def example(self) -> tuple[Mesh, np.ndarray]:
        return self._example

    def identity(self, rung: Rung) -> Identity:
        family = *self.plates, _REFERENCES[self.scale].rung().name
        return Identity(digest("elasticity", _VERSION, family, rung.name), opaque=False)

    @property
    def state_values(self) -> int:
        return _REFERENCES[self.scale].elements.nodes

    def guess_s(self) -> float:
        return _NODE_S * self.state_values

    @cached_property
    def _example(self) -> tuple[Mesh, np.ndarray]:
        reference, start = self.ladder().reference, self.plates.ranges.mean(axis=0)
        solved = self.method(reference).on_host({START: start[None]})
        return self.mesh_of(self.plates.average, reference), solved[FIELDS][0]


class _Sampler(Sampler):
    """A start is the vector of a plate's inputs."""

    def __init__(self, family: Plates) -> None:
        self._draw, self._values = Vmapped(family.sampler()), family.ranges.size

    def __call__(self, seeds: np.ndarray) -> np.ndarray:
        return throughput.apply(self._draw, key_data(seeds), self._values)

    def inputs(self, starts: np.ndarray) -> Arrays:
        return plates.named(starts)

    def time(self, seeds: np.ndarray) -> Timing:
        return throughput.cost(self._draw, key_data(seeds), self._values)


class _Mesher(Compiled):
    """Morphs a rung's mesh, for a surrogate that answers on it."""

    adaptive = False

    def __init__(self, family: Plates, elements: Elements) -> None:
        self._family, self._elements = family, elements
        self.function, self.values = family.mesher(elements), elements.nodes

    def arguments(self, inputs: Arrays) -> Arrays:
        return plates.named(inputs[START])

    def __call__(self, inputs: Arrays) -> Arrays:
        return _meshes(self._family, self._elements, self.arguments(inputs))


class _Solver(Compiled):
    """Morphs a rung's mesh and solves on it, both on the clock.

    Where it is scored, its stress goes to the reference's nodes by splines, since
    straight lines would waste the accuracy of elements of high order. Its peak is read
    at those nodes too.
    """

    adaptive = True

    def __init__(self, family: Plates, fidelity: Fidelity, reference: Elements) -> None:
        self._family, self._own, self._reference = family, fidelity.elements, reference
        self.function = family.solve(fidelity)
        self.values = min(self._own.nodes, _MOST_VALUES)

    def arguments(self, inputs: Arrays) -> Arrays:
        return plates.named(inputs[START].astype(np.float32))

    def __call__(self, inputs: Arrays) -> Arrays:
        return self._outputs(self.apply(self.arguments(inputs)), inputs)

    def on_host(self, inputs: Arrays) -> Arrays:
        """The same outputs by NumPy, which compiles nothing."""
        return self._outputs(self.function(self.arguments(inputs)), inputs)

    def _outputs(self, stress: np.ndarray, inputs: Arrays) -> Arrays:
        on = self._reference if POINTS in inputs else self._own
        fields = plates.field(stress, self._own, on).astype(np.float32)
        meshes = _meshes(self._family, on, self.arguments(inputs))
        return meshes | {FIELDS: ragged.of(fields[:, None, None])}


@lru_cache(maxsize=8)
def _template(
    family: Plates, elements: Elements
) -> tuple[plates.NodePositions, np.ndarray]:
    return family.mesher(elements), elements.triangles().T


def _meshes(family: Plates, elements: Elements, inputs: Arrays) -> Arrays:
    """Made one by one, so that a sample's nodes are equal in every batch."""
    (morph, cells), rows = (
        _template(family, elements),
        range(len(inputs[plates.RADIUS])),
    )
    alone = ({name: x[i : i + 1] for name, x in inputs.items()} for i in rows)
    points = [np.asarray(morph(one)[0], np.float64) for one in alone]
    return {POINTS: ragged.of(points), CELLS: ragged.of([cells] * len(points))}
