"""The U-Net, in any dimension and on a grid of any size.

It is by Ronneberger, Fischer and Brox, arXiv:1505.04597.
"""

import itertools
import math
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Boundary, Layout, Scale
from jaxbreak.models.architecture import Architecture, at_scale, require_positive
from jaxbreak.models.layers import Linear, point_features, small, zeros
from jaxbreak.models.recipe import Recipe


class UNet(eqx.Module):
    """A convolutional network that works on a grid and on coarser copies of it.

    Choose it for walls, obstacles and sharp features, which Fourier modes describe
    badly. With `depth=0` it is a small local network, fit to correct a solver.

    Each level on the way down applies two 3-wide convolutions and averages pairs of
    points. Each on the way up repeats the points, appends the features that the way
    down had there, and applies two more. The output is a pointwise linear head, and
    starts near zero. A point sees at least `6 * 2**depth - 4` points in each direction.

    Args:
        ndim: The number of spatial axes.
        in_features: The input values at each point; for a history, frames × channels.
        out_features: The output values at each point.
        periodic: Whether the convolutions wrap around. If not, they see zeros beyond
            the boundary, and the coordinates join the input.
        width: The hidden features on the finest grid. They double at each level.
        depth: The number of coarsenings, from 0.
        key: Draws the initial weights.
    """

    down: list["Block"]  # finest first, as are `narrow` and `up`
    bottom: "Block"
    narrow: list[Linear]
    up: list["Block"]
    head: Linear
    ndim: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)

    def __init__(
        self,
        ndim: int,
        in_features: int,
        out_features: int,
        *,
        periodic: bool = True,
        width: int = 32,
        depth: int = 4,
        key: PRNGKeyArray,
    ) -> None:
        require_positive(width=width)
        if depth < 0:
            raise InputError(f"depth: should be at least 0, not {depth}")
        self.ndim = ndim
        self.periodic = periodic
        keys = iter(jax.random.split(key, 3 * depth + 2))

        def block(inputs: int, outputs: int) -> Block:
            return Block(ndim, inputs, outputs, periodic=periodic, key=next(keys))

        coordinates = 0 if periodic else ndim
        widths = [width * 2**level for level in range(depth + 1)]
        steps = itertools.pairwise([in_features + coordinates, *widths])
        *self.down, self.bottom = [block(inputs, outputs) for inputs, outputs in steps]
        self.narrow = [Linear(2 * fine, fine, key=next(keys)) for fine in widths[:-1]]
        self.up = [block(2 * fine, fine) for fine in widths[:-1]]
        self.head = Linear(
            width, out_features, weight=small, bias=zeros, key=next(keys)
        )

    def __call__(self, x: Float[Array, "..."]) -> Float[Array, "out *grid"]:
        """Map one sample to `[out, *grid]`.

        Args:
            x: `[feature, *grid]`, or a history `[frame, channel, *grid]` whose oldest
                frame comes first.
        """
        h = point_features(x, self.ndim, coordinates=not self.periodic)
        skips = []
        for block in self.down:
            skips.append(block(h))
            h = coarsen(skips[-1])
        h = self.bottom(h)
        for narrow, block in zip(self.narrow[::-1], self.up[::-1], strict=True):
            skip = skips.pop()
            refined = refine(narrow(h), skip.shape[:-1])
            h = block(jnp.concatenate([skip, refined], axis=-1))
        return jnp.moveaxis(self.head(h), -1, 0)


class Block(eqx.Module):
    """Two 3-wide convolutions, each followed by ReLU."""

    convolutions: tuple[Linear, Linear]  # as `convolve` reads them
    periodic: bool = eqx.field(static=True)

    def __init__(
        self,
        ndim: int,
        in_features: int,
        out_features: int,
        *,
        periodic: bool,
        key: PRNGKeyArray,
    ) -> None:
        first_key, second_key = jax.random.split(key)
        taps = 3**ndim
        self.convolutions = (
            Linear(taps * in_features, out_features, weight=_he, key=first_key),
            Linear(taps * out_features, out_features, weight=_he, key=second_key),
        )
        self.periodic = periodic

    def __call__(self, h: Float[Array, "*grid in"]) -> Float[Array, "*grid out"]:
        for convolution in self.convolutions:
            h = jax.nn.relu(convolve(convolution, h, self.periodic))
        return h


