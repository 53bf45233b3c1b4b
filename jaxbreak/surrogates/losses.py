"""The training losses, by their names in a recipe."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbreak.core.errors import InputError
from jaxbreak.models.forecaster import Scales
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


#: The losses that give every frame the same weight, however far its field has decayed.
LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "relative_l2": relative_l2,
    "channel_l2": channel_l2,
    "relative_l1": relative_l1,
}


def mean_loss(
    loss: Loss,
    predicted: Float[Array, "batch frame channel *grid"],
    true: Float[Array, "batch frame channel *grid"],
    scales: Scales,
    norms: Float[Array, " batch"] | None = None,
) -> Float[Array, ""]:
    """The mean over a batch. No named loss depends on the fields' units.

    Args:
        norms: The RMS of the trajectories that these frames are a part of. By default
            they are the whole.
    """
    if callable(loss):
        losses = jax.vmap(loss)(predicted, true)
        if losses.shape != (len(true),):
            raise InputError(
                f"recipe: loss: should return one number, not shape {losses.shape[1:]}"
            )
        return losses.mean()
    if loss == "mse":
        spread = scales.over(true.ndim - 3).spread
        return jnp.square((predicted - true) / spread).mean()

    # The others are relative, but their squares would leave float32's range.
    unit = jnp.max(scales.spread + jnp.abs(scales.mean))
    predicted, true = predicted / unit, true / unit
    if loss in LOSSES:
        return jax.vmap(jax.vmap(LOSSES[loss]))(predicted, true).mean()
    if norms is None:
        return jax.vmap(relative_l2)(predicted, true).mean()
    squared_errors = jnp.square(predicted - true).reshape(len(true), -1).mean(axis=1)
    return (jnp.sqrt(squared_errors + 1e-24) / (norms / unit + 1e-12)).mean()
