"""Swin-V2 blocks: cosine attention within windows, which every other block shifts."""

import math
from functools import cache

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Scalar

from jaxbreak.models.attention import attention
from jaxbreak.models.layers import MLP, Linear
from jaxbreak.models.poseidon.parts import TimeNorm, linear, mlp

_POSITION_FEATURES = 512
_MASKED = -100.0


class Block(eqx.Module):
    """Attention, then a feed-forward network. Each norm is on its branch's output."""

    attention: "CosineAttention"
    attention_norm: TimeNorm
    feed_forward: MLP
    feed_forward_norm: TimeNorm
    window: int = eqx.field(static=True)

    def __init__(
        self,
        width: int,
        heads: int,
        window: int,
        mlp_ratio: float,
        *,
        key: PRNGKeyArray,
    ) -> None:
        keys = jax.random.split(key, 4)
        self.attention = CosineAttention(width, heads, key=keys[0])
        self.attention_norm = TimeNorm(width, key=keys[1])
        self.feed_forward = mlp(width, int(mlp_ratio * width), width, key=keys[2])
        self.feed_forward_norm = TimeNorm(width, key=keys[3])
        self.window = window

    def __call__(
        self, x: Float[Array, "n n width"], shift: Int[Array, ""], time: Scalar
    ) -> Float[Array, "n n width"]:
        x = x + self.attention_norm(self._attend(x, shift), time)
        return x + self.feed_forward_norm(self.feed_forward(x), time)

    def _attend(
        self, x: Float[Array, "n n width"], shift: Int[Array, ""]
    ) -> Float[Array, "n n width"]:
        """Attend within windows, after rolling the tokens back by `shift`."""
        n = len(x)
        side = self.window
        if n <= side:  # a map that fits in one window is never shifted
            return self.attention(x.reshape(n * n, -1), 0.0).reshape(x.shape)

        # Tokens that the roll carries round an edge do not see their new neighbours,
        # even on a periodic problem.
        wrapped = jnp.arange(n) >= n - shift
        region = 2 * wrapped[:, None] + wrapped
        region = rearrange(region, "(i p) (j q) -> i j 1 (p q)", p=side, q=side)
        mask = jnp.where(region[..., :, None] == region[..., None, :], 0.0, _MASKED)

        rolled = jnp.roll(x, -shift, (0, 1))
        windows = rearrange(rolled, "(i p) (j q) d -> i j (p q) d", p=side, q=side)
        windows = self.attention(windows, mask)
        rolled = rearrange(windows, "i j (p q) d -> (i p) (j q) d", p=side)
        return jnp.roll(rolled, shift, (0, 1))


class CosineAttention(eqx.Module):
    """Attention by the cosine of the angle between query and key.

    The logit is a learned multiple of cos(q, k), plus a learned function of the two
    tokens' offset.
    """

    query: Linear
    key: Linear
    value: Linear
    output: Linear
    log_scale: Float[Array, "head 1 1"]
    position_bias: "PositionBias"

    def __init__(self, width: int, heads: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 5)
        self.query = linear(width, width, key=keys[0])
        self.value = linear(width, width, key=keys[1])
        self.output = linear(width, width, key=keys[2])
        self.key = linear(width, width, bias=None, key=keys[3])
        self.log_scale = math.log(10) * jnp.ones((heads, 1, 1))
        self.position_bias = PositionBias(heads, key=keys[4])

    def __call__(
        self,
        x: Float[Array, "*window token width"],
        mask: Float[ArrayLike, "*#window 1 token token"],
    ) -> Float[Array, "*window token width"]:
        by_head = (*x.shape[:-1], len(self.log_scale), -1)
        q = self.query(x).reshape(by_head)
        k = self.key(x).reshape(by_head)
        v = self.value(x).reshape(by_head)
        scale = jnp.exp(jnp.minimum(self.log_scale[:, 0], math.log(100)))

        # The published weights were trained with the mask added twice.
        side = math.isqrt(x.shape[-2])
        bias = self.position_bias(side) + 2 * mask
        mixed = attention(scale * _unit(q), _unit(k), v, bias, scale=1)
        return self.output(mixed)


class PositionBias(eqx.Module):
    """A small network that gives each head a bias for each offset between tokens.

    It reads log-spaced offsets, so the same weights serve a window of any side.
    """

    expand: Linear
    contract: Linear

    def __init__(self, heads: int, *, key: PRNGKeyArray) -> None:
        expand_key, contract_key = jax.random.split(key)
        self.expand = linear(2, _POSITION_FEATURES, key=expand_key)
        self.contract = linear(_POSITION_FEATURES, heads, bias=None, key=contract_key)

    def __call__(self, side: int) -> Float[Array, "head side*side side*side"]:
        offsets, select = _offsets(side)
        hidden = jax.nn.relu(self.expand(jnp.asarray(offsets)))
        table = 16 * jax.nn.sigmoid(self.contract(hidden))
        bias = jnp.einsum("rch,ikr,jlc->hijkl", table, select, select)
        return bias.reshape(-1, side**2, side**2)


@cache
def _offsets(
    side: int,
) -> tuple[Float[np.ndarray, "offset offset 2"], Float[np.ndarray, "query key offset"]]:
    """Return the coordinates of every offset, and a look-up of offsets along one axis.

    The look-up is one-hot, so its gradient needs no scatter.
    """
    steps = np.arange(1 - side, side)
    spaced = np.sign(steps) * np.log2(1 + 8 * np.abs(steps) / (side - 1)) / 3
    coordinates = np.stack(np.meshgrid(spaced, spaced, indexing="ij"), axis=-1)
    position = np.arange(side)
    select = np.subtract.outer(position, position)[..., None] == steps
    return coordinates.astype(np.float32), select.astype(np.float32)


def _unit(x: Array) -> Array:
    """Return x / max(|x|, 10⁻¹²), with a finite gradient at zero."""
    squared_norm = jnp.square(x).sum(-1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.maximum(squared_norm, 1e-24))
