"""A user's mesher and solver at one rung, with each result checked off the clock."""

import warnings
from collections.abc import Callable, Sequence
from threading import Event
from typing import Any

import numpy as np

from jaxbreak.core import mesh, ragged
from jaxbreak.core.arrays import as_real
from jaxbreak.core.dataset import COST, DRAWING
from jaxbreak.core.errors import InputError, SolverFailed, within
from jaxbreak.core.layout import (
    CELLS,
    FIELDS,
    POINTS,
    REDRAWN,
    ROW,
    START,
    Arrays,
    Layout,
)
from jaxbreak.core.measurement import Timing
from jaxbreak.solvers.inputs import DrawnInputs, require_same
from jaxbreak.solvers.problem import place_of, small_seed
from jaxbreak.solvers.programs import in_worker
from jaxbreak.solvers.programs.program import Simulation
from jaxbreak.solvers.programs.workers import PythonSolver, Workers

_FAULT = "fault"
#: A failed training sample is redrawn up to `_REDRAWS` times, from seeds `_SPARE`
#: apart. No training set is large enough to use those seeds.
_REDRAWS, _SPARE = 3, 3 * 2**24


def unpacked(result: Sequence[Any], channels: int | None) -> Arrays:
    """The checked arrays of one sample, from what `calls.on_mesh` returned."""
    if len(result) == 1:
        raise InputError(result[0])
    with within("mesh"):
        own = mesh.checked(*result[:2])
    arrays = {POINTS: own.points.T, CELLS: own.cells.T}
    if len(result) == 2:
        return arrays
    values, nodes = as_real(result[2], "solver: its result"), len(own.points)
    count = len(values) if values.ndim == 2 else 1
    if values.shape not in [(nodes,), (channels or count, nodes)] or (
        count != (channels or count)
    ):
        hint = ""
        if values.shape[:1] == (nodes,) and values.ndim == 2:
            hint = "; transpose it"
        elif values.shape[-1:] == (len(result[1]),):
            hint = "; those are values on its cells, so project them to the nodes"
        raise InputError(
            f"solver: returns shape {values.shape} on a mesh of {nodes:,} nodes, not "
            f"[node] or [channel, node] = ({channels or 'channel'}, {nodes}){hint}"
        )
    return arrays | {FIELDS: values.reshape(1, count, nodes)}


class MeshSolver(PythonSolver):
    """Meshes and solves, both on the clock.

    Args:
        fidelity: The rung's name.
        drawn: The inputs that this rung draws for a seed.
    """

    _part = ""  # tells its runs from those of the rung's other methods

    def __init__(
        self,
        fidelity: str,
        solver: in_worker.Solver,
        workers: Workers,
        layout: Layout,
        drawn: Callable[[int], Any],
    ) -> None:
        name = fidelity + self._part
        super().__init__(name, solver, workers, small_seed, lambda _, result: result)
        self._fidelity, self._layout = fidelity, layout
        self._own = DrawnInputs(drawn)

    def __call__(self, inputs: Arrays) -> Arrays:
        if ROW in inputs:  # it is being scored
            own = self._own.inputs(inputs[START])
            require_same(own, inputs, self._layout.inputs, 1)
        outputs = super().__call__(inputs) | {START: inputs[START].copy()}
        for i, seed in enumerate(inputs[START].tolist()):
            is_training = place_of(seed)[0] == "train"
            if fault := self._fault(outputs, i, is_training):
                fault = f"{self._sample(seed)}: {fault}"
                if not (is_training and self._redrawn(outputs, i, seed)):
                    raise SolverFailed(f"{fault}; mend that, or set another data_seed")
                warnings.warn(f"{fault}. Another sample takes its place.", stacklevel=1)
        del outputs[_FAULT]
        return outputs | {REDRAWN: outputs[START] != inputs[START]}

    def simulate(self, seed: int, slot: int, stop: Event) -> Simulation:
        """A mesher that crashes its process fails as one that raises does."""
        try:
            return super().simulate(seed, slot, stop)
        except SolverFailed as error:
            outputs = {FIELDS: np.array([str(error)], object), DRAWING: np.zeros(())}
            return Simulation(outputs, 0.0, 0.0)

    def finished(self, seed: int, outputs: Arrays) -> Arrays:
        result, fault = outputs.pop(FIELDS), ""
        try:
            arrays = unpacked(list(result), len(self._layout.channels))
        except InputError as error:
            arrays, fault = {}, str(error)
        empty = dict.fromkeys([POINTS, CELLS, FIELDS], np.zeros(0))
        return outputs | empty | arrays | {_FAULT: np.array(fault)}

    def stacked(self, name: str, samples: list[np.ndarray]) -> np.ndarray:
        is_nodal = name in (POINTS, CELLS, FIELDS)
        return ragged.of(samples) if is_nodal else np.stack(samples)

    def _fault(self, outputs: Arrays, i: int, is_training: bool) -> str:
        """A rung that diverges on a scored sample has an infinite error instead."""
        if is_training and not np.isfinite(outputs[FIELDS][i]).all():
            return "solver: returns NaN or infinity"
        return str(outputs[_FAULT][i])

    def _redrawn(self, outputs: Arrays, i: int, seed: int) -> bool:
        """Put another sample in a failed one's place. It pays for every attempt."""
        lost_s = outputs[COST][i]
        for other in range(seed + _SPARE, seed + (_REDRAWS + 1) * _SPARE, _SPARE):
            start = {START: np.array([other], outputs[START].dtype)}
            again = super().__call__(start) | start
            if not self._fault(again, 0, is_training=True):
                for name, values in again.items():
                    outputs[name][i] = values[0]
                outputs[COST][i] += lost_s
                outputs[DRAWING][i] += lost_s
                return True
            lost_s += again[COST][0]
        return False

    def _sample(self, seed: int) -> str:
        split, index = place_of(seed)
        where = f"seed {small_seed(seed)}, fidelity {self._fidelity}"
        return f"{split} sample {index % (_SPARE // 3)} ({where})"


class Mesher(MeshSolver):
    """Only meshes. All the surrogates on a rung's mesh pay one cost for it."""

    _part = " (the mesh alone)"
    _timing: Timing | None = None

    def time(self, inputs: Arrays) -> Timing:
        if self._timing is None or self._timing.noisy:
            self._timing = super().time(inputs)
        return self._timing
