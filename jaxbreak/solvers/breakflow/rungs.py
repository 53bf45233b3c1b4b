"""The fidelities of PyFR, and which of them each ladder considers."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from jaxbreak.solvers import search
from jaxbreak.solvers.breakflow.case import Scheme
from jaxbreak.solvers.breakflow.presets import Preset
from jaxbreak.solvers.ladder import FINE_STEP, Ladder, Rung, Screener

# Launching a pseudo step's kernels costs about as much as this many solution points.
_OVERHEAD = 3000
_MESH_SPACING = 1.4  # the least ratio in size between the meshes that are searched


@dataclass(frozen=True)
class Fidelity:
    coarsening: float  # of the mesh sizes
    scheme: Scheme


def rung(
    preset: Preset, coarsening: float, stride: int = 1, order: int | None = None
) -> Rung:
    """The rung whose mesh is `coarsening` times as coarse as the reference's.

    The time step grows with the mesh, which keeps the CFL number, and is then
    multiplied by `stride`.
    """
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


class MeshLadder(Ladder):
    """Coarser meshes, each with lower orders and longer time steps."""

    stops_early = True

    def __init__(self, preset: Preset) -> None:
        self._preset = preset
        self.reference, self.finer = rung(preset, 1), rung(preset, 2**-0.5)
        coarsest_first = sorted(preset.coarsenings, reverse=True)
        self.paper = [rung(preset, coarsening) for coarsening in coarsest_first]

    def families(self) -> list[list[Rung]]:
        """Each mesh and order has a family of time steps."""
        meshes = [1.0]
        for coarsening in sorted(self._preset.coarsenings):
            if coarsening >= _MESH_SPACING * meshes[-1]:
                meshes.append(coarsening)
        orders = range(1, self._preset.scheme.order + 1)
        return [self._family(mesh, order) for mesh in meshes for order in orders]

    def candidates(self) -> list[Rung]:
        return [candidate for family in self.families() for candidate in family]

    def search(self, screener: Screener) -> None:
        search.by_families(self.families(), screener)

    def between(
        self, cheaper: Rung | None, match: Rung, costs: Mapping[str, float]
    ) -> list[Rung]:
        """The match's scheme, on the mesh halfway to the next coarser one tried."""
        if cheaper is None or costs[match.name] <= FINE_STEP * costs[cheaper.name]:
            return []
        own = match.fidelity.coarsening
        tried = [self.rung(name).fidelity.coarsening for name in costs]
        coarser = min((mesh for mesh in tried if mesh > 1.001 * own), default=own)
        if (coarser / own) ** 3 <= FINE_STEP:  # cost goes as cells times steps
            return []
        order = match.fidelity.scheme.order
        strides = {
            rung(self._preset, own, s, order).name: s for s in self._preset.strides
        }
        stride = strides.get(match.name, 1)
        halfway = float(f"{math.sqrt(own * coarser):.3g}")
        return [rung(self._preset, halfway, stride, order)]

    def rung(self, name: str) -> Rung:
        known = [self.reference, *self.paper, *self.candidates()]
        if parts := re.fullmatch(r"h([1-9]\d?(?:\.\d+)?)_dt[\d.]+_p([1-9])", name):
            order = min(int(parts[2]), self._preset.scheme.order)
            known += self._family(float(parts[1]), order)
        found = next((one for one in known if one.name == name), None)
        return found or super().rung(name)

    def _family(self, coarsening: float, order: int) -> list[Rung]:
        preset = self._preset
        members = [rung(preset, coarsening, stride, order) for stride in preset.strides]
        distinct = {member.name: member for member in members}.values()
        return [member for member in distinct if member != self.reference]
