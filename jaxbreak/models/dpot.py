"""The denoising pre-training operator transformer (Hao et al., arXiv:2403.03542), in
2D.
"""

import math
from functools import partial
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout, Scale
from jaxbreak.models import layers
from jaxbreak.models.architecture import Architecture, require_2d, require_positive
from jaxbreak.models.layers import MLP, Norm, gelu
from jaxbreak.models.recipe import Recipe, by_benchmark

_NORM_GROUPS = 8


class DPOT(eqx.Module):
    """Each patch's history becomes one token, blocks mix the tokens in Fourier space,
    and a head makes a frame of them.

    The weights fit one grid and one length of history. The original's classifier of
    data sets is left out.
    """

    embed: "Embedding"
    blocks: "Block"
    head: "Head"

    def __init__(
        self,
        grid: tuple[int, ...],
        history: int,
        in_channels: int,
        channels: int,
        *,
        patch: int = 8,
        width: int = 512,
        depth: int = 4,
        mixer_blocks: int = 4,
        mlp_ratio: int = 1,
        head_width: int = 32,
        key: PRNGKeyArray,
    ) -> None:
        rows, columns = require_2d(grid)
        require_positive(patch=patch, width=width, depth=depth)
        require_positive(
            mixer_blocks=mixer_blocks, mlp_ratio=mlp_ratio, head_width=head_width
        )
        if rows % patch or columns % patch:
            fits = math.gcd(rows, columns, patch)
            raise InputError(
                f"patch: {patch} does not divide the grid of {rows} by {columns}; "
                f"{fits} does"
            )
        if width % (unit := math.lcm(_NORM_GROUPS, mixer_blocks)):
            raise InputError(
                f"width: {width} does not split into {_NORM_GROUPS} norm groups and "
                f"into {mixer_blocks} mixer_blocks; use a multiple of {unit}"
            )
        embed, blocks, head = jax.random.split(key, 3)
        self.embed = Embedding(
            (rows, columns),
            history,
            in_channels,
            channels * patch + 3,
            patch,
            width,
            embed,
        )
        self.blocks = layers.stack(
            partial(Block, width, mixer_blocks, mlp_ratio), depth, blocks
        )
        self.head = Head(width, head_width, channels, patch, head)

    def __call__(
        self, history: Float[Array, "frame in x y"]
    ) -> Float[Array, "channel x y"]:
        return self.head(layers.scan(Block.__call__, self.embed(history), self.blocks))


