"""Models by name."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from jaxbreak import plugins
from jaxbreak.errors import InputError, unknown, within
from jaxbreak.layout import Layout, Scale
from jaxbreak.models.blueprint import MODULES, PROVIDED, Blueprint
from jaxbreak.models.recipe import Recipe
from jaxbreak.settings import arguments, parameters_of

Preset: TypeAlias = Callable[[Scale, Layout], tuple[dict[str, Any], Recipe]]

#: Each is a module of this package, with a factory `build` and a `Preset` that gives its size and recipe.
MODELS = {
    "ffno": "Factorised Fourier neural operator, in any dimension",
}


def resolve(
    model: Any, scale: Scale, layout: Layout, options: Mapping[str, Any], recipe: Mapping[str, Any]
) -> Blueprint:
    """A blueprint from a built-in name, `module:object`, a module, or a class or function that makes one."""
    source, preset = _find(model)
    size, base = preset(scale, layout)
    with within("options"):
        if isinstance(source, MODULES) and options:
            raise InputError("this model is already built, so it takes none; name its class instead")
        checked = {} if isinstance(source, MODULES) else arguments(source, size | dict(options), PROVIDED)
    with within("recipe"):
        return Blueprint(source, checked, base.replace(**recipe), layout)


def option_names(model: Any) -> set[str]:
    source, _ = _find(model)
    return set() if isinstance(source, MODULES) else parameters_of(source).keys() - set(PROVIDED)


def _find(model: Any) -> tuple[Any, Preset]:
    if isinstance(model, str) and ":" not in model:
        if model not in MODELS:
            raise InputError(unknown("model", model, MODELS))
        home = importlib.import_module(f"jaxbreak.models.{model}")
        return home.build, home.preset
    source = plugins.load(model) if isinstance(model, str) else model
    if not callable(source):
        raise InputError(f"a model should be a module, or a class or function that makes one, not {source!r}")
    return source, lambda _, layout: ({}, Recipe.for_layout(layout))
