"""Periodic fields by their FFTs: the basis that serves any Exponax stepper."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
import scipy.fft
from jaxtyping import Array, Complex

from jaxbreak.solvers.spectral.arrays import (
    Fields,
    Modes,
)
from jaxbreak.solvers.spectral.rollout import Basis
from jaxbreak.solvers.spectral.waves import along

_MATRIX_POINTS = 64  # up to this size, matrix products resample faster than FFTs


def resize(spectrum: Modes, ndim: int, old: int, new: int) -> Modes:
    """The `rfftn` of the same field on another grid.

    The modes below the smaller grid's Nyquist mode are kept.
    """
    if old == new:
        return spectrum
    for axis in range(-ndim, 0):
        if axis == -1:
            modes = np.arange(new // 2 + 1)
        else:
            modes = np.fft.ifftshift(np.arange(new) - new // 2)
        kept = 2 * np.abs(modes) < min(old, new)
        weights = (kept * new / old).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
        spectrum = spectrum.take(np.where(kept, modes % old, 0), axis=axis) * weights
    return spectrum


@np.errstate(invalid="ignore", over="ignore")  # a diverged rung stays non-finite
def resample(fields: np.ndarray, ndim: int, points: int) -> np.ndarray:
    """Move fields to a grid of `points` per axis, on the host, compiling nothing."""
    if fields.shape[-1] == points:
        return fields
    if max(fields.shape[-1], points) > _MATRIX_POINTS or ndim == 1:
        return _resampled_by_fft(fields, ndim, points)
    matrix = _resampling(fields.shape[-1], points)
    fields = fields @ matrix
    for axis in range(-2, -ndim - 1, -1):
        fields = along(axis - 1, matrix.T, fields[..., None])[..., 0]
    return fields


@cache
def _resampling(old: int, new: int) -> np.ndarray:
    return _resampled_by_fft(np.eye(old), 1, new).astype(np.float32)


def _resampled_by_fft(fields: np.ndarray, ndim: int, points: int) -> np.ndarray:
    axes = range(-ndim, 0)
    spectrum = scipy.fft.rfftn(fields, axes=axes)
    resized = resize(spectrum, ndim, fields.shape[-1], points)
    return scipy.fft.irfftn(resized, s=(points,) * ndim, axes=axes)


class Term(eqx.Module):
    """A stepper's nonlinear function on a batch, with its pytree flattened once.

    `eqx.filter_jit` would flatten it at each call, which takes longer than a small time
    step.
    """

    arrays: list[Array | None]
    rest: tuple[Any, tuple[Any, ...]] = eqx.field(static=True)

    def __init__(self, function: Callable[[Array], Array]) -> None:
        leaves, structure = jax.tree.flatten(function)
        self.arrays, others = eqx.partition(leaves, eqx.is_array)
        self.rest = structure, tuple(others)

    def __call__(self, spectra: Modes) -> Modes:
        return _on_each(self.rest, self.arrays, spectra)

    def compiled(self, spectra: Modes) -> Modes:
        return _compiled_on_each(self.rest, self.arrays, spectra)


def _on_each(rest: Any, arrays: list[Array | None], spectra: Modes) -> Modes:
    structure, others = rest
    function = jax.tree.unflatten(structure, eqx.combine(arrays, list(others)))
    return jax.vmap(function)(spectra)


_compiled_on_each = jax.jit(_on_each, static_argnums=0)


class Fourier(Basis):
    """Spectra `[trajectory, channel, *modes]`, as `rfftn` gives them.

    Stock Exponax transforms to and from the grid around every step. Here only snapshots
    are transformed, after truncation.

    Attributes:
        points: The points per axis of the grid on which time steps are taken.
        delivered: The points per axis of the output frames.
        term: The stepper's nonlinear function, unless the scheme brings its own.
        growth: exp(L t) at each snapshot for the output's modes that the stepping grid
            drops, and zero for the others. It is None if those are not carried.
    """

    ndim: int
    points: int
    delivered: int
    term: Term | None = None
    growth: Complex[np.ndarray, "snapshot #channel *modes"] | None = None

    burst: ClassVar[int] = 16

    def transform(self, states: Fields) -> tuple[Modes, Modes]:
        spectra = states.__array_namespace__().fft.rfftn(states, axes=self._axes)
        return resize(spectra, self.ndim, states.shape[-1], self.points), spectra

    def nonlinear(self, active: Modes) -> Modes:
        assert self.term is not None
        if isinstance(active, np.ndarray):
            return np.asarray(self.term.compiled(active))
        return self.term(active)

    def snapshot(self, active: Modes) -> Modes:
        return resize(active, self.ndim, self.points, self.delivered)

    def fields(self, snapshots: Modes, initial: Modes, times: slice) -> Fields:
        spectra = snapshots.swapaxes(0, 1)
        if self.growth is not None:
            spectra = spectra + self.growth[times] * initial[:, None]
        fft = spectra.__array_namespace__().fft
        return fft.irfftn(spectra, s=(self.delivered,) * self.ndim, axes=self._axes)

    def cleaned(self, active: Modes) -> Modes:
        """Project onto the spectra of real fields, as Exponax's transforms do.

        Where the last wavenumber is zero, `rfftn` stores both k and −k. The nonlinear
        term cannot see rounding that makes them disagree, so under an unstable linear
        term that error would grow without bound.
        """
        if self.ndim == 1:
            return active
        mirrored = plane = active[..., 0]
        opposite = -np.arange(self.points) % self.points
        for axis in range(1 - self.ndim, 0):
            mirrored = mirrored.take(opposite, axis=axis, mode="clip")
        plane = (plane + mirrored.conj()) / 2
        # With `.at[].set`, XLA may overwrite one mode before its mirror has read it.
        parts = [plane[..., None], active[..., 1:]]
        return active.__array_namespace__().concat(parts, axis=-1)

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(-self.ndim, 0))
