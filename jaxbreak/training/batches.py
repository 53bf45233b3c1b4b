"""Windows of frames, drawn at random from the training trajectories."""

import numpy as np

from jaxbreak.layout import Trajectories
from jaxbreak.models.surrogate import Windows


def window_frames(targets: np.ndarray, history: int) -> np.ndarray:
    """The frames before each target, and the target. Copies of frame 0 fill a window that starts too early."""
    return np.maximum(targets[..., None] + np.arange(-history, 1), 0)


class Batches:
    """An endless supply of windows. It depends on the seed, not on the devices."""

    def __init__(self, data: Trajectories, history: int, given_frames: int, seed: int) -> None:
        self._data, self._history, self._given_frames = data, history, given_frames
        self._random = np.random.default_rng(seed)

    def draw(self, steps: int, batch_size: int) -> Windows:
        """A batch for each step, stacked along a leading axis, on the host."""
        count, frames = self._data.fields.shape[:2]
        rows = self._random.integers(count, size=(steps, batch_size))
        targets = self._random.integers(self._given_frames, frames, size=(steps, batch_size))
        parts = (
            self._data.fields[rows[..., None], window_frames(targets, self._history)],
            targets[..., None] < np.arange(self._history, 0, -1),
            self._data.static[rows],
            self._random.integers(2**32, size=(steps, batch_size, 2), dtype=np.uint32),
        )
        return Windows._make(parts)
