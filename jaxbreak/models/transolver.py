"""Transolver for irregular meshes, by Wu, Luo, Wang, Wang and Long (arXiv:2402.02366).

Inside the network, nodes are the last axis. Splitting features into heads then moves no
data, and each softmax over slices is a vector operation along the nodes.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout, Scale
from jaxbreak.models.architecture import Architecture, at_scale, require_positive
from jaxbreak.models.layers import MLP, Linear, Norm, standardise, zeros
from jaxbreak.models.recipe import Recipe

_EMPTY_SLICE = 1e-5  # added to a slice's total weight


def _normal(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    return 0.02 * jax.random.normal(key, shape)


def _linear(inputs: int, outputs: int, key: PRNGKeyArray, bias: bool = True) -> Linear:
    return Linear(
        inputs, outputs, weight=_normal, bias=zeros if bias else None, key=key
    )


def _mlp(inputs: int, hidden: int, outputs: int, key: PRNGKeyArray) -> MLP:
    return MLP(inputs, hidden, outputs, weight=_normal, bias=zeros, key=key)


def _affine(layer: Linear, x: Float[Array, "in node"]) -> Float[Array, "out node"]:
    assert layer.bias is not None
    return layer.weight @ x + layer.bias[:, None]


def _fed_forward(mlp: MLP, x: Float[Array, "in node"]) -> Float[Array, "out node"]:
    return _affine(mlp.contract, mlp.activation(_affine(mlp.expand, x)))


def _normed(norm: Norm, x: Float[Array, "width node"]) -> Float[Array, "width node"]:
    assert norm.bias is not None
    return norm.gain[:, None] * standardise(x, 0) + norm.bias[:, None]


class PhysicsAttention(eqx.Module):
    """Pools the nodes into slices, attends among those, and spreads the result back."""

    temperature: Float[Array, " head"]
    to_assign: Linear
    to_pool: Linear
    slices: Linear
    query: Linear
    key: Linear
    value: Linear
    join: Linear

    def __init__(
        self, width: int, heads: int, slices: int, *, key: PRNGKeyArray
    ) -> None:
        keys, d = jax.random.split(key, 7), width // heads
        self.temperature = jnp.full(heads, 0.5, float)
        self.to_assign, self.to_pool, self.join = (
            _linear(width, width, k) for k in keys[:3]
        )
        self.query, self.key, self.value = (
            _linear(d, d, k, bias=False) for k in keys[3:6]
        )
        self.slices = _linear(d, slices, keys[6])

    def __call__(
        self, z: Float[Array, "width node"], mask: Bool[Array, " node"]
    ) -> Float[Array, "width node"]:
        # The softmax is divided by its total on the other side of each product, where
        # the array has a head's few features in place of its many slices.
        logits = self._logits(z)
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(1, keepdims=True)))
        scale = 1 / weights.sum(1, keepdims=True)

        pooled = self._by_head(self.to_pool, z) * (scale * mask)
        sums = jnp.einsum("hmn,hdn->hmd", weights, pooled)
        tokens = self._attended(sums[..., :-1] / (sums[..., -1:] + _EMPTY_SLICE))
        spread = (tokens.mT @ weights) * scale
        return _affine(self.join, spread.reshape(z.shape))

    def _by_head(self, layer: Linear, z: Array) -> Float[Array, "head d+1 node"]:
        """Each head's features, and a row of ones.

        In a product, that row adds a bias, or sums the other factor over the nodes.
        """
        features = _affine(layer, z).reshape(len(self.temperature), -1, z.shape[-1])
        return jnp.concatenate([features, jnp.ones_like(features[:, :1])], axis=1)

    def _logits(self, z: Array) -> Float[Array, "head slice node"]:
        assert self.slices.bias is not None
        affine = jnp.column_stack([self.slices.weight, self.slices.bias])
        tempered = affine / self.temperature[:, None, None]
        return tempered @ self._by_head(self.to_assign, z)

    def _attended(self, tokens: Float[Array, "head slice d"]) -> Array:
        logits = self.query(tokens) @ self.key(tokens).mT * tokens.shape[-1] ** -0.5
        return jax.nn.softmax(logits) @ self.value(tokens)


class Block(eqx.Module):
    attention_norm: Norm
    attention: PhysicsAttention
    mlp_norm: Norm
    mlp: MLP

    def __init__(
        self, width: int, heads: int, slices: int, mlp_ratio: int, *, key: PRNGKeyArray
    ) -> None:
        attention_key, mlp_key = jax.random.split(key)
        self.attention_norm, self.mlp_norm = Norm(width), Norm(width)
        self.attention = PhysicsAttention(width, heads, slices, key=attention_key)
        self.mlp = _mlp(width, mlp_ratio * width, width, mlp_key)

    def __call__(
        self, h: Float[Array, "width node"], mask: Bool[Array, " node"]
    ) -> Float[Array, "width node"]:
        h = h + self.attention(_normed(self.attention_norm, h), mask)
        return h + _fed_forward(self.mlp, _normed(self.mlp_norm, h))


class Transolver(eqx.Module):
    """A transformer over a few learned slices of a mesh's nodes.

    It uses neither cells nor areas, so its answer depends on the density of the nodes.

    Args:
        in_channels: The values at each node, its coordinates included.
        channels: The values that it predicts at each node.
        width: The hidden features at each node.
        depth: The number of blocks.
        heads: The attention heads, which share the width equally.
        slices: The tokens into which each head pools the nodes.
        mlp_ratio: The hidden features of a block's MLP, as a multiple of the width.
        key: Draws the initial weights.
    """

    offset: Float[Array, " width"]
    lift: MLP
    blocks: tuple[Block, ...]
    head_norm: Norm
    head: Linear

    def __init__(
        self,
        in_channels: int,
        channels: int,
        *,
        width: int,
        depth: int,
        heads: int,
        slices: int,
        mlp_ratio: int = 1,
        key: PRNGKeyArray,
    ) -> None:
        require_positive(
            width=width, depth=depth, heads=heads, slices=slices, mlp_ratio=mlp_ratio
        )
        if width % heads:
            raise InputError(
                f"width: should be a multiple of heads, {heads}, not {width}"
            )
        offset_key, lift_key, head_key, *keys = jax.random.split(key, 3 + depth)
        self.offset = jax.random.uniform(offset_key, (width,)) / width
        self.lift = _mlp(in_channels, 2 * width, width, lift_key)
        self.blocks = tuple(Block(width, heads, slices, mlp_ratio, key=k) for k in keys)
        self.head_norm = Norm(width)
        self.head = _linear(width, channels, head_key)

    def __call__(
        self,
        x: Float[Array, "node in_channel"],
        mask: Bool[Array, " node"] | None = None,
    ) -> Float[Array, "node channel"]:
        """Predict on one mesh. Nodes where `mask` is false affect no other."""
        mask = jnp.ones(len(x), bool) if mask is None else mask
        h = _fed_forward(self.lift, jnp.where(mask, x.T, 0))
        h = h + self.offset[:, None]
        for block in self.blocks:
            h = block(h, mask)
        return _affine(self.head, _normed(self.head_norm, h)).T


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """Return the size and recipe at a scale. `paper` is the authors' for Elasticity."""
    sizes = {
        "width": (16, 32, 128),
        "depth": (1, 3, 8),
        "heads": (2, 4, 8),
        "slices": (4, 16, 64),
    }
    recipe = Recipe(batch_size=2, learning_rate=1e-2)
    if scale == "paper":
        recipe = Recipe(
            batch_size=1,
            loss="relative_l2",
            learning_rate=1e-3,
            warm_up=0,
            weight_decay=1e-5,
            clip_norm=0.1,
        )
    return at_scale(sizes, scale), recipe


ARCHITECTURE = Architecture(Transolver, preset, takes_points=True)
