"""Models by name."""

import math
import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.core.layout import SOLVED, Input, Layout, Scale
from jaxbreak.core.scoring import NAMED, WORST_CHANNEL
from jaxbreak.core.settings import Settings, arguments, parameters_of
from jaxbreak.models import pdequinox, weights
from jaxbreak.models.architecture import Architecture, Foundation
from jaxbreak.models.recipe import ADAM_KEYS, Recipe
from jaxbreak.solvers.problem import Problem
from jaxbreak.surrogates import modes
from jaxbreak.surrogates.form import AS_STORED, Form
from jaxbreak.surrogates.mesh import placing, points
from jaxbreak.surrogates.spec import MODULES, PROVIDED, ModelSpec, Start

#: For each name, where its `Architecture` is defined, and a description. The place is
#: `module:object`, or a module whose object is called `ARCHITECTURE`.
MODELS = {
    "ffno": ("models.ffno", "Factorised Fourier neural operator, in any dimension"),
    "fno": ("models.fno", "Fourier neural operator, in 1D to 3D"),
    "unet": ("models.unet", "U-Net, in 1D to 3D"),
    "pod_mlp": ("surrogates.pod", "A small network between principal components"),
    "gp": ("surrogates.gp", "A Gaussian process, for a few numbers as inputs"),
    "coordinate_mlp": (
        "models.coordinate_mlp",
        "A small network from a point and the inputs to the value there; on meshes",
    ),
    "transolver": (
        "models.transolver",
        "A transformer over learned slices of the nodes; on meshes",
    ),
    "learned_solver": (
        "surrogates.learned_solver",
        "A cheap spectral solver with learned coefficients",
    ),
    "dpot": ("models.dpot", "Denoising operator transformer, with Fourier mixing; 2D"),
    "eddyformer": (
        "models.eddyformer",
        "Two-stream transformer on spectral elements; 2D",
    ),
    "disco": (
        "models.disco",
        "A transformer that writes the operator of a neural ODE; 2D",
    ),
    "poseidon_t": (
        "models.poseidon:TINY",
        "Poseidon foundation model, 21M parameters; 2D",
    ),
    "poseidon_b": (
        "models.poseidon:BASE",
        "Poseidon foundation model, 158M parameters; 2D",
    ),
    "poseidon_l": (
        "models.poseidon:LARGE",
        "Poseidon foundation model, 629M parameters; 2D",
    ),
    "halfwalrus": (
        "models.walrus:HALF",
        "Walrus foundation model at half size, whose weights are unpublished; 2D",
    ),
    "walrus": ("models.walrus:FULL", "Walrus foundation model, 1.3B parameters; 2D"),
}


class _Weights(Settings):
    """The options that every foundation model has."""

    # By default at the paper's scale, and wherever a checkpoint is named.
    pretrained: bool | None = None
    checkpoint: weights.Checkpoint | None = None


def resolve(
    model: Any,
    scale: Scale,
    layout: Layout,
    options: Mapping[str, Any],
    recipe: Mapping[str, Any],
    form: Form = AS_STORED,
    problem: Problem | None = None,
) -> ModelSpec:
    """A model's settings on one problem, checked against its signature.

    Args:
        model: A built-in name, `module:object`, an `Architecture`, a module, or a
            class or function that makes one.
        problem: The problem whose rung a hybrid corrects. Without it, a hybrid must be
            given the solver's output.
    """
    architecture, start, options = _find(model), None, dict(options)
    architecture, layout, form = placing.placed(architecture, layout, form, problem)
    spec = _in_form(architecture, layout, form, problem)
    source, working = spec.source, spec.working_layout
    size, base = architecture.preset(scale, working)
    with within("options"):
        if foundation := architecture.foundation:
            names = options.keys() & _Weights.model_fields.keys()
            asked = _Weights(**{name: options.pop(name) for name in names})
            start = _start(foundation, asked, scale)
            saved = foundation.size(asked.checkpoint) if asked.checkpoint else {}

            # Full-size weights are fine-tuned by the paper's recipe at any scale; a
            # small model's rate would ruin them.
            full_size, full_recipe = architecture.preset("paper", working)
            if start.checkpoint and saved.get("width", math.inf) >= full_size["width"]:
                size, base = full_size, full_recipe
            size |= saved
        if not isinstance(source, MODULES):
            options = arguments(source, size | options, PROVIDED)
        elif options:
            raise InputError(
                "this model is already built, so it takes none; name its class instead"
            )
    if spec.form.mode == "hybrid":
        base = base.replace(predicts="increment")
    if layout.is_steady:
        base = base.replace(history=1, noise=0.0, unroll=1)
    # Where the error weighs all channels alike, so does the default loss.
    is_free = base.loss == "nrmse" and not (
        architecture.has_own_loss or architecture.solver
    )
    if is_free and problem and problem.metric in (WORST_CHANNEL, *NAMED):
        base = base.replace(loss="mse")
    with within("recipe"):
        checked_recipe = _recipe(base, recipe, layout)
    if architecture.takes_points:
        spec = replace(spec, layout=points.layout_of(layout, checked_recipe))
    elif checked_recipe.nodes:
        raise InputError("recipe: nodes: that is for a point network on a mesh")
    built_in = model if isinstance(model, str) and model in MODELS else None
    if architecture.capacity:
        spec = replace(spec, capacity=architecture.capacity(options))
    return replace(
        spec, options=options, recipe=checked_recipe, start=start, built_in=built_in
    )


