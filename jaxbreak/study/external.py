"""A model that was trained elsewhere, on one problem of a study."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Literal

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, within
from jaxbreak.core.measurement import Training
from jaxbreak.core.method import Method
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.problem import Problem
from jaxbreak.storage.code import code_digest
from jaxbreak.storage.identity import data_digest, digest
from jaxbreak.study.spec import EXTERNAL, ModelEntry
from jaxbreak.surrogates.external import ExternalModel
from jaxbreak.surrogates.mesh import external as on_meshes
from jaxbreak.surrogates.predictions import Predicting, Predictions

_VERSION = 2  # of how a file of predictions is read and checked


class Raceable(ABC):
    """A `predict` that was trained by jaxbreak, and so is timed as compiled code."""

    @abstractmethod
    def as_method(
        self, problem: Problem, task: TrajectoryTask, mesh: str | None = None
    ) -> Method:
        """The model as a method, unless it does not fit the task."""

    @abstractmethod
    def key(self) -> str:
        """A digest of its computation and its weights."""


def declared_by(entry: ModelEntry) -> ExternalModel | None:
    """The model of an entry, if it is an external one."""
    name = entry.name
    found = plugins.load(name) if isinstance(name, str) and ":" in name else name
    if isinstance(found, Raceable):
        raise InputError(
            "this model is trained already; race it as ExternalModel(predict=model, "
            "budget_s=...), with what its data and training cost"
        )
    if not (isinstance(found, ExternalModel) or name == EXTERNAL):
        return None
    for key in [*entry.form.given, *entry.recipe, *entry.sweep]:
        raise InputError(f"{key}: an external model is not trained here")
    with within("options"):
        make = ExternalModel if name == EXTERNAL else found.replace
        return make(**entry.options)


@dataclass(frozen=True)
class External:
    """An external model on one task. It is a `measure.Subject` too.

    Attributes:
        keyed_as: Its name in keys, which a better default label leaves as it is.
        tests: The number of test samples.
        key: A digest of all that is known of the model without running it.
        problem: The problem, which makes the model's meshes if it has any.
        revision: The version of its function that `study.probe` recognised.
    """

    title: str
    keyed_as: str
    model: ExternalModel
    task: TrajectoryTask
    tests: int
    key: str
    problem: Problem
    revision: str = ""

    is_model, is_trained = True, False

    @classmethod
    def of(
        cls,
        entry: ModelEntry,
        model: ExternalModel,
        task: TrajectoryTask,
        tests: int,
        problem: Problem,
    ) -> "External":
        """Identify a model, and refuse a file or network that does not fit the task."""
        external = cls(entry.shown, entry.keyed_as, model, task, tests, "", problem)
        external.method()
        if model.predictions and model.inference_s:
            content = data_digest([model.predictions])
            return replace(
                external,
                key=digest(_VERSION, content, model.local_s(model.inference_s)),
            )
        own = external._compiled
        return replace(external, key=own.key() if own else code_digest(model.predict))

    @property
    def revision_name(self) -> str:
        return f"model {self.title}"

    def method(self) -> Method:
        model, problem = self.model, self.problem
        if model.mesh and not problem.layout.mesh:
            raise InputError("mesh: that is for a MeshProblem, or for data on meshes")
        if self._compiled:
            return self._compiled.as_method(problem, self.task, model.mesh)
        if problem.layout.mesh:
            given = self.task.given_frames
            return on_meshes.method(model, problem, given, self.tests)
        if model.inference_s:
            return Predictions(model, self.task, self.tests)
        return Predicting(model.predict, self.task)

    def outputs_key(self) -> Any:
        """A Python function's has its label, since two may differ only on a server."""
        label = [self.keyed_as] if self.kind == "call" else []
        label += [self.model.mesh] if self.model.mesh else []
        return "external", self.key, self.revision, self.task.given_frames, *label

    work_key = outputs_key

    def guess_s(self) -> float:
        return 0.01

    @property
    def kind(self) -> Literal["compiled", "call", "file"]:
        if self.model.predictions:
            return "file"
        return "compiled" if self._compiled else "call"

    def training(self) -> Training:
        return self.model.training(self.key, self.kind)

    @property
    def _compiled(self) -> Raceable | None:
        predict = self.model.predict
        return predict if isinstance(predict, Raceable) else None
