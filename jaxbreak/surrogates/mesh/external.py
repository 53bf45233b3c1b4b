"""A model that was trained elsewhere, on a problem with meshes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FIELDS, POINTS, Arrays
from jaxbreak.core.mesh_task import MeshTask
from jaxbreak.core.method import Method
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.problem import Problem
from jaxbreak.surrogates.external import ExternalModel
from jaxbreak.surrogates.mesh import points
from jaxbreak.surrogates.mesh.method import Grouped, OnMesh
from jaxbreak.surrogates.predictions import Predicting, Predictions


def mesher_of(model: ExternalModel, problem: Problem) -> Method | None:
    ladder = problem.ladder()
    return problem.mesher(ladder.rung(model.mesh) if model.mesh else ladder.reference)


def method(model: ExternalModel, problem: Problem, given: int, tests: int) -> Method:
    """It gives nodal values, from which any quantity is computed."""
    layout, mesher = problem.layout, mesher_of(model, problem)
    if not model.predictions:
        return Grouped(_OnNodes(model.predict, MeshTask(layout, given)), layout, mesher)
    if model.mesh or not (layout.mesh and layout.mesh.connectivity):
        raise InputError(
            "predictions: a file holds answers at the reference's nodes, which must be "
            "the same in every sample; give `predict` instead"
        )
    inner = Predictions(model, TrajectoryTask(layout, given), tests)
    return _FromFile(inner, layout, mesher)


class _OnNodes(Predicting):
    """Expects as many values as each batch has nodes."""

    def __init__(self, predict: Any, task: MeshTask) -> None:
        super().__init__(predict, task)
        self._culprit = self._culprit.removesuffix(",") + ", points and cells,"

    def __call__(self, inputs: Arrays) -> Arrays:
        layout = points.resized(self._task.layout, inputs[POINTS].shape[-1])
        self._task = replace(self._task, layout=layout)
        return super().__call__(inputs)


@dataclass
class _FromFile(OnMesh):
    def verify(self, test: Dataset) -> None:
        self.inner.verify(InMemory({FIELDS: np.stack(list(test.read(FIELDS)))}))
