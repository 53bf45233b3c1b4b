"""The Bogacki-Shampine method of order 3, in fixed steps.

The reference adapts its step, but its tolerance is so tight that the step sits at its
lower limit. Fixed steps give that same result, at a known cost, and never let one
sample of a batch change another's.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

Derivative: TypeAlias = Callable[[Array], Array]

_NODES = np.array([0, 1 / 2, 3 / 4], np.float32)
_WEIGHTS = np.array([2 / 9, 3 / 9, 4 / 9], np.float32)


def step(
    f: Derivative, v: Float[Array, "*state"], dt: ArrayLike
) -> tuple[Array, Float[Array, "3 *state"]]:
    """The state after `dt`, and the three slopes.

    Each stage needs only the slope before it, so `f` compiles once.
    """

    def stage(slope: Array, node: Array) -> tuple[Array, Array]:
        slope = f(v + dt * node * slope)
        return slope, slope

    slopes = jax.lax.scan(stage, jnp.zeros_like(v), jnp.asarray(_NODES))[1]
    return v + dt * jnp.tensordot(_WEIGHTS, slopes, 1), slopes


def integrate(
    f: Derivative, v: Float[Array, "*state"], steps: int
) -> Float[Array, "*state"]:
    """v(1), where dv/ds = f(v).

    The backward pass keeps only the inputs of `f`, and evaluates it again.
    """
    f = jax.checkpoint(f, prevent_cse=False)
    return jax.lax.fori_loop(0, steps, lambda _, v: step(f, v, 1 / steps)[0], v)
