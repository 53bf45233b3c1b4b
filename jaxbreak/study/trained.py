"""A trained surrogate outside a study: train one on trajectories in hand, or load one
from a run folder.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import Boundary, Layout, Scale, Trajectories, channel_names
from jaxbreak.models import registry
from jaxbreak.models.blueprint import Blueprint
from jaxbreak.models.surrogate import Surrogate
from jaxbreak.storage import records
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.spec import ModelEntry
from jaxbreak.training import rollout, trainer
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
        return self._surrogate.network()

    def rollout(self, given: ArrayLike, static: ArrayLike | None = None) -> np.ndarray:
        """Whole trajectories from their first frames, both `(trajectory, frame,
        channel, *space)`.

        `static` is `(trajectory, field, *space)`, for a problem that has static fields,
        such as BreakFlow's mask.
        """
        return rollout.rollout(self._surrogate, self._checked(given, static))

    def cost(self, given: ArrayLike, static: ArrayLike | None = None) -> records.Timing:
        """The time of `rollout`, by the protocol. Its `seconds` is C_inference."""
        return rollout.time_rollout(self._surrogate, self._checked(given, static))

    def _checked(self, given: ArrayLike, static: ArrayLike | None) -> Trajectories:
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
        data = (
            Trajectories.of(array)
            if static is None
            else Trajectories(array, np.asarray(static, np.float32))
        )
        if data.static.shape != (shape := (len(array), *layout.static_shape)):
            raise InputError(
                f"static: this problem's are {list(layout.static)}, so give an array "
                f"of shape {shape}"
            )
        return data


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
    """Train a model, given as in a study, on `(trajectory, frame, channel, *space)` for
    `seconds` of real time.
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
    blueprint = _blueprint(model, scale, layout, options or {}, recipe or {})
    trained = trainer.train(
        blueprint.begin(seed)[0],
        blueprint.recipe,
        Trajectories.of(array),
        seconds,
        seed=seed,
    )
    return TrainedModel(trained.seconds, trained.steps, trained.surrogate)


def load_model(
    folder: str | os.PathLike[str],
    checkpoint: str,
    model: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
) -> TrainedModel:
    """The model that a value of the `checkpoint` column of `results.csv` stands for in
    a run folder.

    An own model is rebuilt from `model`, given as in the study: a run folder never
    decides what code is imported. For the same reason, `options` must repeat any that
    were objects, such as an activation function.
    """
    run, key = RunFolder(Path(folder)), Path(checkpoint).name
    manifest = run.manifest()
    owners = [
        (entry, label)
        for entry in manifest.entries
        for label, keys in entry.runs.items()
        if key in keys
    ]
    if not owners:
        raise InputError(
            f"{folder} has no checkpoint {checkpoint!r}; see the `checkpoint` column "
            "of its results.csv"
        )
    (entry, label), record = owners[0], run.read(key, records.Run)
    if model is None:
        model = next(
            m["name"]
            for m in manifest.study["models"]
            if ModelEntry(**m).shown == label
        )
        if model not in registry.MODELS:
            raise InputError(
                f"{label} is not a built-in model; pass it too, as model={model!r}"
            )
    blueprint = _blueprint(
        model,
        "small",
        entry.layout,
        record.options | dict(options or {}),
        record.recipe,
    )
    surrogate = load_checkpoint(
        run.path / record.checkpoint, blueprint.build(record.seed)
    )
    return TrainedModel(record.train_s, record.steps, surrogate)


def _blueprint(model: Any, *settings: Any) -> Blueprint:
    # As in a study: the model's globals may have changed since it was last traced.
    jax.clear_caches()
    with plugins.beside(Path.cwd()):
        blueprint = registry.resolve(model, *settings)
        blueprint.check()
    return blueprint
