"""A surrogate outside a study: train one on data in hand, save it, or load one."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbreak.core import metrics, plugins
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.core.layout import (
    FIELDS,
    FRAMES,
    SOLVED,
    Boundary,
    Layout,
    Scale,
    Symmetry,
    channel_names,
)
from jaxbreak.core.measurement import CurvePoint, Timing, Training
from jaxbreak.core.settings import Settings
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import Problem
from jaxbreak.storage import formats, records, saved
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.spec import Study
from jaxbreak.surrogates import registry
from jaxbreak.surrogates.form import Form, Mode
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod
from jaxbreak.training import checkpoint as checkpoints
from jaxbreak.training import trainer

#: The keys of a recipe that matter once training is over.
_OF_INFERENCE = ("history", "predicts", "precision")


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
        mode: Autoregressive or direct. A hybrid is trained in a study.
        grid: A coarser one for the network to work on.
        stride: The frames from one of its outputs to the next.
        symmetries: For the recipe's `augment`, as for an own solver.
        validation: Further trajectories, whose error goes into the `curve`.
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
        array.shape[1] - 1,
        channel_names(array.shape[2]),
        array.shape[3:],
        boundary,
        symmetries=_Declared(symmetries=symmetries).symmetries,
    )
    held_out = np.asarray(array[:0] if validation is None else validation, np.float32)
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
    spec = _spec(model, scale, layout, options or {}, recipe or {}, form)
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
    record = records.Weights(
        training=training,
        model=plugins.name_of(model),
        layout=layout,
        network=spec.inference_key,
    )
    return TrainedModel(trained.seconds, trained.steps, trained.surrogate, record)


class _Declared(Settings):
    symmetries: tuple[Symmetry, ...]


def load_model(
    folder: str | os.PathLike[str],
    checkpoint: str | None = None,
    model: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
    problem: Any = None,
) -> TrainedModel:
    """A model that was saved, or that any study in a run folder has trained.

    Args:
        folder: What `save` wrote, or a run folder.
        checkpoint: In a run folder, a value of that column of `results.csv` or
            `front.csv`.
        model: An own model, as in the study. It is never imported by its stored name,
            since a folder must not decide what code runs.
        options: For the same reason, any that were objects, such as an activation.
        problem: Likewise, for a hybrid whose solver is your own code.
    """
    if checkpoint is None:
        weights, path = saved.read(Path(folder))
    else:
        weights = formats.weights(RunFolder(Path(folder)), checkpoint)
        path = Path(folder, weights.training.checkpoint)
    training = weights.training
    if model is None and (model := weights.model) not in registry.MODELS:
        label, held = weights.model.rpartition(":")[2], weights.problem
        also = f", problem={held.declared!r}" if held and held.is_own_code else ""
        raise InputError(
            f"{label} is not a built-in model; pass it too, as model={model!r}{also}"
        )
    options = training.options | dict(options or {})
    recipe = {
        key: training.recipe[key] for key in training.recipe.keys() & _OF_INFERENCE
    }
    form = Form(**training.form)
    solver = _problem(weights.problem, problem) if weights.problem else None
    spec = _spec(model, "small", weights.layout, options, recipe, form, solver)
    if weights.solver and not spec.solver_key:
        raise InputError("problem: this hybrid was trained with a solver's `step`")
    if weights.solver != spec.solver_key:
        warnings.warn(
            "this hybrid's solver is not the one that it was trained with, so its "
            "measured error may not hold",
            stacklevel=2,
        )

    # The same computation has its arrays in the same order, whatever their names.
    names = weights.tensors if spec.inference_key == weights.network else ()
    surrogate = checkpoints.load(path, spec.build(training.seed), names)
    return TrainedModel(training.train_s, training.steps, surrogate, weights)


def _problem(stored: records.ProblemName, given: Any) -> Problem:
    """The one whose solver is inside a hybrid."""
    if given is None and stored.is_own_code:
        raise InputError(
            "this hybrid's solver is your own code; pass its problem too, as "
            f"problem={stored.declared!r}"
        )
    with plugins.beside(Path.cwd()), within("problem"):
        (entry,) = Study(problems=stored.declared if given is None else given).problems
        return problems.resolve(entry.name, stored.scale, entry.options)


def _spec(model: Any, *settings: Any) -> ModelSpec:
    # As in a study: the model's globals may have changed since it was last traced.
    jax.clear_caches()
    with plugins.beside(Path.cwd()):
        spec = registry.resolve(model, *settings)
        spec.check()
    return spec
