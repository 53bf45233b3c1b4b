"""The factorised Fourier neural operator (Tran, Mathews, Xie and Ong,
arXiv:2111.13802), in any dimension.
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
from jaxbreak.models.layers import MLP, Linear, irfft
from jaxbreak.models.recipe import Recipe, by_benchmark

_HEAD_WIDTH = 128
# Up to here a dense, truncated transform beats the FFT: see benchmarks/transforms.py.
_MATRIX_MODES = 64


class FFNO(eqx.Module):
    """h = lift(x); then `depth` times b = layer(h) and h = h + b; the output is a
    linear head on the last b.

    There is no pointwise path, so modes from `modes` up never reach the output. The
    weights fit any grid with at least `2 * (modes - 1)` points per axis.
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
        lift, widen, narrow, *layers = jax.random.split(key, 3 + depth)
        self.lift = Linear(in_features, width, key=lift)
        self.layers = [Layer(ndim, width, modes, key=key) for key in layers]
        self.head = (
            Linear(width, _HEAD_WIDTH, key=widen),
            Linear(_HEAD_WIDTH, out_features, key=narrow),
        )

    def __call__(self, x: Float[Array, "..."]) -> Float[Array, "out *grid"]:
        """`x` is `[feature, *grid]`, or a history `[frame, channel, *grid]` whose
        oldest frame comes first.
        """
        grid = x.shape[-len(self.layers[0].spectral) :]
        h = self.lift(jnp.moveaxis(x.reshape(-1, *grid), 0, -1))
        for layer in self.layers:
            branch = layer(h)
            h = h + branch

        # No activation parts the head's two layers, so they are multiplied together
        # before they meet the grid.
        widen, narrow = self.head
        weight, bias = narrow.weight @ widen.weight, narrow(cast(Array, widen.bias))
        return jnp.moveaxis(branch @ weight.T + bias, -1, 0)


class Layer(eqx.Module):
    """A feed-forward network on the sum of one spectral convolution per axis."""

    spectral: list[Float[Array, "mode 2 in out"]]  # real and imaginary parts
    feed_forward: MLP

    def __init__(self, ndim: int, width: int, modes: int, *, key: PRNGKeyArray) -> None:
        feed_forward, *axes = jax.random.split(key, 1 + ndim)
        self.spectral = [
            jax.random.normal(k, (modes, 2, width, width))
            / math.sqrt(2 * width * modes)
            for k in axes
        ]
        self.feed_forward = MLP(width, 2 * width, width, jax.nn.relu, key=feed_forward)

    def __call__(self, h: Float[Array, "*grid width"]) -> Float[Array, "*grid width"]:
        return self.feed_forward(self.mix(h))

    def mix(self, h: Float[Array, "*grid width"]) -> Float[Array, "*grid width"]:
        modes, most = len(self.spectral[0]), min(h.shape[:-1]) // 2 + 1
        if modes > most:
            raise InputError(
                f"modes: a grid of {min(h.shape[:-1])} points holds {most}, not "
                f"{modes}; use {most} or fewer"
            )
        convolve = by_matrices if modes <= _MATRIX_MODES else by_fft
        terms = [
            jnp.moveaxis(convolve(jnp.moveaxis(h, a, 0), weights), 0, a)
            for a, weights in enumerate(self.spectral)
        ]
        return sum(terms[1:], terms[0])


def by_fft(
    h: Float[Array, "n ... in"], weights: Float[Array, "mode 2 in out"]
) -> Float[Array, "n ... out"]:
    """Multiply the lowest modes along the first axis by complex matrices, and drop the
    other modes.
    """
    spectrum = jnp.fft.rfft(h, axis=0)[: len(weights)]
    mixed = jnp.einsum("k...i,kio->k...o", spectrum, weights[:, 0] + 1j * weights[:, 1])
    return irfft(mixed, len(h), axis=0)


def by_matrices(
    h: Float[Array, "n ... in"], weights: Float[Array, "mode 2 in out"]
) -> Float[Array, "n ... out"]:
    """`by_fft` as three real matrix products, which never compute the modes that are
    dropped.
    """
    n, k = len(h), np.arange(len(weights))
    angle = 2 * np.pi * np.outer(k, np.arange(n)) / n
    forward = np.stack([np.cos(angle), -np.sin(angle)], axis=1).astype(np.float32)
    inverse = (
        forward
        * np.where(2 * k % n == 0, 1 / n, 2 / n).astype(np.float32)[:, None, None]
    )

    real, imaginary = weights[:, 0], weights[:, 1]
    product = jnp.stack([weights, jnp.stack([-imaginary, real], axis=1)], axis=1)
    spectrum = jnp.einsum("kcn,n...i->kc...i", forward, h)
    return jnp.einsum(
        "kdn,kd...o->n...o",
        inverse,
        jnp.einsum("kc...i,kcdio->kd...o", spectrum, product),
    )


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
    return FFNO(
        ndim,
        history * in_channels,
        channels,
        width=width,
        modes=modes,
        depth=depth,
        key=key,
    )


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """The size and recipe at each scale.

    `paper` is Appendix B, and the authors' code where that is silent.
    """
    if scale == "paper":
        recipe = Recipe.appendix_b(
            layout, batch_size=2 if len(layout.grid) == 3 else 100
        ).replace(
            history=by_benchmark(layout, 5, 5, 10, 5),
            predicts="frame",
            normalise=layout.benchmark == "breakflow",
            schedule="halving",
            noise=0.01,
            clip_norm=None,
        )
        # The authors add 1e-4 w to the gradient of a loss that is summed over the
        # batch; ours is a mean.
        return {"width": 64, "modes": 16, "depth": 24}, recipe.replace(
            l2_penalty=1e-4 / recipe.batch_size
        )
    points = min(layout.grid)
    width, modes, depth = (
        (16, max(8, points // 4), 3) if scale == "small" else (8, 4, 1)
    )
    size = {"width": width, "modes": min(modes, points // 2 + 1), "depth": depth}
    return size, Recipe.for_layout(layout).replace(learning_rate=1e-2)


ARCHITECTURE = Architecture(build, preset)
