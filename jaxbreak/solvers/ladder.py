"""A ladder: the fidelities that a solver can run at, and how to look among them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import Arrays
from jaxbreak.core.measurement import Errors

#: Around a match, a ladder is refined until neighbouring rungs differ in cost by at
#: most this factor.
FINE_STEP = 1.2


@dataclass(frozen=True)
class Rung:
    """A solver at one fidelity.

    Attributes:
        work: A rough, relative cost that orders the search. It is never reported.
        grid: Work compares the rungs of one grid best. From one grid to the next, a
            unit of it may cost a quarter less, if rows fill vector registers better.
    """

    name: str
    fidelity: Any
    work: float | None = None
    grid: int | None = None


class Screener(Protocol):
    """Where a search tries its candidates: on the first few test trajectories.

    Attributes:
        enough: The error below which the search need not go.
        useless: The error of answering zero.
        least: The least average and worst error of any candidate so far.
    """

    inputs: Arrays
    given_frames: int
    enough: float
    useless: np.ndarray
    least: np.ndarray

    def solve(self, rung: Rung) -> tuple[Arrays, Errors] | None:
        """Run a rung and note its errors. None if it fails."""

    def note(self, rung: Rung, outputs: Arrays) -> tuple[Arrays, Errors]:
        """Note the errors of whole solutions that the search computed itself."""

    def first_sample_error(self, outputs: Arrays) -> float:
        """The error of a whole solution of the first trajectory. It is not noted."""


class Ladder(ABC):
    """The rungs of one problem.

    Attributes:
        reference: The rung that makes the data, and that the others are scored against.
        finer: A finer run, which says how far the reference can be trusted.
        paper: The rungs of the paper's Section 4.3, the reference aside.
        listed: Those candidates that a user wrote out one by one.
        version: Raise it when the search changes but `candidates` does not, so that
            stored searches are repeated.
        effort: About how many solves by the reference the search takes for each sample.
        stops_early: Whether the search ends at the screener's `enough`.
        host_work: The most work for which `on_host` is well worth a compilation saved.
    """

    reference: Rung
    finer: Rung | None
    paper: list[Rung]
    listed: Sequence[Rung] = ()
    version: int = 0
    effort: float = 10
    stops_early = False
    host_work: float = 0

    @abstractmethod
    def candidates(self) -> list[Rung]:
        """What the search for the tuned ladder may try."""

    @abstractmethod
    def search(self, screener: Screener) -> None:
        """Try those candidates that may reach the front."""

    def on_host(self, rung: Rung, inputs: Arrays) -> Arrays:
        """A rung's whole solutions without compiling it. It needs a `host_work`."""
        raise NotImplementedError

    def measured_rates(self) -> tuple[float, ...]:
        """What each kind of operation adds to a rung's `work` on this device."""
        return ()

    def on_device(self, rates: Sequence[float], may_split: bool) -> "Ladder":
        """This ladder with `work` at those rates. `may_split` allows tensor cores."""
        return self

    def between(
        self, cheaper: Rung | None, match: Rung, costs: Mapping[str, float]
    ) -> list[Rung]:
        """Settings beyond the candidates that may be as accurate as `match`, for less.

        Args:
            cheaper: The next cheaper rung on the front, if there is one.
            costs: The seconds of every rung that was measured, NaN if it failed.
        """
        return []

    def repairable(
        self, match: str, speed_up: float, ranked: Mapping[str, float | None]
    ) -> list[Rung]:
        """Rungs to learn a solver from, with about `speed_up` times less work.

        Args:
            ranked: The work of each candidate that was screened, most accurate first.
        """
        return []

    def carrying(self, rungs: Iterable[Rung]) -> list[Rung]:
        """Variants on the same output grid with fewer stepped modes, for `recovery`."""
        return []

    def rung(self, name: str) -> Rung:
        """Any rung, by name."""
        known = [*self.candidates(), *self.paper, self.reference]
        by_name = {rung.name: rung for rung in known}
        if name not in by_name:
            raise InputError(unknown("rung", name, by_name))
        return by_name[name]
