"""A trained surrogate as users hold it: to roll out, time, save and export."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FRAMES, POINTS, SOLVED, Layout
from jaxbreak.core.measurement import CurvePoint, Timing
from jaxbreak.core.mesh import Mesh
from jaxbreak.core.method import Method
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem
from jaxbreak.storage import records, saved
from jaxbreak.storage.identity import digest
from jaxbreak.study.external import Raceable
from jaxbreak.surrogates import registry
from jaxbreak.surrogates.mesh import one_case
from jaxbreak.surrogates.prediction import Last, Prediction
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod
from jaxbreak.timing.resident import resident
from jaxbreak.trained import arguments, export, racing
from jaxbreak.training import checkpoint as checkpoints

_MOST_COMPILED = 32  # the shapes of calls that a model stays compiled for


@dataclass(frozen=True, repr=False, eq=False)
class TrainedModel(Raceable):
    """A trained surrogate, as `train` and `load_model` return it.

    It compiles at the first call with each shape, and gives NumPy arrays. It also works
    under `jax.jit`, `jax.vmap` and `jax.grad`.

    Attributes:
        train_s: The seconds that were really spent on training.
        steps: The number of training steps.
    """

    train_s: float
    steps: int
    _surrogate: Surrogate
    _record: records.ModelRecord
    _origin: saved.Origin | None = None
    _problem: Callable[[], Problem] | None = None
    _compiled: dict[Any, Callable[[Any], Any]] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}

    def __repr__(self) -> str:
        return f"<TrainedModel {self._record.model}, {self.steps:,} steps>"

    @property
    def network(self) -> Any:
        """The trained Equinox or Flax module, without the recipe's normalisation."""
        return self._surrogate.module()

    @property
    def curve(self) -> pd.DataFrame:
        """The training loss, and any validation error, at moments of training."""
        points = [point.model_dump() for point in self._record.training.curve]
        return pd.DataFrame(points, columns=list(CurvePoint.model_fields))

    def __call__(self, batch: Mapping[str, ArrayLike]) -> Any:
        """The solutions of a batch, as the `predict` of an `ExternalModel` gives them.

        Args:
            batch: The given `"frames"`, unless the problem is steady; each input by
                name; and, for a hybrid that corrects a solver afterwards, `"solved"`.
                A point network also takes `"points"`, `[sample, node, ndim]`, with NaN
                at padding.
        """
        if self._layout.is_steady:
            return self._predict(self._arrays(None, None, batch, None), 0)
        return self.rollout(batch.get(FRAMES, ()), inputs=batch)

    def solve(self, inputs: Mapping[str, ArrayLike], mesh: Any = None) -> np.ndarray:
        """One steady case's values at the nodes of a mesh, as its solver returns them.

        Args:
            inputs: The case's inputs by name.
            mesh: `(points, cells)`, or only points; by default what `mesh` gives.
        """
        layout = self._layout
        if not (layout.is_steady and (layout.mesh or layout.is_quantity)):
            raise InputError("solve: that is for a steady model of a problem on meshes")
        if mesh is None and layout.mesh and POINTS in layout.known:
            problem, rung = self._meshing
            mesh = problem.points_of(inputs, rung)
        batch, count = one_case.batch(layout, inputs, mesh)
        values = np.asarray(self(batch))[0, ..., :count]
        return values[0] if len(values) == 1 else values

    def mesh(self, inputs: Mapping[str, ArrayLike]) -> Mesh:
        """The `(points, cells)` of one case, at the rung that its study paid for.

        Args:
            inputs: The case's inputs by name.
        """
        problem, rung = self._meshing
        return problem.mesh_of(inputs, rung)

    @cached_property
    def _meshing(self) -> tuple[Problem, Rung]:
        name = self._record.training.form.get("mesh")
        if not (name and self._problem):
            raise InputError("mesh: this model has no problem that makes meshes")
        problem = self._problem()
        return problem, problem.ladder().rung(name)

    def rollout(
        self,
        given: ArrayLike,
        static: ArrayLike | None = None,
        *,
        inputs: Mapping[str, ArrayLike] | None = None,
        frames: int | None = None,
        solved: ArrayLike | None = None,
    ) -> Any:
        """Predict whole trajectories `[trajectory, frame, channel, *grid]`.

        Args:
            given: Their first frames, with the same axes.
            static: The mask `[trajectory, 1, *grid]`, on a problem with land or
                obstacles.
            inputs: The problem's inputs by name, with trajectories on the first axis.
            frames: How many follow frame 0; by default as many as any controls have
                intervals, or else as in training.
            solved: For a hybrid that corrects a solver afterwards, that solver's whole
                trajectories on the stored grid.
        """
        self._require_frames()
        arrays = self._arrays(given, static, inputs, solved)
        for name in self._layout.controls:
            if frames is None and name in arrays and arrays[name].ndim > 1:
                frames = arrays[name].shape[1]
        return self._predict(arrays, self._last(frames))

    def step(
        self, frames: ArrayLike, *, inputs: Mapping[str, ArrayLike] | None = None
    ) -> Any:
        """Predict the next frame `[trajectory, channel, *grid]`.

        Args:
            frames: The frames so far, `[trajectory, frame, channel, *grid]`. The last
                is enough, unless the model has a `history`.
            inputs: As in `rollout`, with any mask. A control has just one value.
        """
        window, arrays = self._window, self._arrays(frames, None, inputs, None)
        if arrays[FRAMES].ndim > 1 and arrays[FRAMES].shape[1] > window:
            arrays[FRAMES] = arrays[FRAMES][:, -window:]
        return self._predict(arrays, "next")

    def cost(
        self,
        given: ArrayLike | None = None,
        static: ArrayLike | None = None,
        *,
        inputs: Mapping[str, ArrayLike] | None = None,
        solved: ArrayLike | None = None,
        latency: bool = False,
    ) -> Timing:
        """Time a solve by the protocol. The result's `seconds` is C_inference.

        Args:
            given: As in `rollout`. A steady problem has none.
            static: As in `rollout`.
            inputs: As in `rollout`.
            solved: As in `rollout`. That solver's cost is not included.
            latency: Whether to time one solve alone, and not at throughput. The result
                then has a `p99_s` too.
        """
        layout = self._layout
        arrays = self._arrays(given, static, inputs, solved)
        self._check({name: x.shape for name, x in arrays.items()}, layout.frames)
        cleaned = jax.device_get(self._prediction(layout.frames).prepared(arrays))
        method = SurrogateMethod(self._surrogate)
        return method.latency(cleaned) if latency else method.time(cleaned)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write all that `load_model` needs, so that it opens without the run.

        Args:
            folder: A new or empty folder.
        """
        tensors = checkpoints.save(saved.begin(Path(folder)), self._surrogate)
        record = self._record.model_copy(update={"tensors": tensors})
        saved.write(Path(folder), record, self._origin)

    def export(
        self,
        file: str | os.PathLike[str],
        *,
        frames: int | None = None,
        step: bool = False,
        nodes: int | None = None,
    ) -> None:
        """Write a file that [runs without jaxbreak](deploying.md#export-it).

        Args:
            file: It ends in `.stablehlo` or `.vmfb`. Its description has the same name,
                followed by `.json`.
            frames: As in `rollout`.
            step: Whether to export `step` instead of `rollout`.
            nodes: For a steady point network, the most nodes of a mesh; by default a
                quarter more than is usual in its study.
        """
        if step and frames is not None:
            raise InputError(
                "frames, step: a step is one frame, so give one of the two"
            )
        if frames is not None:
            self._require_frames()
        given = self._window if step else self._record.given_frames
        last: Last = "next" if step else self._last(frames)
        layout, wrapper = self._layout, self._surrogate.wrapper
        if nodes is not None and not (
            layout.is_of_points and layout.is_steady and nodes > 0
        ):
            raise InputError("nodes: that is a count, for a steady point network")
        shapes = arguments.expected(wrapper, given, last, nodes or 0)
        self._check({name: (1, *shape) for name, shape in shapes.items()}, last)
        prediction = self._prediction(last)
        export.write(Path(file), prediction, shapes, self._record, self._origin)

    def as_method(
        self, problem: Problem, task: TrajectoryTask, mesh: str | None = None
    ) -> Method:
        if problem.layout.mesh:
            return racing.on_meshes(self._surrogate, self._record, problem, mesh)
        return racing.on_grid(self._surrogate, self._record, task)

    def key(self) -> str:
        return digest(self._record.network, jax.tree.leaves(self._surrogate.weights))

    def _predict(self, arrays: dict[str, Any], last: Last) -> Any:
        """A repeated call is kept to a few microseconds more than its computation."""
        key = last, *[(name, x.shape, type(x)) for name, x in arrays.items()]
        if (run := self._compiled.get(key)) is None:
            shapes = {name: x.shape for name, x in arrays.items()}
            self._check(shapes, last)
            if any(isinstance(x, jax.core.Tracer) for x in arrays.values()):
                return self._prediction(last)(jax.tree.map(jnp.asarray, arrays))
            if len(self._compiled) >= _MOST_COMPILED:
                self._compiled.clear()
            with jax.core.eval_context():  # the caller may be tracing something else
                values = self._surrogate.wrapper.values
                run = resident(self._prediction(last).lean(), arrays, values)
            self._compiled[key] = run
        return run(arrays)

    def _prediction(self, last: Last) -> Prediction:
        return Prediction(self._surrogate, self._merged, last)

    @cached_property
    def _layout(self) -> Layout:
        """Reading it through the modules takes a microsecond each time."""
        return self._surrogate.layout

    @cached_property
    def _merged(self) -> Any:
        with jax.core.eval_context():
            return self._surrogate.wrapper.merged(self._surrogate.weights)

    @cached_property
    def _window(self) -> int:
        self._require_frames()
        if SOLVED in self._surrogate.wrapper.input_names:
            raise InputError(
                "this hybrid corrects a finished solution, so it takes no single step; "
                "use `rollout`"
            )
        return arguments.window(self._record)

    def _arrays(
        self, given: Any, static: Any, inputs: Mapping[str, Any] | None, solved: Any
    ) -> dict[str, Any]:
        layout, named = self._layout, dict(inputs or ())
        if given is not None or not layout.is_steady:
            named[FRAMES] = given
        if static is not None:
            named |= arguments.by_name(layout, static)
        if solved is not None:
            named[SOLVED] = solved
        arrays = {name: arguments.floats(x, name) for name, x in named.items()}
        return arguments.on_mesh(layout, arrays) if layout.mesh else arrays

    def _check(self, shapes: arguments.Shapes, last: Last) -> None:
        arguments.check(self._surrogate.wrapper, self._record, shapes, last)

    def _last(self, frames: int | None) -> int:
        if frames is None:
            return self._layout.frames
        if not isinstance(frames, int | np.integer) or frames < 1:
            raise InputError(f"frames should be a whole number from 1, not {frames!r}")
        return int(frames)

    def _require_frames(self) -> None:
        if (layout := self._layout).is_steady:
            raise InputError(
                "this model is steady, so call it with a dict of its inputs, "
                f"{list(layout.known)}"
            )


def checked_spec(model: Any, *settings: Any) -> ModelSpec:
    """Resolve and check a model that is named outside a study."""
    # As in a study: the model's globals may have changed since it was last traced.
    jax.clear_caches()
    with plugins.beside(Path.cwd()):
        spec = registry.resolve(model, *settings)
        spec.check()
    return spec
