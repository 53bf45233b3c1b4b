"""The surrogates that a search may try on meshes, and the meshes that they use."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from jaxbreak.analysis.performance import Performance
from jaxbreak.storage.records import Resolution
from jaxbreak.study.jobs.resolution import ResolveMeshes
from jaxbreak.study.plan.ledger import Ledger, Rounds
from jaxbreak.study.plan.search.candidates import Candidates, family
from jaxbreak.study.spec import ModelEntry

#: The share of the target error that a coarser mesh may cause. In squares, that leaves
#: four fifths of it to the network.
_MESH = 0.6


@dataclass(frozen=True)
class MeshCandidates(Candidates):
    """A quantity is learned directly, unless only the nodes tell what it depends on.

    Attributes:
        meshes: By rung, its mesh's nodes and the error that it leaves in the truth.
    """

    meshes: Mapping[str, tuple[int, float]]

    @property
    def is_given_fields(self) -> bool:
        nodes = self.setup.problem.layout.mesh
        return super().is_given_fields or bool(nodes and nodes.are_inputs)

    @property
    def learns_field(self) -> bool:
        return self.is_given_fields or not self.setup.task.layout.is_quantity

    def networks(self, resolution: Resolution) -> dict[str, list[ModelEntry]]:
        """Point networks answer on the smallest mesh that the target error allows."""
        families = {"pod_mlp": super().networks(resolution)["pod_mlp"]}
        if not self.learns_field:
            return families
        allowed = _MESH * self.error
        fine = {name: n for name, (n, error) in self.meshes.items() if error <= allowed}
        keys = self._data_from(self.rungs) | {"mesh": min(fine, key=fine.__getitem__)}
        return families | {n: family(n, keys) for n in ("coordinate_mlp", "transolver")}

    @property
    def sources(self) -> list[Performance]:
        """None is more accurate than its mesh allows, unless only a quantity counts."""
        if self.setup.task.layout.is_quantity:
            return self.rungs
        meshed = [r for r in self.rungs if r.name in self.meshes]
        return [replace(r, nrmse=max(r.nrmse, self.meshes[r.name][1])) for r in meshed]


def on_meshes(known: Candidates, ledger: Ledger) -> Rounds[Candidates]:
    """The candidates of a problem on meshes, once its meshes have been tried."""
    setup, ladder = ledger.setup, ledger.setup.ladder
    exact = {ladder.reference.name: (setup.problem.layout.grid[0], 0.0)}
    own = MeshCandidates(setup, known.error, known.analysis, exact)
    if not own.learns_field:
        return own
    names = {*ledger.rungs, *(rung.name for rung in ladder.candidates())}
    job = ResolveMeshes(setup, ledger.folder, tuple(sorted(names - exact.keys())))
    yield [job]
    return replace(own, meshes=exact | job.result().meshes) if job.done else own
