"""Train a surrogate outside a study, on data in hand."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from jaxbreak.core import metrics, plugins
from jaxbreak.core.arrays import as_real
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import (
    FIELDS,
    FRAMES,
    Boundary,
    Layout,
    Scale,
    Symmetry,
    channel_names,
)
from jaxbreak.core.measurement import Training
from jaxbreak.core.settings import Settings
from jaxbreak.core.shapes import require_channels_first
from jaxbreak.storage import records
from jaxbreak.surrogates import known_answers
from jaxbreak.surrogates.form import Form, Mode
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod
from jaxbreak.trained.model import TrainedModel, checked_spec
from jaxbreak.training import trainer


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
    mode: Mode | None = None,
    grid: int | tuple[int, ...] | None = None,
    stride: int = 1,
    symmetries: Sequence[Mapping[str, Any]] = (),
    validation: ArrayLike | None = None,
) -> TrainedModel:
    """Train a model on arrays, outside a study.

    Args:
        model: A built-in name, a module, or a class or function that makes one.
        trajectories: A real array `[trajectory, frame, channel, *grid]`, frame 0
            included. Give a complex field as two channels.
        seconds: How long to train.
        scale: Chooses a built-in model's size and recipe.
        options: The model's arguments.
        recipe: Changes to its `Recipe`.
        seed: Draws the initial weights and the batches.
        boundary: `"open"`, `"wall"` or `"periodic"`, for the models that pad.
        mode: `"autoregressive"` or `"direct"`. A hybrid is trained in a study.
        grid: A coarser grid for the network to work on.
        stride: The number of frames from one output to the next.
        symmetries: For the recipe's `augment`, as in `OwnProblem`.
        validation: Further trajectories, whose error goes into the `curve`.
    """
    array = as_real(trajectories, "trajectories")
    if not 4 <= array.ndim <= 6 or array.shape[1] < 2 or not array.size:
        raise InputError(
            "trajectories should be (trajectory, frame, channel, *space), not of "
            f"shape {array.shape}"
        )
    require_channels_first(
        array.shape[2:], "trajectories", "as np.moveaxis(trajectories, -1, 2) does"
    )
    if not np.isfinite(array).all():
        raise InputError(
            "trajectories should be finite in float32, and not masked; for NaN over "
            "land, run a study of a DataProblem, or of a solver with masked=True"
        )
    if not 0 < seconds < np.inf:
        raise InputError(f"seconds should be positive, not {seconds}")
    if boundary not in get_args(Boundary):
        raise InputError(unknown("boundary", boundary, get_args(Boundary)))
    layout = Layout(
        array.shape[1] - 1,
        channel_names(array.shape[2]),
        array.shape[3:],
        boundary,
        symmetries=_Declared(symmetries=symmetries).symmetries,
    )
    held_out = array[:0] if validation is None else as_real(validation, "validation")
    if held_out.shape[1:] != layout.shape:
        raise InputError(
            f"validation: each should have shape {layout.shape}, not "
            f"{held_out.shape[1:]}"
        )

    def validate(surrogate: Surrogate) -> float:
        predicted = SurrogateMethod(surrogate)({FRAMES: held_out[:, :1]})[FIELDS]
        return float(metrics.nrmse(predicted, held_out).mean())

    if mode == "hybrid" or model == "learned_solver":
        raise InputError("a hybrid needs its problem's solver, so train it in a study")
    form = Form(mode=mode, grid=grid, stride=stride)
    spec = checked_spec(model, scale, layout, options or {}, recipe or {}, form)
    surrogate, pretraining = spec.begin(seed)
    trained = trainer.train(
        surrogate,
        spec.recipe,
        InMemory({FIELDS: array}),
        seconds,
        seed=seed,
        validate=validate if len(held_out) else None,
    )
    if trained.diverged:
        raise FloatingPointError(
            f"the loss became NaN or infinite within {trained.steps:,} steps; lower "
            "learning_rate"
        )
    training = Training(
        budget_s=seconds,
        data_share=0,
        n_train=len(array),
        configuration="",
        options=plugins.plain(spec.options),
        recipe=spec.recipe.model_dump(),
        form=spec.form.given,
        seed=seed,
        data_s=0,
        train_s=trained.seconds,
        steps=trained.steps,
        parameters=spec.check(),
        checkpoint="",
        pretraining=pretraining,
        curve=trained.curve,
    )
    record = records.ModelRecord(
        training=training,
        model=plugins.name_of(model),
        layout=layout,
        network=spec.inference_key,
        answers=known_answers.of(trained.surrogate) if spec.is_own_code else None,
    )
    return TrainedModel(trained.seconds, trained.steps, trained.surrogate, record)


class _Declared(Settings):
    symmetries: tuple[Symmetry, ...]
