"""The scalable operator transformer (scOT), and the resampling of its inputs."""

import os
from collections.abc import Callable
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray, Scalar, ScalarLike

from jaxbreak.core.errors import InputError
from jaxbreak.models.layers import scan, stack
from jaxbreak.models.poseidon import checkpoint
from jaxbreak.models.poseidon.config import Config
from jaxbreak.models.poseidon.parts import ConvNeXt, Embedding, Merge, Recovery, Unmerge
from jaxbreak.models.poseidon.swin import Block

_LARGE_WIDTH = 96  # Poseidon-B's, whose training is short of memory


class Poseidon(eqx.Module):
    """A U-Net of Swin-V2 blocks that maps 2D fields to their values a lead time later.

    Choose it to start from weights that were pretrained on fluid flows, which
    `from_pretrained` loads. The constructor gives random weights.

    It does not normalise its input. The published weights take density, horizontal
    velocity, vertical velocity and pressure, less (0.8, 0, 0, 0) and divided by
    (0.31, 0.391, 0.356, 0.185). Their unit of time is 20 frames of the data that they
    were trained on.

    Args:
        config: The sizes, the channels, and the resolution at which the network works.
        key: Draws the initial weights.
    """

    embedding: Embedding
    # Each list runs from the finest level to the coarsest, and a level's blocks are
    # stacked.
    encoder: list[Block]
    merges: list[Merge]
    skips: list[ConvNeXt | None]
    decoder: list[Block]
    unmerges: list[Unmerge]
    recovery: Recovery
    config: Config = eqx.field(static=True)

    def __init__(self, config: Config, *, key: PRNGKeyArray) -> None:
        keys = iter(jax.random.split(key, 5 * len(config.depths)))

        def blocks(width: int, heads: int, depth: int) -> Block:
            def make(key: PRNGKeyArray) -> Block:
                return Block(width, heads, config.window, config.mlp_ratio, key=key)

            return stack(make, depth, next(keys))

        def skip(width: int, depth: int) -> ConvNeXt | None:
            if depth == 0:
                return None
            return stack(lambda key: ConvNeXt(width, key=key), depth, next(keys))

        widths = config.widths
        self.embedding = Embedding(
            config.in_channels, config.width, config.patch, key=next(keys)
        )
        self.encoder = list(map(blocks, widths, config.heads, config.depths))
        self.merges = [Merge(width, key=next(keys)) for width in widths[:-1]]
        self.skips = list(map(skip, widths, config.skips))
        self.decoder = list(map(blocks, widths, config.heads, config.depths))
        self.unmerges = [Unmerge(width, key=next(keys)) for width in widths[:-1]]
        self.recovery = Recovery(
            config.width, config.out_channels, config.patch, key=next(keys)
        )
        self.config = config

    @classmethod
    def from_pretrained(cls, hub_id_or_folder: str | os.PathLike[str]) -> "Poseidon":
        """Load a network that is saved in the published format.

        Args:
            hub_id_or_folder: `camlab-ethz/Poseidon-T`, `-B` or `-L`, or a folder with
                `config.json` and `model.safetensors`.
        """
        config = checkpoint.read_config(hub_id_or_folder)
        skeleton = eqx.filter_eval_shape(cls, config, key=jax.random.key(0))
        return checkpoint.load(hub_id_or_folder, skeleton, config)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Save the network in the published format, which `from_pretrained` reads.

        Args:
            folder: Where to write `config.json` and `model.safetensors`.
        """
        checkpoint.save(Path(folder).expanduser(), self, self.config)

    def __call__(
        self, x: Float[ArrayLike, "..."], time: ScalarLike | None = None
    ) -> Float[Array, "out rows columns"]:
        """Predict one sample's fields a lead time later, on the sample's own grid.

        Args:
            x: `[channel, rows, columns]`, or a history `[frame, channel, rows,
                columns]`, which is read as more channels.
            time: The lead time. By default it is the one that jaxbreak trained the
                network with, or else 1.
        """
        x = jnp.asarray(x, jnp.float32)
        channels = self.config.in_channels
        if x.ndim not in (3, 4) or np.prod(x.shape[:-2]) != channels:
            raise InputError(
                f"x should be one sample, ({channels}, rows, columns), not {x.shape}; "
                "vmap over a batch"
            )
        time = jnp.asarray(self.config.time if time is None else time, jnp.float32)
        if time.ndim:
            raise InputError(
                f"time should be one number, not of shape {time.shape}; vmap over "
                "several"
            )
        return self._forward(x.reshape(channels, *x.shape[-2:]), time)

    @eqx.filter_jit  # or each call from outside jit would compile every scan again
    def _forward(
        self, x: Float[Array, "in rows columns"], time: Scalar
    ) -> Float[Array, "out rows columns"]:
        resolution = self.config.resolution
        u = resample(x, (resolution, resolution))
        tokens = self.embedding(u, time)
        encoded = self._encode(tokens, time)
        y = self.recovery(self._decode(encoded, time))
        if self.config.residual:
            y = y + u[: len(y)]
        return resample(y, x.shape[1:])

    def _encode(self, x: Float[Array, "n n width"], time: Scalar) -> list[Array]:
        encoded = []
        for level, blocks in enumerate(self.encoder):
            encoded.append(self._run(blocks, x, self._shifts(level), time=time))
            if level < len(self.merges):
                x = self.merges[level](encoded[level] + x, time)
        return encoded

    def _decode(self, encoded: list[Array], time: Scalar) -> Float[Array, "n n width"]:
        skips = [
            tokens if blocks is None else self._run(blocks, tokens, time=time)
            for blocks, tokens in zip(self.skips, encoded, strict=True)
        ]
        x = skips[-1]
        for level in reversed(range(len(skips))):
            if level < len(self.unmerges):
                x = self.unmerges[level](x, time) + skips[level]
            shifts = self._shifts(level)[::-1]
            x = self._run(self.decoder[level], x, shifts, time=time)
        return x

    def _shifts(self, level: int) -> np.ndarray:
        """Every other block of a level shifts its windows by half a side."""
        is_shifted = np.arange(self.config.depths[level], dtype=np.int32) % 2
        return is_shifted * (self.config.window // 2)

    def _run(
        self, blocks: Block | ConvNeXt, x: Array, *each: np.ndarray, time: Scalar
    ) -> Array:
        def apply(block: Callable[..., Array], *inputs: Array) -> Array:
            return block(*inputs, time)

        is_large = self.config.width >= _LARGE_WIDTH
        return scan(
            apply, x, blocks, *each, rematerialise=True, keep_products=not is_large
        )


def resample(
    u: Float[Array, "channel rows columns"], grid: tuple[int, ...]
) -> Float[Array, "channel *grid"]:
    """Move fields to another grid, by Fourier interpolation.

    As in the authors' code, going to a finer grid and back halves the Nyquist modes.
    """
    if u.shape[1:] == grid:
        return u
    rows, columns = map(_interpolation, u.shape[1:], grid)
    by_real = jnp.einsum("cpq,ip,jq->cij", u, rows.real, columns.real)
    by_imaginary = jnp.einsum("cpq,ip,jq->cij", u, rows.imag, columns.imag)
    return by_real - by_imaginary


def _interpolation(old: int, new: int) -> Complex[np.ndarray, "new old"]:
    modes = min(old, new)
    ik = 2j * np.pi * (np.arange(modes) - modes // 2)
    analysis = np.exp(-np.outer(ik, np.arange(old) / old))
    synthesis = np.exp(np.outer(np.arange(new) / new, ik))
    return (synthesis @ analysis / old).astype(np.complex64)
