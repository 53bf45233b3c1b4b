"""The processor's block: causal attention in time, then attention in space beside a
gated MLP.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbreak.models.layers import (
    Linear,
    Norm,
    RelativeAttention,
    attention,
    drop_path,
    rotate,
    uniform,
)
from jaxbreak.models.walrus.stems import SpaceNorm


class Block(eqx.Module):
    time: "TimeMixing"
    space: "SpaceMixing"

    def __init__(
        self, width: int, mlp_width: int, heads: int, *, key: PRNGKeyArray
    ) -> None:
        time, space = jax.random.split(key)
        self.time, self.space = (
            TimeMixing(width, heads, key=time),
            SpaceMixing(width, mlp_width, heads, key=space),
        )

    def __call__(
        self,
        z: Float[Array, "frame rows columns width"],
        shifts: Int[Array, " axis"],
        drop_rate: ArrayLike,
        keys: PRNGKeyArray | None,
    ) -> Float[Array, "frame rows columns width"]:
        time, space = (None, None) if keys is None else keys
        z = z + drop_path(self.time(z), drop_rate, time)
        return z + drop_path(self.space(z, shifts), drop_rate, space)


class TimeMixing(eqx.Module):
    """Each token attends to its own past."""

    norm: SpaceNorm
    attend: RelativeAttention
    output: Linear

    def __init__(self, width: int, heads: int, *, key: PRNGKeyArray) -> None:
        attend, output = jax.random.split(key)
        self.norm, self.attend = (
            SpaceNorm(width),
            RelativeAttention(width, heads, key_bias=False, key=attend),
        )
        self.output = Linear(
            width, width, weight=_faint_weight, bias=_faint_bias, key=output
        )

    def __call__(
        self, z: Float[Array, "frame rows columns width"]
    ) -> Float[Array, "frame rows columns width"]:
        mixed = self.attend(
            jnp.moveaxis(self.norm(z), 0, 2), buckets(len(z)), causal=True
        )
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
        project, attention_output, mlp_output = jax.random.split(key, 3)
        self.norm, self.project = (
            SpaceNorm(width),
            Linear(width, mlp_width + 3 * width, key=project),
        )
        self.query_norm, self.key_norm = Norm(width // heads), Norm(width // heads)
        self.frequencies = tuple(
            jnp.asarray(initial_frequencies(width // heads // 8)) for _ in range(2)
        )
        self.attention_output = Linear(
            width, width, weight=_faint_weight, bias=None, key=attention_output
        )
        self.mlp_output = Linear(
            mlp_width // 2,
            width,
            weight=_faint_weight,
            bias=_faint_bias,
            key=mlp_output,
        )

    def __call__(
        self, z: Float[Array, "frame rows columns width"], shifts: Int[Array, " axis"]
    ) -> Array:
        frames, rows, columns, width = z.shape
        features, gated = (
            self.project(self.norm(z).reshape(frames, -1, width)),
            self.mlp_output.weight.shape[1],
        )
        value, gate, qkv = jnp.split(features, [gated, 2 * gated], axis=-1)
        q, k, v = rearrange(
            qkv,
            "... (three h d) -> three ... h d",
            three=3,
            d=len(self.query_norm.gain),
        )
        angles = self.angles((rows, columns), shifts)
        mixed = attention(
            _turn(self.query_norm(q), angles), _turn(self.key_norm(k), angles), v
        )
        return (
            self.attention_output(mixed) + self.mlp_output(value * jax.nn.silu(gate))
        ).reshape(z.shape)

    def angles(
        self, tokens: tuple[int, int], shifts: Int[Array, " axis"]
    ) -> Float[Array, "token 1 pair"]:
        """Nothing else in a block knows where a token is, so rolling these stands for
        rolling the tokens.
        """
        along_rows, along_columns = (
            jnp.outer(
                jnp.roll(np.linspace(-1, 1, count, dtype=np.float32), -shift),
                frequencies,
            )
            for count, shift, frequencies in zip(
                tokens, shifts, self.frequencies, strict=True
            )
        )
        angles = jnp.concatenate(
            jnp.broadcast_arrays(along_rows[:, None], along_columns), axis=-1
        )
        return angles.reshape(math.prod(tokens), 1, -1)


def buckets(frames: int) -> Int[np.ndarray, "query key"]:
    """Each lag below 16 has its own bucket; longer ones share 16 more, spaced
    logarithmically up to a lag of 32.
    """
    lag = np.abs(np.subtract.outer(np.arange(frames), np.arange(frames)))
    return np.where(
        lag < 16, lag, np.minimum(16 + 16 * np.log2(np.maximum(lag, 16) / 16), 31)
    ).astype(int)


def initial_frequencies(count: int) -> Float[np.ndarray, " frequency"]:
    return np.pi * np.linspace(1, 128, count, dtype=np.float32)


def _turn(
    x: Float[Array, "frame token head d"], angles: Float[Array, "token 1 pair"]
) -> Array:
    """Rotate the first pairs of adjacent features.

    The second members move back, which no product q·k can see.
    """
    end = 2 * angles.shape[-1]
    pairs = x[..., :end].reshape(*x.shape[:-1], -1, 2)
    return jnp.concatenate(
        [*rotate(pairs[..., 0], pairs[..., 1], angles), x[..., end:]], axis=-1
    )


def _faint_bias(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    """A block starts as all but the identity."""
    return 1e-6 * uniform(key, shape, fan_in)


def _faint_weight(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    return math.sqrt(1.2) * _faint_bias(key, shape, fan_in)
