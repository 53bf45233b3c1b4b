"""A problem: a task, a distribution of inputs, and the solvers of it."""

from abc import ABC, abstractmethod
from typing import Any

import equinox as eqx
import numpy as np

from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import SPLITS, Arrays, Layout, Split
from jaxbreak.core.measurement import Timing
from jaxbreak.core.mesh import Mesh
from jaxbreak.core.method import Method
from jaxbreak.core.scoring import (
    POOLED,
    WORST_CHANNEL,
    ChosenError,
    Delivered,
    ErrorFunction,
)
from jaxbreak.core.settings import Settings
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.ladder import Ladder, Rung
from jaxbreak.storage.code import code_digest
from jaxbreak.storage.identity import Identity
from jaxbreak.timing.throughput import Batched

_GOLDEN = 0x9E3779B1  # 2³² over the golden ratio, whose multiples lie far apart


def seeds(data_seed: int, split: Split, indices: range) -> np.ndarray:
    """One integer per trajectory.

    The splits interleave, so they stay disjoint even if cut to 32 bits.
    """
    first = np.uint64((data_seed << 32) + SPLITS.index(split))
    return first + np.asarray(indices, np.uint64) * np.uint64(len(SPLITS))


def place_of(seed: int) -> tuple[Split, int]:
    """The split and the index that a seed stands for."""
    index, split = divmod(seed % 2**32, len(SPLITS))
    return SPLITS[split], index


def small_seed(seed: int) -> int:
    """Reduce a seed to 31 bits, which any random generator accepts.

    The seeds that come from one `data_seed` stay distinct.
    """
    data_seed, within = divmod(seed, 2**32)
    return (within + _GOLDEN * data_seed) % 2**31


def key_data(seeds: np.ndarray) -> np.ndarray:
    """The seeds as pairs of 32-bit words, for `jax.random.wrap_key_data`."""
    return np.stack([seeds >> np.uint64(32), seeds], axis=-1).astype(np.uint32)


def error_identity(task: TrajectoryTask) -> list[Any]:
    """What a task's errors depend on besides the solutions. For the usual, nothing."""
    if callable(task.error):
        scored = task.layout.frames + 1 - task.given_frames
        noise = np.random.default_rng(0).random((2, scored, *task.layout.frame_shape))
        code = code_digest(task.error, with_files=True)
        return [
            code,
            f"{task.chosen_error(*noise + 0.5):.6g}",
            task.given_frames,
            "own",
        ]
    if task.error != POOLED:
        return [task.given_frames, task.error]
    # Each channel's error leaves the given frames out.
    is_itemised = task.given_frames > 1 and len(task.layout.channels) > 1
    return [task.given_frames] * is_itemised


class Sampler:
    """Turns seeds into starts, which determine a trajectory at every rung.

    This one leaves them as they are, for a solver that draws its own initial state.
    """

    def __call__(self, seeds: np.ndarray) -> np.ndarray:
        return seeds

    def of_format_1(self) -> "Sampler":
        """The sampler that drew the trajectories in run folders of format 1."""
        return self

    def inputs(self, starts: np.ndarray) -> Arrays:
        """The layout's inputs, as the reference solver has them."""
        return {}

    def time(self, seeds: np.ndarray) -> Timing | None:
        """The cost of drawing an initial state, or None if that is part of a solve."""
        return None


class Stepper(eqx.Module):
    """A rung as a pure function from a batch of frames to later ones, for a hybrid.

    Attributes:
        grid: The grid of the frames that it takes.
        key: A digest of what it computes.
    """

    advance: Batched
    grid: tuple[int, ...] = eqx.field(static=True)
    key: str = eqx.field(static=True)


class Problem(Settings, ABC):
    """A PDE as a study names it, with its task, its inputs and its solvers.

    Args:
        error: How both sides are scored: `"nrmse"`, `"worst_channel"`,
            `"channel_nrmse"`, `"vrmse"`, or a function of one predicted and one true
            sample. By default it is the first for a built-in problem, and the second
            for your own.
        deliver: What both sides must produce: `"frames"`, `"last"`, or a function from
            a solution to a quantity of interest.
    """

    error: ChosenError = None
    deliver: Delivered = "frames"

    @property
    def default_label(self) -> str:
        """Its name in the results, if a study is given the object and no `label`."""
        return type(self).__name__

    @property
    def has_own_units(self) -> bool:
        """Whether its channels may have any units, so that none can be pooled."""
        return False

    @property
    def metric(self) -> str | ErrorFunction:
        """The error that is in force."""
        is_mixed = self.has_own_units and len(self.layout.fields) > 1
        return self.error or (WORST_CHANNEL if is_mixed else POOLED)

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
        """A digest of what the sampler and this rung compute, for reusing results."""

    def frame_interval(self) -> float | None:
        """The time between frames, if it is known and the layout has no `times`."""
        return None

    def try_out(self) -> None:
        """Refuse a solver whose fault one quick solve shows, before any job begins."""
        return

    def task(self, given_frames: int = 1) -> TrajectoryTask:
        given = 0 if self.layout.is_steady else given_frames
        return TrajectoryTask(self.layout, given, error=self.metric)

    def sampler(self) -> Sampler:
        return Sampler()

    def variants(self) -> dict[str, "Problem"]:
        """Problems that score something else of the same solves, such as a peak."""
        return {}

    def scoring(self) -> list[str]:
        """What tells a variant's scores from those of the others."""
        return []

    def layout_at(self, rung: Rung) -> Layout:
        """The layout of a rung's solutions as they are stored."""
        return self.layout

    def mesher(self, rung: Rung) -> Method | None:
        """What a surrogate runs to get a rung's meshes, unless they come for free."""
        return None

    def mesh_of(self, inputs: Any, rung: Rung) -> Mesh:
        """The mesh of one case at a rung."""
        raise InputError("mesh: this problem makes no meshes, so give one")

    def points_of(self, inputs: Any, rung: Rung) -> np.ndarray:
        """Only that mesh's points, for which its cells need no checking."""
        return self.mesh_of(inputs, rung).points

    def restartable(self, rung: Rung, frames: int) -> Stepper | None:
        """The solver over this many frames, if it can be restarted from a frame."""
        return None

    def last_frame_only(self) -> "Problem | None":
        """The problem without its other frames, if its solver can skip them."""
        return None

    def delivered(self, outputs: Arrays) -> Arrays:
        """Reduce whole solutions, which a search may compute, to what is scored."""
        return outputs

    def holding_out(self, test: int, validation: int) -> "Problem":
        """The problem with these samples set aside, if its data set is finite."""
        return self

    def existing(self, split: Split) -> Dataset | None:
        """The reference's samples, if they were made before the study."""
        return None

    @property
    def available(self) -> int | None:
        """How many training samples there are, unless any number can be made."""
        return None

    @property
    def state_values(self) -> int:
        """The size of the state that the reference solver works on, if it is known."""
        return 0

    def toolchain(self) -> dict[str, str]:
        """The versions of what the solver needs besides JAX.

        Raises:
            InputError: With a remedy, if any of it is missing.
        """
        return {}

    def guess_s(self) -> float:
        """A guess at a trajectory's time, for progress bars and dry runs."""
        return 0
