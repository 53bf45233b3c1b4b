"""Direct models: one call of a network gives every frame."""

import numpy as np
from jaxtyping import Array, PyTree

from jaxbreak.core.layout import FIELDS, FRAMES
from jaxbreak.surrogates.losses import mean_loss
from jaxbreak.surrogates.standardised import Standardising
from jaxbreak.surrogates.surrogate import Batch, Weights, last_frames


class Direct(Standardising):
    """The network's output channels are those of each frame in turn."""

    @property
    def out_channels(self) -> int:
        return self.layout.frames * len(self.layout.channels)

    def __call__(self, weights: Weights, inputs: dict[str, Array]) -> Array:
        given = inputs[FRAMES]
        frames, _ = self.frames(weights, last_frames(given, self.history), inputs, None)
        return frames[:, : self.layout.frames + 1 - given.shape[1]]

    def frames(
        self,
        weights: Weights,
        window: Array,
        static: dict[str, Array],
        keys: Array | None,
    ) -> tuple[Array, PyTree]:
        """A whole trajectory's worth of frames after the window, and the new state."""
        context = self.context(weights, static)
        y, state = self.output(weights, window, context, keys)
        y = y.reshape(len(y), self.layout.frames, *self.layout.frame_shape)
        base = window[:, -1:] if self.increments else context.scales.mean
        return (base + context.scales.spread * y) * context.fluid[:, None], state

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        fields = batch.arrays[FIELDS]
        window, true = fields[:, : self.history], fields[:, self.history :]
        frames, state = self.frames(weights, window, batch.arrays, batch.keys)
        predicted = frames[:, : true.shape[1]]
        return mean_loss(self.objective, predicted, true, weights.scales), state

    def training_frames(
        self, random: np.random.Generator, shape: tuple[int, ...], given_frames: int
    ) -> np.ndarray:
        frames = np.arange(given_frames - self.history, self.layout.frames + 1)
        return np.broadcast_to(frames, (*shape, len(frames)))
