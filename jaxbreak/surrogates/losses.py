"""The training losses of one sample, by their names in a recipe."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbreak.models.recipe import Loss


def relative_l2(predicted: Float[Array, "..."], true: Float[Array, "..."]) -> Array:
    # The offset keeps the gradient finite where the error is exactly zero.
    error = jnp.sqrt(jnp.sum(jnp.square(predicted - true)) + 1e-24)
    return error / (jnp.linalg.norm(true.ravel()) + 1e-12)


def channel_l2(
    predicted: Float[Array, "channel *grid"], true: Float[Array, "channel *grid"]
) -> Array:
    return jax.vmap(relative_l2)(predicted, true).mean()


def relative_l1(predicted: Float[Array, "..."], true: Float[Array, "..."]) -> Array:
    return jnp.abs(predicted - true).mean() / (jnp.abs(true).mean() + 1e-10)


LOSSES: dict[Loss, Callable[[Array, Array], Array]] = {
    "relative_l2": relative_l2,
    "channel_l2": channel_l2,
    "relative_l1": relative_l1,
}
