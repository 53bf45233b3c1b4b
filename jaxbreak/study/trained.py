"""A trained surrogate as users hold it: to roll out, to time and to save."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbreak.core import plugins
from jaxbreak.core.arrays import as_real
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import (
    FIELDS,
    FRAMES,
    SOLVED,
    Layout,
)
from jaxbreak.core.measurement import CurvePoint, Timing
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.storage import records, saved
from jaxbreak.storage.identity import digest
from jaxbreak.surrogates import registry
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod
from jaxbreak.training import checkpoint as checkpoints


@dataclass(frozen=True, repr=False, eq=False)
class TrainedModel:
    """A trained surrogate, as `train` and `load_model` return it.

    Attributes:
        train_s: The seconds that were really spent on training.
        steps: The number of training steps.
    """

    train_s: float
    steps: int
    _surrogate: Surrogate
    _record: records.Weights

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

        It works under `jax.jit`, `jax.vmap` and `jax.grad`, and otherwise gives NumPy.

        Args:
            batch: The given `"frames"`, unless the problem is steady; each input by
                name; and, for a hybrid that corrects a solver afterwards, `"solved"`.
        """
        layout = self._surrogate.layout
        if not layout.is_steady:
            rest = {n: x for n, x in batch.items() if n not in (FRAMES, SOLVED)}
            return self.rollout(
                batch.get(FRAMES, ()), inputs=rest, solved=batch.get(SOLVED)
            )
        inputs = _known(layout, batch, None, _namespace(batch))
        shape = -1, *layout.solution_shape
        if isinstance(next(iter(inputs.values())), jax.Array):
            return self._surrogate.rollout(inputs, 1).reshape(shape)
        return SurrogateMethod(self._surrogate)(inputs)[FIELDS].reshape(shape)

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

        It works under `jax.jit`, `jax.vmap` and `jax.grad`, and otherwise gives NumPy.

        Args:
            given: Their first frames, with the same axes.
            static: The mask `[trajectory, 1, *grid]`, on a problem with land or
                obstacles.
            inputs: The problem's inputs by name, with trajectories on the first axis.
            frames: How many follow frame 0; by default as many as in training.
            solved: For a hybrid that corrects a solver afterwards, that solver's whole
                trajectories on the stored grid.
        """
        last = self._surrogate.layout.frames if frames is None else frames
        arrays = self._inputs(given, static, inputs or {}, solved, last)
        is_traced = isinstance(arrays[FRAMES], jax.Array)
        if not is_traced and last == self._surrogate.layout.frames:
            return SurrogateMethod(self._surrogate)(arrays)[FIELDS]
        whole = _whole(self._surrogate, arrays, last + 1 - arrays[FRAMES].shape[1])
        return whole if isinstance(whole, jax.core.Tracer) else np.asarray(whole)

    def cost(
        self,
        given: ArrayLike | None = None,
        static: ArrayLike | None = None,
        *,
        inputs: Mapping[str, ArrayLike] | None = None,
        solved: ArrayLike | None = None,
    ) -> Timing:
        """Time a solve by the protocol. The result's `seconds` is C_inference.

        Args:
            given: As in `rollout`. A steady problem has none.
            static: As in `rollout`.
            inputs: As in `rollout`.
            solved: As in `rollout`. That solver's cost is not included.
        """
        layout, known = self._surrogate.layout, dict(inputs or {})
        if layout.is_steady:
            known |= {} if solved is None else {SOLVED: solved}
            arrays = _known(layout, known, None, np)
        else:
            arrays = self._inputs(given, static, known, solved, layout.frames)
        return SurrogateMethod(self._surrogate).time(arrays)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write all that `load_model` needs, so that it opens without the run.

        Args:
            folder: A new or empty folder.
        """
        tensors = checkpoints.save(saved.begin(Path(folder)), self._surrogate)
        saved.write(Path(folder), self._record.model_copy(update={"tensors": tensors}))

    def _inputs(
        self, given: Any, static: Any, known: Mapping[str, Any], solved: Any, last: int
    ) -> dict[str, Any]:
        layout, xp = self._surrogate.layout, _namespace([given, static, known, solved])
        if layout.is_steady:
            raise InputError(
                "this model is steady, so call it with a dict of its inputs, "
                f"{list(layout.known)}"
            )
        if not isinstance(last, int | np.integer) or last < 1:
            raise InputError(f"frames should be a whole number from 1, not {last!r}")
        array = _floats(given, "given", xp)
        if (
            array.shape[2:] != layout.frame_shape
            or not 1 <= array.shape[1] <= min(last, layout.frames)
            or not len(array)
        ):
            expected = ", ".join(map(str, layout.frame_shape))
            raise InputError(
                f"expected shape (trajectory, 1 to {min(last, layout.frames)} frames, "
                f"{expected}), not {array.shape}"
            )
        is_direct = self._record.training.form.get("mode") == "direct"
        if is_direct and array.shape[1] < self._record.given_frames:
            raise InputError(
                f"this direct model learned to start from {self._record.given_frames} "
                f"frames, not from {array.shape[1]}"
            )
        if static is not None or not set(layout.static) <= known.keys():
            fields = (
                array[:, 0, :0] if static is None else _floats(static, "static", xp)
            )
            if fields.shape != (
                shape := (len(array), len(layout.static), *layout.grid)
            ):
                raise InputError(
                    f"static: this problem has the fields {list(layout.static)}, so "
                    f"pass them as `static`, of shape {shape}"
                )
            known = {
                **known,
                **dict(zip(layout.static, fields.swapaxes(0, 1), strict=True)),
            }
        inputs = {FRAMES: array} | _known(layout, known, len(array), xp)
        if layout.mask:  # land may be NaN
            inputs[FRAMES] = xp.where(inputs[layout.mask][:, None, None] > 0, array, 0)
        if SOLVED not in self._surrogate.wrapper.input_names:
            if solved is not None:
                raise InputError("solved: this model takes no solver's output")
            return inputs
        if np.shape(solved) != (shape := (len(array), last + 1, *layout.frame_shape)):
            raise InputError(
                f"solved: this model corrects rung {self._record.training.form['rung']}"
                f", so give that solver's trajectories, of shape {shape}"
            )
        return inputs | {SOLVED: _floats(solved, "solved", xp)}


