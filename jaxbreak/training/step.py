"""The compiled part of training: optimiser steps, data-parallel over devices."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxbreak.models.precision import lowered
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates.surrogate import Batch, Surrogate
from jaxbreak.timing.devices import AXIS


class TrainingProgress(NamedTuple):
    params: PyTree
    state: PyTree
    moments: optax.OptState


class Steps(eqx.Module):
    """Adam on a range of a stack of batches.

    The learning rates come with them, so sweeps share code.

    Attributes:
        surrogate: Without `params` and `state`, which are in the `TrainingProgress`.
    """

    surrogate: Surrogate
    micro_batch: int
    recipe: Recipe = eqx.field(static=True)

    def optimiser(self) -> optax.GradientTransformation:
        recipe = self.recipe

        def decay(path: tuple[Any, ...], update: Array, parameter: Array) -> Array:
            spared = recipe.spares(jax.tree_util.keystr(path))
            return update if spared else update + recipe.weight_decay * parameter

        limit = recipe.clip_norm
        return optax.chain(
            optax.clip_by_global_norm(limit) if limit else optax.identity(),
            optax.add_decayed_weights(recipe.l2_penalty),
            optax.scale_by_adam(recipe.beta_1, recipe.beta_2, recipe.epsilon),
            optax.stateless(partial(jax.tree.map_with_path, decay)),
        )

    def __call__(
        self, progress: TrainingProgress, batches: Batch, rates: Array, bounds: Array
    ) -> TrainingProgress:
        def step(i: Array, progress: TrainingProgress) -> TrainingProgress:
            params, state, moments = progress
            batch = jax.tree.map(lambda stacked: stacked[i], batches)
            gradient, state = _mean_over_devices(self._gradient(params, state, batch))

            # JAX's gradient in a complex parameter is the conjugate of the direction of
            # ascent.
            gradient = jax.tree.map(jnp.conj, gradient)
            updates, moments = self.optimiser().update(gradient, moments, params)
            params = optax.tree.add_scale(params, -rates[i], updates)
            return TrainingProgress(params, state, moments)

        return jax.lax.fori_loop(bounds[0], bounds[1], step, progress)

    def _gradient(
        self, params: PyTree, state: PyTree, batch: Batch
    ) -> tuple[PyTree, PyTree]:
        """The mean gradient over this device's samples, a micro-batch at a time."""
        count = len(batch.frames) // self.micro_batch

        @partial(jax.grad, has_aux=True)
        def gradient_of(params: PyTree, state: PyTree, part: Batch) -> Any:
            return self.surrogate.replace(params=params, state=state).loss(part)

        def accumulate(carry: tuple[PyTree, PyTree], part: Batch) -> tuple[Any, None]:
            total, state = carry
            precision = self.surrogate.precision
            gradient, state = lowered(precision, gradient_of, params, state, part)
            return (optax.tree.add_scale(total, 1 / count, gradient), state), None

        def split(x: Array) -> Array:
            return x.reshape(count, self.micro_batch, *x.shape[1:])

        start = optax.tree.zeros_like(params), state
        return jax.lax.scan(accumulate, start, jax.tree.map(split, batch))[0]


def _mean_over_devices(tree: PyTree) -> PyTree:
    """One exchange for the whole tree.

    Counters and flags are the same on every device, and stay as they are.
    """
    floats, rest = eqx.partition(tree, eqx.is_inexact_array)
    flat, unravel = ravel_pytree(jax.tree.map(_as_real, floats))
    mean = jax.tree.map(_like, unravel(jax.lax.pmean(flat, AXIS)), floats)
    return eqx.combine(mean, rest)


def _as_real(x: Array) -> Array:
    return jnp.stack([x.real, x.imag]) if jnp.iscomplexobj(x) else x


def _like(real: Array, original: Array) -> Array:
    return jax.lax.complex(*real) if jnp.iscomplexobj(original) else real
