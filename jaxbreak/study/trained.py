"""A surrogate outside a study: train one on data in hand, or load a run folder's."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxbreak.core import plugins
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import (
    FIELDS,
    FRAMES,
    Arrays,
    Boundary,
    Layout,
    Scale,
    channel_names,
)
from jaxbreak.core.measurement import Timing
from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder
from jaxbreak.surrogates import registry
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod
from jaxbreak.training import trainer
from jaxbreak.training.checkpoint import load as load_checkpoint


@dataclass(frozen=True, repr=False)
class TrainedModel:
    """`train_s` is the time really spent on training, in `steps` steps."""

    train_s: float
    steps: int
    _surrogate: Surrogate

    @property
    def network(self) -> Any:
        """The trained Equinox or Flax module, without the recipe's normalisation."""
        return self._surrogate.module()

    def rollout(self, given: ArrayLike, static: ArrayLike | None = None) -> np.ndarray:
        """Whole trajectories `(trajectory, frame, channel, *space)`.

        Args:
            given: Their first frames, with the same axes.
            static: `(trajectory, field, *space)`, for a problem that has static fields,
                such as BreakFlow's mask.
        """
        return SurrogateMethod(self._surrogate)(self._inputs(given, static))[FIELDS]

    def cost(self, given: ArrayLike, static: ArrayLike | None = None) -> Timing:
        """The time of `rollout`, by the protocol. Its `seconds` is C_inference."""
        return SurrogateMethod(self._surrogate).time(self._inputs(given, static))

    def _inputs(self, given: ArrayLike, static: ArrayLike | None) -> Arrays:
        array, layout = np.asarray(given, np.float32), self._surrogate.layout
        if (
            array.shape[2:] != layout.frame_shape
            or not 1 <= array.shape[1] <= layout.frames
            or not len(array)
        ):
            expected = ", ".join(map(str, layout.frame_shape))
            raise InputError(
                f"expected shape (trajectory, 1 to {layout.frames} frames, "
                f"{expected}), not {array.shape}"
            )
        fields = array[:, 0, :0] if static is None else np.asarray(static, np.float32)
        if fields.shape != (shape := (len(array), *layout.static_shape)):
            raise InputError(
                f"static: this problem's are {list(layout.static)}, so give an array "
                f"of shape {shape}"
            )
        by_name = zip(layout.static, fields.swapaxes(0, 1), strict=True)
        return {FRAMES: array} | dict(by_name)


def train(
    model: Any,
    trajectories: ArrayLike,
    seconds: float,
    *,
    scale: Scale = "small",
    options: Mapping[str, Any] | None = None,
    recipe: Mapping[str, Any] | None = None,
    seed: int = 0,
    boundary: Boundary = "open",
) -> TrainedModel:
    """Train a model on trajectories in hand.

    Args:
        model: As in a study: a name, a module, or what makes one.
        trajectories: `(trajectory, frame, channel, *space)`, frame 0 included.
        seconds: The real time to train for.
        scale: Chooses a built-in model's size and recipe.
        options: Of the model.
        recipe: Changes to the recipe.
        seed: Of the initial weights and the batches.
        boundary: Tells the models that pad what to pad with.
    """
    array = np.asarray(trajectories, np.float32)
    if not 4 <= array.ndim <= 6 or array.shape[1] < 2 or not array.size:
        raise InputError(
            "trajectories should be (trajectory, frame, channel, *space), not of "
            f"shape {array.shape}"
        )
    if not np.isfinite(array).all():
        raise InputError("trajectories should be finite")
    if not 0 < seconds < np.inf:
        raise InputError(f"seconds should be positive, not {seconds}")
    if boundary not in get_args(Boundary):
        raise InputError(unknown("boundary", boundary, get_args(Boundary)))
    layout = Layout(
        array.shape[1] - 1, channel_names(array.shape[2]), array.shape[3:], boundary
    )
    spec = _spec(model, scale, layout, options or {}, recipe or {})
    data = InMemory({FIELDS: array})
    trained = trainer.train(spec.begin(seed)[0], spec.recipe, data, seconds, seed=seed)
    if trained.diverged:
        raise FloatingPointError(
            f"the loss became NaN or infinite within {trained.steps:,} steps; lower "
            "learning_rate"
        )
    return TrainedModel(trained.seconds, trained.steps, trained.surrogate)


def load_model(
    folder: str | os.PathLike[str],
    checkpoint: str,
    model: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
) -> TrainedModel:
    """A model that any study in a run folder has trained.

    Args:
        folder: The run folder.
        checkpoint: A value of that column of `results.csv` or `front.csv`.
        model: An own model, as in the study. It is never imported by its stored name,
            since a run folder must not decide what code runs.
        options: For the same reason, any that were objects, such as an activation.
    """
    run = RunFolder(Path(folder))
    weights = formats.weights(run, checkpoint)
    training = weights.training
    if model is None and (model := weights.model) not in registry.MODELS:
        label = weights.model.rpartition(":")[2]
        raise InputError(
            f"{label} is not a built-in model; pass it too, as model={model!r}"
        )
    options = training.options | dict(options or {})
    spec = _spec(model, "small", weights.layout, options, training.recipe)

    # The same computation has its arrays in the same order, whatever their names.
    names = weights.tensors if spec.inference_key == weights.network else ()
    untrained = spec.build(training.seed)
    surrogate = load_checkpoint(run.path / training.checkpoint, untrained, names)
    return TrainedModel(training.train_s, training.steps, surrogate)


def _spec(model: Any, *settings: Any) -> ModelSpec:
    # As in a study: the model's globals may have changed since it was last traced.
    jax.clear_caches()
    with plugins.beside(Path.cwd()):
        spec = registry.resolve(model, *settings)
        spec.check()
    return spec
