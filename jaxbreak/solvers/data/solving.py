"""The user's solver as a rung beside a data set: it starts from the data's samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jaxbreak.core.arrays import as_real
from jaxbreak.core.errors import InputError, SolverFailed
from jaxbreak.core.layout import FIELDS, ROW, START, Arrays, Layout
from jaxbreak.solvers import answers
from jaxbreak.solvers.alignment import Alignment
from jaxbreak.solvers.inputs import require_same_start
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.programs import in_worker
from jaxbreak.solvers.programs.workers import PythonSolver, Workers
from jaxbreak.solvers.traced import TracedSolver
from jaxbreak.timing.throughput import Vmapped


class ToStoredGrid:
    """Brings what the solver returns at one rung to the stored grid, and checks it.

    Args:
        upsample: The user's interpolation of one run, if any.
        true: The data set's solution for a seed, as a batch of one.
    """

    def __init__(
        self,
        rung: Rung,
        layout: Layout,
        upsample: Callable[[np.ndarray], np.ndarray] | None,
        true: Callable[[int], np.ndarray],
    ) -> None:
        self.rung, self._layout = rung, layout
        self._upsample, self._true = upsample, true
        self._alignments: dict[tuple[int, ...], Alignment] = {}
        self._grid: tuple[int, ...] | None = None

    def stored(self, seed: int, solution: np.ndarray) -> np.ndarray:
        layout, ndim = self._layout, len(self._layout.grid)
        solution = as_real(solution, f"the solution at rung {self.rung.name}")
        if layout.is_quantity and solution.size == len(layout.channels):
            return solution.reshape(layout.shape)
        self._grid = solution.shape[-ndim:]
        own = replace(layout, grid=self._grid, symmetries=(), axes=())
        run = solution if solution.shape == own.shape else own.stored(solution)
        if run is None or len(own.grid) != ndim or layout.is_quantity:
            raise InputError(
                f"the solver gives shape {solution.shape} at fidelity "
                f"{self.rung.name}, not {layout.describe_solution()} on any grid"
            )
        run = self._upsample(run) if self._upsample else run
        if (grid := run.shape[2:]) not in self._alignments:
            self._alignments[grid] = Alignment(replace(own, grid=grid), layout)
        if not (alignment := self._alignments[grid]).is_fitted:
            alignment.fit(run[None], self._true(seed))
        return alignment(run[None])[0]

    def checked(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        fields = outputs[FIELDS]
        require_same_start(fields, inputs, self._layout, self._grid)
        if self._layout.is_steady and ROW in inputs:  # it is being scored
            true = np.concatenate([*map(self._true, inputs[START].tolist())])
            if self._layout.mask:
                fields = np.where(inputs[self._layout.mask][:, None, None], fields, 0)
            if fault := answers.misread(fields, true):
                raise SolverFailed(
                    f"its solution is not the data set's ({fault}); return it in the "
                    "same units and axes"
                )
        return outputs


class JaxOnData(TracedSolver):
    """A JAX solver, whose argument `case` makes from a seed."""

    def __init__(
        self,
        solve: Callable[[Any], Any],
        case: Callable[[int], Any],
        solutions: ToStoredGrid,
    ) -> None:
        self._case_of, self._solutions = case, solutions
        self.solve, self.case, self.function = solve, case(0), Vmapped(solve)
        self.values = max(np.size(leaf) for leaf in jax.tree.leaves(self.case))

    def arguments(self, inputs: Arrays) -> PyTree:
        cases = map(self._case_of, inputs[START].tolist())
        return jax.tree.map(lambda *leaves: np.stack(leaves), *cases)

    def __call__(self, inputs: Arrays) -> Arrays:
        results, seeds = self.apply(self.arguments(inputs)), inputs[START].tolist()
        fields = np.stack([*map(self._solutions.stored, seeds, results)])
        return self._solutions.checked({FIELDS: fields}, inputs)


class PythonOnData(PythonSolver):
    def __init__(
        self,
        solver: in_worker.Solver,
        workers: Workers,
        case: Callable[[int], Any],
        solutions: ToStoredGrid,
    ) -> None:
        super().__init__(solutions.rung.name, solver, workers, case, solutions.stored)
        self._solutions = solutions

    def __call__(self, inputs: Arrays) -> Arrays:
        return self._solutions.checked(super().__call__(inputs), inputs)
