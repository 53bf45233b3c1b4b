"""The Fourier neural operator, in any dimension.

It is by Li, Kovachki, Azizzadenesheli, Liu, Bhattacharya, Stuart and Anandkumar,
arXiv:2010.08895.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Boundary, Layout, Scale
from jaxbreak.models.architecture import Architecture, at_scale, require_positive
from jaxbreak.models.layers import (
    Linear,
    gelu,
    point_features,
    small,
    transform,
    uniform,
    zeros,
)
from jaxbreak.models.recipe import Recipe


class FNO(eqx.Module):
    """A neural operator that mixes the features of each low Fourier mode.

    Choose it for smooth fields on a small periodic grid: every layer sees the whole
    domain. Its weights grow as `modes ** ndim`, so `FFNO` is lighter with many modes.

    It computes h = lift(x); then, `depth` times, h = GELU(spectral(h) + linear(h)).
    The output is a two-layer head on h, and starts near zero.

    Args:
        grid: The points along each axis.
        in_features: The input values at each point; for a history, frames × channels.
        out_features: The output values at each point.
        periodic: Whether the domain wraps around. If not, the coordinates join the
            input, so that the network can tell where the boundary is.
        width: The hidden features at each point.
        modes: Along each axis, the wavenumbers with |k| < `modes` are kept.
        depth: The number of layers.
        key: Draws the initial weights.
    """

    lift: Linear
    layers: list["Layer"]
    head: tuple[Linear, Linear]
    ndim: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)

    def __init__(
        self,
        grid: tuple[int, ...],
        in_features: int,
        out_features: int,
        *,
        periodic: bool = True,
        width: int = 32,
        modes: int = 12,
        depth: int = 4,
        key: PRNGKeyArray,
    ) -> None:
        require_positive(width=width, modes=modes, depth=depth)
        most_modes = _most_modes(grid)
        if modes > most_modes:
            raise InputError(
                f"modes: a grid of {min(grid)} points holds {most_modes}, not {modes}; "
                f"use {most_modes} or fewer"
            )
        self.ndim = len(grid)
        self.periodic = periodic

        lift_key, widen_key, narrow_key, *layer_keys = jax.random.split(key, 3 + depth)
        coordinates = 0 if periodic else self.ndim
        self.lift = Linear(in_features + coordinates, width, key=lift_key)
        self.layers = [Layer(grid, width, modes, key=key) for key in layer_keys]
        self.head = (
            Linear(width, 2 * width, key=widen_key),
            Linear(2 * width, out_features, weight=small, bias=zeros, key=narrow_key),
        )

    def __call__(self, x: Float[Array, "..."]) -> Float[Array, "out *grid"]:
        """Map one sample to `[out, *grid]`.

        Args:
            x: `[feature, *grid]`, or a history `[frame, channel, *grid]` whose oldest
                frame comes first.
        """
        h = self.lift(point_features(x, self.ndim, coordinates=not self.periodic))
        for layer in self.layers:
            h = layer(h)
        widen, narrow = self.head
        output = narrow(gelu(widen(h)))
        return jnp.moveaxis(output, -1, 0)


class Layer(eqx.Module):
    """GELU of the sum of a spectral convolution and a pointwise linear map."""

    spectral: Float[Array, "*mode in 2 out"]  # real and imaginary parts
    pointwise: Linear
    modes: int = eqx.field(static=True)

    def __init__(
        self, grid: tuple[int, ...], width: int, modes: int, *, key: PRNGKeyArray
    ) -> None:
        spectral_key, pointwise_key = jax.random.split(key)
        kept = [len(_wavenumbers(points, modes)) for points in grid[1:]]
        shape = (modes, *kept, width, 2, width)
        self.spectral = uniform(spectral_key, shape, 2 * width)
        self.pointwise = Linear(width, width, key=pointwise_key)
        self.modes = modes

    def __call__(self, h: Float[Array, "*grid width"]) -> Float[Array, "*grid width"]:
        return gelu(self.convolve(h) + self.pointwise(h))

    def convolve(self, h: Float[Array, "*grid width"]) -> Float[Array, "*grid width"]:
        """Multiply each kept mode by its own complex matrix, and drop the others.

        The transforms are real matrix products, which never compute a dropped mode.
        Each uses up the first remaining axis of points, so that the array goes from
        `[point, point, feature]` by `[mode, part, point, feature]` to
        `[mode, mode, part, feature]`, where a part is real or imaginary.
        """
        transforms = _transforms(h.shape[:-1], self.modes)
        spectrum = h[None]
        for forward, _ in transforms:
            rows, columns = forward.shape
            lines = spectrum.reshape(len(spectrum), columns, -1)
            transformed = transform(forward, lines)
            spectrum = transformed.reshape(len(lines) * rows // 2, 2, -1)

        weights = self.spectral.reshape(-1, *self.spectral.shape[-3:])
        products = jnp.einsum("mci,mido->mcdo", spectrum, weights)
        real = products[:, 0, 0] - products[:, 1, 1]
        imaginary = products[:, 0, 1] + products[:, 1, 0]
        mixed = jnp.stack([real, imaginary], axis=1)

        for _, inverse in reversed(transforms):
            columns = inverse.shape[1]
            lines = mixed.reshape(2 * len(mixed) // columns, columns, -1)
            mixed = transform(inverse, lines)
        return mixed.reshape(h.shape)


def _most_modes(grid: tuple[int, ...]) -> int:
    return min(grid) // 2 + 1


def _wavenumbers(points: int, modes: int) -> np.ndarray:
    """List the FFT's indices with |k| < `modes`, and the Nyquist mode at most once."""
    return np.unique(np.arange(1 - modes, modes) % points)


