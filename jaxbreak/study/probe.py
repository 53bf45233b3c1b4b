"""Tell whether a solver that cannot be traced has changed, by solving a sample again.

A run folder keeps the first test trajectory of each version, or revision, of such a
solver that it has met, with digests of the files that it led to. The name of the
revision that a solver agrees with becomes part of its identity. The versions of an
external model's function are told apart in the same way.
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
from jaxbreak.solvers.command import CommandProblem
from jaxbreak.solvers.deliver import Delivering
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem, seeds
from jaxbreak.solvers.programs.program import UNTIMED
from jaxbreak.solvers.source import Source
from jaxbreak.storage.code import sources_of
from jaxbreak.storage.files import atomically, reading, writing
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.sources import Sources
from jaxbreak.storage.watch import Files, Watch
from jaxbreak.study.setup import Setup

_UNTIMED = {UNTIMED: np.ones(1, bool)}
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
        return cls(partial(_first, problem.method(rung), inputs | _UNTIMED))

    def matches(self, stored: np.ndarray) -> bool:
        """Whether this solution is a stored one in every frame, up to rounding."""
        return stored.shape == self.solution.shape and bool(
            (self._excess(stored, _ROUNDING) <= 0).all()
        )

    def reproduces(self, stored: np.ndarray, tolerance: float = _ROUNDING) -> bool:
        """Whether this solution agrees with a stored one in every frame.

        They may differ by rounding, or by a few times the solver's own run-to-run
        scatter.
        """
        if stored.shape != self.solution.shape:
            return False
        excess = self._excess(stored, tolerance)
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

    def _excess(self, stored: np.ndarray, tolerance: float) -> np.ndarray:
        return _distance(self.solution, stored) - tolerance * _distance(stored, 0)


def is_needed(setup: Setup) -> bool:
    is_called = any(one.kind == "call" for one in setup.external_models)
    return is_called or _has_opaque_solver(setup)


def revisions(setup: Setup, folder: RunFolder) -> dict[str, str]:
    """The present version of each rung and model that only a probe can identify."""
    with within(setup.label):
        return _of_rungs(setup, folder) | _of_models(setup, folder)


def _has_opaque_solver(setup: Setup) -> bool:
    return any(setup.identity(rung).opaque for rung in setup.named_rungs)


def sources(problem: Problem, rung: Rung) -> Sources:
    """The files and packages that a solver leads to at this rung."""
    whole = problem.whole if isinstance(problem, Delivering) else problem
    functions = [v for k, v in whole if callable(v) and k not in ("error", "deliver")]
    found = sources_of(*functions, rung.fidelity)
    if isinstance(whole, CommandProblem):
        found.add_command(whole.command_at(rung))
    return found


def _of_models(setup: Setup, folder: RunFolder) -> dict[str, str]:
    """The version of each function that is an external model.

    One whose answers scatter cannot be recognised by them, so it is new at each run.
    """
    called = [one for one in setup.external_models if one.kind == "call"]
    if not called:
        return {}
    problem, sampler = setup.problem, setup.problem.sampler()
    start = {START: sampler(seeds(setup.study.data_seed, "test", range(1)))}
    drawn = sampler.inputs(start[START])
    sample = start | {name: np.nan_to_num(values) for name, values in drawn.items()}
    layout = problem.layout
    if not layout.is_steady or layout.mesh or layout.known.keys() - sample.keys():
        with blame("the solver"):
            sample |= problem.method(setup.ladder.reference)(start | _UNTIMED)
    inputs, found = setup.task.inputs(InMemory(sample), slice(0, 1)), {}
    for one in called:
        watch = Watch(partial(sources_of, one.model.predict))
        with within(one.revision_name):
            probe = Probe(partial(_first, one.method(), inputs))
        versions, files = folder.path / "probes" / one.key, watch.ended()
        known = _known(probe.matches, files, versions)
        found[one.revision_name] = known or _kept(probe, files, versions)
    return found


def _first(method: Method, inputs: Arrays) -> np.ndarray:
    return method(inputs)[FIELDS][0]


def _of_rungs(setup: Setup, folder: RunFolder) -> dict[str, str]:
    """The version of each opaque rung, by its name.

    Of the ladder search's candidates, only the first is probed, and stands for all.
    """
    if not _has_opaque_solver(setup):
        return {}
    listed = [*setup.named_rungs, *setup.ladder.candidates()[:1]]
    rungs = {rung.name: rung for rung in listed if setup.identity(rung).opaque}
    # All are watched throughout, since one rung's log may lie among another's files.
    watches = {n: Watch(partial(sources, setup.problem, r)) for n, r in rungs.items()}
    probes = {name: _probe(setup, rung) for name, rung in rungs.items()}
    found = {}
    for name, probe in probes.items():
        if probe is None:
            found[name] = "failed"  # its own job will fail too, and say why
            continue
        versions = folder.path / "probes" / setup.identity(rungs[name]).digest
        files = watches[name].ended()
        with blame(f"the solver at {name}"):
            known = _known(probe.reproduces, files, versions)
            if not known and name == setup.ladder.reference.name:
                probe.require_seeded(setup.problem.layout.is_steady)
        found[name] = known or _kept(probe, files, versions)
    return found


def _probe(setup: Setup, rung: Rung) -> Probe | None:
    source = Source(setup.problem, rung, setup.study.data_seed, "")
    with blame(f"the solver at {rung.name}"):
        try:
            return Probe.of_source(source, "test")
        except Exception as error:
            if rung.name == setup.ladder.reference.name or is_mistake(error):
                raise
            return None


def _known(
    agrees: Callable[[np.ndarray], bool], files: Files, versions: Path
) -> str | None:
    for path in sorted(versions.glob("*.npy")):
        with reading(path, "move it away and run again"):
            stored = np.load(path)
        if files.are_as_in(path.with_suffix(".json")) and agrees(stored):
            return path.stem
    return None


def _kept(probe: Probe, files: Files, versions: Path) -> str:
    path = versions / f"{uuid.uuid4().hex[:16]}.npy"
    files.write(path.with_suffix(".json"))
    with writing(path), atomically(path) as unfinished, unfinished.open("wb") as file:
        np.save(file, probe.solution)
    return path.stem


def _distance(one: np.ndarray, other: np.ndarray | float) -> np.ndarray:
    """The L2 distance in each frame and channel. Non-finite values count as zero."""
    ends = [np.nan_to_num(x, posinf=0, neginf=0) for x in (one, other)]
    difference = np.subtract(*ends, dtype=np.float64)
    return np.linalg.norm(difference.reshape(*one.shape[:2], -1), axis=2)
