"""Exponax's integrators on real waves: no FFT, no complex arithmetic, and no work on
modes that dealiasing masks.

This is the same method as `fourier.Rollout`, to rounding. It serves the equations whose
terms are written out below, and is the faster of the two on small grids.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import exponax
import jax
import jax.numpy as jnp
import numpy as np
from exponax import BaseStepper
from jaxtyping import Array, Float, Int

from jaxbreak.solvers.spectral.gray_scott import GrayScott
from jaxbreak.solvers.spectral.kuramoto_sivashinsky import (
    Biharmonic,
    KuramotoSivashinsky,
)
from jaxbreak.solvers.spectral.waves import Waves, on_waves

_MOST_POINTS = 512  # the work of a matrix product grows with the square of this


class Rollout(eqx.Module):
    """Frames 1..`frames` from an initial state, `steps` time steps apart.

    The nonlinear term neither sees nor reaches a masked mode, so from frame to frame
    that is multiplied by `decay`.
    """

    integrator: exponax.etdrk.BaseETDRK
    steps: Int[np.ndarray, ""]
    frames: int
    decay: Float[np.ndarray, "#channel *stored"]
    initial: Waves
    stored: Waves

    def __call__(
        self, state: Float[Array, "channel *fine"]
    ) -> Float[Array, "frame channel *stored"]:
        def next_frame(
            amplitudes: tuple[Array, Array], _: None
        ) -> tuple[tuple[Array, Array], Array]:
            active = jax.lax.fori_loop(
                0,
                self.steps,
                lambda _, a: self.integrator.step_fourier(a),
                amplitudes[0],
            )
            masked = self.decay * amplitudes[1]
            return (active, masked), jnp.moveaxis(
                self.stored.values(_fit(active, self.decay) + masked), -1, 0
            )

        amplitudes = self.initial.amplitudes(jnp.moveaxis(state, 0, -1))
        start = (
            _fit(amplitudes, self.integrator._exp_term),
            _fit(amplitudes, self.decay),
        )
        return jax.lax.scan(next_frame, start, length=self.frames)[1]


def rollout(
    stepper: BaseStepper, steps: Int[np.ndarray, ""], frames: int, points: int
) -> Rollout | None:
    """With frames on a grid of `points` per axis, or None if this stepper has no such
    form.
    """
    if type(stepper) not in _TERMS or stepper.num_points > _MOST_POINTS:
        return None
    integrator, ndim, fine = (
        stepper._integrator,
        stepper.num_spatial_dims,
        stepper.num_points,
    )
    stock, mask = (
        integrator._nonlinear_fun,
        np.asarray(integrator._nonlinear_fun.dealiasing_mask),
    )
    if not mask.any() or np.any(np.asarray(getattr(stock, "injection", 0)) * ~mask):
        return None
    active = 2 * int(mask[*[0] * ndim].sum()) - 1
    # A coarser grid drops its Nyquist mode.
    stored = points if points == fine else points - 1 + points % 2

    def converted(part: Any) -> Any:
        if part is stock:
            return _TERMS[type(stepper)](
                stock, Waves(ndim, fine, active, stepper.domain_extent)
            )
        return on_waves(part, active) if np.ndim(part) else part

    decay = on_waves(integrator._exp_term, stored).astype(np.float64)
    decay[:, *[slice(active)] * ndim] = 0
    # An unstable mode that is masked diverges, as it does in Exponax.
    with np.errstate(over="ignore"):
        decay = (decay**steps).astype(np.float32)
    on_grids = Waves(ndim, fine, max(active, stored)), Waves(ndim, points, stored)
    integrator = jax.tree.map(converted, integrator, is_leaf=lambda part: part is stock)
    return Rollout(integrator, steps, frames, decay, *on_grids)


def _fit(amplitudes: Array, like: Any) -> Array:
    """Cut or padded to the waves of `like`."""
    changes = [
        (0, new - old, 0)
        for old, new in zip(amplitudes.shape[1:], like.shape[1:], strict=True)
    ]
    return jax.lax.pad(amplitudes, np.float32(0), [(0, 0, 0), *changes])


def _mean_wave(waves: Waves) -> np.ndarray:
    """The amplitudes of the field 1."""
    return np.pad(
        np.ones([1] * waves.ndim, np.float32), (0, waves.heights.shape[1] - 1)
    )


class _GradientNorm(eqx.Module):
    """−½‖∇u‖² less its mean."""

    waves: Waves
    factor: np.ndarray

    def __init__(self, stock: Any, waves: Waves) -> None:
        self.waves, self.factor = (
            waves,
            -0.5 * np.float32(stock.scale) * (1 - _mean_wave(waves)),
        )

    def __call__(self, u: Float[Array, "1 *waves"]) -> Float[Array, "1 *waves"]:
        squares = [
            self.waves.values(u[0], axis) ** 2 for axis in range(self.waves.ndim)
        ]
        return (self.factor * self.waves.amplitudes(sum(squares[1:], squares[0])))[None]


class _Convection(eqx.Module):
    """−u·∇ω plus a steady forcing, where u = (∂ψ/∂y, −∂ψ/∂x) and Δψ = ω."""

    waves: Waves
    stream_function: np.ndarray
    forcing: np.ndarray

    def __init__(self, stock: Any, waves: Waves) -> None:
        self.waves, (points, size) = waves, waves.heights.shape
        self.stream_function = (
            np.float32(stock.convection_scale) * on_waves(stock.inv_laplacian, size)[0]
        )
        forcing = np.fft.irfft2(
            getattr(stock, "injection", np.zeros((1, 1, 1))), (points, points)
        )[0]
        self.forcing = (waves.weights.T @ forcing @ waves.weights).astype(np.float32)

    def __call__(self, vorticity: Float[Array, "1 *waves"]) -> Float[Array, "1 *waves"]:
        omega, psi, d = (
            vorticity[0],
            self.stream_function * vorticity[0],
            self.waves.values,
        )
        return (
            self.forcing
            + self.waves.amplitudes(d(psi, 0) * d(omega, 1) - d(psi, 1) * d(omega, 0))
        )[None]


class _Reaction(eqx.Module):
    """Gray-Scott's F(1 − u) − uv² and uv² − (F + k)v."""

    waves: Waves
    feed: float
    kill: float

    def __init__(self, stock: Any, waves: Waves) -> None:
        self.waves, self.feed, self.kill = waves, stock.feed_rate, stock.kill_rate

    def __call__(self, species: Float[Array, "2 *waves"]) -> Float[Array, "2 *waves"]:
        u, v = species
        reacted = self.waves.amplitudes(
            self.waves.values(u) * self.waves.values(v) ** 2
        )
        return jnp.stack(
            [
                self.feed * (_mean_wave(self.waves) - u) - reacted,
                reacted - (self.feed + self.kill) * v,
            ]
        )


# By exact class: the linear operator must be real and even in each wavenumber, which a
# subclass's need not be.
_TERMS: dict[type, Callable[[Any, Waves], Callable[[Array], Array]]] = {
    KuramotoSivashinsky: _GradientNorm,
    Biharmonic: _GradientNorm,
    exponax.stepper.NavierStokesVorticity: _Convection,
    exponax.stepper.KolmogorovFlowVorticity: _Convection,
    GrayScott: _Reaction,
}
