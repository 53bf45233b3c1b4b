"""Windows of frames, drawn at random from the training trajectories."""

import numpy as np


def window_frames(targets: np.ndarray, history: int) -> np.ndarray:
    """The frames before each target, and the target. Copies of frame 0 fill a window that starts too early."""
    return np.maximum(targets[..., None] + np.arange(-history, 1), 0)


class Batches:
    """An endless supply of windows and of one random key for each. It depends on the seed, not on the devices."""

    def __init__(self, trajectories: np.ndarray, history: int, given_frames: int, seed: int) -> None:
        self._trajectories, self._history, self._given_frames = trajectories, history, given_frames
        self._random = np.random.default_rng(seed)

    def draw(self, steps: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Windows `(step, batch, history + 1, channel, *grid)`, and key data `(step, batch, 2)`."""
        count, frames = self._trajectories.shape[:2]
        rows = self._random.integers(count, size=(steps, batch_size, 1))
        targets = self._random.integers(self._given_frames, frames, size=(steps, batch_size))
        keys = self._random.integers(2**32, size=(steps, batch_size, 2), dtype=np.uint32)
        return self._trajectories[rows, window_frames(targets, self._history)], keys
