"""From a history to the operator's kernels.

A transformer, axial in time and space, sums the history up in one vector, and a
generator turns that vector into kernels.
"""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.models import layers
from jaxbreak.models.disco.blocks import GROUPS, Block, Tokens
from jaxbreak.models.layers import MLP, Linear, Norm, gelu

# The reference's first layer has room for this many channels, which sets its scale.
_STATES = 12
# Above this many token values in all blocks, the backward pass recomputes each.
_REMATERIALISED_VALUES = 2**16


class Hypernetwork(eqx.Module):
    """An encoder and `depth` blocks, whose tokens are averaged into one vector."""

    encoder: "Encoder"
    blocks: Block
    third_axis: Linear | None  # a stack, for every block but the first
    drop_path: float = eqx.field(static=True)

    def __init__(
        self,
        channels: int,
        width: int,
        depth: int,
        heads: int,
        patch: int,
        drop_path: float,
        *,
        key: PRNGKeyArray,
    ) -> None:
        encoder_key, blocks_key, third_axis_key = jax.random.split(key, 3)
        self.encoder = Encoder(channels, width, patch, key=encoder_key)
        self.blocks = layers.stack(
            lambda key: Block(width, heads, key=key), depth, blocks_key
        )
        if depth > 1:
            self.third_axis = layers.stack(
                lambda key: Linear(width, width, key=key), depth - 1, third_axis_key
            )
        else:
            self.third_axis = None
        self.drop_path = drop_path

    def __call__(
        self,
        history: Float[Array, "frame channel rows columns"],
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, " width"]:
        """Sum a history up in one vector.

        With a key, as in training, branches are dropped at a rate that rises from 0 in
        the first block.
        """
        tokens = self.encoder(history)
        depth = len(self.blocks.gammas)
        third_axis = jax.tree.map(_prepend_zeros, self.third_axis)
        drop_rates = np.linspace(0, self.drop_path, depth, dtype=np.float32)
        keys: PRNGKeyArray | tuple[None, ...] = (None, None, None)
        if key is not None and drop_rates.any():
            keys = jax.random.split(key, (depth, 3))

        tokens = layers.scan(
            Block.__call__,
            tokens,
            self.blocks,
            third_axis,
            drop_rates,
            keys,
            rematerialise=depth * tokens.size > _REMATERIALISED_VALUES,
        )
        return tokens.mean((0, 1, 2))


class Encoder(eqx.Module):
    """Makes a token of each patch of each frame.

    A layer on each pixel is followed by three strided convolutions.
    """

    adapter: Linear
    stages: list[tuple[Linear, Norm]]
    strides: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, channels: int, width: int, patch: int, *, key: PRNGKeyArray
    ) -> None:
        def initial(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
            return layers.uniform(key, shape, _STATES)

        adapter_key, *keys = jax.random.split(key, 4)
        narrow = width // 4
        self.adapter = Linear(
            channels, narrow, weight=initial, bias=initial, key=adapter_key
        )
        self.strides = (patch // 4, 2, 2)
        widths = (narrow, narrow, width)
        stages = []
        for stride, features, stage_key in zip(self.strides, widths, keys, strict=True):
            convolve = Linear(narrow * stride**2, features, bias=None, key=stage_key)
            stages.append((convolve, Norm(features, GROUPS, bias=False)))
        self.stages = stages

    def __call__(self, history: Float[Array, "frame channel rows columns"]) -> Tokens:
        channels = history.shape[1]
        pixels = jnp.moveaxis(history, 1, -1)
        x = math.sqrt(_STATES / channels) * self.adapter(pixels)
        for stage, (convolve, norm) in enumerate(self.stages):
            if stage > 0:
                x = gelu(x)
            patches = layers.to_patches(x, self.strides[stage])
            x = norm(convolve(patches))
        return x


class Generator(eqx.Module):
    """The head that turns the hypernetwork's vector into the operator's kernels.

    It holds most of the parameters. The kernels are θ = 2ν tanh(raw / 2ρ), where ν is a
    fixed scale for each kernel and ρ is its root mean square over θ.
    """

    trunk: MLP
    head: Linear
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    scales: tuple[float, ...]

    def __init__(
        self,
        width: int,
        hidden: int,
        shapes: Sequence[tuple[int, ...]],
        *,
        key: PRNGKeyArray,
    ) -> None:
        trunk_key, head_key = jax.random.split(key)
        kernel_entries = sum(math.prod(shape) for shape in shapes)
        self.trunk = MLP(width, hidden, hidden, key=trunk_key)
        self.head = Linear(hidden, kernel_entries, key=head_key)
        self.shapes = tuple(shapes)

        # The reference takes the largest entry of a randomly initialised kernel, which
        # tends to this bound.
        self.scales = tuple(math.prod(shape[1:]) ** -0.5 for shape in shapes)

    def __call__(self, z: Float[Array, " width"]) -> list[Array]:
        sizes = [math.prod(shape) for shape in self.shapes]
        nu = np.repeat(self.scales, sizes).astype(np.float32)
        rho = np.sqrt(np.square(nu).mean())
        raw = self.head(gelu(self.trunk(z)))
        theta = 2 * nu * jnp.tanh(raw / (2 * rho))
        flat_kernels = jnp.split(theta, np.cumsum(sizes)[:-1])
        return list(map(jnp.reshape, flat_kernels, self.shapes))


def _prepend_zeros(stacked: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(stacked[:1]), stacked])
