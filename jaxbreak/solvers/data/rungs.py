"""The coarse runs beside a data set: files, or the user's solver at some fidelities."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from jaxbreak.core import plugins
from jaxbreak.core.settings import Settings, Several
from jaxbreak.solvers.ladder import Ladder, Rung, Screener
from jaxbreak.solvers.ranges import OwnLadder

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

    def search(self, screener: Screener) -> None:
        if self._solver:
            self._solver.search(screener)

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
