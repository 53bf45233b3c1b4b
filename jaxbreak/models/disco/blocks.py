"""The hypernetwork's transformer block, which attends along one axis at a time."""

from functools import cache
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbreak.models.attention import RelativeAttention
from jaxbreak.models.layers import MLP, Linear, Norm, drop_path

Tokens: TypeAlias = Float[Array, "frame rows columns width"]

GROUPS = 12
_LAYER_SCALE = 1e-6


class Block(eqx.Module):
    """Three residual branches: attention in time, attention in space, and an MLP."""

    time: "Mixer"
    space: "Mixer"
    mlp: MLP
    mlp_norm: Norm
    gammas: Float[Array, "3 width"]

    def __init__(self, width: int, heads: int, *, key: PRNGKeyArray) -> None:
        time_key, space_key, mlp_key = jax.random.split(key, 3)
        self.time = Mixer((0,), width, heads, GROUPS, key=time_key)
        self.space = Mixer((1, 2), width, heads, 2 * heads, key=space_key)
        self.mlp = MLP(width, 4 * width, width, key=mlp_key)
        self.mlp_norm = Norm(width, 2 * heads, bias=False)
        self.gammas = jnp.full((3, width), _LAYER_SCALE, jnp.float32)

    def __call__(
        self,
        x: Tokens,
        third_axis: Linear | None,
        drop_rate: Array,
        keys: PRNGKeyArray | tuple[None, ...],
    ) -> Tokens:
        branch = self.gammas[0] * self.time(x)
        x += drop_path(branch, drop_rate, keys[0])

        branch = self.gammas[1] * self.space(x, third_axis)
        x += drop_path(branch, drop_rate, keys[1])

        branch = self.gammas[2] * self.mlp_norm(self.mlp(x))
        return x + drop_path(branch, drop_rate, keys[2])


class Mixer(eqx.Module):
    """The mean of attention along each of `axes`.

    It stands between two group norms, and a linear layer follows.
    """

    before: Norm
    attentions: list[RelativeAttention]
    after: Norm
    output: Linear
    axes: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        axes: tuple[int, ...],
        width: int,
        heads: int,
        groups: int,
        *,
        key: PRNGKeyArray,
    ) -> None:
        output_key, *keys = jax.random.split(key, 1 + len(axes))
        self.before = Norm(width, groups, bias=False)
        self.attentions = [
            RelativeAttention(width, heads, key_bias=False, key=key) for key in keys
        ]
        self.after = Norm(width, groups, bias=False)
        self.output = Linear(width, width, key=output_key)
        self.axes = axes

    def __call__(self, x: Tokens, third_axis: Linear | None = None) -> Tokens:
        x = self.before(x)
        # The reference attends along an image's third axis too. Its length is 1, so
        # that only adds the values.
        total = jnp.zeros_like(x) if third_axis is None else third_axis(x)
        for axis, attend in zip(self.axes, self.attentions, strict=True):
            lines = jnp.moveaxis(x, axis, -2)
            attended = attend(lines, buckets(x.shape[axis]))
            total += jnp.moveaxis(attended, -2, axis)
        return self.output(self.after(total / len(self.axes)))


@cache
def buckets(length: int) -> Int[np.ndarray, "query key"]:
    """Sort the relative positions along an axis into 16 buckets for each direction.

    Distances below 8 have their own, and the rest share 8 that widen up to 32.
    """
    offset = np.arange(length) - np.arange(length)[:, None]
    distance = np.abs(offset)
    octaves = np.log2(np.maximum(distance, 8) / 8)
    shared = np.minimum(8 + (4 * octaves).astype(int), 15)
    return 16 * (offset > 0) + np.where(distance < 8, distance, shared)
