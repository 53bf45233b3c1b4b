"""The coarse runs beside a data set: files, or the user's solver at some fidelities."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

import jax
import numpy as np
from jaxtyping import PyTree
from pydantic import Field, PositiveFloat

from jaxbreak.core import plugins
from jaxbreak.core.layout import FIELDS, START, Arrays
from jaxbreak.core.settings import Settings, Several
from jaxbreak.solvers.ladder import Ladder, Rung, Trials
from jaxbreak.solvers.ranges import OwnLadder
from jaxbreak.timing import throughput
from jaxbreak.timing.compiled import Compiled
from jaxbreak.timing.throughput import Vmapped

REFERENCE = "data"


class FileRung(Settings):
    """Coarse runs of the same samples, or of the test set alone.

    Args:
        cost_s: The seconds per run, on the machine where the data set's own cost was
            measured.
        outputs: Its arrays, if their names are not the data set's.
        axes: Their axes, if these are not the data set's.
    """

    name: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
    path: plugins.Located
    cost_s: PositiveFloat
    outputs: Several[str] | None = None
    axes: Any = None


class DataLadder(Ladder):
    """The data are the reference. The files and `fidelities` are the paper ladder."""

    def __init__(self, files: Sequence[FileRung], solver: OwnLadder | None) -> None:
        self._solver = solver
        self.reference, self.finer = Rung(REFERENCE, None), None
        self.paper = [Rung(file.name, file) for file in files]
        if solver:
            self.paper += [solver.reference, *solver.paper]
            self.listed = solver.listed

    def candidates(self) -> list[Rung]:
        return self._solver.candidates() if self._solver else []

    def search(self, trials: Trials) -> None:
        if self._solver:
            self._solver.search(trials)

    def between(
        self, cheaper: Rung | None, match: Rung, costs: Mapping[str, float]
    ) -> list[Rung]:
        if not (self._solver and is_solved(match)):
            return []
        cheaper = cheaper if cheaper and is_solved(cheaper) else None
        return self._solver.between(cheaper, match, costs)

    def rung(self, name: str) -> Rung:
        is_listed = any(rung.name == name for rung in (self.reference, *self.paper))
        if self._solver and not is_listed:
            return self._solver.rung(name)
        return super().rung(name)


def is_solved(rung: Rung) -> bool:
    """Whether the user's solver computes this rung, rather than a file holding it."""
    return rung.name != REFERENCE and not isinstance(rung.fidelity, FileRung)


class JaxOnData(Compiled):
    """A JAX solver that starts from the data set's samples.

    Args:
        case: Maps a seed to the argument of `solve`.
        stored: Maps that seed and the result to a solution on the stored grid.
    """

    def __init__(
        self,
        solve: Callable[[Any], Any],
        case: Callable[[int], Any],
        stored: Callable[[int, np.ndarray], np.ndarray],
    ) -> None:
        self._solve, self._case, self._stored = solve, case, stored
        self.function = Vmapped(solve)
        self.values = max(np.size(leaf) for leaf in jax.tree.leaves(case(0)))

    @cached_property
    def adaptive(self) -> bool:
        return throughput.is_adaptive(self._solve, self._case(0))

    def arguments(self, inputs: Arrays) -> PyTree:
        cases = map(self._case, inputs[START].tolist())
        return jax.tree.map(lambda *leaves: np.stack(leaves), *cases)

    def __call__(self, inputs: Arrays) -> Arrays:
        results = self.apply(self.arguments(inputs))
        return {FIELDS: np.stack([*map(self._stored, inputs[START].tolist(), results)])}
