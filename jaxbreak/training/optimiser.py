"""A recipe's optimiser, and the parameters that it may change."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxbreak.core.errors import InputError, blame
from jaxbreak.models.recipe import Recipe
from jaxbreak.timing.devices import jit_once

#: Up to this many values, a model's arrays are summed and updated as one vector.
FLAT_VALUES = 2**20


def of(recipe: Recipe, params: PyTree) -> optax.GradientTransformationExtraArgs:
    """The recipe's optimiser, whose updates are still to be scaled by a step's rate.

    Code for each array of a small model would be a third of what a step compiles.
    """
    if recipe.optimizer is not None:
        return optax.with_extra_args_support(recipe.transformation())
    limit, types = recipe.clip_norm, {x.dtype for x in jax.tree.leaves(params)}
    clip = optax.clip_by_global_norm(limit) if limit else optax.identity()
    adam = optax.scale_by_adam(recipe.beta_1, recipe.beta_2, recipe.epsilon)
    if len(types) == 1 and optax.tree.size(params) <= FLAT_VALUES:
        clip, adam = optax.flatten(clip), optax.flatten(adam)
    return optax.chain(
        clip,
        _decay(recipe, recipe.l2_penalty),
        adam,
        _decay(recipe, recipe.weight_decay),
        optax.scale(-1),
    )


def may_move_unused(recipe: Recipe) -> bool:
    """Whether an array could change although the loss does not depend on it."""
    return bool(recipe.optimizer or recipe.l2_penalty or recipe.weight_decay)


def split(params: PyTree, recipe: Recipe) -> tuple[PyTree, PyTree]:
    """The parameters that are trained, and those that are frozen."""
    return eqx.partition(params, recipe.trainable(params))


def require_descent(recipe: Recipe, params: PyTree) -> None:
    """Refuse an optimiser that raises the loss, as `scale_by_adam()` alone does."""
    if recipe.optimizer is None:
        return
    with blame("recipe: optimizer"):
        ascent = _first_step(of(recipe, params), params)
    if ascent > 0:
        raise InputError(
            "recipe: optimizer: its updates follow the gradient, which raises the "
            "loss; end it with optax.scale_by_learning_rate(rate)"
        )


@jit_once
def _first_step(optimiser: Any, params: PyTree) -> Array:
    """The sum of an optimiser's first updates on a quadratic loss of gradient one."""

    def bowl(params: PyTree) -> Array:
        return jnp.square(ravel_pytree(params)[0].real + 1).sum() / 2

    origin, slope = optax.tree.zeros_like(params), optax.tree.ones_like(params)
    extra = {"value": bowl(origin), "grad": slope, "value_fn": bowl}
    updates, _ = optimiser.update(slope, optimiser.init(origin), origin, **extra)
    return optax.tree.sum(updates).real


def _decay(recipe: Recipe, rate: float) -> optax.GradientTransformation:
    def decayed(path: tuple[Any, ...], update: Array, parameter: Array) -> Array:
        spared = not rate or recipe.spares(jax.tree_util.keystr(path))
        return update if spared else update + rate * parameter

    each: Callable[..., Any] = partial(jax.tree.map_with_path, decayed)
    return optax.stateless(each)
