"""The two families of random initial states.

Both are u(x) = offset + Σ w(k) Re(c(k) exp(2πi k·x / L)), over non-zero integer vectors
k with every |kᵢ| ≤ `modes` and a last component that is not negative. w(k) halves for
each other component that is not zero. Unlike Exponax's generators, a key gives the same
function on every grid, with the same amplitude.
"""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, PRNGKeyArray
from pydantic import BeforeValidator, PositiveFloat, PositiveInt

from jaxbreak.core.settings import Settings


class RandomSeries(Settings):
    """`sines`: c = a exp(iφ), with a uniform on ±amplitude and φ uniform.

    `gaussian`: c = amplitude (π‖k‖)^(−3/2) (ξ + iη), with ξ and η standard normal.

    Channels are independent. `offset` is one number, or one for each channel.
    """

    family: Literal["sines", "gaussian"] = "sines"
    modes: PositiveInt = 5
    amplitude: PositiveFloat = 1.0
    offset: Annotated[
        tuple[float, ...], BeforeValidator(lambda value: np.ravel(value).tolist())
    ] = (0.0,)

    def draw(
        self, key: PRNGKeyArray, channels: int, ndim: int, points: int
    ) -> Float[Array, "channel *grid"]:
        per_axis = [np.arange(-self.modes, self.modes + 1)] * (ndim - 1) + [
            np.arange(self.modes + 1)
        ]
        k = np.stack(np.meshgrid(*per_axis, indexing="ij"))
        weight = k.any(axis=0) * 0.5 ** np.count_nonzero(k[:-1], axis=0)
        field = weight.astype(np.float32) * self._coefficients(
            key, channels, np.linalg.norm(k, axis=0)
        )

        # Sum the series one axis at a time, without the modes that this grid cannot
        # hold.
        for modes in per_axis:
            waves = np.exp(2j * np.pi * np.outer(modes, np.arange(points)) / points)
            waves[2 * np.abs(modes) >= points] = 0
            field = jnp.tensordot(field, waves.astype(np.complex64), axes=(1, 0))
        return field.real + np.array(self.offset, np.float32).reshape(-1, *[1] * ndim)

    def _coefficients(
        self, key: PRNGKeyArray, channels: int, length: np.ndarray
    ) -> Complex[Array, "channel *modes"]:
        shape = (2, channels, *length.shape)
        if self.family == "sines":
            size, turn = jax.random.uniform(key, shape, jnp.float32)
            return self.amplitude * (2 * size - 1) * jnp.exp(2j * np.pi * turn)
        real, imaginary = jax.random.normal(key, shape, jnp.float32)
        decay = self.amplitude * (np.pi * np.maximum(length, 1)) ** -1.5
        return decay.astype(np.float32) * (real + 1j * imaginary)

    def __str__(self) -> str:
        offset = (
            f", offset {', '.join(f'{o:g}' for o in self.offset)}"
            if any(self.offset)
            else ""
        )
        return (
            f"random {self.family} series, modes up to {self.modes}, amplitude "
            f"{self.amplitude:g}{offset}"
        )
