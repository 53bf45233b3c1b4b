"""Load a surrogate from its own folder, or from a run folder."""

import itertools
import os
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from jaxbreak.core import metrics, plugins
from jaxbreak.core.errors import InputError, within
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.deliver import as_delivered
from jaxbreak.solvers.problem import Problem
from jaxbreak.storage import formats, records, saved
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.spec import Study
from jaxbreak.surrogates import known_answers, registry
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.surrogate import Surrogate
from jaxbreak.trained.model import TrainedModel, checked_spec
from jaxbreak.training import checkpoint as checkpoints

#: The keys of a recipe that matter once training is over.
_OF_INFERENCE = ("history", "predicts", "precision")


def load_model(
    folder: str | os.PathLike[str],
    checkpoint: str | None = None,
    model: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
    problem: Any = None,
    check: bool = True,
) -> TrainedModel:
    """Load a model that was saved, or that any study in a run folder has trained.

    Args:
        folder: What `save` wrote, or a run folder.
        checkpoint: In a run folder, a value from the column `checkpoint` of
            `results.csv` or `front.csv`.
        model: Your own network, as the study named it. It is never imported by its
            stored name, since a folder must not decide what code runs.
        options: For the same reason, any options that were objects, such as an
            activation function.
        problem: Likewise, the problem of a hybrid whose solver is your own code,
            or of a model that is to make its own meshes.
        check: Whether to refuse your own network if it no longer computes what it did
            in training. Saving weights of release 0.1.0 again stores the answers that
            this is checked by.
    """
    if checkpoint is None:
        weights, path, origin = saved.read(Path(folder))
    else:
        weights = formats.weights(RunFolder(Path(folder)), checkpoint)
        path = Path(folder, weights.training.checkpoint)
        origin = _origin(RunFolder(Path(folder)), weights.training.checkpoint)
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
    build = partial(_problem, weights.problem, problem) if weights.problem else None
    solver = build() if build and not form.mesh else None
    spec = checked_spec(model, "small", weights.layout, options, recipe, form, solver)
    if weights.solver and not spec.solver_key:
        raise InputError("problem: this hybrid was trained with a solver's `step`")
    if weights.solver != spec.solver_key:
        warnings.warn(
            "this hybrid's solver is not the one that it was trained with, so its "
            "measured error may not hold",
            stacklevel=2,
        )

    is_same = spec.computes(weights.network)
    like = spec.build(training.seed)
    if is_same or not spec.is_own_code:
        # The same computation has its arrays in the same order, whatever their names.
        surrogate = checkpoints.load(path, like, weights.tensors if is_same else ())
    else:
        surrogate = _as_trained(path, like, weights, check)
    now: dict[str, Any] = {"network": spec.inference_key}
    if spec.is_own_code and not (is_same and weights.answers is not None):
        now["answers"] = known_answers.of(surrogate)
    record = weights.model_copy(update=now)
    return TrainedModel(
        training.train_s,
        training.steps,
        surrogate,
        record,
        origin,
        build if form.mesh else None,
    )


def _origin(folder: RunFolder, checkpoint: str) -> saved.Origin | None:
    """What the folder's latest study measured of a checkpoint, if it scored that."""
    for one in formats.comparisons(folder):
        for run in itertools.chain(*one.runs.values()):
            if run.training.checkpoint == checkpoint:
                return saved.Origin(
                    problem=one.label,
                    facts=one.facts,
                    checkpoint=checkpoint,
                    error=one.error,
                    error_avg=metrics.overall(run.test, "avg", one.given_frames),
                    error_worst=metrics.overall(run.test, "worst", one.given_frames),
                    test_samples=len(run.test.squared_norm),
                    cost=one.cost,
                    solve_s=run.solve_s,
                    hardware=str(run.timing.hardware),
                    interval=one.interval,
                )
    return None


def _as_trained(
    path: Path, like: Surrogate, weights: records.ModelRecord, check: bool
) -> Surrogate:
    """Load a network whose trace has changed, if it still gives its stored answers.

    A harmless edit changes the trace too, as does another version of JAX.
    """
    label = weights.model.rpartition(":")[2]
    remedy = "restore the code and options that it was trained with, or train it again"
    expected, stored = checkpoints.shapes_of(like), checkpoints.shapes_in(path)
    is_renamed = bool(weights.tensors) and expected.keys() != stored.keys()
    order = weights.tensors if is_renamed else tuple(expected)
    if len(order) != len(stored) or [*map(stored.get, order)] != [*expected.values()]:
        raise InputError(
            f"model: {label} has other arrays than those in {path}; {remedy}"
        )
    surrogate = checkpoints.load(path, like, order)
    if not (check and weights.network):  # format 1 does not say what it computed
        return surrogate
    if weights.answers is None:
        raise InputError(
            f"model: {label} or JAX has changed since {path} was trained, and it was "
            f"stored without answers to check; {remedy}. If you know that it computes "
            "the same, pass check=False"
        )
    if not known_answers.agree(known_answers.of(surrogate), weights.answers):
        raise InputError(
            f"model: {label} no longer gives the answers that it gave when {path} was "
            f"trained; {remedy}"
        )
    return surrogate


def _problem(stored: records.ProblemName, given: Any) -> Problem:
    """The problem whose solver is inside a hybrid, or that makes a model's meshes."""
    if given is None and (stored.is_own_code or stored.name not in problems.PROBLEMS):
        raise InputError(
            "this model needs your own code for its solver or mesh; pass its problem "
            f"too, as problem={stored.declared!r}"
        )
    with plugins.beside(Path.cwd()), within("problem"):
        (entry,) = Study(problems=stored.declared if given is None else given).problems
        problem = problems.resolve(entry.name, stored.scale, entry.options)
        if stored.is_last_only:
            return as_delivered(problem.replace(deliver="last"))
        return problem
