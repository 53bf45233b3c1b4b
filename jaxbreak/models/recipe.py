"""How a network is wrapped and trained."""

import math
from typing import Annotated, Literal, TypeAlias, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from jaxbreak.core.layout import Layout
from jaxbreak.core.settings import Settings
from jaxbreak.models.precision import Precision

T = TypeVar("T")
Loss: TypeAlias = Literal["relative_l2", "channel_l2", "relative_l1"]
Share: TypeAlias = Annotated[float, Field(ge=0, lt=1)]


class Recipe(Settings):
    """The defaults suit a small network on a short budget."""

    history: PositiveInt = 1
    predicts: Literal["increment", "frame"] = "increment"
    normalise: bool = True
    loss: Loss = "relative_l2"
    batch_size: PositiveInt = 16
    # The most samples that a device differentiates at once.
    micro_batch: PositiveInt | None = None
    learning_rate: PositiveFloat = 3e-3
    schedule: Literal["cosine", "halving"] = "cosine"
    warm_up: Share = 0.033  # of the budget, before the cosine
    beta_1: Share = 0.9
    beta_2: Share = 0.999
    epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0  # as in AdamW
    # Spares the parameters whose path holds one of these words.
    no_decay: tuple[str, ...] = ()
    l2_penalty: NonNegativeFloat = 0.0  # added to the gradient, before Adam
    noise: NonNegativeFloat = 0.0  # on the network's input, in training
    clip_norm: PositiveFloat | None = 1.0
    precision: Precision = "float32"  # of products, in training and at inference

    def spares(self, path: str) -> bool:
        """Whether weight decay leaves the parameter at this path alone."""
        return any(word in path for word in self.no_decay)

    @classmethod
    def for_layout(cls, layout: Layout) -> "Recipe":
        """A batch of a few thousand points, which buys many steps on a short budget."""
        return cls(batch_size=min(32, max(2, 2 * (2048 // math.prod(layout.grid)))))

    @classmethod
    def appendix_b(cls, layout: Layout, batch_size: int) -> "Recipe":
        """Appendix B's rate of 10⁻³, but 10⁻⁴ and a batch of 16 on BreakFlow."""
        if layout.benchmark == "breakflow":
            return cls(batch_size=16, learning_rate=1e-4)
        return cls(batch_size=batch_size, learning_rate=1e-3)


def by_benchmark(
    layout: Layout,
    navier_stokes: T,
    kuramoto_sivashinsky: T,
    gray_scott: T,
    breakflow: T,
) -> T:
    """The paper's value for this problem.

    Any other problem gets that of Navier-Stokes.
    """
    values = {
        "kuramoto_sivashinsky": kuramoto_sivashinsky,
        "gray_scott": gray_scott,
        "breakflow": breakflow,
    }
    return values.get(layout.benchmark or "", navier_stokes)
