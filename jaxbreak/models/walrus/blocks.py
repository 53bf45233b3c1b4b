"""The processor's block, which mixes tokens in time and then in space."""

import math
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbreak.models.attention import RelativeAttention, attention, rotate
from jaxbreak.models.layers import Linear, Norm, drop_path, uniform
from jaxbreak.models.walrus.stems import SpaceNorm

Tokens: TypeAlias = Float[Array, "frame rows columns width"]


class Block(eqx.Module):
    """Causal attention in time, then attention in space beside a gated MLP."""

    time: "TimeMixing"
    space: "SpaceMixing"

    def __init__(
        self, width: int, mlp_width: int, heads: int, *, key: PRNGKeyArray
    ) -> None:
        time_key, space_key = jax.random.split(key)
        self.time = TimeMixing(width, heads, key=time_key)
        self.space = SpaceMixing(width, mlp_width, heads, key=space_key)

    def __call__(
        self,
        z: Tokens,
        shifts: Int[Array, " axis"],
        drop_rate: ArrayLike,
        keys: PRNGKeyArray | None,
    ) -> Tokens:
        time_key, space_key = (None, None) if keys is None else keys
        z = z + drop_path(self.time(z), drop_rate, time_key)
        return z + drop_path(self.space(z, shifts), drop_rate, space_key)


class TimeMixing(eqx.Module):
    """Each token attends to its own past."""

    norm: SpaceNorm
    attend: RelativeAttention
    output: Linear

    def __init__(self, width: int, heads: int, *, key: PRNGKeyArray) -> None:
        attend_key, output_key = jax.random.split(key)
        self.norm = SpaceNorm(width)
        self.attend = RelativeAttention(width, heads, key_bias=False, key=attend_key)
        self.output = Linear(
            width, width, weight=_faint_weight, bias=_faint_bias, key=output_key
        )

    def __call__(self, z: Tokens) -> Tokens:
        time_series = jnp.moveaxis(self.norm(z), 0, 2)
        mixed = self.attend(time_series, buckets(len(z)), causal=True)
        return self.output(jnp.moveaxis(mixed, 2, 0))


class SpaceMixing(eqx.Module):
    """Each token attends to all of its frame.

    One projection feeds both the attention and the MLP.
    """

    norm: SpaceNorm
    project: Linear
    query_norm: Norm
    key_norm: Norm
    frequencies: tuple[Float[Array, " frequency"], ...]  # for each axis
    attention_output: Linear
    mlp_output: Linear

    def __init__(
        self, width: int, mlp_width: int, heads: int, *, key: PRNGKeyArray
    ) -> None:
        project_key, attention_key, mlp_key = jax.random.split(key, 3)
        head_width = width // heads
        self.norm = SpaceNorm(width)
        self.project = Linear(width, mlp_width + 3 * width, key=project_key)
        self.query_norm = Norm(head_width)
        self.key_norm = Norm(head_width)
        self.frequencies = tuple(
            jnp.asarray(initial_frequencies(head_width // 8)) for _ in range(2)
        )
        self.attention_output = Linear(
            width, width, weight=_faint_weight, bias=None, key=attention_key
        )
        self.mlp_output = Linear(
            mlp_width // 2, width, weight=_faint_weight, bias=_faint_bias, key=mlp_key
        )

    def __call__(self, z: Tokens, shifts: Int[Array, " axis"]) -> Tokens:
        frames, rows, columns, width = z.shape
        gated_width = self.mlp_output.weight.shape[1]
        head_width = len(self.query_norm.gain)
        features = self.project(self.norm(z).reshape(frames, -1, width))
        value, gate, qkv = jnp.split(features, [gated_width, 2 * gated_width], axis=-1)

        q, k, v = rearrange(qkv, "... (qkv h d) -> qkv ... h d", qkv=3, d=head_width)
        angles = self.angles((rows, columns), shifts)
        q = _turn(self.query_norm(q), angles)
        k = _turn(self.key_norm(k), angles)
        attended = self.attention_output(attention(q, k, v))

        gated = self.mlp_output(value * jax.nn.silu(gate))
        return (attended + gated).reshape(z.shape)

    def angles(
        self, tokens: tuple[int, int], shifts: Int[Array, " axis"]
    ) -> Float[Array, "token 1 pair"]:
        """Return the angles of each token's rotary embedding.

        Nothing else in a block knows where a token is, so rolling these stands for
        rolling the tokens.
        """
        per_axis = []
        for count, shift, rates in zip(tokens, shifts, self.frequencies, strict=True):
            positions = np.linspace(-1, 1, count, dtype=np.float32)
            per_axis.append(jnp.outer(jnp.roll(positions, -shift), rates))
        along_rows, along_columns = per_axis
        on_grid = jnp.broadcast_arrays(along_rows[:, None], along_columns)
        return jnp.concatenate(on_grid, axis=-1).reshape(math.prod(tokens), 1, -1)


def buckets(frames: int) -> Int[np.ndarray, "query key"]:
    """Sort the lags between frames into 32 buckets.

    Each lag below 16 has its own; longer ones share 16 more, spaced logarithmically up
    to a lag of 32.
    """
    lag = np.abs(np.subtract.outer(np.arange(frames), np.arange(frames)))
    octaves = np.log2(np.maximum(lag, 16) / 16)
    shared = np.minimum(16 + 16 * octaves, 31)
    return np.where(lag < 16, lag, shared).astype(int)


def initial_frequencies(count: int) -> Float[np.ndarray, " frequency"]:
    """Return the rotary frequencies, which pretraining holds constant."""
    return np.pi * np.linspace(1, 128, count, dtype=np.float32)


def _turn(
    x: Float[Array, "frame token head d"], angles: Float[Array, "token 1 pair"]
) -> Array:
    """Rotate the first pairs of adjacent features.

    The result lists all first members of the pairs before all second members. Queries
    and keys are reordered alike, so no product q·k changes.
    """
    end = 2 * angles.shape[-1]
    pairs = x[..., :end].reshape(*x.shape[:-1], -1, 2)
    first, second = rotate(pairs[..., 0], pairs[..., 1], angles)
    return jnp.concatenate([first, second, x[..., end:]], axis=-1)


def _faint_bias(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    """Draw tiny values, so that a block starts as almost the identity."""
    return 1e-6 * uniform(key, shape, fan_in)


def _faint_weight(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    return math.sqrt(1.2) * _faint_bias(key, shape, fan_in)
