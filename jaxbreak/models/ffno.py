"""The factorised Fourier neural operator, in any dimension.

It is by Tran, Mathews, Xie and Ong, arXiv:2111.13802.
"""

import math
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout, Scale
from jaxbreak.models.architecture import Architecture, require_positive
from jaxbreak.models.layers import MLP, Linear, irfft, per_sample, transform
from jaxbreak.models.recipe import Recipe, by_benchmark

_HEAD_WIDTH = 128
# Up to here a dense, truncated transform beats the FFT: see benchmarks/transforms.py.
_MATRIX_MODES = 64
_WIDE = 64
# Multiplying by i swaps the real and imaginary parts, and then gives them these signs.
_TIMES_I = np.array([-1, 1], np.float32)


class FFNO(eqx.Module):
    """A neural operator that mixes Fourier modes along one axis at a time.

    Choose it as a first surrogate, in 1D to 3D. The weights fit any grid with at least
    `2 * (modes - 1)` points per axis.

    It computes h = lift(x); then, `depth` times, b = layer(h) and h = h + b. The output
    is a linear head on the last b. There is no pointwise path, so modes from `modes` up
    never reach the output.

    Args:
        ndim: The number of spatial axes.
        in_features: The input values at each point; for a history, frames × channels.
        out_features: The output values at each point.
        width: The hidden features at each point.
        modes: The Fourier modes kept along each axis, counted from the mean.
        depth: The number of layers.
        key: Draws the initial weights.
    """

    lift: Linear
    layers: list["Layer"]
    head: tuple[Linear, Linear]

    def __init__(
        self,
        ndim: int,
        in_features: int,
        out_features: int,
        *,
        width: int = 64,
        modes: int = 16,
        depth: int = 24,
        key: PRNGKeyArray,
    ) -> None:
        require_positive(width=width, modes=modes, depth=depth)
        lift_key, widen_key, narrow_key, *layer_keys = jax.random.split(key, 3 + depth)
        self.lift = Linear(in_features, width, key=lift_key)
        self.layers = [Layer(ndim, width, modes, key=key) for key in layer_keys]
        self.head = (
            Linear(width, _HEAD_WIDTH, key=widen_key),
            Linear(_HEAD_WIDTH, out_features, key=narrow_key),
        )

    def __call__(self, x: Float[Array, "..."]) -> Float[Array, "out *grid"]:
        """Map one sample to `[out, *grid]`.

        Args:
            x: `[feature, *grid]`, or a history `[frame, channel, *grid]` whose oldest
                frame comes first.
        """
        ndim = len(self.layers[0].spectral)
        features = x.reshape(-1, *x.shape[-ndim:])
        h = self.lift(jnp.moveaxis(features, 0, -1))
        walk = on_spectrum if _spectrum_is_cheaper(self.layers[0], h) else on_grid
        branch = walk(self.layers, h)

        # There is no activation between the head's two layers, so their matrices are
        # multiplied together first, which saves work at every grid point.
        widen, narrow = self.head
        weight = narrow.weight @ widen.weight
        bias = narrow(cast(Array, widen.bias))
        return jnp.moveaxis(branch @ weight.T + bias, -1, 0)


