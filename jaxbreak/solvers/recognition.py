"""Recognise a solver that cannot be traced, by its files and one sample solved anew."""

import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FIELDS, START, Arrays, Split
from jaxbreak.core.method import Method
from jaxbreak.solvers.command import CommandProblem
from jaxbreak.solvers.deliver import Delivering
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem, seeds
from jaxbreak.solvers.programs.program import UNTIMED_SAMPLE
from jaxbreak.solvers.source import Source
from jaxbreak.storage import store
from jaxbreak.storage.code import sources_of
from jaxbreak.storage.files import atomically, reading, writing
from jaxbreak.storage.sources import Sources
from jaxbreak.storage.watch import Files, Watch

_SOURCES = f"{FIELDS}/.sources.json"  # readers warn of a foreign file in a group
_TOLERANCE = 1e-4  # on a stored sample, which another batch size may have rounded
_ROUNDING = 1e-6
_SCATTERS = 5  # how many of its own run-to-run differences a solver may be off by


class Probe:
    """The solution of one sample. It is solved again, once, if scatter matters."""

    def __init__(self, method: Method, inputs: Arrays) -> None:
        def solve() -> np.ndarray:
            return method(inputs)[FIELDS][0]

        self.solution, self._again = solve(), cache(solve)

    @classmethod
    def of_source(cls, source: Source, split: Split) -> "Probe":
        problem, rung = source.problem, source.rung
        inputs = {START: source.sampler(seeds(source.data_seed, split, range(1)))}
        return cls(problem.method(rung), inputs | UNTIMED_SAMPLE)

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

    def kept(self, files: Files, versions: Path) -> str:
        """Store the solution as a new version, and name that."""
        path = versions / f"{uuid.uuid4().hex[:16]}.npy"
        files.write(path.with_suffix(".json"))
        with writing(path), atomically(path) as partial, partial.open("wb") as file:
            np.save(file, self.solution)
        return path.stem

    def _excess(self, stored: np.ndarray, tolerance: float) -> np.ndarray:
        return _distance(self.solution, stored) - tolerance * _distance(stored, 0)


def sources(problem: Problem, rung: Rung) -> Sources:
    """The files and packages that a solver leads to at this rung."""
    whole = problem.whole if isinstance(problem, Delivering) else problem
    functions = [v for k, v in whole if callable(v) and k not in ("error", "deliver")]
    found = sources_of(*functions, rung.fidelity)
    if isinstance(whole, CommandProblem):
        found.add_command(whole.command_at(rung))
    return found


def known(
    agrees: Callable[[np.ndarray], bool], files: Files, versions: Path
) -> str | None:
    """The name of a stored version that has these files, and a solution that agrees."""
    for path in sorted(versions.glob("*.npy")):
        with reading(path, "move it away and run again"):
            stored = np.load(path)
        if files.are_as_in(path.with_suffix(".json")) and agrees(stored):
            return path.stem
    return None


def can_extend(group: Path, source: Source, split: Split, opaque: bool) -> bool:
    """Whether a group is empty, or its trajectories are the very ones asked for.

    Where the key cannot tell, the first trajectory is solved again and compared. That
    is so for an opaque solver, whose files are compared too, and for format 1, whose
    keys were made another way.
    """
    try:
        group.mkdir(parents=True, exist_ok=True)
        is_empty = all(
            file.name.startswith(".")
            for entry in group.iterdir()
            for file in (entry.iterdir() if entry.name == FIELDS else [entry])
        )
    except OSError as error:
        raise InputError(f"cannot write trajectories to {group}: {error}") from None
    if is_empty:
        if opaque:
            _watched(source, split)[1].write(group / _SOURCES)
        return True
    found = store.attributes_of(group)
    expected = {"rung": source.rung.name, "split": split, "data_seed": source.data_seed}
    has_key = "keyed_by" in found
    expected |= {"key": source.key} if has_key else {"facts": source.problem.facts()}
    if any(found.get(name) != value for name, value in expected.items()):
        return False
    if has_key and not opaque:
        return True
    probe, files = _watched(source, split)
    if has_key and not files.are_as_in(group / _SOURCES):
        return False
    return bool(store.lacking(group, 1)) or probe.reproduces(
        store.Stored(group, 1).read(FIELDS, 0), _TOLERANCE
    )


def _watched(source: Source, split: Split) -> tuple[Probe, Files]:
    watch = Watch(lambda: sources(source.problem, source.rung))
    return Probe.of_source(source, split), watch.ended()


def _distance(one: np.ndarray, other: np.ndarray | float) -> np.ndarray:
    """The L2 distance in each frame and channel. Non-finite values count as zero."""
    ends = [np.nan_to_num(x, posinf=0, neginf=0) for x in (one, other)]
    difference = np.subtract(*ends, dtype=np.float64)
    return np.linalg.norm(difference.reshape(*one.shape[:2], -1), axis=2)
