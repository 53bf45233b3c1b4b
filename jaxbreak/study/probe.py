"""Tell whether a solver that cannot be traced has changed, by solving a sample again.

A run folder keeps the first test trajectory of each version of such a solver that it
has met. The name of the file that a solver reproduces joins its identity.
"""

import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from jaxbreak.core.errors import InputError, blame, is_mistake, within
from jaxbreak.core.layout import FIELDS, START, Split
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem, seeds
from jaxbreak.storage.files import atomically, reading, writing
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.setup import Setup

_ROUNDING = 1e-6
_SCATTERS = 5  # how many of its own run-to-run differences a solver may be off by


class Probe:
    """One sample, solved at most twice."""

    def __init__(
        self, problem: Problem, rung: Rung, data_seed: int, split: Split
    ) -> None:
        inputs = {START: problem.sampler()(seeds(data_seed, split, range(1)))}
        self.solution = problem.method(rung)(inputs)[FIELDS][0]
        # A copy of the problem remembers no earlier run.
        self._again: Callable[[], np.ndarray] = cache(
            lambda: problem.replace().method(rung)(inputs)[FIELDS][0]
        )

    def reproduces(self, stored: np.ndarray, tolerance: float = _ROUNDING) -> bool:
        """To rounding, or else as well as the solver repeats itself, frame by frame."""
        if stored.shape != self.solution.shape:
            return False
        excess = _distance(self.solution, stored) - tolerance * _distance(stored, 0)
        if (excess <= 0).all():
            return True
        scatter = np.maximum.accumulate(_distance(self.solution, self._again()))
        return bool((excess <= _SCATTERS * scatter).all())

    def require_seeded(self) -> None:
        first = self.solution[:1]
        if _distance(first, self._again()[:1]) > 1e-3 * _distance(first, 0):
            raise InputError(
                "the solver gave two different initial states for one seed, so its "
                "rungs would not solve the same problem; draw all that is random from "
                "the seed"
            )


def is_needed(setup: Setup) -> bool:
    return any(setup.identity(rung).opaque for rung in setup.named_rungs)


def revisions(setup: Setup, folder: RunFolder) -> dict[str, str]:
    """For each opaque rung that the study names, the version of it that runs now.

    The first candidate of the search stands for the others.
    """
    if not is_needed(setup):
        return {}
    found = {}
    for rung in [*setup.named_rungs, *setup.ladder.candidates()[:1]]:
        if rung.name in found or not (identity := setup.identity(rung)).opaque:
            continue
        versions = folder.path / "probes" / identity.digest
        with within(setup.label), blame(f"the solver at {rung.name}"):
            try:
                found[rung.name] = _revision(setup, rung, versions)
            except Exception as error:
                if rung is setup.ladder.reference or is_mistake(error):
                    raise
                found[rung.name] = "failed"  # its own job will fail too, and say why
    return found


def _revision(setup: Setup, rung: Rung, versions: Path) -> str:
    probe = Probe(setup.problem, rung, setup.study.data_seed, "test")
    for path in sorted(versions.glob("*.npy")):
        with reading(path, "move it away and run again"):
            stored = np.load(path)
        if probe.reproduces(stored):
            return path.stem
    if rung is setup.ladder.reference:
        probe.require_seeded()
    path = versions / f"{uuid.uuid4().hex[:16]}.npy"
    with writing(path), atomically(path) as partial, partial.open("wb") as file:
        np.save(file, probe.solution)
    return path.stem


def _distance(one: np.ndarray, other: np.ndarray | float) -> np.ndarray:
    """For each frame. A value that is not finite counts as zero."""
    ends = [np.nan_to_num(x, posinf=0, neginf=0) for x in (one, other)]
    difference = np.subtract(*ends, dtype=np.float64)
    return np.linalg.norm(difference.reshape(len(one), -1), axis=1)
