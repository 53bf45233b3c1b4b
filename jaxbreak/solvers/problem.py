"""A problem: a task, a distribution of inputs, and the solvers of it."""

from abc import ABC, abstractmethod

import equinox as eqx
import numpy as np

from jaxbreak.core.layout import SPLITS, Layout, Split
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Method
from jaxbreak.core.settings import Settings
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.ladder import Ladder, Rung
from jaxbreak.storage.identity import Identity
from jaxbreak.timing.throughput import Batched


def seeds(data_seed: int, split: Split, indices: range) -> np.ndarray:
    """One integer per trajectory.

    The splits interleave, so they stay disjoint even if cut to 32 bits.
    """
    first = np.uint64((data_seed << 32) + SPLITS.index(split))
    return first + np.asarray(indices, np.uint64) * np.uint64(len(SPLITS))


def key_data(seeds: np.ndarray) -> np.ndarray:
    """The seeds as pairs of 32-bit words, for `jax.random.wrap_key_data`."""
    return np.stack([seeds >> np.uint64(32), seeds], axis=-1).astype(np.uint32)


class Sampler:
    """Turns seeds into starts, which determine a trajectory at every rung.

    This one leaves them as they are, for a solver that draws its own initial state.
    """

    def __call__(self, seeds: np.ndarray) -> np.ndarray:
        return seeds

    def time(self, seeds: np.ndarray) -> Timing | None:
        """The cost of drawing an initial state, or None if that is part of a solve."""
        return None


class Stepper(eqx.Module):
    """A rung as a pure function from a batch of frames to later ones, for a hybrid.

    Attributes:
        grid: Of the frames that it takes.
        key: Of what it computes.
    """

    advance: Batched
    grid: tuple[int, ...] = eqx.field(static=True)
    key: str = eqx.field(static=True)


class Problem(Settings, ABC):
    """A PDE as a study names it. Its parts each have a class of their own."""

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """What a reader must know, such as the equation, grid and time step."""

    @abstractmethod
    def ladder(self) -> Ladder: ...

    @abstractmethod
    def method(self, rung: Rung) -> Method:
        """The solver at one fidelity, from `START` to `FIELDS` on the stored grid."""

    @abstractmethod
    def identity(self, rung: Rung) -> Identity:
        """Of what the sampler and the solver at this rung compute."""

    def task(self, given_frames: int = 1) -> TrajectoryTask:
        return TrajectoryTask(self.layout, given_frames)

    def sampler(self) -> Sampler:
        return Sampler()

    def restartable(self, rung: Rung, frames: int) -> Stepper | None:
        """The solver over this many frames, if it can be restarted from a frame."""
        return None

    def toolchain(self) -> dict[str, str]:
        """The versions of what the solver needs besides JAX.

        Raises:
            InputError: With a remedy, if any of it is missing.
        """
        return {}

    def guess_s(self) -> float:
        """A guess at a trajectory's time, for progress bars and dry runs."""
        return 0
