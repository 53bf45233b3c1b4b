"""`coordinate_mlp`: a small network from a point and the inputs to the value there."""

from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.core.layout import Layout, Scale
from jaxbreak.models.architecture import Architecture, at_scale, require_positive
from jaxbreak.models.layers import Linear, gelu
from jaxbreak.models.recipe import Recipe


class CoordinateMLP(eqx.Module):
    """Answers at each node on its own, so it works on any mesh.

    Choose it where a few numbers describe the geometry and the loads.

    Args:
        in_channels: The coordinates and inputs of a node.
        channels: The values at a node.
        width: The width of the hidden layers.
        depth: The number of hidden layers.
        key: Draws the initial weights.
    """

    hidden: list[Linear]
    head: Linear

    def __init__(
        self,
        *,
        in_channels: int,
        channels: int,
        width: int,
        depth: int,
        key: PRNGKeyArray,
    ) -> None:
        require_positive(width=width, depth=depth)
        head_key, *keys = jax.random.split(key, 1 + depth)
        sizes = pairwise([in_channels] + [width] * depth)
        self.hidden = [
            Linear(*size, weight=_he, key=k)
            for size, k in zip(sizes, keys, strict=True)
        ]
        self.head = Linear(width, channels, key=head_key)

    def __call__(
        self, x: Float[Array, "node in_channel"]
    ) -> Float[Array, "node channel"]:
        for layer in self.hidden:
            x = gelu(layer(x))
        return self.head(x)


def _he(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    return jax.random.normal(key, shape) * (2 / fan_in) ** 0.5


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    sizes = {"width": (16, 64, 256), "depth": (2, 3, 5)}
    if not layout.is_steady:
        return at_scale(sizes, scale), Recipe.for_layout(layout)
    is_large = scale == "paper"
    recipe = Recipe(
        batch_size=64 if is_large else 16,
        nodes=1024 if is_large else 64,
        learning_rate=2e-3 if is_large else 1e-2,
    )
    return at_scale(sizes, scale), recipe


ARCHITECTURE = Architecture(CoordinateMLP, preset, takes_points=True)
