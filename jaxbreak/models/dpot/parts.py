"""DPOT's layers: from patches to tokens, Fourier mixing, and back to points."""

import math
from typing import TypeAlias, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.models import layers
from jaxbreak.models.layers import MLP, Norm, gelu

Tokens: TypeAlias = Float[Array, "row column width"]

NORM_GROUPS = 8


class Embedding(eqx.Module):
    """Makes one token of each patch's history.

    First z = MLP(patches of the fields, x, y and t) + position, and then comes the
    temporal aggregation h = Σₜ (zₜ cos γt) Wₜ.
    """

    mlp: MLP
    position: Float[Array, "row column width"]
    gamma: Float[Array, " width"]
    weight: Float[Array, "frame in out"]
    patch: int = eqx.field(static=True)

    def __init__(
        self,
        grid: tuple[int, int],
        history: int,
        fields: int,
        hidden: int,
        patch: int,
        width: int,
        key: PRNGKeyArray,
    ) -> None:
        mlp_key, position_key, weight_key = jax.random.split(key, 3)
        tokens_shape = (grid[0] // patch, grid[1] // patch, width)
        weight = jax.random.normal(weight_key, (history, width, width))
        self.mlp = MLP((fields + 3) * patch**2, hidden, width, key=mlp_key)
        self.position = 0.02 * jax.random.normal(position_key, tokens_shape)
        self.gamma = 2 ** jnp.linspace(-10, 10, width)
        self.weight = weight / (history * math.sqrt(width))
        self.patch = patch

    def __call__(self, history: Float[Array, "frame in x y"]) -> Tokens:
        frames = jnp.moveaxis(history, 1, -1)
        axes = [np.linspace(0, 1, n, dtype=np.float32) for n in frames.shape[:-1]]
        t, x, y = jnp.meshgrid(*axes, indexing="ij")
        coordinates = jnp.stack([x, y, t], axis=-1)
        features = jnp.concatenate([frames, coordinates], axis=-1)
        patches = layers.to_patches(features, self.patch)
        hidden = gelu(self.mlp.expand(patches))

        # The rest is linear and `hidden` is narrow, so it is cheaper to multiply the
        # matrices together before applying them.
        widen = self.mlp.contract
        waves = jnp.cos(t[:, 0, :1] * self.gamma)
        folded = (widen.weight.T * waves[:, None]) @ self.weight
        aggregation = sum(
            wave[:, None] * weight
            for wave, weight in zip(waves, jnp.unstack(self.weight), strict=True)
        )
        offset = (self.position + cast(Array, widen.bias)) @ aggregation
        return jnp.einsum("trch,tho->rco", hidden, folded) + offset


class Block(eqx.Module):
    """Computes h + MLP(norm(n + mixer(n))), where n = norm(h).

    The inner skip adds n, not h.
    """

    mixer_norm: Norm
    mixer: tuple["ComplexLinear", "ComplexLinear"]
    mlp_norm: Norm
    mlp: MLP

    def __init__(
        self, width: int, mixer_blocks: int, mlp_ratio: int, key: PRNGKeyArray
    ) -> None:
        first_key, second_key, mlp_key = jax.random.split(key, 3)
        self.mixer_norm = Norm(width, NORM_GROUPS)
        self.mixer = (
            ComplexLinear(width, mixer_blocks, first_key),
            ComplexLinear(width, mixer_blocks, second_key),
        )
        self.mlp_norm = Norm(width, NORM_GROUPS)
        self.mlp = MLP(width, mlp_ratio * width, width, key=mlp_key)

    def __call__(self, h: Tokens) -> Tokens:
        mixed = self.mix(self.mixer_norm(h))
        return h + self.mlp(self.mlp_norm(mixed))

    def mix(self, n: Tokens) -> Tokens:
        """Add to n its Fourier mixing: one complex MLP, alike for every mode."""
        first, second = self.mixer
        rows, columns, _ = n.shape
        modes = (rows, columns // 2 + 1)
        blocks = len(first.weight)

        spectrum = jnp.fft.rfft2(n, axes=(0, 1), norm="ortho")
        spectrum = spectrum.reshape(*modes, blocks, -1)
        parts = jnp.concatenate([spectrum.real, spectrum.imag], axis=-1)
        parts = second(gelu(first(parts)))
        real, imaginary = jnp.split(parts, 2, axis=-1)
        spectrum = jax.lax.complex(real, imaginary).reshape(*modes, -1)

        row_spectra = jnp.fft.ifft(spectrum, axis=0, norm="ortho")
        return n + layers.irfft(row_spectra, columns, axis=1, norm="ortho")


class ComplexLinear(eqx.Module):
    """A block-diagonal complex layer in real arithmetic.

    A block's features are its real, then its imaginary parts.
    """

    weight: Float[Array, "block 2 size size"]
    bias: Float[Array, "block 2*size"]

    def __init__(self, width: int, blocks: int, key: PRNGKeyArray) -> None:
        weight_key, bias_key = jax.random.split(key)
        size = width // blocks
        self.weight = jax.random.uniform(weight_key, (blocks, 2, size, size)) / size**2
        self.bias = jax.random.uniform(bias_key, (blocks, 2 * size)) / size**2

    def __call__(
        self, z: Float[Array, "*mode block 2*size"]
    ) -> Float[Array, "*mode block 2*size"]:
        real = self.weight[:, 0]
        imaginary = self.weight[:, 1]
        matrix = jnp.block([[real, imaginary], [-imaginary, real]])
        return jnp.einsum("...bi,bio->...bo", z, matrix) + self.bias


class Head(eqx.Module):
    """Makes a frame of the tokens.

    A transposed convolution goes from each token to the points of its patch, and then
    an MLP acts at every point.
    """

    spread: Float[Array, "width point*head_width"]
    bias: Float[Array, " head_width"]  # shared by the points of a patch
    mlp: MLP
    patch: int = eqx.field(static=True)

    def __init__(
        self, width: int, head_width: int, channels: int, patch: int, key: PRNGKeyArray
    ) -> None:
        spread_key, bias_key, mlp_key = jax.random.split(key, 3)
        # PyTorch scales a transposed convolution by its outputs.
        fan_out = patch**2 * head_width
        self.spread = layers.uniform(spread_key, (width, fan_out), fan_out)
        self.bias = layers.uniform(bias_key, (head_width,), fan_out)
        self.mlp = MLP(head_width, head_width, channels, key=mlp_key)
        self.patch = patch

    def __call__(self, h: Tokens) -> Float[Array, "channel x y"]:
        rows, columns, _ = h.shape
        points = (h @ self.spread).reshape(rows, columns, self.patch**2, -1)
        points = self.mlp(gelu(points + self.bias))

        # Points are put in their places last, when they have the fewest features.
        patches = points.mT.reshape(rows, columns, -1)
        frame = layers.from_patches(patches, self.patch)
        return jnp.moveaxis(frame, -1, 0)
