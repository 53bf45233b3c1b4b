"""How coarse a grid or mesh, and how long a stride, still resolve the solutions."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbreak.core import mesh, metrics, ragged
from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import CELLS, FIELDS, POINTS, Arrays
from jaxbreak.core.locating import located
from jaxbreak.solvers.interpolation import interpolated, spline_weights
from jaxbreak.storage import records
from jaxbreak.study.jobs.job import Job
from jaxbreak.surrogates.grids import regridded

_TRAJECTORIES = 8
_SHARES = (1 / 8, 3 / 16, 1 / 4, 5 / 16, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 7 / 8, 1)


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
        layout, given = task.layout, task.given_frames
        if layout.is_quantity or layout.mesh:  # no coarser grid applies, or is known to
            return records.Resolution(grids=((layout.grid, 0),), strides=((1, 0),))
        data = self.data("validation").first(self._count)
        true = data.read(FIELDS)

        def error(restored: np.ndarray) -> float:
            whole = np.hstack([true[:, :given], restored[:, given:]])
            errors = task.compare({FIELDS: whole}, data, slice(0, len(data)))
            return metrics.overall(errors, "avg", given)

        grids = {
            tuple(min(n, max(4, round(share * n))) for n in layout.grid)
            for share in _SHARES
        }
        by_grid = []
        for grid in sorted(grids):
            coarse = regridded(true, grid, layout)
            by_grid.append((grid, error(regridded(coarse, layout.grid, layout))))
        by_stride = [(1, 0.0)] * layout.is_steady
        for stride in range(1, layout.frames + 1):
            if layout.frames % stride == (given - 1) % stride == 0:
                spline = spline_weights(layout.frames // stride, layout.frames)
                later = interpolated(true[:, 0], true[:, stride::stride], spline)
                by_stride.append((stride, error(np.hstack([true[:, :1], later]))))
        return records.Resolution(grids=tuple(by_grid), strides=tuple(by_stride))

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
                    errors[key] = self._error(made, data)
                by_rung[name] = int(ragged.lengths(made[POINTS]).max()), errors[key]
        return records.Resolution(grids=(), strides=(), meshes=by_rung)

    def _error(self, made: Arrays, data: Dataset) -> float:
        true = {name: data.read(name) for name in (POINTS, CELLS, FIELDS)}
        if not true[CELLS][0].size:
            raise InputError("points without cells cannot be interpolated")
        samples = zip(mesh.meshes(true), mesh.meshes(made), true[FIELDS], strict=True)
        values = ragged.of(located(a, b.points)(u) for a, b, u in samples)
        outputs = {POINTS: made[POINTS], CELLS: made[CELLS], FIELDS: values}
        errors = self.setup.task.compare(outputs, data, slice(0, len(data)))
        return metrics.overall(errors, "avg", self.setup.task.given_frames)
