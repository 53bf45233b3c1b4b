"""Spell out the settings that a rung's name stands for.

Only the built-in solvers' names are read. A user's own may look the same and mean
something else.
"""

import re
from collections.abc import Mapping

from jaxbreak.core import task
from jaxbreak.storage.comparison import Comparison

_NUMBER = r"(\d[\d.]*(?:e[+-]\d+)?)"
_TIME_STEP = {f"dt{_NUMBER}": "time step {}"}

#: For each solver, the patterns of a name's parts, and what they stand for.
_SPECTRAL = _TIME_STEP | {
    r"n(\d+)": "{} grid points per axis",
    r"rk0": "exact in time",
    r"rk(\d)": "exponential Runge-Kutta scheme ETDRK{}",
    r"crk(\d)": "exponential Runge-Kutta scheme ETDRK{} with complex weights",
    r"if(\d)": "integrating-factor Runge-Kutta scheme of order {}",
    r"ab(\d)": "exponential Adams-Bashforth scheme of order {}",
    r"eab(\d)": "exponential Adams-Bashforth scheme of order {} from an Euler step",
    r"pc(\d)": "exponential predictor-corrector scheme of order {}",
    r"sp2": "Strang splitting",
    f"f{_NUMBER}": "dealiasing fraction {}",
    r"s1": "frames interpolated from 1 snapshot",
    r"s(\d+)": "frames interpolated from {} snapshots",
    r"g(\d+)": "steps {} times shorter at the start",
    r"c(\d+)": "finer modes carried linearly on {} points",
    r"b": "convection in Basdevant's form",
    r"bf16x(\d)": "each product split into {} in bfloat16",
    r"tf32x3": "each product split into 3 in TF32",
}
_DARCY = {
    r"n(\d+)": "{} cells per axis",
    f"tol{_NUMBER}": "conjugate gradients to a tolerance of {}",
    r"(geometric|harmonic|arithmetic)": "{} mean of the permeability",
    r"multigrid": "multigrid preconditioner",
    r"sine": "sine-transform preconditioner",
}
_PYFR = _TIME_STEP | {
    r"h1": "the reference's mesh",
    f"h{_NUMBER}": "mesh {} times coarser than the reference's",
    r"p(\d)": "polynomials of degree {}",
}
_SOLVERS = (
    ({"initial state"}, _SPECTRAL),
    ({"Reynolds number"}, _PYFR),
    ({"equation", "domain", "grid", "inputs"}, _DARCY),
)


def settings(comparison: Comparison, name: str) -> str:
    """What a rung or a free baseline is. Empty for a user's own rung."""
    if any(name == baseline.name for baseline in comparison.baselines):
        return task.describe(name, comparison.given_frames)
    if not (patterns := _patterns(comparison.facts)):
        return ""
    return ", ".join(_part(part, patterns) for part in name.split("_"))


def spelled(comparison: Comparison, name: str) -> str:
    """A rung's name, followed by its settings where those are known."""
    words = settings(comparison, name)
    return f"{name} ({words})" if words else name


def key(comparison: Comparison, name: str) -> list[str]:
    """A sentence that explains a rung's name, if there is anything to explain."""
    words = settings(comparison, name)
    return [f"The name {name} stands for: {words}."] if words else []


def _patterns(facts: Mapping[str, str]) -> Mapping[str, str]:
    """The name patterns of the problem's solver, known by the facts that it records."""
    return next((words for names, words in _SOLVERS if names <= facts.keys()), {})


def _part(part: str, patterns: Mapping[str, str]) -> str:
    for pattern, words in patterns.items():
        if found := re.fullmatch(pattern, part):
            return words.format(*found.groups())
    return part
