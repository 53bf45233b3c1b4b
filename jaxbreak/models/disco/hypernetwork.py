"""The hypernetwork: a transformer, axial in time and space, that sums a history up in
one vector.
"""

import math
from functools import cache
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbreak.models import layers
from jaxbreak.models.layers import MLP, Linear, Norm, RelativeAttention, gelu

Tokens: TypeAlias = Float[Array, "frame rows columns width"]

GROUPS = 12
# The reference's first layer has room for this many channels, which sets its scale.
_STATES = 12
_LAYER_SCALE = 1e-6
# Above this many token values in all blocks, the backward pass recomputes each.
_REMATERIALISED_VALUES = 2**16


class Hypernetwork(eqx.Module):
    encoder: "Encoder"
    blocks: "Block"
    third_axis: Linear | None  # a stack, for every block but the first
    drop_path: float = eqx.field(static=True)

    def __init__(
        self,
        channels: int,
        width: int,
        depth: int,
        heads: int,
        patch: int,
        drop_path: float,
        *,
        key: PRNGKeyArray,
    ) -> None:
        encoder, blocks, third = jax.random.split(key, 3)
        self.encoder = Encoder(channels, width, patch, key=encoder)
        self.blocks = layers.stack(
            lambda key: Block(width, heads, key=key), depth, blocks
        )
        self.third_axis = (
            layers.stack(lambda key: Linear(width, width, key=key), depth - 1, third)
            if depth > 1
            else None
        )
        self.drop_path = drop_path

    def __call__(
        self,
        history: Float[Array, "frame channel rows columns"],
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, " width"]:
        """With a key, as in training, branches are dropped at a rate that rises from 0
        in the first block.
        """
        x, depth = self.encoder(history), len(self.blocks.gammas)
        third_axis = jax.tree.map(
            lambda rest: jnp.concatenate([jnp.zeros_like(rest[:1]), rest]),
            self.third_axis,
        )
        rates = np.linspace(0, self.drop_path, depth, dtype=np.float32)
        keys = (
            jax.random.split(key, (depth, 3))
            if key is not None and rates.any()
            else (None,) * 3
        )
        heavy = depth * x.size > _REMATERIALISED_VALUES
        return layers.scan(
            Block.__call__, x, self.blocks, third_axis, rates, keys, rematerialise=heavy
        ).mean((0, 1, 2))


class Encoder(eqx.Module):
    """A layer on each pixel, then three strided convolutions that leave a token for
    each patch of each frame.
    """

    adapter: Linear
    stages: list[tuple[Linear, Norm]]
    strides: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, channels: int, width: int, patch: int, *, key: PRNGKeyArray
    ) -> None:
        def initial(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
            return layers.uniform(key, shape, _STATES)

        (adapter, *keys), narrow = jax.random.split(key, 4), width // 4
        self.adapter = Linear(
            channels, narrow, weight=initial, bias=initial, key=adapter
        )
        self.strides = (patch // 4, 2, 2)
        self.stages = [
            (
                Linear(narrow * stride**2, out, bias=None, key=key),
                Norm(out, GROUPS, bias=False),
            )
            for stride, out, key in zip(
                self.strides, (narrow, narrow, width), keys, strict=True
            )
        ]

    def __call__(self, history: Float[Array, "frame channel rows columns"]) -> Tokens:
        x = math.sqrt(_STATES / history.shape[1]) * self.adapter(
            jnp.moveaxis(history, 1, -1)
        )
        for i, (stride, (convolve, norm)) in enumerate(
            zip(self.strides, self.stages, strict=True)
        ):
            x = norm(convolve(layers.to_patches(gelu(x) if i else x, stride)))
        return x


class Mixer(eqx.Module):
    """The mean of attention along each of `axes`, between two group norms, and then a
    linear layer.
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
        output, *keys = jax.random.split(key, 1 + len(axes))
        self.before, self.after = (
            Norm(width, groups, bias=False),
            Norm(width, groups, bias=False),
        )
        self.attentions = [
            RelativeAttention(width, heads, key_bias=False, key=key) for key in keys
        ]
        self.output, self.axes = Linear(width, width, key=output), axes

    def __call__(self, x: Tokens, third_axis: Linear | None = None) -> Tokens:
        """The reference attends along an image's third axis too.

        Its length is 1, so that only adds the values.
        """
        x = self.before(x)
        terms = [
            jnp.moveaxis(
                attend(jnp.moveaxis(x, axis, -2), buckets(x.shape[axis])), -2, axis
            )
            for axis, attend in zip(self.axes, self.attentions, strict=True)
        ]
        total = sum(terms, jnp.zeros_like(x) if third_axis is None else third_axis(x))
        return self.output(self.after(total / len(self.axes)))


class Block(eqx.Module):
    """Three residual branches: attention in time, attention in space, and an MLP."""

    time: Mixer
    space: Mixer
    mlp: MLP
    mlp_norm: Norm
    gammas: Float[Array, "3 width"]

    def __init__(self, width: int, heads: int, *, key: PRNGKeyArray) -> None:
        time, space, mlp = jax.random.split(key, 3)
        self.time = Mixer((0,), width, heads, GROUPS, key=time)
        self.space = Mixer((1, 2), width, heads, 2 * heads, key=space)
        self.mlp, self.mlp_norm = (
            MLP(width, 4 * width, width, key=mlp),
            Norm(width, 2 * heads, bias=False),
        )
        self.gammas = jnp.full((3, width), _LAYER_SCALE, jnp.float32)

    def __call__(
        self,
        x: Tokens,
        third_axis: Linear | None,
        rate: Array,
        keys: PRNGKeyArray | tuple[None, ...],
    ) -> Tokens:
        x += layers.drop_path(self.gammas[0] * self.time(x), rate, keys[0])
        x += layers.drop_path(self.gammas[1] * self.space(x, third_axis), rate, keys[1])
        return x + layers.drop_path(
            self.gammas[2] * self.mlp_norm(self.mlp(x)), rate, keys[2]
        )


@cache
def buckets(length: int) -> Int[np.ndarray, "query key"]:
    """Sixteen for each direction: distances below 8 have their own, and the rest share
    8 that widen up to 32.
    """
    offset = np.arange(length) - np.arange(length)[:, None]
    distance = np.abs(offset)
    far = 8 + (4 * np.log2(np.maximum(distance, 8) / 8)).astype(int)
    return 16 * (offset > 0) + np.where(distance < 8, distance, np.minimum(far, 15))
