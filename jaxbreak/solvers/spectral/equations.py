"""The built-in equations in the basis of sines and cosines of `waves.py`.

They equal Exponax's steppers to rounding.
"""

from abc import abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import ClassVar, Literal

import exponax
import numpy as np

from jaxbreak.core.layout import Symmetry
from jaxbreak.solvers.spectral import gray_scott, kuramoto_sivashinsky
from jaxbreak.solvers.spectral.arrays import (
    Modes,
    Module,
)
from jaxbreak.solvers.spectral.waves import Waves, along, wavenumbers

Parameters = Mapping[str, float]

_AXES: tuple[Literal["x", "y", "z"], ...] = ("x", "y", "z")


@lru_cache(16)
def squared_wavenumbers(ndim: int, size: int, extent: float) -> np.ndarray:
    """Return kᵢ² for each axis i, shaped `[axis, channel, group, *waves, lane]`."""
    squares = (2 * np.pi / extent * wavenumbers(size)) ** 2
    per_axis = np.meshgrid(*[squares] * ndim, indexing="ij")
    return np.stack(per_axis)[:, None, None, ..., None]


class Equation(Module):
    """The terms of ∂u/∂t = L u + N(u), for amplitudes `[channel, group, *waves, lane]`.

    Calling it evaluates N. It is built from the keywords of its stepper, and from
    the `squared_wavenumbers` of its waves.
    """

    waves: Waves

    #: How many transforms N takes, besides `ndim` for each of its `gradients`.
    transforms: ClassVar[int]
    gradients: ClassVar[int]

    @abstractmethod
    def __init__(self, given: Parameters, waves: Waves, k2: np.ndarray) -> None: ...

    @abstractmethod
    def __call__(self, u: Modes) -> Modes: ...

    @staticmethod
    @abstractmethod
    def linear(given: Parameters, k2: np.ndarray) -> np.ndarray:
        """The diagonal of L."""

    @staticmethod
    def symmetries(
        given: Parameters, ndim: int, channels: tuple[str, ...]
    ) -> tuple[Symmetry, ...]:
        shifts = [Symmetry("shift", axis) for axis in _AXES[:ndim]]
        return (*shifts, *(Symmetry("mirror", axis) for axis in _AXES[:ndim]))


class KuramotoSivashinsky(Equation):
    """L = −Δ − Σ ∂ᵢ⁴, and N = −½‖∇u‖² less its mean."""

    factor: np.ndarray

    transforms: ClassVar[int] = 1
    gradients: ClassVar[int] = 1

    def __init__(self, given: Parameters, waves: Waves, k2: np.ndarray) -> None:
        self.waves = waves
        factor = -0.5 * given["gradient_norm_scale"] * k2.any(axis=0)
        self.factor = np.asarray(factor, np.float32)

    def __call__(self, u: Modes) -> Modes:
        first, *others = (slope * slope for slope in self.waves.gradient(u))
        return self.factor * self.waves.amplitudes(sum(others, first))

    @staticmethod
    def linear(given: Parameters, k2: np.ndarray) -> np.ndarray:
        second, fourth = given["second_order_scale"], given["fourth_order_scale"]
        return (second * k2 - fourth * k2**2).sum(axis=0)


class Biharmonic(KuramotoSivashinsky):
    """Kuramoto-Sivashinsky with L = −Δ − Δ²."""

    @staticmethod
    def linear(given: Parameters, k2: np.ndarray) -> np.ndarray:
        return KuramotoSivashinsky.linear(given, k2.sum(axis=0, keepdims=True))


