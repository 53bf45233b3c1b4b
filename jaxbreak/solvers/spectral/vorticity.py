"""The convection of vorticity by four FFTs, where Exponax takes five."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex

from jaxbreak.solvers.spectral.equations import Parameters, convection_scale


class Convection(eqx.Module):
    """Basdevant's form, forcing + ∂ₓ∂ᵧ(ψₓ² − ψᵧ²) − (∂ₓ² − ∂ᵧ²)(ψₓψᵧ), with Δψ = ω.

    It equals Exponax's term to rounding if no product aliases onto an active mode.

    Args:
        modes: The highest wavenumber that is active.
        forcing: The spectrum of the term at zero vorticity.
    """

    slopes: tuple[np.ndarray, np.ndarray]
    normal: np.ndarray
    shear: np.ndarray
    forcing: np.ndarray

    def __init__(
        self, given: Parameters, extent: float, modes: int, forcing: np.ndarray
    ) -> None:
        points = forcing.shape[-2]
        x, y = np.fft.fftfreq(points, 1 / points)[:, None], np.arange(points // 2 + 1)
        active = (np.abs(x).round() <= modes) & (y <= modes)
        kx, ky = 2 * np.pi / extent * x, 2 * np.pi / extent * y
        laplace = -(kx**2 + ky**2)
        stream = active / np.where(laplace == 0, 1, laplace)
        along_x, along_y = ((1j * k * stream).astype(np.complex64) for k in (kx, ky))
        scale = convection_scale(given) * active
        self.slopes = along_x, along_y
        self.normal = (-scale * kx * ky).astype(np.float32)
        self.shear = (scale * (ky**2 - kx**2)).astype(np.float32)
        self.forcing = forcing

    def __call__(self, vorticity: Complex[Array, "1 x y"]) -> Complex[Array, "1 x y"]:
        grid = (vorticity.shape[-2],) * 2
        psi_x, psi_y = (jnp.fft.irfft2(k * vorticity, grid) for k in self.slopes)
        normal = self.normal * jnp.fft.rfft2(psi_x * psi_x - psi_y * psi_y)
        return self.forcing + normal - self.shear * jnp.fft.rfft2(psi_x * psi_y)