def _transforms(
    grid: tuple[int, ...], modes: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Make each axis's truncated Fourier transform and its inverse, as real matrices.

    The rows of a transform are (mode, part), and its columns (part, point). The first
    axis meets a real field, so it has one part to read and needs no negative modes.
    """
    transforms = []
    for axis, points in enumerate(grid):
        k = np.arange(modes) if axis == 0 else _wavenumbers(points, modes)
        angle = 2 * np.pi * np.outer(k, np.arange(points)) / points
        cos, sin = np.cos(angle), np.sin(angle)
        if axis == 0:
            forward = np.stack([cos, -sin], axis=1)
            # Each mode but the mean and the Nyquist also stands for its conjugate.
            copies = np.where(2 * k % points == 0, 1, 2)
        else:
            forward = np.stack([np.hstack([cos, sin]), np.hstack([-sin, cos])], axis=1)
            copies = np.ones(len(k))
        forward = forward.reshape(2 * len(k), -1)
        inverse = forward.T * np.repeat(copies, 2) / points
        transforms.append((forward.astype(np.float32), inverse.astype(np.float32)))
    return transforms


def build(
    *,
    grid: tuple[int, ...],
    boundary: Boundary,
    channels: int,
    in_channels: int,
    history: int,
    width: int,
    modes: int,
    depth: int,
    key: PRNGKeyArray,
) -> FNO:
    """Build an `FNO` that maps a problem's history to one frame.

    Args:
        grid: The points along each axis.
        boundary: Unless it is "periodic", the coordinates join the input.
        channels: The fields of the predicted frame.
        in_channels: The fields of each input frame, static ones included.
        history: The frames that the network sees.
        width: The hidden features at each point.
        modes: Along each axis, the wavenumbers with |k| < `modes` are kept.
        depth: The number of layers.
        key: Draws the initial weights.
    """
    return FNO(
        grid,
        history * in_channels,
        channels,
        periodic=boundary == "periodic",
        width=width,
        modes=modes,
        depth=depth,
        key=key,
    )


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """Return the size and recipe at a scale.

    The paper has no recipe for this model, so `paper` is a customary full size.
    """
    modes = {1: (4, 16, 16), 2: (4, 8, 12)}.get(len(layout.grid), (3, 4, 8))
    size = at_scale({"width": (8, 16, 32), "modes": modes, "depth": (1, 3, 4)}, scale)
    size["modes"] = min(size["modes"], _most_modes(layout.grid))
    learning_rate = 1e-3 if scale == "paper" else 1e-2
    return size, Recipe.for_layout(layout).replace(learning_rate=learning_rate)


ARCHITECTURE = Architecture(build, preset)