class Layer(eqx.Module):
    """A feed-forward network on the sum of one spectral convolution per axis."""

    spectral: list[Float[Array, "mode 2 in out"]]  # real and imaginary parts
    feed_forward: MLP

    def __init__(self, ndim: int, width: int, modes: int, *, key: PRNGKeyArray) -> None:
        mlp_key, *axis_keys = jax.random.split(key, 1 + ndim)
        shape = (modes, 2, width, width)
        divisor = math.sqrt(2 * width * modes)
        self.spectral = [jax.random.normal(key, shape) / divisor for key in axis_keys]
        self.feed_forward = MLP(width, 2 * width, width, jax.nn.relu, key=mlp_key)

    def __call__(self, h: Float[Array, "*grid width"]) -> Float[Array, "*grid width"]:
        return self.feed_forward(self.mix(h))

    def mix(self, h: Float[Array, "*grid width"]) -> Float[Array, "*grid width"]:
        """Sum the spectral convolutions along every axis."""
        modes = len(self.spectral[0])
        points = min(h.shape[:-1])
        most_modes = points // 2 + 1
        if modes > most_modes:
            raise InputError(
                f"modes: a grid of {points} points holds {most_modes}, not {modes}; "
                f"use {most_modes} or fewer"
            )
        convolve = by_matrices if modes <= _MATRIX_MODES else by_fft
        terms = []
        for axis, weights in enumerate(self.spectral):
            convolved = convolve(jnp.moveaxis(h, axis, 0), weights)
            terms.append(jnp.moveaxis(convolved, 0, axis))
        return sum(terms[1:], terms[0])


def on_grid(
    layers: list[Layer], h: Float[Array, "*grid width"]
) -> Float[Array, "*grid width"]:
    """Add each layer's branch to h in turn, and return the last branch."""
    for layer in layers:
        branch = layer(h)
        h = h + branch
    return branch


def on_spectrum(
    layers: list[Layer], h: Float[Array, "n width"]
) -> Float[Array, "n width"]:
    """Do as `on_grid` in 1D, but visit the grid only for the activation.

    The layers read only the lowest modes of h, and linear maps of the features commute
    with the transform. So h is kept as those modes, which are fewer than the points.
    """
    n, width = h.shape
    modes = len(layers[0].spectral[0])
    forward, inverse = _fourier_matrices(n, modes)

    def affine(linear: Linear, spectrum: Array) -> Array:
        """A bias is constant on the grid, so it belongs to the mean mode."""
        mean = per_sample(n * cast(Array, linear.bias), spectrum)
        return spectrum @ linear.weight.T + jnp.pad(
            mean[None], ((0, 2 * modes - 1), (0, 0))
        )

    spectrum = transform(forward, h)
    for layer in layers:
        mlp, parts = layer.feed_forward, spectrum.reshape(modes, 2, width)
        # z R is z Re R + i z Im R: one product, for which the weights need no copy.
        both = jnp.concatenate([parts, parts[:, ::-1] * _TIMES_I[:, None]], axis=-1)
        mixed = both @ layer.spectral[0].reshape(modes, 2 * width, width)
        expanded = affine(mlp.expand, mixed.reshape(spectrum.shape))
        hidden = mlp.activation(transform(inverse, expanded))
        spectrum += affine(mlp.contract, transform(forward, hidden))
    return mlp.contract(hidden)


def _spectrum_is_cheaper(layer: Layer, h: Array) -> bool:
    """Whether `on_spectrum` applies, and takes fewer operations than `on_grid`.

    Its feed-forward has fewer rows, but its transforms are twice as wide.
    """
    modes, n, width = len(layer.spectral[0]), len(h), h.shape[-1]
    applies = h.ndim == 2 and modes <= _MATRIX_MODES
    return applies and width * (n - 2 * modes) > modes * n


def by_fft(
    h: Float[Array, "n ... in"], weights: Float[Array, "mode 2 in out"]
) -> Float[Array, "n ... out"]:
    """Convolve along the first axis, by the FFT.

    The lowest modes are multiplied by complex matrices, and the others are dropped.
    """
    spectrum = jnp.fft.rfft(h, axis=0)[: len(weights)]
    matrices = weights[:, 0] + 1j * weights[:, 1]
    mixed = jnp.einsum("k...i,kio->k...o", spectrum, matrices)
    return irfft(mixed, len(h), axis=0)


def by_matrices(
    h: Float[Array, "n ... in"], weights: Float[Array, "mode 2 in out"]
) -> Float[Array, "n ... out"]:
    """Do as `by_fft` in real matrix products, which never compute the dropped modes."""
    modes, _, width, _ = weights.shape
    forward, inverse = _fourier_matrices(len(h), modes)
    spectrum = transform(forward, h.reshape(len(h), -1))
    mixed = _mix_modes(spectrum.reshape(modes, 2, -1, width), weights)
    points = transform(inverse, mixed.reshape(2 * modes, -1))
    return points.reshape(*h.shape[:-1], -1)


