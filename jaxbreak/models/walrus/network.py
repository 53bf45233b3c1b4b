"""The network: normalised frames in, their normalised increments out."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import Boundary
from jaxbreak.models import layers
from jaxbreak.models.architecture import require_positive
from jaxbreak.models.walrus import files
from jaxbreak.models.walrus.axes import (
    STRIDES,
    Axes,
    Axis,
    Jitter,
    crop,
    pad,
    patch_for,
)
from jaxbreak.models.walrus.blocks import Block
from jaxbreak.models.walrus.stems import FLAG_ROWS, Decoder, Encoder

#: One kind for the whole domain, or for each axis one kind or a (low, high) pair.
Boundaries: TypeAlias = Boundary | Sequence[Boundary | tuple[Boundary, Boundary]]
_REMATERIALISED_WIDTH = 256


class Walrus(eqx.Module):
    """An encoder, `depth` blocks and a decoder.

    No weight depends on the grid or on the number of frames.

    The stems hold a table with a row for each of `fields`, of which a call uses any
    few. `patch` is the points per token along each axis; without it, each grid gets the
    patch that it would have had in pretraining.
    """

    encoder: Encoder
    blocks: Block
    decoder: Decoder
    fields: tuple[str, ...] = eqx.field(static=True)
    patch: tuple[int, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        fields: Sequence[str],
        *,
        width: int,
        depth: int,
        heads: int,
        mlp_width: int,
        stem_width: int,
        patch: int | Sequence[int] | None = None,
        key: PRNGKeyArray,
    ) -> None:
        require_positive(
            width=width,
            depth=depth,
            heads=heads,
            mlp_width=mlp_width,
            stem_width=stem_width,
        )
        if width % heads or width < 8 * heads:
            raise InputError(
                f"heads: should divide the width, {width}, into parts of 8 or more, "
                f"which {heads} do not"
            )
        if mlp_width % 2:
            raise InputError(
                "mlp_width: half of it gates the other half, so it should be even, "
                f"not {mlp_width}"
            )
        self.fields, self.patch = (
            tuple(fields),
            None if patch is None else _patches(patch),
        )
        encoder, blocks, decoder = jax.random.split(key, 3)
        self.encoder = Encoder(
            len(FLAG_ROWS) + len(fields), stem_width, width, key=encoder
        )
        self.blocks = layers.stack(
            lambda key: Block(width, mlp_width, heads, key=key), depth, blocks
        )
        self.decoder = Decoder(
            len(FLAG_ROWS) + len(fields), stem_width, width, key=decoder
        )

    @classmethod
    def from_pretrained(cls, checkpoint: str | os.PathLike[str]) -> "Walrus":
        """From a hub id such as "polymathic-ai/walrus", a folder, or a `.safetensors`
        or `.pt` file.
        """
        return files.load(cls, checkpoint)

    def save_pretrained(self, path: str | os.PathLike[str]) -> None:
        """Write safetensors under the published names, into a folder or to a
        `.safetensors` file.
        """
        files.save(self, path)

    def __call__(
        self,
        x: Float[ArrayLike, "frame field rows columns"],
        fields: Sequence[str | int],
        boundary: Boundaries = "periodic",
        *,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "frame field rows columns"]:
        """Output t is the increment from frame t to the next, given frames 0 to t.

        Without a key there is no jitter.

        `fields` are names, or rows of the table. The published weights expect each
        field over its RMS in the window, and a vector's zero z component as a field
        too; they give increments over their own RMS in the window.
        """
        x = jnp.asarray(x)
        if x.ndim != 4 or x.shape[1] != len(fields) or not x.size:
            raise InputError(
                f"x should have shape (frame, {len(fields)} fields, rows, columns), "
                f"not {x.shape}"
            )
        axes = self._axes(x.shape[2:], boundary, jittered=key is not None)
        return self._increments(
            x, self._rows(fields), axes, Jitter.draw(axes, self._size["depth"], key)
        )

    def _increments(
        self,
        x: Float[Array, "frame field rows columns"],
        rows: Int[np.ndarray, " field"],
        axes: Axes,
        jitter: Jitter,
        first: int = 0,
        drop_path: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Array:
        """Those of the frames from `first` on.

        With a key, drop path acts; its rate rises from 0 with depth.
        """
        depth, large = self._size["depth"], self._size["width"] >= _REMATERIALISED_WIDTH
        rates, keys = (
            np.linspace(0, drop_path, depth),
            None if key is None else jax.random.split(key, (depth, 2)),
        )
        z = self.encoder(pad(jnp.moveaxis(x, 1, -1), axes, jitter.points), rows, axes)
        z = layers.scan(
            Block.__call__,
            z,
            self.blocks,
            jitter.tokens,
            rates,
            keys,
            rematerialise=large,
        )
        return jnp.moveaxis(
            crop(self.decoder(z[first:], rows, axes), axes, jitter.points), -1, 1
        )

    @property
    def _size(self) -> dict[str, int]:
        depth, width, gated = self.blocks.space.mlp_output.weight.shape
        heads, stem_width = (
            self.blocks.time.attend.table.shape[-1],
            self.encoder.table.shape[0],
        )
        return {
            "width": width,
            "depth": depth,
            "heads": heads,
            "mlp_width": 2 * gated,
            "stem_width": stem_width,
        }

    def _rows(self, fields: Sequence[str | int]) -> Int[np.ndarray, " field"]:
        rows = {name: row for row, name in enumerate(self.fields, start=len(FLAG_ROWS))}
        for field in fields:
            if isinstance(field, str) and field not in rows:
                raise InputError(unknown("field", field, rows))
            if not isinstance(field, str) and field not in rows.values():
                raise InputError(
                    f"fields: the rows of fields are {len(FLAG_ROWS)} to "
                    f"{max(rows.values())}, not {field}"
                )
        return np.array(
            [rows[field] if isinstance(field, str) else field for field in fields], int
        )

    def _axes(
        self, grid: tuple[int, ...], boundary: Boundaries, jittered: bool
    ) -> Axes:
        kinds = [boundary] * 2 if isinstance(boundary, str) else boundary
        sides = [(kind, kind) if isinstance(kind, str) else kind for kind in kinds]
        if len(sides) != 2 or any(
            len(pair) != 2 or pair.count("periodic") == 1 for pair in sides
        ):
            raise InputError(
                "boundary: give one kind, or two axes that are periodic on both "
                f"sides or neither: {boundary}"
            )
        for side in (*sides[0], *sides[1]):
            if side not in get_args(Boundary):
                raise InputError(unknown("boundary", side, get_args(Boundary)))
        patches = self.patch or map(patch_for, grid)
        return tuple(
            Axis(n, patch, pair, jittered)
            for n, patch, pair in zip(grid, patches, sides, strict=True)
        )


def _patches(patch: Any) -> tuple[int, ...]:
    patches = tuple(patch) if isinstance(patch, list | tuple) else (patch, patch)
    if len(patches) != 2 or any(
        type(each) is not int or each not in STRIDES for each in patches
    ):
        raise InputError(
            f"patch: should be one of {', '.join(map(str, STRIDES))}, or one for each "
            f"axis, not {patch!r}"
        )
    return patches
