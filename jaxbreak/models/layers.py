"""Layers that several architectures share.

Features are the last axis, and any leading axes are a batch.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

Block = TypeVar("Block", bound=eqx.Module)
Carry = TypeVar("Carry")

#: Makes a tensor from a key, its shape and the layer's fan-in.
Initialiser: TypeAlias = Callable[[PRNGKeyArray, tuple[int, ...], int], Array]


def uniform(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    """PyTorch's default for the weights and biases of linear layers and
    convolutions.
    """
    return jax.random.uniform(key, shape, minval=-1, maxval=1) / math.sqrt(fan_in)


def zeros(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    return jnp.zeros(shape)


def gelu(x: Array) -> Array:
    """The exact form.

    JAX's default is the tanh approximation, and its own exact form, by erfc, is slower.
    """
    return x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2


def irfft(spectrum: Array, points: int, axis: int, norm: str | None = None) -> Array:
    """A real signal has no imaginary part in its first and Nyquist modes; not every
    backend's irfft ignores one.
    """
    has_sine = (2 * np.arange(spectrum.shape[axis]) % points != 0).reshape(
        -1, *[1] * (spectrum.ndim - axis - 1)
    )
    return jnp.fft.irfft(
        jnp.where(has_sine, spectrum, spectrum.real), points, axis, norm
    )


class Linear(eqx.Module):
    """y = x Wᵀ + b. With `bias=None` there is no b."""

    weight: Float[Array, "out in"]
    bias: Float[Array, " out"] | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        weight: Initialiser = uniform,
        bias: Initialiser | None = uniform,
        key: PRNGKeyArray,
    ) -> None:
        first, second = jax.random.split(key)
        self.weight = weight(first, (out_features, in_features), in_features)
        self.bias = None if bias is None else bias(second, (out_features,), in_features)

    def __call__(self, x: Float[Array, "*batch in"]) -> Float[Array, "*batch out"]:
        y = x @ self.weight.T
        return y if self.bias is None else y + self.bias


class MLP(eqx.Module):
    """Two linear layers with an activation between them."""

    expand: Linear
    contract: Linear
    activation: Callable[[Array], Array] = eqx.field(static=True)

    def __init__(
        self,
        in_features: int,
        hidden: int,
        out_features: int,
        activation: Callable[[Array], Array] = gelu,
        *,
        key: PRNGKeyArray,
        **initialisers: Any,
    ) -> None:
        first, second = jax.random.split(key)
        self.expand = Linear(in_features, hidden, key=first, **initialisers)
        self.contract = Linear(hidden, out_features, key=second, **initialisers)
        self.activation = activation

    def __call__(self, x: Float[Array, "*batch in"]) -> Float[Array, "*batch out"]:
        return self.contract(self.activation(self.expand(x)))


def standardise(
    x: Array, axes: int | tuple[int, ...] = -1, epsilon: float = 1e-5
) -> Array:
    """Zero mean and unit biased variance over `axes`: the core of layer norm and group
    norm.
    """
    centred = x - x.mean(axes, keepdims=True)
    return centred * jax.lax.rsqrt(
        jnp.square(centred).mean(axes, keepdims=True) + epsilon
    )


def standardise_groups(
    x: Float[Array, "*batch rows columns features"], groups: int
) -> Array:
    """`standardise` over all positions of an image and each group of consecutive
    features.
    """
    return standardise(x.reshape(*x.shape[:-1], groups, -1), (-4, -3, -1)).reshape(
        x.shape
    )


class Norm(eqx.Module):
    """Layer norm over the features or, given `groups`, group norm over an image.

    Then a gain, and perhaps a bias.
    """

    gain: Float[Array, " features"]
    bias: Float[Array, " features"] | None
    groups: int | None = eqx.field(static=True)

    def __init__(
        self, features: int, groups: int | None = None, *, bias: bool = True
    ) -> None:
        self.gain, self.bias, self.groups = (
            jnp.ones(features),
            jnp.zeros(features) if bias else None,
            groups,
        )

    def __call__(self, x: Array) -> Array:
        y = self.gain * (
            standardise_groups(x, self.groups) if self.groups else standardise(x)
        )
        return y if self.bias is None else y + self.bias


def to_patches(x: Float[Array, "*batch rows columns features"], size: int) -> Array:
    """Square patches as tokens, with features in the order (feature, row, column) of a
    PyTorch kernel.

    A `Linear` on them is the convolution whose stride is its size.
    """
    return rearrange(x, "... (i p) (j q) c -> ... i j (c p q)", p=size, q=size)


def from_patches(
    tokens: Float[Array, "*batch rows columns features"], size: int
) -> Array:
    """The inverse of `to_patches`.

    After a `Linear` it is the transposed convolution whose stride is its size.
    """
    return rearrange(tokens, "... i j (c p q) -> ... (i p) (j q) c", p=size, q=size)


def attention(
    q: Float[Array, "*batch query head d"],
    k: Float[Array, "*batch key head d"],
    v: Float[Array, "*batch key head e"],
    bias: Float[ArrayLike, "*#batch #head query key"] = 0.0,
    scale: float | None = None,
) -> Float[Array, "*batch query head*e"]:
    """softmax(scale q·k + bias) v, with the heads concatenated.

    The scale is 1/√d by default.
    """
    logits = jnp.einsum(
        "...qhd,...khd->...hqk",
        q * (q.shape[-1] ** -0.5 if scale is None else scale),
        k,
    )
    mixed = jnp.einsum("...hqk,...khe->...qhe", jax.nn.softmax(logits + bias), v)
    return mixed.reshape(*mixed.shape[:-2], -1)


class RelativeAttention(eqx.Module):
    """Attention along one axis, with layer norm on q and k and a learned bias for each
    bucket of relative position.

    The projection's features are read as (head, q k v, d). There is no output layer.
    """

    project: Linear
    query_norm: Norm
    key_norm: Norm
    table: Float[Array, "32 head"]

    def __init__(
        self, width: int, heads: int, *, key_bias: bool = True, key: PRNGKeyArray
    ) -> None:
        """A bias on k adds the same number to all of a query's logits, so it never
        changes the output.
        """
        project, table = jax.random.split(key)
        self.project = Linear(width, 3 * width, key=project)
        self.query_norm, self.key_norm = (
            Norm(width // heads),
            Norm(width // heads, bias=key_bias),
        )
        self.table = jax.random.normal(table, (32, heads))

    def __call__(
        self,
        x: Float[Array, "*batch position width"],
        buckets: Int[np.ndarray, "query key"],
        causal: bool = False,
    ) -> Float[Array, "*batch position width"]:
        q, k, v = rearrange(
            self.project(x),
            "... (h three d) -> three ... h d",
            three=3,
            h=self.table.shape[1],
        )
        bias = jnp.moveaxis(self.table[buckets], -1, 0)
        if causal:
            bias = jnp.where(np.tri(len(buckets), dtype=bool), bias, -jnp.inf)
        return attention(self.query_norm(q), self.key_norm(k), v, bias)


def rotate(x: Array, y: Array, angle: ArrayLike) -> tuple[Array, Array]:
    """The rotary embedding of pairs of features."""
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return x * cos - y * sin, x * sin + y * cos


def drop_path(
    branch: Float[Array, "frame ..."], rate: ArrayLike, key: PRNGKeyArray | None
) -> Array:
    """Stochastic depth, drawn once for each frame.

    Without a key, as at inference, the branch is always kept.
    """
    if key is None:
        return branch
    kept = jax.random.uniform(key, (len(branch), *[1] * (branch.ndim - 1))) >= rate
    return branch * kept / (1 - jnp.asarray(rate))


def stack(
    make: Callable[[PRNGKeyArray], Block], count: int, key: PRNGKeyArray
) -> Block:
    """`count` blocks as one module, whose arrays have a new leading axis."""
    return eqx.filter_vmap(make)(jax.random.split(key, count))


def scan(
    apply: Callable[..., Carry],
    carry: Carry,
    blocks: Block,
    *each: Any,
    rematerialise: bool = False,
) -> Carry:
    """`carry = apply(block, carry, *own)` for the blocks of a `stack`, where `own` is
    the block's slice of `each`.

    The block is compiled once. With `rematerialise`, the backward pass keeps only the
    carry between blocks.
    """
    arrays, rest = eqx.partition(blocks, eqx.is_array)

    def step(carry: Carry, sliced: tuple[Any, ...]) -> tuple[Carry, None]:
        return apply(eqx.combine(sliced[0], rest), carry, *sliced[1:]), None

    return jax.lax.scan(
        jax.checkpoint(step, prevent_cse=False) if rematerialise else step,
        carry,
        (arrays, *each),
    )[0]
