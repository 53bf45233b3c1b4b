"""Problems by name."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, blame, unknown, within
from jaxbreak.core.layout import Scale
from jaxbreak.core.settings import arguments, parameters_of
from jaxbreak.solvers.breakflow.problem import BreakFlow
from jaxbreak.solvers.darcy.problem import Darcy
from jaxbreak.solvers.data.problem import DataProblem
from jaxbreak.solvers.elasticity.problem import Elasticity
from jaxbreak.solvers.problem import Problem
from jaxbreak.solvers.spectral import presets, steppers, varying
from jaxbreak.solvers.spectral.problem import SpectralProblem

#: Unless it is in `_CLASSES`, each is the function of that name in `spectral.presets`.
PROBLEMS = {
    "navier_stokes": "Decaying 2D Navier-Stokes, in vorticity form",
    "ks_1d": "Kuramoto-Sivashinsky in 1D",
    "ks_2d": "Kuramoto-Sivashinsky in 2D",
    "ks_3d": "Kuramoto-Sivashinsky in 3D",
    "gray_scott": "Gray-Scott reaction and diffusion in 2D",
    "breakflow": "Flow past random rectangles, by Gmsh and PyFR",
    "kolmogorov": "Forced 2D turbulence, spun up; the CFL limit binds",
    "exponax": "Any Exponax stepper, named in the options",
    "darcy": "Steady Darcy flow, from a permeability of two phases to the pressure",
    "elasticity": "The stress in a rubber plate with a void of random shape; on meshes",
    "data": "A data set in files, named in the options",
}
_CLASSES: dict[str, type[Problem]] = {
    "breakflow": BreakFlow,
    "darcy": Darcy,
    "elasticity": Elasticity,
    "data": DataProblem,
}


def resolve(problem: Any, scale: Scale, options: Mapping[str, Any]) -> Problem:
    """A problem from a name, `module:object`, a `Problem`, or what returns one.

    Such a function gets the options, and `scale` if its signature names that.
    """
    if isinstance(problem, str) and ":" not in problem:
        if problem not in PROBLEMS:
            raise InputError(_unknown(problem))
        with within("options"):
            if kind := _CLASSES.get(problem):
                scaled = {"scale": scale} if "scale" in kind.model_fields else {}
                return kind(**{**scaled, **options})
            return _preset(problem, scale, options)
    found = plugins.load(problem) if isinstance(problem, str) else problem
    if isinstance(found, Problem):
        with within("options"):
            # A copy, without what an earlier study left cached in it.
            return found.replace(**options)
    if callable(found):
        with within("options"):
            keywords = arguments(found, options, reserved=["scale"])
        if "scale" in parameters_of(found):
            keywords["scale"] = scale
        with blame(plugins.name_of(problem)):
            found = found(**keywords)
    if not isinstance(found, Problem):
        raise InputError(
            f"{plugins.name_of(problem)} should be a FunctionProblem, SteadyProblem, "
            "MeshProblem, CommandProblem or DataProblem, or return one"
        )
    return found.replace()


def _unknown(name: str) -> str:
    for stepper in steppers.catalogue():
        if stepper.rpartition(".")[2].lower() == re.sub(r"[\W_]", "", name).lower():
            if get_close_matches(name.lower(), PROBLEMS, cutoff=0.9):
                break  # a misspelling of a built-in problem, such as GrayScott
            return (
                f"{name!r} is not a built-in problem, but Exponax has its stepper. "
                'Write a study file with problems = [{ name = "exponax", options = { '
                f'stepper = "{stepper}", ndim = 2, extent = 1, grid = 64, dt = 0.001, '
                "horizon = 1, frames = 10 } }], in your own sizes, and name that file; "
                "or choose from `jaxbreak list`"
            )
    return unknown("problem", name, PROBLEMS)


def _preset(name: str, scale: Scale, options: Mapping[str, Any]) -> Problem:
    preset = getattr(presets, name)
    own = parameters_of(preset).keys() - {"scale"}
    for key in options.keys() - own - SpectralProblem.model_fields.keys():
        raise InputError(unknown("key", key, [*own, *SpectralProblem.model_fields]))
    for_preset = {name: value for name, value in options.items() if name in own}
    values = preset(scale, **arguments(preset, for_preset, ["scale"]))
    if "stepper" in options:  # the preset's equation would no longer be the one solved
        values.pop("equation", None)
    for key in options.keys() - own:
        old, new = values.get(key), options[key]
        values[key] = (
            old | new if isinstance(old, dict) and isinstance(new, dict) else new
        )
    if varying.has_ranges(values):
        return varying.varying(values)
    return SpectralProblem(**values)
