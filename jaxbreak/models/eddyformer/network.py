"""EddyFormer's two streams: a coarse one (LES) with attention, and a fine one (SGS)
with convolutions alone.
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
    """Nodes are counted along one axis of an element, and a kernel's modes per
    element.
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
            width=self.width, hidden=self.hidden, depth=self.depth, heads=self.heads
        )
        require_positive(
            head_width=self.head_width,
            sgs_modes=self.sgs_modes,
            les_modes=self.les_modes,
        )
        if self.head_width % 2:
            raise InputError(
                "head_width: its features turn in pairs, so it should be even, not "
                f"{self.head_width}"
            )
        for name, count in ("elements", min(self.mesh)), ("window", self.window):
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
        attention, les, sgs = jax.random.split(key, 3)
        self.attention = Attention(
            size.width,
            size.heads,
            size.head_width,
            size.les_nodes,
            size.les_modes,
            size.window,
            key=attention,
        )
        self.les = Local(size.width, size.hidden, size.les_modes, key=les)
        self.gate = jnp.full(size.width, TINY, jnp.float32)
        self.sgs = Local(size.width, size.hidden, size.sgs_modes, key=sgs)

    def __call__(self, streams: tuple[Field, Field]) -> tuple[Field, Field]:
        les, sgs = streams
        les = self.les(les + self.attention(les))
        return les, self.sgs(_feed(self.gate * les, sgs))


class EddyFormer(eqx.Module):
    """From the grid to the fine nodes, through the blocks, and back from the sum of
    both streams' heads.

    The weights fit any grid.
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
        lift, stem, blocks, les, sgs = jax.random.split(key, 5)
        self.lift = linear(in_features + 2, size.width, key=lift)
        self.stem = Local(size.width, size.hidden, size.sgs_modes, key=stem)
        self.blocks = layers.stack(partial(Block, size), size.depth, blocks)
        self.les_head = feed_forward(size.width, size.hidden, out_features, key=les)
        self.sgs_head = feed_forward(size.width, size.hidden, out_features, key=sgs)
        self.gate = jnp.full(out_features, TINY, jnp.float32)
        self.size, self.sampling = size, sampling

    def __call__(
        self, x: Float[Array, "... rows columns"]
    ) -> Float[Array, "out rows columns"]:
        """`x` is `[feature, *grid]`, or a history `[frame, channel, *grid]` whose
        oldest frame comes first.
        """
        les, sgs = self.embed(self.to_nodes(x.reshape(-1, *x.shape[-2:])))
        large = (
            math.prod(sgs.shape[:-1]) * self.size.hidden * self.size.depth
            > _REMATERIALISED_VALUES
        )
        les, sgs = layers.scan(
            Block.__call__, (les, sgs), self.blocks, rematerialise=large
        )
        return self.to_grid(
            _feed(self.les_head(les), self.gate * self.sgs_head(sgs)), x.shape[-2:]
        )

    def embed(self, v: Field) -> tuple[Field, Field]:
        """The two streams, from the input and each node's coordinates within its
        element.
        """
        xi = elements.nodes(self.size.sgs_nodes).astype(v.dtype)
        coordinates = jnp.broadcast_to(
            np.stack(np.meshgrid(xi, xi, indexing="ij"), axis=-1), (*v.shape[:-1], 2)
        )
        sgs = self.stem(self.lift(jnp.concatenate([v, coordinates], axis=-1)))
        return _resample(
            elements.coarsen(self.size.sgs_nodes, self.size.les_nodes), sgs
        ), sgs

    def to_nodes(self, x: Float[Array, "feature rows columns"]) -> Field:
        rows, columns = (
            elements.grid_to_nodes(*axis).astype(x.dtype)
            for axis in self._axes(x.shape[1:])
        )
        return jnp.einsum("epi,fqj,cij->efpqc", rows, columns, x)

    def to_grid(
        self, v: Field, grid: tuple[int, ...]
    ) -> Float[Array, "feature rows columns"]:
        rows, columns = (
            elements.nodes_to_grid(*axis).astype(v.dtype) for axis in self._axes(grid)
        )
        return jnp.einsum("iep,jfq,efpqc->cij", rows, columns, v)

    def _axes(self, grid: tuple[int, ...]) -> list[tuple[int, int, int, Sampling]]:
        return [
            (n, count, self.size.sgs_nodes, self.sampling)
            for n, count in zip(grid, self.size.mesh, strict=True)
        ]


def _feed(les: Field, sgs: Field) -> Field:
    """The sum of a coarse field and a fine one, on the fine nodes."""
    return sgs + _resample(elements.refine(les.shape[2], sgs.shape[2]), les)


def _resample(matrix: Float[np.ndarray, "new old"], v: Field) -> Field:
    matrix = matrix.astype(v.dtype)
    return jnp.einsum("Pp,Qq,efpqc->efPQc", matrix, matrix, v)
