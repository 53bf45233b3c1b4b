"""EddyFormer's two streams.

The coarse one (LES) has attention, and the fine one (SGS) has convolutions alone.
"""

import math
from dataclasses import dataclass
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.models import layers
from jaxbreak.models.architecture import require_positive
from jaxbreak.models.eddyformer import elements
from jaxbreak.models.eddyformer.elements import Sampling
from jaxbreak.models.eddyformer.mixing import (
    TINY,
    Attention,
    Field,
    Local,
    feed_forward,
    linear,
)
from jaxbreak.models.layers import MLP, Linear

# With more hidden SGS values in a sample, the backward pass recomputes each block.
_REMATERIALISED_VALUES = 2**24


@dataclass(frozen=True)
class Size:
    """The sizes of an EddyFormer, which `presets.build` describes one by one.

    Nodes are counted along one axis of an element, and a kernel's modes per element.
    """

    width: int
    hidden: int  # the width inside each feed-forward network
    depth: int
    heads: int
    head_width: int  # for each axis
    mesh: tuple[int, int]
    sgs_nodes: int
    les_nodes: int
    sgs_modes: int
    les_modes: int
    window: int

    def __post_init__(self) -> None:
        require_positive(
            width=self.width,
            hidden=self.hidden,
            depth=self.depth,
            heads=self.heads,
            head_width=self.head_width,
            sgs_modes=self.sgs_modes,
            les_modes=self.les_modes,
        )
        if self.head_width % 2:
            raise InputError(
                "head_width: its features turn in pairs, so it should be even, not "
                f"{self.head_width}"
            )
        for name, count in {"elements": min(self.mesh), "window": self.window}.items():
            if count < 2:
                raise InputError(
                    f"{name}: should be at least 2, not {count}, for attention to "
                    "reach a neighbour"
                )
        if not 3 <= self.les_nodes <= self.sgs_nodes:
            raise InputError(
                f"les_nodes: should be from 3 to sgs_nodes, {self.sgs_nodes}, not "
                f"{self.les_nodes}"
            )


class Block(eqx.Module):
    """Both streams advance, and the coarse one feeds the fine one.

    Nothing flows back.
    """

    attention: Attention
    les: Local
    gate: Float[Array, " width"]
    sgs: Local

    def __init__(self, size: Size, key: PRNGKeyArray) -> None:
        attention_key, les_key, sgs_key = jax.random.split(key, 3)
        self.attention = Attention(
            size.width,
            size.heads,
            size.head_width,
            size.les_nodes,
            size.les_modes,
            size.window,
            key=attention_key,
        )
        self.les = Local(size.width, size.hidden, size.les_modes, key=les_key)
        self.gate = jnp.full(size.width, TINY, jnp.float32)
        self.sgs = Local(size.width, size.hidden, size.sgs_modes, key=sgs_key)

    def __call__(self, streams: tuple[Field, Field]) -> tuple[Field, Field]:
        les, sgs = streams
        les = self.les(les + self.attention(les))
        sgs = self.sgs(_feed(self.gate * les, sgs))
        return les, sgs


class EddyFormer(eqx.Module):
    """A transformer on spectral elements, with streams for large and small scales.

    A field goes from the grid to the fine nodes, through the blocks, and back from the
    sum of both streams' heads. The weights fit any grid.

    Args:
        in_features: The input values at each point; for a history, frames × channels.
        out_features: The output values at each point.
        size: The mesh of elements, and the sizes of the layers.
        sampling: How the grid's points cover the domain.
        key: Draws the initial weights.
    """

    lift: Linear
    stem: Local
    blocks: Block
    les_head: MLP
    sgs_head: MLP
    gate: Float[Array, " out"]
    size: Size = eqx.field(static=True)
    sampling: Sampling = eqx.field(static=True)

    def __init__(
        self,
        in_features: int,
        out_features: int,
        size: Size,
        sampling: Sampling,
        *,
        key: PRNGKeyArray,
    ) -> None:
        lift_key, stem_key, blocks_key, les_key, sgs_key = jax.random.split(key, 5)
        self.lift = linear(in_features + 2, size.width, key=lift_key)
        self.stem = Local(size.width, size.hidden, size.sgs_modes, key=stem_key)
        self.blocks = layers.stack(partial(Block, size), size.depth, blocks_key)
        self.les_head = feed_forward(size.width, size.hidden, out_features, key=les_key)
        self.sgs_head = feed_forward(size.width, size.hidden, out_features, key=sgs_key)
        self.gate = jnp.full(out_features, TINY, jnp.float32)
        self.size = size
        self.sampling = sampling

    def __call__(
        self, x: Float[Array, "... rows columns"]
    ) -> Float[Array, "out rows columns"]:
        """Map one sample to `[out, *grid]`.

        Args:
            x: `[feature, *grid]`, or a history `[frame, channel, *grid]` whose oldest
                frame comes first.
        """
        grid = x.shape[-2:]
        les, sgs = self.embed(self.to_nodes(x.reshape(-1, *grid)))

        hidden_values = math.prod(sgs.shape[:-1]) * self.size.hidden * self.size.depth
        is_large = hidden_values > _REMATERIALISED_VALUES
        les, sgs = layers.scan(
            Block.__call__, (les, sgs), self.blocks, rematerialise=is_large
        )

        output = _feed(self.les_head(les), self.gate * self.sgs_head(sgs))
        return self.to_grid(output, grid)

    def embed(self, v: Field) -> tuple[Field, Field]:
        """Start both streams from the input and each node's place in its element."""
        xi = elements.nodes(self.size.sgs_nodes).astype(v.dtype)
        in_element = np.stack(np.meshgrid(xi, xi, indexing="ij"), axis=-1)
        coordinates = jnp.broadcast_to(in_element, (*v.shape[:-1], 2))
        sgs = self.stem(self.lift(jnp.concatenate([v, coordinates], axis=-1)))
        low_pass = elements.coarsen(self.size.sgs_nodes, self.size.les_nodes)
        les = _resample(low_pass, sgs)
        return les, sgs

    def to_nodes(self, x: Float[Array, "feature rows columns"]) -> Field:
        """Interpolate from the grid to the fine nodes."""
        rows, columns = (
            elements.grid_to_nodes(*axis).astype(x.dtype)
            for axis in self._axes(x.shape[1:])
        )
        return jnp.einsum("epi,fqj,cij->efpqc", rows, columns, x)

    def to_grid(
        self, v: Field, grid: tuple[int, ...]
    ) -> Float[Array, "feature rows columns"]:
        """Evaluate the elements' polynomials on a grid."""
        rows, columns = (
            elements.nodes_to_grid(*axis).astype(v.dtype) for axis in self._axes(grid)
        )
        return jnp.einsum("iep,jfq,efpqc->cij", rows, columns, v)

    def _axes(self, grid: tuple[int, ...]) -> list[tuple[int, int, int, Sampling]]:
        """List each axis's points, elements, nodes per element and sampling."""
        return [
            (points, count, self.size.sgs_nodes, self.sampling)
            for points, count in zip(grid, self.size.mesh, strict=True)
        ]


def _feed(les: Field, sgs: Field) -> Field:
    """Add a coarse field to a fine one, on the fine nodes."""
    interpolation = elements.refine(les.shape[2], sgs.shape[2])
    return sgs + _resample(interpolation, les)


def _resample(matrix: Float[np.ndarray, "new old"], v: Field) -> Field:
    matrix = matrix.astype(v.dtype)
    return jnp.einsum("Pp,Qq,efpqc->efPQc", matrix, matrix, v)
