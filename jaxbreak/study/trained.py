"""A trained surrogate as users hold it: to roll out, to time and to save."""

import os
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
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import (
    FIELDS,
    FRAMES,
    SOLVED,
)
from jaxbreak.core.measurement import CurvePoint, Timing
from jaxbreak.storage import records, saved
from jaxbreak.surrogates import registry
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod
from jaxbreak.training import checkpoint as checkpoints


@dataclass(frozen=True, repr=False, eq=False)
class TrainedModel:
    """`train_s` is the time really spent on training, in `steps` steps."""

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

    def rollout(
        self,
        given: ArrayLike,
        static: ArrayLike | None = None,
        *,
        frames: int | None = None,
        solved: ArrayLike | None = None,
    ) -> Any:
        """Whole trajectories `(trajectory, frame, channel, *space)`.

        It works under `jax.jit`, `jax.vmap` and `jax.grad`, and otherwise gives NumPy.

        Args:
            given: Their first frames, with the same axes.
            static: `(trajectory, field, *space)`, for a problem that has static fields,
                such as BreakFlow's mask.
            frames: How many follow frame 0; by default as many as in training. A model
                that gives a whole trajectory at once starts again from its last frame.
            solved: For a hybrid that corrects a solver afterwards, that solver's whole
                trajectories on the stored grid.
        """
        last = self._surrogate.layout.frames if frames is None else frames
        inputs = self._inputs(given, static, solved, last)
        is_traced = isinstance(inputs[FRAMES], jax.Array)
        if not is_traced and last == self._surrogate.layout.frames:
            return SurrogateMethod(self._surrogate)(inputs)[FIELDS]
        whole = _whole(self._surrogate, inputs, last + 1 - inputs[FRAMES].shape[1])
        return whole if isinstance(whole, jax.core.Tracer) else np.asarray(whole)

    def cost(
        self,
        given: ArrayLike,
        static: ArrayLike | None = None,
        *,
        solved: ArrayLike | None = None,
    ) -> Timing:
        """The time of `rollout`, by the protocol. Its `seconds` is C_inference.

        The solver behind `solved` comes on top.
        """
        inputs = self._inputs(given, static, solved, self._surrogate.layout.frames)
        return SurrogateMethod(self._surrogate).time(inputs)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write all that `load_model(folder)` needs to a new or empty folder."""
        tensors = checkpoints.save(saved.begin(Path(folder)), self._surrogate)
        saved.write(Path(folder), self._record.model_copy(update={"tensors": tensors}))

    def _inputs(
        self, given: Any, static: Any, solved: Any, last: int
    ) -> dict[str, Any]:
        """NumPy's arrays, or JAX's if any of them is being traced."""
        layout, leaves = (
            self._surrogate.layout,
            jax.tree.leaves([given, static, solved]),
        )
        xp = jnp if any(isinstance(x, jax.core.Tracer) for x in leaves) else np
        if not isinstance(last, int | np.integer) or last < 1:
            raise InputError(f"frames should be a whole number from 1, not {last!r}")
        array = xp.asarray(given, np.float32)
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
        fields = array[:, 0, :0] if static is None else xp.asarray(static, np.float32)
        if fields.shape != (shape := (len(array), *layout.static_shape)):
            raise InputError(
                f"static: this problem's are {list(layout.static)}, so give an array "
                f"of shape {shape}"
            )
        by_name = zip(layout.static, fields.swapaxes(0, 1), strict=True)
        inputs = {FRAMES: array} | dict(by_name)
        if SOLVED not in self._surrogate.wrapper.input_names:
            if solved is not None:
                raise InputError("solved: this model takes no solver's output")
            return inputs
        if np.shape(solved) != (shape := (len(array), last + 1, *layout.frame_shape)):
            raise InputError(
                f"solved: this model corrects rung {self._record.training.form['rung']}"
                f", so give that solver's trajectories, of shape {shape}"
            )
        return inputs | {SOLVED: xp.asarray(solved, np.float32)}


@eqx.filter_jit
def _whole(surrogate: Surrogate, inputs: dict[str, Any], count: int) -> jax.Array:
    return jnp.concatenate([inputs[FRAMES], surrogate.rollout(inputs, count)], axis=1)


def checked_spec(model: Any, *settings: Any) -> ModelSpec:
    """As `registry.resolve` gives it, for a model that is named outside a study."""
    # As in a study: the model's globals may have changed since it was last traced.
    jax.clear_caches()
    with plugins.beside(Path.cwd()):
        spec = registry.resolve(model, *settings)
        spec.check()
    return spec
