"""How two runs of one problem differ, in what was asked and in their test sets."""

from typing import Any, TypeAlias

import numpy as np

from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.manifest import Manifest

Measured: TypeAlias = tuple[Manifest, Comparison]

_ROUNDING = 1e-3  # between machines, in the norm of a true solution's first frames
_DIVERGENCE = 1e-2  # and in the later ones, where chaos amplifies it


def between(first: Measured, second: Measured) -> list[str]:
    """Each difference, as a phrase to follow "they differ in"."""
    ours, theirs = _settings(*first), _settings(*second)
    found = [
        f"{name} ({ours[name]}, against {theirs[name]})"
        for name in ours
        if ours[name] != theirs.get(name, ours[name])  # a release may add a fact
    ]
    return found + _of_solutions(first[1], second[1])


def _settings(manifest: Manifest, comparison: Comparison) -> dict[str, Any]:
    facts = {name: fact for name, fact in comparison.facts.items() if name != "caveat"}
    return facts | {
        "the error": comparison.error,
        "the kind of cost": comparison.cost,
        "given frames": comparison.given_frames,
        "the shape of a solution": comparison.layout.shape,
        "the number of test samples": len(comparison.reference.test.squared_norm),
        "data_seed": manifest.study.get("data_seed", 0),
    }


def _of_solutions(first: Comparison, second: Comparison) -> list[str]:
    """Tell test sets apart by the norm of each true frame of the samples both have."""
    ours, theirs = (one.reference.test.squared_norm for one in (first, second))
    if ours.shape[1:] != theirs.shape[1:]:
        return ["their test samples"]
    count = min(len(ours), len(theirs))
    ours, theirs = np.sqrt(ours[:count]), np.sqrt(theirs[:count])
    if not np.allclose(ours[:, :2], theirs[:, :2], _ROUNDING, 0):
        return ["their test samples"]
    if not np.allclose(ours, theirs, _DIVERGENCE, 0):
        return [
            "the later frames of their true solutions, whose starts have equal norms"
        ]
    return []
