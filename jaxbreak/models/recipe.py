"""How a network is wrapped and trained."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import jax
import optax
from jaxtyping import PyTree
from pydantic import (
    Field,
    NonNegativeFloat,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import Layout
from jaxbreak.core.settings import Settings, Several
from jaxbreak.models.precision import Precision

T = TypeVar("T")
LOSS_NAMES = ("nrmse", "mse", "relative_l2", "channel_l2", "relative_l1")
#: The keys that set up the built-in Adam, besides its learning rate.
ADAM_KEYS = (
    *("beta_1", "beta_2", "epsilon"),
    *("weight_decay", "no_decay", "l2_penalty", "clip_norm"),
)


def _loss(value: Any) -> Any:
    loss = plugins.load(value) if isinstance(value, str) and ":" in value else value
    if not callable(loss) and loss not in LOSS_NAMES:
        raise ValueError(unknown("loss", str(loss), LOSS_NAMES))
    return loss


#: A name, or a function of one predicted and one true sample.
Loss: TypeAlias = Annotated[
    str | Callable[..., Any], PlainValidator(_loss), PlainSerializer(plugins.name_of)
]
Share: TypeAlias = Annotated[float, Field(ge=0, lt=1)]


class Recipe(Settings):
    """The defaults suit a small network on a short budget."""

    history: PositiveInt = 1
    predicts: Literal["increment", "frame"] = "increment"
    normalise: bool = True
    loss: Loss = "nrmse"
    unroll: PositiveInt = 1  # the steps that a training sample is rolled out for
    augment: bool = False  # by the problem's symmetries
    frozen: Several[str] = ()  # the paths of arrays that never change
    optimizer: plugins.Plugin = None  # in place of Adam
    batch_size: PositiveInt = 16
    # The most samples that a device differentiates at once.
    micro_batch: PositiveInt | None = None
    learning_rate: PositiveFloat = 3e-3
    schedule: Literal["cosine", "halving", "constant"] = "cosine"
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

    @field_validator("optimizer")
    @classmethod
    def _of_optax(cls, value: Any) -> Any:
        is_made = isinstance(value, optax.GradientTransformation)
        if not (value is None or is_made or callable(value)):
            raise ValueError(
                "should be an Optax transformation, or a function from the learning "
                f"rate to one, such as 'optax:lion', not {value!r}"
            )
        return value

    def transformation(self) -> optax.GradientTransformation:
        """The `optimizer`, made with the learning rate unless it has its own."""
        own = self.optimizer
        return own(self.learning_rate) if callable(own) else own

    def trainable(self, params: PyTree) -> PyTree:
        """For each array, whether it is outside every `frozen` path."""
        leaves, structure = jax.tree.flatten_with_path(params)
        paths = [_dotted(jax.tree_util.keystr(path)) for path, _ in leaves]
        frozen = {name: _dotted(name) for name in self.frozen}
        for name, part in frozen.items():
            if not any(part in path for path in paths):
                known = [path.strip(".").removesuffix(".value") for path in paths]
                raise InputError(f"recipe: frozen: {unknown('path', name, known[:40])}")
        free = [not any(part in path for part in frozen.values()) for path in paths]
        if not any(free):
            raise InputError("recipe: frozen: that leaves nothing to train")
        return jax.tree.unflatten(structure, free)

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
            return cls(batch_size=16, learning_rate=1e-4, loss="relative_l2")
        return cls(batch_size=batch_size, learning_rate=1e-3, loss="relative_l2")


def _dotted(path: str) -> str:
    """`layers[1].bias` and `layers/1/bias` alike, so that only whole names match."""
    return ".".join(["", *re.findall(r"\w+", path), ""])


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
