"""Tasks on meshes: a field, whose errors are integrals, or a quantity of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from jaxbreak.core import mesh, metrics, ragged, scoring
from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.errors import InputError, SolverFailed, blame
from jaxbreak.core.layout import (
    CELLS,
    FIELDS,
    FRAMES,
    POINTS,
    ROW,
    START,
    Arrays,
    Layout,
)
from jaxbreak.core.locating import Located, interpolated, located
from jaxbreak.core.measurement import Errors
from jaxbreak.core.mesh import Mesh
from jaxbreak.core.section import section
from jaxbreak.core.task import MEAN, PERSISTENCE, ZERO, Solve, TrajectoryTask

#: How far outside a mesh, in edges of its nearest cell, a node of another mesh of the
#: same domain may lie. A triangle in a circle leaves 0.29.
_CURVATURE = 0.5
_FIRST = slice(0, 1)


@dataclass(frozen=True)
class MeshTask(TrajectoryTask):
    """A method delivers `FIELDS` at the nodes of its own mesh, `POINTS` and `CELLS`.

    They are interpolated to the reference's nodes, each of which weighs as much as the
    area or volume around it. Outputs without a mesh are on the reference's.
    """

    @property
    def sample_bytes(self) -> int:
        return self.layout.nbytes + self.layout.mesh_bytes

    def inputs(self, data: Dataset, rows: slice) -> Arrays:
        names = {START, POINTS, CELLS, *self._nodal.known} & set(data.names)
        arrays = data.request(dict.fromkeys(names, rows))()
        if given := self.given_frames:
            arrays[FRAMES] = ragged.of(x[:given] for x in data.read(FIELDS, rows))
        return arrays | {ROW: np.arange(*rows.indices(len(data)))}

    def shown(self, inputs: Arrays) -> Arrays:
        """Also points `[sample, node, ndim]` and cells, of meshes of one size."""
        points, cells = (np.array(inputs[name].mT) for name in (POINTS, CELLS))
        return super().shown(inputs) | {POINTS: points.astype(np.float32), CELLS: cells}

    def learned(self, solutions: Arrays) -> np.ndarray:
        """The training targets of a model that predicts what is scored directly."""
        return solutions[FIELDS]

    def compare(self, outputs: Arrays, data: Dataset, rows: slice) -> Errors:
        true = _solutions(data, rows)
        meshes, parts = mesh.meshes(true), []
        for i, onto in enumerate(_to_reference(outputs, meshes, rows)):
            values = outputs[FIELDS][i]
            is_finite = np.isfinite(values).all()
            values = onto(values) if onto and is_finite else values
            values = values if is_finite else np.full_like(true[FIELDS][i], np.nan)
            parts.append(self._integrated(values, true[FIELDS][i], meshes[i].weights()))
        return metrics.joined(parts)

    def baselines(self, validation: Dataset) -> dict[str, Solve]:
        """The mean is taken at each node if meshes share them, and else over all."""
        means, nodal = [], []
        for rows in self.blocks(len(validation)):
            true = _solutions(validation, rows)
            for values, own in zip(true[FIELDS], mesh.meshes(true), strict=True):
                means.append(np.average(values, -1, own.weights(), keepdims=True))
                if (
                    self.layout.mesh
                    and own.connectivity == self.layout.mesh.connectivity
                ):
                    nodal.append(values)
        overall = np.mean(means, axis=0)
        at_nodes = np.mean(nodal or means, axis=0)

        def mean(inputs: Arrays, factor: float = 1) -> Arrays:
            return {
                FIELDS: ragged.of(
                    factor
                    * (at_nodes if n == at_nodes.shape[-1] else overall.repeat(n, -1))
                    for n in ragged.lengths(inputs[POINTS])
                )
            }

        free: dict[str, Solve] = {ZERO: partial(mean, factor=0), MEAN: mean}
        if self.given_frames:
            free[PERSISTENCE] = lambda inputs: {
                FIELDS: ragged.of(
                    np.repeat(x[-1:], len(overall), 0) for x in inputs[FRAMES]
                )
            }
        return free

    def snapshot(self, outputs: Arrays, data: Dataset, rows: slice) -> np.ndarray:
        """The first and the last frame, at the nodes of `pictured`."""
        (true,) = mesh.meshes(_solutions(data, slice(rows.start, rows.start + 1)))
        values = outputs[FIELDS][0]
        values = values[[0, -1][self.layout.is_steady :]]
        if POINTS in outputs:
            values = interpolated(values, mesh.meshes(outputs)[0], true.points)
        return self._channels_first(section(true)[1](values))

    def pictured(self, data: Dataset) -> Mesh | None:
        return section(mesh.meshes(_solutions(data, _FIRST))[0])[0]

    @property
    def _nodal(self) -> Layout:
        """The layout of the solutions that are stored."""
        return self.layout

    def _integrated(
        self, values: np.ndarray, true: np.ndarray, weights: np.ndarray
    ) -> Errors:
        """The errors of one sample. A user's own error gets the nodal values."""
        layout, root = replace(self.layout, grid=weights.shape), np.sqrt(weights)
        plain = TrajectoryTask(
            layout, self.given_frames, None, self.error, self.is_itemised
        )
        is_norm = self.error != "vrmse" and not callable(self.error)
        weighted = plain if is_norm else replace(plain, error=scoring.POOLED)
        truth = InMemory({FIELDS: true[None] * root})
        errors = weighted.compare({FIELDS: values[None] * root}, truth, _FIRST)
        if is_norm:
            return errors
        pair = [x[self.given_frames :] for x in (values, true)]
        if callable(self.error):
            chosen = plain.chosen_error(pair[0], pair[1])
        else:
            chosen = scoring.evaluated(partial(scoring.vrmse, weights=weights), *pair)
        return errors.model_copy(update={"chosen": np.array([chosen])})


