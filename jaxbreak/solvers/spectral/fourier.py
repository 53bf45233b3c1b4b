"""Move periodic fields between grids, and roll a stepper out without leaving Fourier
space.
"""

from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from exponax import BaseStepper
from jaxtyping import Array, Float, Int

Spectrum = TypeVar("Spectrum", np.ndarray, Array)

_BURST = 16  # time steps between two projections onto real fields


def resize(spectrum: Spectrum, ndim: int, old: int, new: int) -> Spectrum:
    """The `rfftn` of the same field on another grid: modes below the smaller grid's
    Nyquist mode are kept.
    """
    if old == new:
        return spectrum
    for axis in range(-ndim, 0):
        modes = (
            np.arange(new // 2 + 1)
            if axis == -1
            else np.fft.ifftshift(np.arange(new) - new // 2)
        )
        kept = 2 * np.abs(modes) < min(old, new)
        weights = (kept * new / old).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
        spectrum = spectrum.take(np.where(kept, modes % old, 0), axis=axis) * weights
    return spectrum


def resample(fields: np.ndarray, ndim: int, points: int) -> np.ndarray:
    """Fields on a grid of `points` per axis.

    This runs on the host, so it compiles nothing.
    """
    if fields.shape[-1] == points:
        return fields
    axes = range(-ndim, 0)
    # A diverged rung stays non-finite.
    with np.errstate(invalid="ignore", over="ignore"):
        spectrum = resize(
            scipy.fft.rfftn(fields, axes=axes), ndim, fields.shape[-1], points
        )
    return scipy.fft.irfftn(spectrum, s=(points,) * ndim, axes=axes)


class Rollout(eqx.Module):
    """Frames 1..`frames` from an initial state, `steps` time steps apart, on a grid of
    `points` per axis.

    Stock Exponax transforms to and from physical space around every step. Here only
    saved frames are transformed, after truncation. `steps` is an array, so every time
    step on one grid shares an executable.
    """

    stepper: BaseStepper
    steps: Int[np.ndarray, ""]
    frames: int
    points: int

    def __call__(
        self, state: Float[Array, "channel *fine"]
    ) -> Float[Array, "frame channel *stored"]:
        ndim = state.ndim - 1
        axes = tuple(range(-ndim, 0))

        def burst(i: Array, spectrum: Array) -> Array:
            steps = jnp.minimum(self.steps - i * _BURST, _BURST)
            return _hermitian(
                jax.lax.fori_loop(
                    0, steps, lambda _, s: self.stepper.step_fourier(s), spectrum
                )
            )

        def next_frame(spectrum: Array, _: None) -> tuple[Array, Array]:
            spectrum = jax.lax.fori_loop(
                0, (self.steps + _BURST - 1) // _BURST, burst, spectrum
            )
            truncated = resize(spectrum, ndim, state.shape[-1], self.points)
            return spectrum, jnp.fft.irfftn(
                truncated, s=(self.points,) * ndim, axes=axes
            )

        return jax.lax.scan(
            next_frame, jnp.fft.rfftn(state, axes=axes), length=self.frames
        )[1]


def _hermitian(spectrum: Array) -> Array:
    """Project onto the spectra of real fields, as stock Exponax's transforms do at
    every step.

    Where the last wavenumber is zero, `rfftn` stores both k and −k. The nonlinear term
    cannot see rounding that makes them disagree, so under an unstable linear term that
    error would grow without bound.
    """
    if spectrum.ndim == 2:
        return spectrum
    mirrored = plane = spectrum[..., 0]
    for axis in range(1, plane.ndim):
        mirrored = mirrored.take(
            -np.arange(plane.shape[axis]) % plane.shape[axis], axis=axis, mode="clip"
        )
    return spectrum.at[..., 0].set((plane + mirrored.conj()) / 2)
