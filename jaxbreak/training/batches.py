"""Training batches, drawn at random from a dataset that is in memory or on disk."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxbreak.core.dataset import Dataset
from jaxbreak.core.layout import FIELDS, NORM, SOLVED, Arrays, Layout
from jaxbreak.surrogates.surrogate import Batch, Wrapper

_NORM_FRAMES = 6  # a trajectory's norm is estimated from this many
_BLOCK_BYTES = 2**24
# Solutions count as decayed if they end below this fraction of their largest frame. No
# frame's relative chance of being drawn is less than the second number.
_DECAYED, _LEAST_CHANCE = 0.1, 0.02
_PROPOSALS = 8


@dataclass
class Batches:
    """An endless supply of the samples that a wrapper trains on.

    The samples depend on `random`, but not on the devices or on where the data are.

    Attributes:
        norms: The RMS of each trajectory, for a loss that needs it.
        chances: Each frame's relative chance of being the first in a sample; by default
            all are equal.
        augment: Whether each batch is transformed by a random symmetry of the problem.
    """

    data: Dataset
    wrapper: Wrapper
    given_frames: int = 1
    random: np.random.Generator = field(
        default_factory=lambda: np.random.default_rng(0)
    )
    norms: np.ndarray | None = None
    chances: np.ndarray | None = None
    augment: bool = False

    def request(self, steps: int, batch_size: int) -> Callable[[], Batch]:
        """Start reading a batch for each step, stacked along a leading axis.

        Returns:
            A function that waits until they are on the host.
        """
        shape, layout = (steps, batch_size), self.wrapper.layout
        rows = self.random.integers(len(self.data), size=shape)
        frames = self._frames(shape)
        keys = self.random.integers(2**32, size=(*shape, 2), dtype=np.uint32)
        indices: dict[str, Any] = dict.fromkeys(layout.known, rows)
        indices[FIELDS] = rows[..., None], np.maximum(frames, 0)
        before = rows[..., None], np.maximum(frames - 1, 0)
        indices |= dict.fromkeys(layout.controls, before)
        if SOLVED in self.wrapper.input_names:
            indices[SOLVED] = indices[FIELDS]
        pending = self.data.request(indices)

        def wait() -> Batch:
            arrays = pending()
            for step in range(steps if self.augment else 0):
                _move(
                    {name: x[step] for name, x in arrays.items()}, layout, self.random
                )
            if self.norms is not None:
                arrays[NORM] = self.norms[rows]
            return Batch._make((arrays, frames.astype(np.int32), keys))

        return wait

    def _frames(self, shape: tuple[int, int]) -> np.ndarray:
        """Draw the frame numbers of each sample.

        With `chances`, the wrapper proposes many samples, which are then resampled.
        """
        draw = partial(self.wrapper.training_frames, self.random)
        if self.chances is None:
            return draw(shape, self.given_frames)
        proposed = draw((_PROPOSALS * math.prod(shape),), self.given_frames)
        weights = self.chances[np.maximum(proposed[:, 0], 0)]
        return self.random.choice(proposed, shape, p=weights / weights.sum())

    def sample(self, count: int) -> Batch:
        """One batch, in which any augmentation is drawn anew for each sample."""
        return jax.tree.map(lambda x: x[:, 0], self.request(count, 1)())


def trajectory_norms(data: Dataset, layout: Layout, given_frames: int) -> np.ndarray:
    """The RMS of each trajectory's scored frames, from a few that are evenly spread."""
    spread = np.linspace(given_frames, layout.frames, _NORM_FRAMES)
    frames = np.unique(spread.round().astype(int))
    length, norms = max(1, _BLOCK_BYTES // layout.nbytes), []
    for start in range(0, len(data), length):
        rows = slice(start, min(start + length, len(data)))
        fields = data.read(FIELDS, (rows, frames))
        flat = fields.reshape(len(fields), -1)
        norms.append(np.einsum("tp,tp->t", flat, flat, dtype=float) / flat.shape[1])
    return np.sqrt(np.concatenate(norms)).astype(np.float32)


def frame_chances(
    data: Dataset, layout: Layout, given_frames: int
) -> np.ndarray | None:
    """Each frame's relative chance of starting a sample, if the solutions decay.

    It is proportional to the size of the largest frame from there on. Once little is
    left, a frame adds little to the error, and is seldom worth a training step. The
    result is None if the solutions do not decay.
    """
    count = min(len(data), max(1, _BLOCK_BYTES // 4 // layout.nbytes))
    fields = data.read(FIELDS, slice(0, count)).reshape(count, layout.frames + 1, -1)
    sizes = np.sqrt(np.einsum("tfp,tfp->f", fields, fields, dtype=float))
    left = np.maximum.accumulate(sizes[::-1])[::-1]
    if not left[-1] < _DECAYED * left[given_frames]:
        return None
    return np.clip(left / left[given_frames], _LEAST_CHANCE, 1)


def _move(arrays: Arrays, layout: Layout, random: np.random.Generator) -> None:
    """Apply a random element of each symmetry to all these arrays, in place."""
    for symmetry in layout.symmetries:
        axis = "xyz".index(symmetry.axis) - len(layout.grid)
        shift = random.integers(layout.grid[axis])
        if symmetry.kind == "mirror" and random.integers(2):
            continue
        for name, x in arrays.items():
            if not layout.has_grid(name):
                continue
            if symmetry.kind == "shift":
                x[:] = np.roll(x, shift, axis)
                continue
            is_periodic = layout.boundaries[axis] == "periodic"
            # A periodic grid lacks its far end, so its first point stays where it is.
            x[:] = np.roll(np.flip(x, axis), is_periodic, axis)
            for channel in symmetry.negates if name in (FIELDS, SOLVED) else ():
                x[:, :, layout.channels.index(channel)] *= -1
