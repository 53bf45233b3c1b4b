"""The scalable operator transformer (scOT): a U-Net of Swin-V2 blocks, conditioned on
the lead time.
"""

import os
from functools import partial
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

_REMATERIALISED_WIDTH = 96  # Poseidon-B's


class Poseidon(eqx.Module):
    """Maps fields to their values a lead time later. It does not normalise them.

    The published weights take density, horizontal velocity, vertical velocity and
    pressure, less (0.8, 0, 0, 0) and divided by (0.31, 0.391, 0.356, 0.185). Their unit
    of time is 20 frames of the data that they were trained on.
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
        c, keys = config, iter(jax.random.split(key, 5 * len(config.depths)))

        def blocks(width: int, heads: int, depth: int) -> Block:
            return stack(
                lambda key: Block(width, heads, c.window, c.mlp_ratio, key=key),
                depth,
                next(keys),
            )

        def skip(width: int, depth: int) -> ConvNeXt | None:
            return (
                stack(lambda key: ConvNeXt(width, key=key), depth, next(keys))
                if depth
                else None
            )

        self.embedding = Embedding(c.in_channels, c.width, c.patch, key=next(keys))
        self.encoder = list(map(blocks, c.widths, c.heads, c.depths))
        self.merges = [Merge(width, key=next(keys)) for width in c.widths[:-1]]
        self.skips = list(map(skip, c.widths, c.skips))
        self.decoder = list(map(blocks, c.widths, c.heads, c.depths))
        self.unmerges = [Unmerge(width, key=next(keys)) for width in c.widths[:-1]]
        self.recovery = Recovery(c.width, c.out_channels, c.patch, key=next(keys))
        self.config = config

    @classmethod
    def from_pretrained(cls, hub_id_or_folder: str | os.PathLike[str]) -> "Poseidon":
        """Load `camlab-ethz/Poseidon-T`, `-B` or `-L`, or a folder with `config.json`
        and `model.safetensors`.
        """
        skeleton = eqx.filter_eval_shape(
            cls, checkpoint.read_config(hub_id_or_folder), key=jax.random.key(0)
        )
        return checkpoint.load(hub_id_or_folder, skeleton)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write `config.json` and `model.safetensors`, in the published format."""
        checkpoint.save(Path(folder).expanduser(), self)

    def __call__(
        self, x: Float[ArrayLike, "..."], time: ScalarLike | None = None
    ) -> Float[Array, "out rows columns"]:
        """`x` is `[channel, rows, columns]`, or a history `[frame, channel, rows,
        columns]`, read as more channels.

        By default `time` is the one that jaxbreak trained the network with, or else 1.
        """
        x, channels = jnp.asarray(x, jnp.float32), self.config.in_channels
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
        u = resample(x, (self.config.resolution,) * 2)
        y = self.recovery(
            self._decode(self._encode(self.embedding(u, time), time), time)
        )
        return resample(y + u[: len(y)] if self.config.residual else y, x.shape[1:])

    def _encode(self, x: Float[Array, "n n width"], time: Scalar) -> list[Array]:
        encoded = []
        for level, blocks in enumerate(self.encoder):
            encoded.append(self._run(blocks, x, self._shifts(level), time=time))
            if level < len(self.merges):
                x = self.merges[level](encoded[level] + x, time)
        return encoded

    def _decode(self, encoded: list[Array], time: Scalar) -> Float[Array, "n n width"]:
        skips = [
            e if s is None else self._run(s, e, time=time)
            for s, e in zip(self.skips, encoded, strict=True)
        ]
        x = skips[-1]
        for level in reversed(range(len(skips))):
            if level < len(self.unmerges):
                x = self.unmerges[level](x, time) + skips[level]
            x = self._run(self.decoder[level], x, self._shifts(level)[::-1], time=time)
        return x

    def _shifts(self, level: int) -> np.ndarray:
        return (
            np.arange(self.config.depths[level], dtype=np.int32)
            % 2
            * (self.config.window // 2)
        )

    def _run(
        self, blocks: Block | ConvNeXt, x: Array, *each: np.ndarray, time: Scalar
    ) -> Array:
        large = self.config.width >= _REMATERIALISED_WIDTH
        return scan(
            lambda block, *inputs: block(*inputs, time),
            x,
            blocks,
            *each,
            rematerialise=large,
        )


def resample(
    u: Float[Array, "channel rows columns"], grid: tuple[int, ...]
) -> Float[Array, "channel *grid"]:
    """Fourier interpolation.

    As in the authors' code, going to a finer grid and back halves the Nyquist modes.
    """
    if u.shape[1:] == grid:
        return u
    rows, columns = map(_interpolation, u.shape[1:], grid)
    apply = partial(jnp.einsum, "cpq,ip,jq->cij", u)
    return apply(rows.real, columns.real) - apply(rows.imag, columns.imag)


def _interpolation(old: int, new: int) -> Complex[np.ndarray, "new old"]:
    kept = min(old, new)
    k = 2j * np.pi * (np.arange(kept) - kept // 2)
    matrix = (
        np.exp(np.outer(np.arange(new) / new, k))
        @ np.exp(-np.outer(k, np.arange(old) / old))
        / old
    )
    return matrix.astype(np.complex64)
