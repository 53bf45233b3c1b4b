"""The network: normalised frames in, their normalised increments out."""

import os
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbreak.core.errors import InputError, unknown
from jaxbreak.models import layers
from jaxbreak.models.architecture import require_positive
from jaxbreak.models.walrus import files
from jaxbreak.models.walrus.axes import (
    Axes,
    Axis,
    Boundaries,
    Jitter,
    crop,
    pad,
    patch_for,
    patch_per_axis,
    sides_per_axis,
)
from jaxbreak.models.walrus.blocks import Block
from jaxbreak.models.walrus.stems import FLAG_ROWS, Decoder, Encoder

_REMATERIALISED_WIDTH = 256


class Walrus(eqx.Module):
    """A space-time transformer that predicts how 2D fields change from frame to frame.

    Choose it to start from weights that were pretrained on many kinds of continuum
    dynamics, which `from_pretrained` loads. The constructor gives random weights. It
    has an encoder, `depth` blocks and a decoder, and no weight depends on the grid or
    on the number of frames.

    Args:
        fields: The names of the rows of the stems' table. A call uses any few of them.
        width: The features of a token.
        depth: The number of blocks.
        heads: The attention heads, which divide `width` into parts of 8 or more.
        mlp_width: The hidden width of a block's MLP, of which half gates the rest.
        stem_width: The features between the two convolutions of each stem.
        patch: The points per token, for both axes or for each. Without it, each grid
            gets the patch that it would have had in pretraining.
        key: Draws the initial weights.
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
        self.fields = tuple(fields)
        self.patch = None if patch is None else patch_per_axis(patch)

        encoder_key, blocks_key, decoder_key = jax.random.split(key, 3)
        rows = len(FLAG_ROWS) + len(fields)
        self.encoder = Encoder(rows, stem_width, width, key=encoder_key)
        self.blocks = layers.stack(
            lambda key: Block(width, mlp_width, heads, key=key), depth, blocks_key
        )
        self.decoder = Decoder(rows, stem_width, width, key=decoder_key)

    @classmethod
    def from_pretrained(cls, checkpoint: str | os.PathLike[str]) -> "Walrus":
        """Load a network that is saved under the published names.

        Args:
            checkpoint: A hub id such as "polymathic-ai/walrus", a folder, or a
                `.safetensors` or `.pt` file.
        """
        return files.load(cls, checkpoint)

    def save_pretrained(self, path: str | os.PathLike[str]) -> None:
        """Write safetensors under the published names, which `from_pretrained` reads.

        Args:
            path: A folder, or a `.safetensors` file.
        """
        files.save(path, self, fields=self.fields, patch=self.patch)

    def __call__(
        self,
        x: Float[ArrayLike, "frame field rows columns"],
        fields: Sequence[str | int],
        boundary: Boundaries = "periodic",
        *,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "frame field rows columns"]:
        """Predict, for every t, the increment from frame t given frames 0 to t.

        The published weights expect each field over its RMS in the window, and a
        vector's zero z component as a field too; they give increments over their own
        RMS in the window.

        Args:
            x: One sample's frames, of which the oldest comes first.
            fields: What each field of `x` is: a name, or a row of the table.
            boundary: "periodic", "wall" or "open". Give one kind for the whole domain,
                or for each axis one kind or a (low, high) pair.
            key: Draws the jitter. Without a key there is none.
        """
        x = jnp.asarray(x)
        if x.ndim != 4 or x.shape[1] != len(fields) or not x.size:
            raise InputError(
                f"x should have shape (frame, {len(fields)} fields, rows, columns), "
                f"not {x.shape}"
            )
        axes = self._axes(x.shape[2:], boundary, jittered=key is not None)
        rows = self._rows(fields)
        jitter = Jitter.draw(axes, self._size["depth"], key)
        return self._increments(x, rows, axes, jitter)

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
        """Return the increments of the frames from `first` on.

        With a key, drop path acts; its rate rises from 0 with depth.
        """
        depth = self._size["depth"]
        drop_rates = np.linspace(0, drop_path, depth)
        keys = None if key is None else jax.random.split(key, (depth, 2))

        padded = pad(jnp.moveaxis(x, 1, -1), axes, jitter.points)
        tokens = self.encoder(padded, rows, axes)
        tokens = layers.scan(
            Block.__call__,
            tokens,
            self.blocks,
            jitter.tokens,
            drop_rates,
            keys,
            rematerialise=self._size["width"] >= _REMATERIALISED_WIDTH,
        )
        decoded = self.decoder(tokens[first:], rows, axes)
        return jnp.moveaxis(crop(decoded, axes, jitter.points), -1, 1)

    @property
    def _size(self) -> dict[str, int]:
        """The constructor's sizes, read from the shapes of the weights."""
        depth, width, gated_width = self.blocks.space.mlp_output.weight.shape
        return {
            "width": width,
            "depth": depth,
            "heads": self.blocks.time.attend.table.shape[-1],
            "mlp_width": 2 * gated_width,
            "stem_width": self.encoder.table.shape[0],
        }

    def _rows(self, fields: Sequence[str | int]) -> Int[np.ndarray, " field"]:
        """Find each field's row in the table."""
        first = len(FLAG_ROWS)
        table = {name: row for row, name in enumerate(self.fields, start=first)}
        rows = []
        for field in fields:
            if isinstance(field, str):
                if field not in table:
                    raise InputError(unknown("field", field, table))
                rows.append(table[field])
            elif field in table.values():
                rows.append(field)
            else:
                last = max(table.values())
                raise InputError(
                    f"fields: the rows of fields are {first} to {last}, not {field}"
                )
        return np.array(rows, int)

    def _axes(
        self, grid: tuple[int, ...], boundary: Boundaries, jittered: bool
    ) -> Axes:
        sides = sides_per_axis(boundary)
        patches = self.patch or [patch_for(points) for points in grid]
        return tuple(
            Axis(points, patch, pair, jittered)
            for points, patch, pair in zip(grid, patches, sides, strict=True)
        )
