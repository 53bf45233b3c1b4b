"""How coarse a grid or mesh, and how long a stride, still resolve the solutions."""

from dataclasses import dataclass
from typing import Any

from jaxbreak.storage import records
from jaxbreak.study.jobs.job import Job
from jaxbreak.surrogates import coarsening

_TRAJECTORIES = 8


@dataclass(frozen=True)
class Resolve(Job[records.Resolution]):
    """Measure the error of coarsening validation data and interpolating them back."""

    kind, record = "resolution", records.Resolution

    def describe(self) -> str:
        return "find the grids and strides that hold the solutions"

    def settings(self) -> Any:
        return self._count, self.setup.study.given_frames, *self.setup.scoring

    def run(self) -> records.Resolution:
        task = self.setup.task
        layout = task.layout
        if layout.is_quantity or layout.mesh:  # no coarser grid applies, or is known to
            return records.Resolution(grids=((layout.grid, 0),), strides=((1, 0),))
        data = self.data("validation").first(self._count)
        return coarsening.on_grids(task, data)

    @property
    def _count(self) -> int:
        setup = self.setup
        return min(
            _TRAJECTORIES, setup.study.validation_trajectories, setup.task.block_length
        )


@dataclass(frozen=True)
class ResolveMeshes(Resolve):
    """Measure the error of true solutions that are known only at a rung's nodes."""

    rungs: tuple[str, ...]

    def describe(self) -> str:
        return "find the meshes that hold the solutions"

    def settings(self) -> Any:
        keys = [self.setup.rung_key(self.setup.ladder.rung(r)) for r in self.rungs]
        return "meshes", self.rungs, keys, super().settings()

    def run(self) -> records.Resolution:
        setup, count = self.setup, max(1, self._count // 2)
        data = self.data("validation").first(count)
        return coarsening.at_rungs(setup.problem, setup.task, data, self.rungs)
