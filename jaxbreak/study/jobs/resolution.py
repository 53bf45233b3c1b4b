"""How coarse a grid or mesh, and how long a stride, still resolve the solutions."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jaxbreak.core import ragged
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import POINTS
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
        setup, stored = self.setup, self.data("validation")
        rows = slice(0, max(1, self._count // 2))
        data = InMemory(stored.request(dict.fromkeys(stored.names, rows))())
        inputs, by_rung = setup.task.inputs(data, rows), {}
        errors: dict[bytes, float] = {}  # rungs may differ only in how they solve
        for name in self.rungs:
            with suppress(InputError):  # a rung that cannot mesh is no choice
                mesher = setup.problem.mesher(setup.ladder.rung(name))
                made = mesher(inputs) if mesher else inputs
                if (key := made[POINTS][0].tobytes()) not in errors:
                    errors[key] = coarsening.on_meshes(setup.task, data, made)
                by_rung[name] = int(ragged.lengths(made[POINTS]).max()), errors[key]
        return records.Resolution(grids=(), strides=(), meshes=by_rung)
