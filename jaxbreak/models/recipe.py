"""How a network is wrapped and trained."""

import math
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from jaxbreak.layout import Layout
from jaxbreak.settings import Settings


class Recipe(Settings):
    """The defaults suit a small network on a short budget."""

    history: PositiveInt = 1
    predicts: Literal["increment", "frame"] = "increment"
    normalise: bool = True
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 3e-3
    schedule: Literal["cosine", "halving"] = "cosine"
    weight_decay: NonNegativeFloat = 0.0  # as in AdamW
    l2_penalty: NonNegativeFloat = 0.0  # added to the gradient, before Adam
    noise: NonNegativeFloat = 0.0  # on the network's input, in training
    clip_norm: PositiveFloat | None = 1.0

    @classmethod
    def for_layout(cls, layout: Layout) -> "Recipe":
        """A batch of a few thousand points, which buys many steps on a short budget."""
        return cls(batch_size=min(32, max(2, 2 * (2048 // math.prod(layout.grid)))))