@dataclass(frozen=True)
class Quantity:
    """A user's function of a mesh and the solution on it, such as its peak.

    Attributes:
        nodal: The layout of those solutions.
        shape: The shape of what the function returns, once that is known.
    """

    name: str
    function: Callable[[Mesh, np.ndarray], Any]
    nodal: Layout
    shape: tuple[int, ...] | None = None

    def __call__(self, own: Mesh, solution: np.ndarray) -> np.ndarray:
        """Its value for `[frame, channel, node]`, without the axes of length one."""
        if self.shape is not None and not np.isfinite(solution).all():
            return np.full(self.shape, np.nan, np.float32)
        u = solution[:, 0] if solution.shape[1] == 1 else solution
        u = np.array(u[0] if self.nodal.is_steady else u, np.float64)
        with blame(f"quantities: {self.name}"):
            value = np.asarray(self.function(Mesh(*map(np.array, own)), u))
        if value.dtype.kind not in "biuf" or self.shape not in (None, value.shape):
            raise InputError(
                f"quantities: {self.name}: should return a real number, or always the "
                f"same count of them, not {value.dtype} of shape {value.shape}"
            )
        return value.astype(np.float32)

    def of(self, solutions: Arrays) -> np.ndarray:
        """The values of a batch, as the `FIELDS` of a layout that is a quantity."""
        values = map(self, mesh.meshes(solutions), solutions[FIELDS])
        return np.stack([value.reshape(1, -1, 1) for value in values])


@dataclass(frozen=True)
class QuantityTask(MeshTask):
    """A method delivers a quantity, or a field from which that is computed."""

    quantity: Quantity = field(kw_only=True)

    @property
    def sample_bytes(self) -> int:
        return self._nodal.nbytes + self._nodal.mesh_bytes

    def learned(self, solutions: Arrays) -> np.ndarray:
        return self.quantity.of(solutions)

    def compare(self, outputs: Arrays, data: Dataset, rows: slice) -> Errors:
        true = _solutions(data, rows)
        values = outputs[FIELDS]
        if ragged.is_ragged(values):
            _to_reference(outputs, mesh.meshes(true), rows)
            values = self.quantity.of(true | outputs)
        truth = InMemory({FIELDS: self.quantity.of(true)})
        return self._plain.compare({FIELDS: values}, truth, slice(0, len(truth)))

    def baselines(self, validation: Dataset) -> dict[str, Solve]:
        blocks = self.blocks(len(validation))
        values = [self.quantity.of(_solutions(validation, rows)) for rows in blocks]
        return self._plain.baselines(InMemory({FIELDS: np.concatenate(values)}))

    def snapshot(self, outputs: Arrays, data: Dataset, rows: slice) -> np.ndarray:
        return np.zeros((1, 1))  # a quantity has no picture

    def pictured(self, data: Dataset) -> None:
        return None

    @property
    def _nodal(self) -> Layout:
        return self.quantity.nodal

    @property
    def _plain(self) -> TrajectoryTask:
        return TrajectoryTask(self.layout, 0, None, self.error, self.is_itemised)


def _solutions(data: Dataset, rows: slice) -> Arrays:
    return data.request(dict.fromkeys([FIELDS, POINTS, CELLS], rows))()


def _to_reference(
    outputs: Arrays, true: list[Mesh], rows: slice
) -> list[Located | None]:
    """For each sample, the map from its own nodes to the reference's, if they differ.

    Raises:
        SolverFailed: If either mesh reaches further out of the other than a curved
            boundary explains.
    """
    own = mesh.meshes(outputs) if POINTS in outputs else true
    maps: list[Located | None] = []
    for i, (ours, theirs) in enumerate(zip(own, true, strict=True), rows.start):
        if np.array_equal(ours.points, theirs.points):
            maps.append(None)
            continue
        fault = f"its mesh of sample {i} is of another domain than the reference's"
        if ours.points.shape[1] != theirs.points.shape[1]:
            raise SolverFailed(f"{fault}, in {ours.points.shape[1]} dimensions")
        if not len(ours.cells):
            raise SolverFailed(
                f"sample {i} has other points than the reference's, and no cells to "
                "interpolate in"
            )
        maps.append(onto := located(ours, theirs.points))
        checks = [("the reference", theirs, onto)]
        checks += (
            [("it", ours, located(theirs, ours.points))] if len(theirs.cells) else []
        )
        for whose, one, found in checks:
            gaps = np.where(one.is_used, found.gaps, 0)
            if gaps.max() > _CURVATURE:
                place = ", ".join(f"{x:.4g}" for x in one.points[gaps.argmax()])
                raise SolverFailed(
                    f"{fault}: only {whose} covers ({place}); mesh the same geometry "
                    "at every fidelity"
                )
    return maps
