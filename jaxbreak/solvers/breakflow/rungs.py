"""The fidelities of PyFR, and which of them each ladder considers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxbreak.solvers.breakflow.case import Scheme
from jaxbreak.solvers.breakflow.presets import Preset
from jaxbreak.solvers.problem import Rung

# Launching a pseudo step's kernels costs about as much as this many solution points.
_OVERHEAD = 3000
_MESH_SPACING = 1.4  # of the meshes that the tuned ladder searches


@dataclass(frozen=True)
class Fidelity:
    coarsening: float  # of the mesh sizes
    scheme: Scheme


def rung(
    preset: Preset, coarsening: float, stride: int = 1, order: int | None = None
) -> Rung:
    """At stride 1 the time step grows with the mesh, which keeps the CFL number."""
    scheme = preset.scheme.at_order(order or preset.scheme.order)
    scheme = replace(
        scheme, steps=math.ceil(round(scheme.steps / coarsening / stride, 9))
    )
    triangles = preset.sizes.coarsened(coarsening).triangles()
    per_cycle = sum(
        steps * (_OVERHEAD + triangles * math.comb(p + 2, 2))
        for p, steps in scheme.cycle()
    )
    name = f"h{coarsening:.3g}_dt{preset.interval / scheme.steps:.4g}_p{scheme.order}"
    return Rung(name, Fidelity(coarsening, scheme), scheme.steps * per_cycle)


def families(preset: Preset, coarsenings: Sequence[float]) -> list[list[Rung]]:
    """Each mesh and order has a family of time steps."""
    meshes = [1.0]
    for coarsening in sorted(coarsenings):
        meshes += [coarsening] if coarsening >= _MESH_SPACING * meshes[-1] else []
    result = []
    for coarsening in meshes:
        for order in range(1, preset.scheme.order + 1):
            family = {
                r.name: r
                for stride in preset.strides
                for r in [rung(preset, coarsening, stride, order)]
            }
            result.append([r for r in family.values() if r != rung(preset, 1)])
    return result
