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
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

Block = TypeVar("Block", bound=eqx.Module)
Carry = TypeVar("Carry")

_LONG_PRODUCT = 32  # a matrix product is long if each sum has this many terms

#: Makes a tensor from a key, its shape and the layer's fan-in.
Initialiser: TypeAlias = Callable[[PRNGKeyArray, tuple[int, ...], int], Array]


def uniform(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    """Draw weights or biases as PyTorch's linear layers and convolutions do."""
    return jax.random.uniform(key, shape, minval=-1, maxval=1) / math.sqrt(fan_in)


def small(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    """Draw a tenth of the usual weights, for an output that starts near zero."""
    return 0.1 * uniform(key, shape, fan_in)


def zeros(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    return jnp.zeros(shape)


def point_features(
    x: Float[Array, "..."], ndim: int, *, coordinates: bool
) -> Float[Array, "*grid feature"]:
    """Gather the axes before the last `ndim` into one last axis of features.

    With `coordinates`, the position of each cell's centre in [-1, 1] follows them.
    """
    grid = x.shape[-ndim:]
    features = jnp.moveaxis(x.reshape(-1, *grid), 0, -1)
    if not coordinates:
        return features
    centres = [(2 * np.arange(points) + 1) / points - 1 for points in grid]
    positions = np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1)
    return jnp.concatenate([features, positions.astype(np.float32)], axis=-1)


def gelu(x: Array) -> Array:
    """Apply GELU in its exact form.

    JAX's default is the tanh approximation, and its own exact form, by erfc, is slower.
    """
    return x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2


def irfft(spectrum: Array, points: int, axis: int, norm: str | None = None) -> Array:
    """Invert a real FFT, alike on every backend.

    A real signal has no imaginary part in its first and Nyquist modes; not every
    backend's irfft ignores one.
    """
    modes = np.arange(spectrum.shape[axis])
    has_sine = 2 * modes % points != 0
    later_axes = spectrum.ndim - axis - 1
    has_sine = has_sine.reshape(-1, *[1] * later_axes)
    spectrum = jnp.where(has_sine, spectrum, spectrum.real)
    return jnp.fft.irfft(spectrum, points, axis, norm)


def per_sample(shared: ArrayLike, sample: Array) -> Array:
    """Copy an array to each sample, if `jax.vmap` is mapping over `sample`.

    A product with the copies keeps the batch in front, and so transposes nothing.
    """
    return 0 * jax.lax.stop_gradient(sample[(0,) * sample.ndim]) + shared


def transform(
    matrix: Float[np.ndarray, "k n"], x: Float[Array, "*batch n m"]
) -> Float[Array, "*batch k m"]:
    """Compute `matrix @ x`, so that neither it nor its gradient transposes x."""
    batch = tuple(range(x.ndim - 2))

    def copies(matrix: np.ndarray, x: Array) -> Array:
        return jnp.broadcast_to(per_sample(matrix, x), x.shape[:-2] + matrix.shape)

    @jax.custom_jvp
    def product(x: Array) -> Array:
        return copies(matrix, x) @ x

    def slope(direction: Array, _: Array, x: Array) -> Array:
        """The JVP, written with the transposed matrix, as the gradient needs it."""
        axes = ((len(batch),), (len(batch),)), (batch, batch)
        return jax.lax.dot_general(copies(matrix.T, x), direction, axes)

    product.defjvps(slope)
    return product(x)


class Linear(eqx.Module):
    """The affine map y = x Wᵀ + b.

    `weight` and `bias` draw the initial W and b. With `bias=None` there is no b.
    """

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
        weight_key, bias_key = jax.random.split(key)
        self.weight = weight(weight_key, (out_features, in_features), in_features)
        if bias is None:
            self.bias = None
        else:
            self.bias = bias(bias_key, (out_features,), in_features)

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
        expand_key, contract_key = jax.random.split(key)
        self.expand = Linear(in_features, hidden, key=expand_key, **initialisers)
        self.contract = Linear(hidden, out_features, key=contract_key, **initialisers)
        self.activation = activation

    def __call__(self, x: Float[Array, "*batch in"]) -> Float[Array, "*batch out"]:
        return self.contract(self.activation(self.expand(x)))


def standardise(
    x: Array, axes: int | tuple[int, ...] = -1, epsilon: float = 1e-5
) -> Array:
    """Give x zero mean and unit biased variance over `axes`.

    This is the core of layer norm and group norm.
    """
    centred = x - x.mean(axes, keepdims=True)
    variance = jnp.square(centred).mean(axes, keepdims=True)
    return centred * jax.lax.rsqrt(variance + epsilon)


def standardise_groups(
    x: Float[Array, "*batch rows columns features"], groups: int
) -> Array:
    """Standardise over an image's positions and each group of consecutive features."""
    grouped = x.reshape(*x.shape[:-1], groups, -1)
    return standardise(grouped, (-4, -3, -1)).reshape(x.shape)


class Norm(eqx.Module):
    """Layer norm over the features or, given `groups`, group norm over an image.

    A gain follows, and perhaps a bias.
    """

    gain: Float[Array, " features"]
    bias: Float[Array, " features"] | None
    groups: int | None = eqx.field(static=True)

    def __init__(
        self, features: int, groups: int | None = None, *, bias: bool = True
    ) -> None:
        self.gain = jnp.ones(features)
        self.bias = jnp.zeros(features) if bias else None
        self.groups = groups

    def __call__(self, x: Array) -> Array:
        x = standardise_groups(x, self.groups) if self.groups else standardise(x)
        y = self.gain * x
        return y if self.bias is None else y + self.bias


def to_patches(x: Float[Array, "*batch rows columns features"], size: int) -> Array:
    """Cut an image into square patches, and make a token of each.

    Its features are in the order (feature, row, column) of a PyTorch kernel, so a
    `Linear` on the tokens is the convolution whose stride is its size.
    """
    return rearrange(x, "... (i p) (j q) c -> ... i j (c p q)", p=size, q=size)


def from_patches(
    tokens: Float[Array, "*batch rows columns features"], size: int
) -> Array:
    """Undo `to_patches`.

    After a `Linear` it is the transposed convolution whose stride is its size.
    """
    return rearrange(tokens, "... i j (c p q) -> ... (i p) (j q) c", p=size, q=size)


def drop_path(
    branch: Float[Array, "frame ..."], rate: ArrayLike, key: PRNGKeyArray | None
) -> Array:
    """Apply stochastic depth to a residual branch, with one draw for each frame.

    Without a key, as at inference, the branch is always kept.
    """
    if key is None:
        return branch
    per_frame = (len(branch),) + (1,) * (branch.ndim - 1)
    kept = jax.random.uniform(key, per_frame) >= rate
    return branch * kept / (1 - jnp.asarray(rate))


def stack(
    make: Callable[[PRNGKeyArray], Block], count: int, key: PRNGKeyArray
) -> Block:
    """Make `count` blocks as one module, whose arrays have a new leading axis."""
    return eqx.filter_vmap(make)(jax.random.split(key, count))


def scan(
    apply: Callable[..., Carry],
    carry: Carry,
    blocks: Block,
    *each: Any,
    rematerialise: bool = False,
    keep_products: bool = False,
) -> Carry:
    """Run the blocks of a `stack` in turn, compiling the block only once.

    Args:
        apply: Gives the next carry as `apply(block, carry, *own)`.
        carry: The input of the first block.
        blocks: The stack.
        each: Further arguments with a leading axis of blocks; `own` is their slice.
        rematerialise: Whether the backward pass keeps only the carry between blocks.
        keep_products: Whether it then keeps the long products too. On a CPU the rest
            is quicker to repeat than to copy into a stack and out again.
    """
    arrays, rest = eqx.partition(blocks, eqx.is_array)

    def step(carry: Carry, sliced: tuple[Any, ...]) -> tuple[Carry, None]:
        block_arrays, *own = sliced
        block = eqx.combine(block_arrays, rest)
        return apply(block, carry, *own), None

    if rematerialise:
        policy = _is_long_product if keep_products else None
        step = jax.checkpoint(step, prevent_cse=False, policy=policy)
    carry, _ = jax.lax.scan(step, carry, (arrays, *each))
    return carry


def _is_long_product(primitive: Any, *operands: Any, **params: Any) -> bool:
    if primitive is not jax.lax.dot_general_p:
        return False
    (summed, _), _ = params["dimension_numbers"]
    return math.prod(operands[0].shape[axis] for axis in summed) >= _LONG_PRODUCT
