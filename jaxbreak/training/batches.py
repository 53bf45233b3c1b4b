"""Training batches, drawn at random from a dataset that is in memory or on disk."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxbreak.core.dataset import Dataset
from jaxbreak.core.layout import FIELDS
from jaxbreak.surrogates.surrogate import Batch, Wrapper


@dataclass
class Batches:
    """An endless supply of the samples that a wrapper trains on.

    They depend on `random`, and neither on the devices nor on where the data are.
    """

    data: Dataset
    wrapper: Wrapper
    given_frames: int = 1
    random: np.random.Generator = field(
        default_factory=lambda: np.random.default_rng(0)
    )

    def request(self, steps: int, batch_size: int) -> Callable[[], Batch]:
        """Start reading a batch for each step, stacked along a leading axis.

        Returns:
            A function that waits until they are on the host.
        """
        shape = steps, batch_size
        rows = self.random.integers(len(self.data), size=shape)
        frames = self.wrapper.training_frames(self.random, shape, self.given_frames)
        keys = self.random.integers(2**32, size=(*shape, 2), dtype=np.uint32)
        indices: dict[str, Any] = dict.fromkeys(self.wrapper.layout.static, rows)
        indices[FIELDS] = rows[..., None], np.maximum(frames, 0)
        pending = self.data.request(indices)
        return lambda: Batch._make((pending(), frames.astype(np.int32), keys))