def _fourier_matrices(n: int, modes: int) -> tuple[np.ndarray, np.ndarray]:
    """From n points to each mode's real and imaginary part, and back."""
    k = np.arange(modes)
    angle = 2 * np.pi * np.outer(k, np.arange(n)) / n
    forward = np.stack([np.cos(angle), -np.sin(angle)], axis=1).astype(np.float32)
    # Every mode but the mean and the Nyquist mode also stands for its conjugate.
    scaling = np.where(2 * k % n == 0, 1 / n, 2 / n).astype(np.float32)
    inverse = forward * scaling[:, None, None]
    return forward.reshape(-1, n), inverse.reshape(-1, n).T


def _mix_modes(
    spectrum: Float[Array, "mode 2 line in"], weights: Float[Array, "mode 2 in out"]
) -> Float[Array, "mode 2 line out"]:
    """Multiply each mode by its complex matrix, in real arithmetic."""
    modes, _, lines, width = spectrum.shape
    real, imaginary = weights[:, 0], weights[:, 1]
    if width < _WIDE:  # one product of twice the width fills the vector registers
        matrices = jnp.block([[real, imaginary], [-imaginary, real]])
        mixed = spectrum.swapaxes(1, 2).reshape(modes, lines, -1) @ matrices
        return mixed.reshape(modes, lines, 2, -1).swapaxes(1, 2)

    rows = spectrum.reshape(modes, -1, width)
    by_real = (rows @ real).reshape(modes, 2, lines, -1)
    by_imaginary = (rows @ imaginary).reshape(by_real.shape)
    return by_real + by_imaginary[:, ::-1] * _TIMES_I[:, None, None]


def build(
    *,
    ndim: int,
    channels: int,
    in_channels: int,
    history: int,
    width: int,
    modes: int,
    depth: int,
    key: PRNGKeyArray,
) -> FFNO:
    """Build an `FFNO` that maps a problem's history to one frame.

    Args:
        ndim: The number of spatial axes.
        channels: The fields of the predicted frame.
        in_channels: The fields of each input frame, static ones included.
        history: The frames that the network sees.
        width: The hidden features at each point.
        modes: The Fourier modes kept along each axis, counted from the mean.
        depth: The number of layers.
        key: Draws the initial weights.
    """
    in_features = history * in_channels
    return FFNO(
        ndim, in_features, channels, width=width, modes=modes, depth=depth, key=key
    )


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """Return the size and recipe at a scale.

    `paper` is Appendix B, and the authors' code where that is silent.
    """
    if scale == "paper":
        return {"width": 64, "modes": 16, "depth": 24}, _paper_recipe(layout)

    points = min(layout.grid)
    if scale == "small":
        size = {"width": 16, "modes": max(8, points // 4), "depth": 3}
    else:
        size = {"width": 8, "modes": 4, "depth": 1}
    size["modes"] = min(size["modes"], points // 2 + 1)
    return size, Recipe.for_layout(layout).replace(learning_rate=1e-2)


def _paper_recipe(layout: Layout) -> Recipe:
    batch_size = 2 if len(layout.grid) == 3 else 100
    recipe = Recipe.appendix_b(layout, batch_size=batch_size)
    return recipe.replace(
        history=by_benchmark(layout, 5, 5, 10, 5),
        predicts="frame",
        normalise=layout.benchmark == "breakflow",
        schedule="halving",
        noise=0.01,
        clip_norm=None,
        # The authors' loss is summed over the batch and ours is a mean, so what they
        # add to its gradient, and to Adam's denominator, is smaller here.
        epsilon=1e-8 / recipe.batch_size,
        l2_penalty=1e-4 / recipe.batch_size,
    )


ARCHITECTURE = Architecture(build, preset)