def option_names(model: Any) -> set[str]:
    architecture = _find(model)
    if isinstance(architecture.build, MODULES):
        return set()
    own = _Weights.model_fields.keys() if architecture.foundation else set()
    names = list(parameters_of(architecture.build))[bool(architecture.solver) :]
    return set(names) - set(PROVIDED) | own


def _in_form(
    architecture: Architecture, layout: Layout, form: Form, problem: Problem | None
) -> ModelSpec:
    """The model with its wrapper and any solver, and as yet no options or recipe."""
    if layout.is_steady:
        return _steady(architecture, layout, form)
    usual = architecture.mode or ("hybrid" if form.rung else "autoregressive")
    mode = form.mode or usual
    if architecture.wrap and (architecture.mode or "autoregressive") != mode:
        raise InputError(f"mode: this model is always {usual}")
    if mode == "hybrid" and not form.rung:
        raise InputError(
            "rung: a hybrid needs the rung that it corrects; `jaxbreak ladder` lists "
            "them"
        )
    if mode != "hybrid" and form.rung:
        raise InputError(f"rung: only a hybrid corrects one, and this mode is {mode}")
    form = form.replace(mode=None if mode == "autoregressive" else mode)
    wrap = architecture.wrap or (modes.direct if form.mode else modes.autoregressive)
    spec = ModelSpec(architecture.build, {}, Recipe(), layout, wrap=wrap, form=form)
    if not form.rung:
        return spec
    if problem is None:
        return replace(spec, wrap=partial(modes.hybrid, None))
    rung = problem.ladder().rung(form.rung)
    if architecture.solver:
        if form.grid or form.stride > 1:
            raise InputError("grid, stride: this model's rung sets both")
        solver = architecture.solver(problem, rung)
        source, wrap = partial(architecture.build, solver), partial(wrap, solver)
        return replace(spec, source=source, wrap=wrap, solver_key=solver.key)
    stepper = problem.restartable(rung, form.stride)
    if stepper and not form.grid and stepper.grid < layout.grid:
        form = form.replace(grid=tuple(map(min, stepper.grid, layout.grid)))
    wrap = partial(modes.hybrid, stepper)
    return replace(
        spec, wrap=wrap, form=form, solver_key=stepper.key if stepper else None
    )


def _steady(architecture: Architecture, layout: Layout, form: Form) -> ModelSpec:
    """One call gives the solution, or corrects a rung's, which is then an input."""
    mode = "hybrid" if form.rung else "direct"
    if form.mode not in (None, mode) or architecture.solver:
        raise InputError(
            "mode: on a steady problem a model is direct or, with a `rung`, a hybrid"
        )
    if architecture.wrap and architecture.mode != mode:
        raise InputError("mode: this model has no such form for a steady problem")
    if form.rung and SOLVED not in layout.known:
        solved = Input(SOLVED, layout.shape, is_field=not layout.is_quantity)
        layout = replace(layout, inputs=(*layout.inputs, solved))
    usual = points.steady if architecture.takes_points else modes.steady
    wrap, form = architecture.wrap or usual, form.replace(mode=mode)
    return ModelSpec(architecture.build, {}, Recipe(), layout, wrap=wrap, form=form)


def _recipe(base: Recipe, changes: Mapping[str, Any], layout: Layout) -> Recipe:
    recipe = base.replace(**changes)
    recipe = recipe.replace(frozen=tuple(dict.fromkeys(base.frozen + recipe.frozen)))
    if recipe.augment and not layout.symmetries:
        raise InputError("augment: this problem declares no `symmetries`")
    if recipe.optimizer is not None:
        unused = (
            ADAM_KEYS if callable(recipe.optimizer) else (*ADAM_KEYS, "learning_rate")
        )
        for key in changes.keys() & unused:
            raise InputError(
                f"{key}: that is a setting of the built-in Adam; with an `optimizer`, "
                "make it a part of that transformation"
            )
    return recipe


def _start(foundation: Foundation, asked: _Weights, scale: Scale) -> Start:
    if asked.pretrained is False and asked.checkpoint:
        raise InputError(
            "`pretrained = false` asks for random weights, and `checkpoint` for saved "
            "ones; keep one"
        )
    if asked.checkpoint:
        return Start(foundation, asked.checkpoint, weights.version(asked.checkpoint))
    if asked.pretrained is False or (asked.pretrained is None and scale != "paper"):
        return Start(foundation)
    if foundation.published is None:
        raise InputError(
            "its authors have not published this model's weights; set `checkpoint` to "
            "the path of weights that you have, or `pretrained = false` to train from "
            "random ones"
        )
    return Start(foundation, foundation.published, foundation.published)


def _find(model: Any) -> Architecture:
    if isinstance(model, str) and ":" not in model:
        if model not in MODELS:
            raise InputError(unknown("model", model, MODELS))
        module, _, name = MODELS[model][0].partition(":")
        return pkgutil.resolve_name(f"jaxbreak.{module}:{name or 'ARCHITECTURE'}")
    source = plugins.load(model) if isinstance(model, str) else model
    if isinstance(source, Architecture):
        return source
    kinds = (source if isinstance(source, type) else type(source)).__mro__
    if not callable(source) or any(k.__module__.startswith("torch") for k in kinds):
        raise InputError(
            "a model should be an Equinox or Flax module, or a class or function that "
            f"makes one, not {plugins.name_of(source)}; race one that is trained "
            "already, or is not JAX, as ExternalModel(predict=..., budget_s=...)"
        )
    return Architecture(pdequinox.adapted(source), takes_points=None)
