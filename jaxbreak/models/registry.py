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
from jaxbreak.models.blueprint import MODULES, PROVIDED, Blueprint, Start
from jaxbreak.models.recipe import Recipe

#: Where each name's `Architecture` is in this package, and what it is.
MODELS = {
    "ffno": (
        "ffno:ARCHITECTURE",
        "Factorised Fourier neural operator, in any dimension",
    ),
    "dpot": (
        "dpot:ARCHITECTURE",
        "Denoising operator transformer, with Fourier mixing; 2D",
    ),
    "eddyformer": (
        "eddyformer:ARCHITECTURE",
        "Two-stream transformer on spectral elements; 2D",
    ),
    "disco": (
        "disco:ARCHITECTURE",
        "A transformer that writes the operator of a neural ODE; 2D",
    ),
    "poseidon_t": ("poseidon:TINY", "Poseidon foundation model, 21M parameters; 2D"),
    "poseidon_b": ("poseidon:BASE", "Poseidon foundation model, 158M parameters; 2D"),
    "poseidon_l": ("poseidon:LARGE", "Poseidon foundation model, 629M parameters; 2D"),
    "halfwalrus": (
        "walrus:HALF",
        "Walrus foundation model at half size, whose weights are unpublished; 2D",
    ),
    "walrus": ("walrus:FULL", "Walrus foundation model, 1.3B parameters; 2D"),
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
) -> Blueprint:
    """A blueprint from a built-in name, `module:object`, a module, or a class or
    function that makes one.
    """
    architecture, start, options = _find(model), None, dict(options)
    source, (size, base) = architecture.build, architecture.preset(scale, layout)
    with within("options"):
        if architecture.foundation:
            asked = _Weights(
                **{
                    name: options.pop(name)
                    for name in _Weights.model_fields
                    if name in options
                }
            )
            start = _start(architecture.foundation, asked, scale)
            saved = (
                architecture.foundation.size(asked.checkpoint)
                if asked.checkpoint
                else {}
            )

            # Full-size weights are fine-tuned by the paper's recipe at any scale; a
            # small model's rate would ruin them.
            full = architecture.preset("paper", layout)
            if start.checkpoint and saved.get("width", math.inf) >= full[0]["width"]:
                size, base = full
            size |= saved
        if isinstance(source, MODULES) and options:
            raise InputError(
                "this model is already built, so it takes none; name its class instead"
            )
        checked = (
            {}
            if isinstance(source, MODULES)
            else arguments(source, size | options, PROVIDED)
        )
    with within("recipe"):
        return Blueprint(source, checked, base.replace(**recipe), layout, start)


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
    return Start(foundation, foundation.published)


def _find(model: Any) -> Architecture:
    if isinstance(model, str) and ":" not in model:
        if model not in MODELS:
            raise InputError(unknown("model", model, MODELS))
        return pkgutil.resolve_name(f"jaxbreak.models.{MODELS[model][0]}")
    source = plugins.load(model) if isinstance(model, str) else model
    if not callable(source):
        raise InputError(
            "a model should be a module, or a class or function that makes one, not "
            f"{source!r}"
        )
    return Architecture(source, lambda _, layout: ({}, Recipe.for_layout(layout)))