class Vorticity(Equation):
    """L = ν Δ + drag, and N = forcing − u·∇ω with u = (∂ψ/∂y, −∂ψ/∂x) and Δψ = ω."""

    stream_function: np.ndarray
    forcing: np.ndarray

    transforms: ClassVar[int] = 1
    gradients: ClassVar[int] = 2

    def __init__(self, given: Parameters, waves: Waves, k2: np.ndarray) -> None:
        self.waves, laplace = waves, -k2.sum(axis=0)
        scale = convection_scale(given)
        inverse = 1 / np.where(laplace == 0, 1, laplace)
        self.stream_function = (scale * inverse).astype(np.float32)
        self.forcing = np.zeros_like(self.stream_function)
        if mode := int(given.get("injection_mode", 0)):
            self.forcing[0, 0, 0, 2 * mode - 1] = -mode * given["injection_scale"]

    def __call__(self, vorticity: Modes) -> Modes:
        psi_x, psi_y = self.waves.gradient(self.stream_function * vorticity)
        omega_x, omega_y = self.waves.gradient(vorticity)
        return self.forcing + self.waves.amplitudes(psi_x * omega_y - psi_y * omega_x)

    @staticmethod
    def linear(given: Parameters, k2: np.ndarray) -> np.ndarray:
        return given["drag"] - given["diffusivity"] * k2.sum(axis=0)

    @staticmethod
    def symmetries(
        given: Parameters, ndim: int, channels: tuple[str, ...]
    ) -> tuple[Symmetry, ...]:
        """A mirror negates the vorticity. Forcing leaves only the shifts along x."""
        if given.get("injection_mode"):
            return (Symmetry("shift", "x"),)
        shifts = [Symmetry("shift", axis) for axis in _AXES[:ndim]]
        return (*shifts, *(Symmetry("mirror", axis, channels) for axis in _AXES[:ndim]))


class Basdevant(Vorticity):
    """Basdevant's form of convection, from ψₓψᵧ and ψₓ² − ψᵧ².

    It takes four transforms, where the usual form takes five.

    Attributes:
        slope_weights: The matrix from values along an axis to the amplitudes of their
            derivative.
    """

    scale: float
    shear: np.ndarray
    slope_weights: np.ndarray

    transforms: ClassVar[int] = 2
    gradients: ClassVar[int] = 1

    def __init__(self, given: Parameters, waves: Waves, k2: np.ndarray) -> None:
        super().__init__({**given, "convection_scale": 1}, waves, k2)
        self.scale = convection_scale(given)
        self.shear = (k2[1] - k2[0]).astype(np.float32)
        self.slope_weights = waves.weights @ waves.slopes @ waves.weights

    def __call__(self, vorticity: Modes) -> Modes:
        psi_x, psi_y = self.waves.gradient(self.stream_function * vorticity)
        normal = psi_x * psi_x - psi_y * psi_y
        for axis in (-3, -2):
            normal = along(axis, self.slope_weights, normal)
        sheared = self.shear * self.waves.amplitudes(psi_x * psi_y)
        return self.forcing + self.scale * (normal - sheared)


class GrayScott(Equation):
    """L is diffusion, and N = (F(1 − u) − uv², uv² − (F + k)v)."""

    supply: np.ndarray
    removal: np.ndarray

    transforms: ClassVar[int] = 3
    gradients: ClassVar[int] = 0

    def __init__(self, given: Parameters, waves: Waves, k2: np.ndarray) -> None:
        feed, kill = given["feed_rate"], given["kill_rate"]
        self.waves = waves
        self.supply = _per_species(feed, 0, k2[0]) * ~k2.any(axis=0)
        self.removal = _per_species(feed, feed + kill, k2[0])

    def __call__(self, species: Modes) -> Modes:
        u, v = self.waves.values(species)
        reacted = self.waves.amplitudes(u * v * v)
        exchange = _per_species(-1, 1, species) * reacted
        return self.supply - self.removal * species + exchange

    @staticmethod
    def linear(given: Parameters, k2: np.ndarray) -> np.ndarray:
        rates = _per_species(given["diffusivity_1"], given["diffusivity_2"], k2[0])
        return -rates * k2.sum(axis=0)


def convection_scale(given: Parameters) -> float:
    """The coefficient of convection, for which Exponax's steppers have two names."""
    is_short = "convection_scale" in given
    return given["convection_scale" if is_short else "vorticity_convection_scale"]


def _per_species(u: float, v: float, like: Modes) -> np.ndarray:
    return np.array([u, v], np.float32).reshape(2, *[1] * (like.ndim - 1))


#: These are looked up by the stepper's exact class, since a subclass may change L or N.
EQUATIONS: dict[type, type[Equation]] = {
    kuramoto_sivashinsky.KuramotoSivashinsky: KuramotoSivashinsky,
    kuramoto_sivashinsky.Biharmonic: Biharmonic,
    exponax.stepper.NavierStokesVorticity: Vorticity,
    exponax.stepper.KolmogorovFlowVorticity: Vorticity,
    gray_scott.GrayScott: GrayScott,
}
