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
    """How a network is trained. The defaults suit a small one on a short budget.

    Args:
        history: The number of frames that the network sees.
        predicts: Whether its output is the `"increment"` to the last frame, or the next
            `"frame"`.
        normalise: Whether to standardise each channel by the training data.
        loss: `"nrmse"` divides a sample's error by the norm of its whole trajectory, as
            scoring does, and draws frames less often where a solution decays tenfold.
            `"relative_l2"`, `"channel_l2"` and `"relative_l1"` divide by the sample's
            own frame, and `"mse"` acts on standardised channels. Or give a JAX function
            of one predicted and one true sample `[frame, channel, *grid]`, in physical
            units.
        unroll: The number of steps that training differentiates through.
        augment: Whether to move each batch by a random symmetry of the problem.
        frozen: The paths of arrays that never change, such as `"layers[1].bias"`.
        optimizer: In place of Adam and the keys from `beta_1` to `clip_norm`, an Optax
            transformation, or a function from the learning rate to one, such as
            `"optax:lion"`. The schedule scales its updates.
        batch_size: The samples in a step, on all devices together. Most models replace
            the default by 2 to 32 samples that hold about 4,096 points.
        nodes: For a point network, how many nodes of each mesh a step sees. They are
            drawn at random; by default it sees whole meshes.
        micro_batch: The most samples that a device differentiates at once. Lower it to
            save memory. It does not apply to a model with batch norm.
        learning_rate: The peak rate. Below `paper` scale, most built-in models use
            0.01.
        schedule: `"cosine"` falls to 0, `"halving"` halves after each tenth of the
            budget, and `"constant"` stays.
        warm_up: The share of the budget before the cosine, in which the rate rises from
            a tenth.
        beta_1: Adam's decay of the first moment.
        beta_2: Adam's decay of the second moment.
        epsilon: The constant in Adam's denominator.
        weight_decay: Decoupled weight decay, as in AdamW.
        no_decay: Parameters whose path holds one of these words do not decay.
        l2_penalty: The multiple of the weights that is added to the gradient.
        clip_norm: The largest norm of the gradient.
        noise: The standard deviation of noise on the network's input, in training.
        precision: `"float32"`, `"bfloat16"` or `"tf32"`, for matrix products and
            convolutions in training and at inference.
    """

    history: PositiveInt = 1
    predicts: Literal["increment", "frame"] = "increment"
    normalise: bool = True
    loss: Loss = "nrmse"
    unroll: PositiveInt = 1
    augment: bool = False
    frozen: Several[str] = ()
    optimizer: plugins.Plugin = None
    batch_size: PositiveInt = 16
    nodes: PositiveInt | None = None
    micro_batch: PositiveInt | None = None
    learning_rate: PositiveFloat = 3e-3
    schedule: Literal["cosine", "halving", "constant"] = "cosine"
    warm_up: Share = 0.033
    beta_1: Share = 0.9
    beta_2: Share = 0.999
    epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0
    no_decay: tuple[str, ...] = ()
    l2_penalty: NonNegativeFloat = 0.0
    noise: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = 1.0
    precision: Precision = "float32"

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
        """The default recipe, with batches of a few thousand grid points.

        Such small batches allow many steps on a short budget.
        """
        return cls(batch_size=min(32, max(2, 2 * (2048 // math.prod(layout.grid)))))

    @classmethod
    def appendix_b(cls, layout: Layout, batch_size: int) -> "Recipe":
        """The recipe of the paper's Appendix B.

        The learning rate is 10⁻³, but on BreakFlow it is 10⁻⁴, with a batch of 16.
        """
        if layout.benchmark == "breakflow":
            return cls(batch_size=16, learning_rate=1e-4, loss="relative_l2")
        return cls(batch_size=batch_size, learning_rate=1e-3, loss="relative_l2")


def _dotted(path: str) -> str:
    """Write `layers[1].bias` and `layers/1/bias` alike, as `.layers.1.bias.`.

    The outer dots ensure that only whole names match.
    """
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