def method_of(model: TrainedModel, task: TrajectoryTask) -> SurrogateMethod:
    """A trained model as a method in a study, unless it does not fit the task."""
    surrogate, record = model._surrogate, model._record
    own, wanted = surrogate.layout, task.layout
    if own.shape != wanted.shape or not own.known.items() <= wanted.known.items():
        raise InputError(
            f"predict: this model gives {own.describe_solution()} from the inputs "
            f"{own.known}, and the problem has {wanted.solution_shape} and "
            f"{wanted.known}"
        )
    if SOLVED in surrogate.wrapper.input_names:
        raise InputError(
            "predict: this hybrid needs its solver, so train it in a study"
        )
    if record.given_frames != task.given_frames and record.training.form:
        raise InputError(f"given_frames: this model starts from {record.given_frames}")
    return SurrogateMethod(surrogate)


def key_of(model: TrainedModel) -> str:
    """A digest of a trained model's computation and its weights."""
    return digest(model._record.network, jax.tree.leaves(model._surrogate.weights))


def _namespace(arrays: Any) -> Any:
    """`jax.numpy` if any of these arrays is being traced, and otherwise NumPy."""
    leaves = jax.tree.leaves(arrays)
    return jnp if any(isinstance(x, jax.core.Tracer) for x in leaves) else np


def _floats(values: Any, what: str, xp: Any) -> Any:
    if xp is np:
        return as_real(values, what)
    if jnp.iscomplexobj(array := jnp.asarray(values)):
        raise InputError(f"{what} should be real, as the model's channels are")
    return array.astype(jnp.float32)


def _known(
    layout: Layout, given: Mapping[str, Any], count: int | None, xp: Any
) -> dict[str, Any]:
    """The mask and the inputs of `count` samples, or of as many as the first has."""
    for name in given.keys() - layout.known.keys():
        raise InputError(unknown("input", name, layout.known))
    arrays = {}
    for name, shape in layout.known.items():
        array = _floats(given.get(name, ()), f"the input {name}", xp)
        if name == SOLVED and array.shape[1:] == layout.solution_shape:
            array = array.reshape(-1, *shape)
        count = count or (len(array) if array.ndim else 0)
        if array.shape != (count, *shape) or not count:
            found = f"not {array.shape}" if name in given else "but it is missing"
            expected = ", ".join(map(str, (count or "sample", *shape)))
            raise InputError(
                f"the input {name} should have shape ({expected}), {found}"
            )
        arrays[name] = array
    for one in layout.inputs:
        if layout.mask and one.shape[-len(layout.grid) :] == layout.grid:
            values, land = arrays[one.name], arrays[layout.mask] == 0
            land = land.reshape(
                len(land), *[1] * (values.ndim - land.ndim), *layout.grid
            )
            arrays[one.name] = xp.where(land & xp.isnan(values), 0, values)
    return arrays


@eqx.filter_jit
def _whole(surrogate: Surrogate, inputs: dict[str, Any], count: int) -> jax.Array:
    return jnp.concatenate([inputs[FRAMES], surrogate.rollout(inputs, count)], axis=1)


def checked_spec(model: Any, *settings: Any) -> ModelSpec:
    """Resolve and check a model that is named outside a study."""
    # As in a study: the model's globals may have changed since it was last traced.
    jax.clear_caches()
    with plugins.beside(Path.cwd()):
        spec = registry.resolve(model, *settings)
        spec.check()
    return spec
