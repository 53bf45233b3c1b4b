"""Tell whether a solver that cannot be traced has changed, by solving a sample again.

A run folder keeps the first test trajectory of each version, or revision, of such a
solver that it has met. The name of the file that a solver reproduces becomes part of
its identity. The versions of an external model's function are told apart in the same
way.
"""

import uuid
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from jaxbreak.core.dataset import InMemory
from jaxbreak.core.errors import InputError, blame, is_mistake, within
from jaxbreak.core.layout import FIELDS, START, Arrays, Split
from jaxbreak.core.method import Method
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import seeds
from jaxbreak.storage.files import atomically, reading, writing
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.data import Source
from jaxbreak.study.setup import Setup
from jaxbreak.timing.program import UNTIMED

_ROUNDING = 1e-6
_SCATTERS = 5  # how many of its own run-to-run differences a solver may be off by


class Probe:
    """The solution of one sample. It is solved again, once, if scatter matters."""

    def __init__(self, solve: Callable[[], np.ndarray]) -> None:
        self.solution, self._again = solve(), cache(solve)

    @classmethod
    def of_source(cls, source: Source, split: Split) -> "Probe":
        problem, rung = source.problem, source.rung
        inputs = {START: source.sampler(seeds(source.data_seed, split, range(1)))}
        inputs[UNTIMED] = np.ones(1, bool)
        return cls(partial(_first, problem.method(rung), inputs))

    def reproduces(self, stored: np.ndarray, tolerance: float = _ROUNDING) -> bool:
        """Whether this solution agrees with a stored one in every frame.

        They may differ by rounding, or by a few times the solver's own run-to-run
        scatter.
        """
        if stored.shape != self.solution.shape:
            return False
        excess = _distance(self.solution, stored) - tolerance * _distance(stored, 0)
        if (excess <= 0).all():
            return True
        scatter = np.maximum.accumulate(_distance(self.solution, self._again()))
        return bool((excess <= _SCATTERS * scatter).all())

    def require_seeded(self, is_steady: bool) -> None:
        first, what = self.solution[:1], "solutions" if is_steady else "initial states"
        if (_distance(first, self._again()[:1]) > 1e-3 * _distance(first, 0)).any():
            raise InputError(
                f"the solver gave two different {what} for one seed, so its "
                "rungs would not solve the same problem; draw all that is random from "
                "the seed"
            )


def is_needed(setup: Setup) -> bool:
    is_called = any(one.kind == "call" for one in setup.external_models)
    return is_called or _has_opaque_solver(setup)


def revisions(setup: Setup, folder: RunFolder) -> dict[str, str]:
    """The present version of each rung and model that only a probe can identify."""
    with within(setup.label):
        return _of_rungs(setup, folder) | _of_models(setup, folder)


def _has_opaque_solver(setup: Setup) -> bool:
    return any(setup.identity(rung).opaque for rung in setup.named_rungs)


def _of_models(setup: Setup, folder: RunFolder) -> dict[str, str]:
    called = [one for one in setup.external_models if one.kind == "call"]
    if not called:
        return {}
    problem, sampler = setup.problem, setup.problem.sampler()
    start = {START: sampler(seeds(setup.study.data_seed, "test", range(1)))}
    drawn = sampler.inputs(start[START])
    sample = start | {name: np.nan_to_num(values) for name, values in drawn.items()}
    if not problem.layout.is_steady or problem.layout.known.keys() - sample.keys():
        with blame("the solver"):
            sample |= problem.method(setup.ladder.reference)(start)
    inputs, found = setup.task.inputs(InMemory(sample), slice(0, 1)), {}
    for one in called:
        with within(one.revision_name):
            probe = Probe(partial(_first, one.method(), inputs))
        versions = folder.path / "probes" / one.key
        found[one.revision_name] = _known(probe, versions) or _kept(probe, versions)
    return found


def _first(method: Method, inputs: Arrays) -> np.ndarray:
    return method(inputs)[FIELDS][0]


def _of_rungs(setup: Setup, folder: RunFolder) -> dict[str, str]:
    """The version of each opaque rung, by its name.

    Of the ladder search's candidates, only the first is probed, and stands for all.
    """
    if not _has_opaque_solver(setup):
        return {}
    found = {}
    for rung in [*setup.named_rungs, *setup.ladder.candidates()[:1]]:
        if rung.name in found or not (identity := setup.identity(rung)).opaque:
            continue
        versions = folder.path / "probes" / identity.digest
        with blame(f"the solver at {rung.name}"):
            try:
                found[rung.name] = _revision(setup, rung, versions)
            except Exception as error:
                if rung is setup.ladder.reference or is_mistake(error):
                    raise
                found[rung.name] = "failed"  # its own job will fail too, and say why
    return found


def _revision(setup: Setup, rung: Rung, versions: Path) -> str:
    probe = Probe.of_source(
        Source(setup.problem, rung, setup.study.data_seed, ""), "test"
    )
    if known := _known(probe, versions):
        return known
    if rung is setup.ladder.reference:
        probe.require_seeded(setup.problem.layout.is_steady)
    return _kept(probe, versions)


def _known(probe: Probe, versions: Path) -> str | None:
    for path in sorted(versions.glob("*.npy")):
        with reading(path, "move it away and run again"):
            stored = np.load(path)
        if probe.reproduces(stored):
            return path.stem
    return None


def _kept(probe: Probe, versions: Path) -> str:
    path = versions / f"{uuid.uuid4().hex[:16]}.npy"
    with writing(path), atomically(path) as unfinished, unfinished.open("wb") as file:
        np.save(file, probe.solution)
    return path.stem


def _distance(one: np.ndarray, other: np.ndarray | float) -> np.ndarray:
    """The L2 distance in each frame and channel. Non-finite values count as zero."""
    ends = [np.nan_to_num(x, posinf=0, neginf=0) for x in (one, other)]
    difference = np.subtract(*ends, dtype=np.float64)
    return np.linalg.norm(difference.reshape(*one.shape[:2], -1), axis=2)
