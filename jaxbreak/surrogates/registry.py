"""Models by name."""

import math
import pkgutil
from collections.abc import Mapping
from typing import Any

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.core.layout import Layout, Scale
from jaxbreak.core.settings import Settings, arguments, parameters_of
from jaxbreak.models import weights
from jaxbreak.models.architecture import Architecture, Foundation
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates import autoregressive
from jaxbreak.surrogates.spec import MODULES, PROVIDED, ModelSpec, Start

#: Each name's module, whose `ARCHITECTURE` it is unless another object is named, and a
#: description.
MODELS = {
    "ffno": ("models.ffno", "Factorised Fourier neural operator, in any dimension"),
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
) -> ModelSpec:
    """A model's settings on one problem, checked against its signature.

    Args:
        model: A built-in name, `module:object`, a module, or a class or function that
            makes one.
    """
    architecture, start, options = _find(model), None, dict(options)
    source = architecture.build
    size, base = architecture.preset(scale, layout)
    with within("options"):
        if foundation := architecture.foundation:
            names = options.keys() & _Weights.model_fields.keys()
            asked = _Weights(**{name: options.pop(name) for name in names})
            start = _start(foundation, asked, scale)
            saved = foundation.size(asked.checkpoint) if asked.checkpoint else {}

            # Full-size weights are fine-tuned by the paper's recipe at any scale; a
            # small model's rate would ruin them.
            full_size, full_recipe = architecture.preset("paper", layout)
            if start.checkpoint and saved.get("width", math.inf) >= full_size["width"]:
                size, base = full_size, full_recipe
            size |= saved
        if not isinstance(source, MODULES):
            options = arguments(source, size | options, PROVIDED)
        elif options:
            raise InputError(
                "this model is already built, so it takes none; name its class instead"
            )
    with within("recipe"):
        checked_recipe = base.replace(**recipe)
    built_in = model if isinstance(model, str) and model in MODELS else None
    wrap = architecture.wrap or autoregressive.wrap
    return ModelSpec(source, options, checked_recipe, layout, start, built_in, wrap)


def option_names(model: Any) -> set[str]:
    architecture = _find(model)
    if isinstance(architecture.build, MODULES):
        return set()
    own = _Weights.model_fields.keys() if architecture.foundation else set()
    return parameters_of(architecture.build).keys() - set(PROVIDED) | own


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
    if not callable(source):
        raise InputError(
            "a model should be a module, or a class or function that makes one, not "
            f"{source!r}"
        )
    return Architecture(source, lambda _, layout: ({}, Recipe.for_layout(layout)))
