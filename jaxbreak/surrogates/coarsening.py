"""The error that a coarser grid, stride or mesh leaves in true solutions."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from jaxbreak.core import mesh, metrics, ragged
from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import CELLS, FIELDS, POINTS, Arrays
from jaxbreak.core.locating import located
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.interpolation import interpolated, spline_weights
from jaxbreak.solvers.problem import Problem
from jaxbreak.storage import records
from jaxbreak.surrogates.grids import regridded

_SHARES = (1 / 8, 3 / 16, 1 / 4, 5 / 16, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 7 / 8, 1)


def on_grids(task: TrajectoryTask, data: Dataset) -> records.Resolution:
    """Coarsen these solutions in space or in time, and interpolate them back."""
    layout, given = task.layout, task.given_frames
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


def at_rungs(
    problem: Problem, task: TrajectoryTask, stored: Dataset, names: Iterable[str]
) -> records.Resolution:
    """The nodes of each rung's meshes, and the error that they leave."""
    rows, ladder = slice(0, len(stored)), problem.ladder()
    data = InMemory(stored.request(dict.fromkeys(stored.names, rows))())
    inputs, by_rung = task.inputs(data, rows), {}
    errors: dict[bytes, float] = {}  # rungs may differ only in how they solve
    for name in names:
        with suppress(InputError):  # a rung that cannot mesh is no choice
            mesher = problem.mesher(ladder.rung(name))
            made = mesher(inputs) if mesher else inputs
            if (key := made[POINTS][0].tobytes()) not in errors:
                errors[key] = on_meshes(task, data, made)
            by_rung[name] = int(ragged.lengths(made[POINTS]).max()), errors[key]
    return records.Resolution(grids=(), strides=(), meshes=by_rung)


def on_meshes(task: TrajectoryTask, data: Dataset, made: Arrays) -> float:
    """The error of these solutions, if known only at the nodes of other meshes."""
    true = {name: data.read(name) for name in (POINTS, CELLS, FIELDS)}
    if not true[CELLS][0].size:
        raise InputError("points without cells cannot be interpolated")
    samples = zip(mesh.meshes(true), mesh.meshes(made), true[FIELDS], strict=True)
    values = ragged.of(located(a, b.points)(u) for a, b, u in samples)
    outputs = {POINTS: made[POINTS], CELLS: made[CELLS], FIELDS: values}
    errors = task.compare(outputs, data, slice(0, len(data)))
    return metrics.overall(errors, "avg", task.given_frames)
