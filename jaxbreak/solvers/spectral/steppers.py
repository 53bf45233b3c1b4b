"""Find an Exponax stepper by name, check its parameters, and build it."""

import inspect
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import exponax
import numpy as np
from exponax import BaseStepper
from exponax.nonlin_fun import BaseNonlinearFun
from jaxtyping import Array

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.settings import arguments
from jaxbreak.solvers.spectral.fidelity import Fidelity
from jaxbreak.solvers.spectral.gray_scott import GrayScott
from jaxbreak.solvers.spectral.kuramoto_sivashinsky import (
    Biharmonic,
    KuramotoSivashinsky,
)
from jaxbreak.timing.devices import jit_once

# The stepper's arguments that a problem or a rung sets, and their names in a study.
_SET_ELSEWHERE = {
    "num_spatial_dims": "ndim",
    "domain_extent": "extent",
    "num_points": "grid",
    "dt": "dt",
    "order": "order",
    "dealiasing_fraction": "dealiasing",
}


def catalogue() -> dict[str, type[BaseStepper]]:
    """List Exponax's steppers by name, such as `Burgers` and `reaction.GrayScott`."""
    modules = {
        "": exponax.stepper,
        "reaction.": exponax.stepper.reaction,
        "generic.": exponax.stepper.generic,
    }
    found = {
        prefix + name: getattr(module, name)
        for prefix, module in modules.items()
        for name in module.__all__
    }
    found |= {
        "KuramotoSivashinsky": KuramotoSivashinsky,
        "reaction.GrayScott": GrayScott,
    }
    return {
        name: cls
        for name, cls in found.items()
        if isinstance(cls, type) and issubclass(cls, BaseStepper)
    }


def built_in_name(stepper: type[BaseStepper]) -> str | None:
    """What stands for a stepper in job keys, or None for a user's own class."""
    known = catalogue() | {"biharmonic": Biharmonic}
    return next((name for name, cls in known.items() if cls is stepper), None)


def find(stepper: Any) -> type[BaseStepper]:
    """Resolve a stepper, given as a class, as its name in Exponax or `module:Class`."""
    if isinstance(stepper, str):
        known = catalogue()
        if ":" not in stepper and stepper not in known:
            raise InputError(unknown("stepper", stepper, known))
        stepper = known.get(stepper) or plugins.load(stepper)
    if not (isinstance(stepper, type) and issubclass(stepper, BaseStepper)):
        raise InputError(
            f"should name a subclass of exponax.BaseStepper, not {stepper!r}"
        )
    if "dt" not in inspect.signature(stepper).parameters:
        raise InputError(
            f"{stepper.__name__} takes no dt, so its physics would change from rung "
            "to rung"
        )
    return stepper


def default(stepper: type[BaseStepper], name: str) -> Any:
    """The default of a keyword, or None if the stepper does not take it."""
    parameter = inspect.signature(stepper).parameters.get(name)
    return None if parameter is None else parameter.default


def keywords(
    stepper: type[BaseStepper], parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """Convert a study's values to the types that Exponax needs.

    Those are floats for floats, tuples for coefficients and arrays for per-axis values.
    """
    for name in parameters.keys() & _SET_ELSEWHERE.keys():
        raise InputError(
            f"{name!r} differs between rungs; set the problem's option "
            f"{_SET_ELSEWHERE[name]!r} instead"
        )
    return {
        name: np.array(value, np.float32)
        if isinstance(value, tuple) and type(default(stepper, name)) is float
        else value
        for name, value in arguments(stepper, parameters, _SET_ELSEWHERE).items()
    }


def constructor(
    stepper: type[BaseStepper],
    keywords: dict[str, Any],
    ndim: int,
    extent: float,
    dt: float,
    fidelity: Fidelity,
) -> eqx.Partial:
    """Bind all of a stepper's arguments.

    The time step and dealiasing fraction enter as arrays, so that one compilation
    serves a whole grid and order.
    """
    if fidelity.order is not None:
        keywords = keywords | {"order": fidelity.order}
    # The fraction is raised slightly, so that float32 keeps a mode on the cut-off.
    if fidelity.dealiasing is not None:
        keywords = keywords | {
            "dealiasing_fraction": np.array(fidelity.dealiasing + 1e-6, np.float32)
        }
    return eqx.Partial(
        stepper, ndim, extent, fidelity.points, np.array(dt, np.float32), **keywords
    )


@jit_once
def build(constructor: eqx.Partial) -> BaseStepper:
    return constructor()


@jit_once
def terms(constructor: eqx.Partial) -> tuple[Array, BaseNonlinearFun]:
    """Build a stepper's linear operator and its nonlinear function."""
    stepper = constructor()
    derivative = exponax.spectral.build_derivative_operator(
        stepper.num_spatial_dims, stepper.domain_extent, stepper.num_points
    )
    linear = stepper._build_linear_operator(derivative)
    return linear, stepper._build_nonlinear_fun(derivative)
