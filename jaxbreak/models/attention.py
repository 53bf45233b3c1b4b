"""Attention, as several architectures share it.

Features are the last axis, and any leading axes are a batch.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbreak.models.layers import Linear, Norm, per_sample


def attention(
    q: Float[Array, "*batch query head d"],
    k: Float[Array, "*batch key head d"],
    v: Float[Array, "*batch key head e"],
    bias: Float[ArrayLike, "*#batch #head query key"] = 0.0,
    scale: float | None = None,
) -> Float[Array, "*batch query head*e"]:
    """Compute softmax(scale q·k + bias) v, and concatenate the heads.

    The scale is 1/√d by default.
    """
    if scale is None:
        scale = q.shape[-1] ** -0.5
    # With the keys held on the last axis, XLA transposes them and not the gradient of
    # the logits, which is far larger.
    k = jax.lax.optimization_barrier(jnp.moveaxis(k, -3, -1))
    logits = _biased((q * scale).swapaxes(-2, -3) @ k, jnp.asarray(bias))

    # The softmax is normalised after the product with v, where the array is smallest.
    largest = jax.lax.stop_gradient(logits.max(-1, keepdims=True))
    weights = jnp.exp(logits - largest)
    mixed = weights @ v.swapaxes(-2, -3) / weights.sum(-1, keepdims=True)
    mixed = mixed.swapaxes(-2, -3)
    return mixed.reshape(*mixed.shape[:-2], -1)


@jax.custom_jvp
def _biased(logits: Array, bias: Array) -> Array:
    return logits + bias


@_biased.defjvp
def _biased_slope(point: tuple[Array, ...], direction: tuple[Array, ...]) -> Any:
    """The JVP of `_biased`, written so that the bias's gradient is fast.

    That gradient is summed over the samples by a product with ones. On a CPU, XLA's own
    sum can take forty times as long.
    """
    logits, bias = point
    of_logits, of_bias = direction
    ones = per_sample(1.0, logits)
    return _biased(logits, bias), of_logits + jnp.tensordot(ones, of_bias, 0)


class RelativeAttention(eqx.Module):
    """Attention along one axis, with a learned bias for each relative position.

    Relative positions are grouped in 32 buckets, and q and k pass through layer norm.
    The projection's features are read as (head, q k v, d). There is no output layer.

    Args:
        width: The features of each position.
        heads: The attention heads, which share the width equally.
        key_bias: Whether the norm on k has a bias. One adds the same number to all of
            a query's logits, so it never changes the output.
        key: Draws the initial weights.
    """

    project: Linear
    query_norm: Norm
    key_norm: Norm
    table: Float[Array, "32 head"]

    def __init__(
        self, width: int, heads: int, *, key_bias: bool = True, key: PRNGKeyArray
    ) -> None:
        project_key, table_key = jax.random.split(key)
        self.project = Linear(width, 3 * width, key=project_key)
        self.query_norm = Norm(width // heads)
        self.key_norm = Norm(width // heads, bias=key_bias)
        self.table = jax.random.normal(table_key, (32, heads))

    def __call__(
        self,
        x: Float[Array, "*batch position width"],
        buckets: Int[np.ndarray, "query key"],
        causal: bool = False,
    ) -> Float[Array, "*batch position width"]:
        heads = self.table.shape[1]
        projected = self.project(x)
        q, k, v = rearrange(projected, "... (h qkv d) -> qkv ... h d", qkv=3, h=heads)
        bias = jnp.moveaxis(self.table[buckets], -1, 0)
        if causal:
            is_past = np.tri(len(buckets), dtype=bool)
            bias = jnp.where(is_past, bias, -jnp.inf)
        return attention(self.query_norm(q), self.key_norm(k), v, bias)


def rotate(x: Array, y: Array, angle: ArrayLike) -> tuple[Array, Array]:
    """Turn each pair of features (x, y) by an angle, as a rotary embedding does."""
    cos = jnp.cos(angle)
    sin = jnp.sin(angle)
    return x * cos - y * sin, x * sin + y * cos
