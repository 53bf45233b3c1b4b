"""What a study needs from a PDE and its classical solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import SPLITS, Layout, Split
from jaxbreak.core.settings import Settings
from jaxbreak.storage.records import Timing
from jaxbreak.timing import devices


def seeds(data_seed: int, split: Split, indices: range) -> np.ndarray:
    """One integer per trajectory.

    The splits interleave, so they stay disjoint even if cut to 32 bits.
    """
    return np.asarray(indices, np.uint64) * np.uint64(len(SPLITS)) + np.uint64(
        (data_seed << 32) + SPLITS.index(split)
    )


def key_data(seeds: np.ndarray) -> np.ndarray:
    """The seeds as pairs of 32-bit words, for `jax.random.wrap_key_data`."""
    return np.stack([seeds >> np.uint64(32), seeds], axis=-1).astype(np.uint32)


@dataclass(frozen=True)
class Rung:
    """The solver at one fidelity.

    `work` is a rough, relative cost that orders the search; it is never reported.
    """

    name: str
    fidelity: Any
    work: float | None = None


class Extra(NamedTuple):
    """An array that is stored beside the fields.

    `dimensions` names the axes of one trajectory's values.
    """

    dimensions: tuple[str, ...]
    values: np.ndarray


class Solved(NamedTuple):
    fields: np.ndarray
    extras: dict[str, Extra]  # among them, every static field of the layout


class Problem(Settings, ABC):
    """A distribution of initial states, a reference solver and its cheaper rungs.

    A *start* is the array that determines one trajectory at every rung: an initial
    state on the reference's grid, or just a seed.
    """

    #: Whether every solve is its own timing sample, and is stored with its times.
    self_timed: ClassVar[bool] = False

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    @abstractmethod
    def reference(self) -> Rung: ...

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """What a reader must know about the problem, such as its equation, grid and
        time step.
        """

    @abstractmethod
    def refined(self) -> Rung | None:
        """A finer run than the reference, whose distance from it says how far the
        reference can be trusted.
        """

    @abstractmethod
    def paper_rungs(self) -> list[Rung]:
        """The rungs of the paper's Section 4.3, the reference aside."""

    @abstractmethod
    def families(self) -> list[list[Rung]]:
        """Candidates for the tuned ladder.

        The members of a family converge to one solution as their work grows.
        """

    @abstractmethod
    def draw(self, seeds: np.ndarray) -> np.ndarray:
        """One start for each seed."""

    @abstractmethod
    def solve(self, rung: Rung, starts: np.ndarray) -> np.ndarray:
        """Trajectories `(trajectory, frame, channel, *space)` on the stored grid, frame
        0 included.
        """

    @abstractmethod
    def time_draw(self, seeds: np.ndarray) -> Timing | None:
        """The cost of drawing an initial state, or None if that is part of a solve."""

    @abstractmethod
    def time_solve(self, rung: Rung, starts: np.ndarray) -> Timing: ...

    def solve_to_store(self, rung: Rung, starts: np.ndarray) -> Solved:
        """`solve`, with all else that a data set keeps."""
        return Solved(self.solve(rung, starts), {})

    def stored_timing(self, extra: Callable[[str], np.ndarray]) -> Timing | None:
        """Of the runs behind stored trajectories, whose extras are read by name.

        None unless `self_timed`.
        """
        return None

    def aligned(self, predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
        """Trajectories as they are scored, for a problem whose symmetries make several
        answers equally right.
        """
        return predicted

    def toolchain(self) -> dict[str, str]:
        """The versions of what the solver needs besides JAX.

        Raises `InputError`, with a remedy, if any is missing.
        """
        return {}

    def at_once(self) -> int:
        """The fewest trajectories that keep the whole machine busy."""
        return devices.hardware().devices

    def guess_s(self) -> float:
        """For progress bars and dry runs alone: a trajectory's time before any is
        measured, or 0 if unknown.
        """
        return 0

    def timing_trajectories(self, tests: int) -> int:
        """How many of the test trajectories a timing needs.

        Fixed steps do the same work on every one.
        """
        return min(tests, 2)

    def identity(self) -> Any:
        """Whatever determines the trajectories. Jobs rerun when it changes."""
        return self

    def rung(self, name: str) -> Rung:
        """The reference or any candidate of either ladder, by name."""
        candidates = [
            *(rung for family in self.families() for rung in family),
            *self.paper_rungs(),
            self.reference,
        ]
        rungs = {rung.name: rung for rung in candidates}
        if name not in rungs:
            raise InputError(unknown("rung", name, rungs))
        return rungs[name]