def _he(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    """Draw weights that keep a signal's size through ReLU, however deep the network."""
    return jax.random.normal(key, shape) * math.sqrt(2 / fan_in)


def convolve(
    kernel: Linear, h: Float[Array, "*grid in"], periodic: bool
) -> Float[Array, "*grid out"]:
    """Apply `kernel` to the features of the `3**ndim` points around each, in C order.

    Along the first axis, the products with the three taps are shifted instead of the
    input, which copies less. Unlike XLA's convolution, the gradient stays fast inside a
    compiled loop on a CPU.
    """
    for axis in reversed(range(1, h.ndim - 1)):
        h = jnp.concatenate([_shifted(h, by, axis, periodic) for by in (1, 0, -1)], -1)
    taps = rearrange(kernel.weight, "out (tap rest) -> rest (tap out)", tap=3)
    before, here, after = jnp.split(h @ taps, 3, axis=-1)
    around = _shifted(before, 1, 0, periodic) + _shifted(after, -1, 0, periodic)
    return here + around + cast(Array, kernel.bias)


def _shifted(h: Array, by: int, axis: int, periodic: bool) -> Array:
    """Roll the points along an axis. Unless it is periodic, zeros come in."""
    if periodic:
        return jnp.roll(h, by, axis)
    margins = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(h.ndim)]
    return jax.lax.pad(h, jnp.zeros((), h.dtype), margins)


def coarsen(h: Float[Array, "*fine features"]) -> Float[Array, "*coarse features"]:
    """Average pairs of points along every axis. An odd last point stands alone."""
    *grid, features = h.shape
    margins = [(0, points % 2) for points in grid] + [(0, 0)]
    even = jnp.pad(h, margins, mode="edge")
    pairs = [size for points in even.shape[:-1] for size in (points // 2, 2)]
    within_pairs = tuple(range(1, len(pairs), 2))
    return even.reshape(*pairs, features).mean(within_pairs)


def refine(
    h: Float[Array, "*coarse features"], grid: tuple[int, ...]
) -> Float[Array, "*fine features"]:
    """Copy each point to those of `grid` that `coarsen` averaged into it."""
    for axis, points in enumerate(grid):
        doubled = jnp.repeat(h, 2, axis)
        h = jax.lax.slice_in_dim(doubled, 0, points, axis=axis)
    return h


def build(
    *,
    ndim: int,
    boundary: Boundary,
    channels: int,
    in_channels: int,
    history: int,
    width: int,
    depth: int,
    key: PRNGKeyArray,
) -> UNet:
    """Build a `UNet` that maps a problem's history to one frame.

    Args:
        ndim: The number of spatial axes.
        boundary: The convolutions wrap around if it is "periodic"; otherwise the
            coordinates join the input.
        channels: The fields of the predicted frame.
        in_channels: The fields of each input frame, static ones included.
        history: The frames that the network sees.
        width: The hidden features on the finest grid. They double at each level.
        depth: The number of coarsenings; 0 gives a small local network.
        key: Draws the initial weights.
    """
    return UNet(
        ndim,
        history * in_channels,
        channels,
        periodic=boundary == "periodic",
        width=width,
        depth=depth,
        key=key,
    )


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """Return the size and recipe at a scale.

    The paper has no recipe for this model, so `paper` is a customary full size.
    """
    size = at_scale({"width": (4, 8, 32), "depth": (1, 4, 4)}, scale)
    # The coarsest grid keeps four points or more along its longest axis.
    most_depth = max(0, max(layout.grid).bit_length() - 3)
    size["depth"] = min(size["depth"], most_depth)
    learning_rate = 1e-3 if scale == "paper" else 3e-3
    return size, Recipe.for_layout(layout).replace(learning_rate=learning_rate)


ARCHITECTURE = Architecture(build, preset)
