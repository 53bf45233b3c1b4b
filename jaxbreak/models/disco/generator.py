"""The head that turns the hypernetwork's vector into the operator's kernels.

It holds most of the parameters.
"""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.models.layers import MLP, Linear, gelu


class Generator(eqx.Module):
    """θ = 2ν tanh(raw / 2ρ), where ν is a fixed scale for each kernel and ρ is its root
    mean square over θ.
    """

    trunk: MLP
    head: Linear
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    scales: tuple[float, ...]

    def __init__(
        self,
        width: int,
        hidden: int,
        shapes: Sequence[tuple[int, ...]],
        *,
        key: PRNGKeyArray,
    ) -> None:
        trunk, head = jax.random.split(key)
        self.trunk = MLP(width, hidden, hidden, key=trunk)
        self.head = Linear(hidden, sum(map(math.prod, shapes)), key=head)
        self.shapes = tuple(shapes)

        # The reference takes the largest entry of a randomly initialised kernel, which
        # tends to this bound.
        self.scales = tuple(math.prod(shape[1:]) ** -0.5 for shape in shapes)

    def __call__(self, z: Float[Array, " width"]) -> list[Array]:
        sizes = [math.prod(shape) for shape in self.shapes]
        nu = np.repeat(self.scales, sizes).astype(np.float32)
        rho = np.sqrt(np.square(nu).mean())
        theta = 2 * nu * jnp.tanh(self.head(gelu(self.trunk(z))) / (2 * rho))
        return list(
            map(jnp.reshape, jnp.split(theta, np.cumsum(sizes)[:-1]), self.shapes)
        )