class Embedding(eqx.Module):
    """z = MLP(patches of the fields, x, y and t) + position, then the temporal
    aggregation h = Σₜ (zₜ cos γt) Wₜ.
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
        mlp, position, weight = jax.random.split(key, 3)
        self.mlp = MLP((fields + 3) * patch**2, hidden, width, key=mlp)
        self.position = 0.02 * jax.random.normal(
            position, (grid[0] // patch, grid[1] // patch, width)
        )
        self.gamma = 2 ** jnp.linspace(-10, 10, width)
        self.weight = jax.random.normal(weight, (history, width, width)) / (
            history * math.sqrt(width)
        )
        self.patch = patch

    def __call__(
        self, history: Float[Array, "frame in x y"]
    ) -> Float[Array, "row column width"]:
        frames = jnp.moveaxis(history, 1, -1)
        t, x, y = jnp.meshgrid(
            *(np.linspace(0, 1, n, dtype=np.float32) for n in frames.shape[:-1]),
            indexing="ij",
        )
        patches = layers.to_patches(
            jnp.concatenate([frames, jnp.stack([x, y, t], -1)], -1), self.patch
        )
        hidden = gelu(self.mlp.expand(patches))

        # The rest is linear and `hidden` is narrow, so the matrices are multiplied
        # together before they meet it.
        widen, waves = self.mlp.contract, jnp.cos(t[:, 0, :1] * self.gamma)
        folded = (widen.weight.T * waves[:, None]) @ self.weight
        summed = sum(
            wave[:, None] * weight
            for wave, weight in zip(waves, self.weight, strict=True)
        )
        return (
            jnp.einsum("trch,tho->rco", hidden, folded)
            + (self.position + cast(Array, widen.bias)) @ summed
        )


class Block(eqx.Module):
    """h + MLP(norm(n + mixer(n))), where n = norm(h). The inner skip adds n, not h."""

    mixer_norm: Norm
    mixer: tuple["ComplexLinear", "ComplexLinear"]
    mlp_norm: Norm
    mlp: MLP

    def __init__(
        self, width: int, mixer_blocks: int, mlp_ratio: int, key: PRNGKeyArray
    ) -> None:
        first, second, mlp = jax.random.split(key, 3)
        self.mixer_norm, self.mlp_norm = (
            Norm(width, _NORM_GROUPS),
            Norm(width, _NORM_GROUPS),
        )
        self.mixer = (
            ComplexLinear(width, mixer_blocks, first),
            ComplexLinear(width, mixer_blocks, second),
        )
        self.mlp = MLP(width, mlp_ratio * width, width, key=mlp)

    def __call__(
        self, h: Float[Array, "row column width"]
    ) -> Float[Array, "row column width"]:
        return h + self.mlp(self.mlp_norm(self.mix(self.mixer_norm(h))))

    def mix(
        self, n: Float[Array, "row column width"]
    ) -> Float[Array, "row column width"]:
        """n plus its Fourier mixing: one complex MLP, which acts on every mode
        alike.
        """
        (first, second), (rows, columns, _) = self.mixer, n.shape
        z = jnp.fft.rfft2(n, axes=(0, 1), norm="ortho").reshape(
            rows, columns // 2 + 1, len(first.weight), -1
        )
        real, imaginary = jnp.split(
            second(gelu(first(jnp.concatenate([z.real, z.imag], -1)))), 2, -1
        )
        z = jnp.fft.ifft(
            jax.lax.complex(real, imaginary).reshape(*z.shape[:2], -1),
            axis=0,
            norm="ortho",
        )
        return n + layers.irfft(z, columns, axis=1, norm="ortho")


class ComplexLinear(eqx.Module):
    """A block-diagonal complex layer in real arithmetic.

    A block's features are its real, then its imaginary parts.
    """

    weight: Float[Array, "block 2 size size"]
    bias: Float[Array, "block 2*size"]

    def __init__(self, width: int, blocks: int, key: PRNGKeyArray) -> None:
        size, (weight, bias) = width // blocks, jax.random.split(key)
        self.weight = jax.random.uniform(weight, (blocks, 2, size, size)) / size**2
        self.bias = jax.random.uniform(bias, (blocks, 2 * size)) / size**2

    def __call__(
        self, z: Float[Array, "*mode block 2*size"]
    ) -> Float[Array, "*mode block 2*size"]:
        real, imaginary = self.weight[:, 0], self.weight[:, 1]
        return (
            jnp.einsum(
                "...bi,bio->...bo",
                z,
                jnp.block([[real, imaginary], [-imaginary, real]]),
            )
            + self.bias
        )


class Head(eqx.Module):
    """A transposed convolution from each token to the points of its patch, then an MLP
    at every point.
    """

    spread: Float[Array, "width point*head_width"]
    bias: Float[Array, " head_width"]  # shared by the points of a patch
    mlp: MLP
    patch: int = eqx.field(static=True)

    def __init__(
        self, width: int, head_width: int, channels: int, patch: int, key: PRNGKeyArray
    ) -> None:
        spread, bias, mlp = jax.random.split(key, 3)
        # PyTorch scales a transposed convolution by its outputs.
        fan = patch**2 * head_width
        self.spread = layers.uniform(spread, (width, fan), fan)
        self.bias = layers.uniform(bias, (head_width,), fan)
        self.mlp = MLP(head_width, head_width, channels, key=mlp)
        self.patch = patch

    def __call__(
        self, h: Float[Array, "row column width"]
    ) -> Float[Array, "channel x y"]:
        # Points are put in their places last, when they have the fewest features.
        points = self.mlp(
            gelu((h @ self.spread).reshape(*h.shape[:2], self.patch**2, -1) + self.bias)
        )
        return jnp.moveaxis(
            layers.from_patches(points.mT.reshape(*h.shape[:2], -1), self.patch), -1, 0
        )


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """The size and recipe at each scale.

    `paper` is Appendix B, and the authors' code where that is silent.
    """
    if scale == "paper":
        size = {
            "patch": 8,
            "width": 512,
            "depth": 4,
            "mixer_blocks": 4,
            "mlp_ratio": 1,
            "head_width": 32,
        }
        recipe = Recipe.appendix_b(layout, batch_size=64).replace(
            history=by_benchmark(layout, 5, 10, 10, 5),
            predicts="frame",
            normalise=False,
            loss="channel_l2",
            warm_up=0.08,
            beta_2=0.9,
            clip_norm=None,
        )
        # The authors add the decay to the gradient of a loss that is summed over the
        # batch; ours is a mean.
        return size, recipe.replace(l2_penalty=1e-4 / recipe.batch_size)
    width, depth, head_width = (64, 2, 16) if scale == "small" else (16, 1, 8)
    size = {
        "patch": 4,
        "width": width,
        "depth": depth,
        "mixer_blocks": 4,
        "mlp_ratio": 1,
        "head_width": head_width,
    }
    return size, Recipe.for_layout(layout).replace(history=2)


ARCHITECTURE = Architecture(DPOT, preset)
