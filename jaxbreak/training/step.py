"""The compiled part of training: a run of optimiser steps, data-parallel over
devices.
"""

import dataclasses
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
from jaxbreak.models.surrogate import Surrogate, Windows
from jaxbreak.timing.devices import AXIS


class TrainingProgress(NamedTuple):
    params: PyTree
    state: PyTree
    moments: optax.OptState


class Steps(eqx.Module):
    """Adam on a range of a stack of batches.

    The learning rates come with them, so sweeps share code.
    """

    # Without `params` and `state`, which are in the `TrainingProgress`.
    surrogate: Surrogate
    micro_batch: int
    recipe: Recipe = eqx.field(static=True)

    def optimiser(self) -> optax.GradientTransformation:
        recipe = self.recipe

        def decay(path: tuple[Any, ...], update: Array, parameter: Array) -> Array:
            spared = any(word in jax.tree_util.keystr(path) for word in recipe.no_decay)
            return update if spared else update + recipe.weight_decay * parameter

        return optax.chain(
            optax.clip_by_global_norm(recipe.clip_norm)
            if recipe.clip_norm
            else optax.identity(),
            optax.add_decayed_weights(recipe.l2_penalty),
            optax.scale_by_adam(recipe.beta_1, recipe.beta_2, recipe.epsilon),
            optax.stateless(partial(jax.tree.map_with_path, decay)),
        )

    def __call__(
        self, progress: TrainingProgress, batches: Windows, rates: Array, bounds: Array
    ) -> TrainingProgress:
        def step(i: Array, progress: TrainingProgress) -> TrainingProgress:
            windows = jax.tree.map(lambda stacked: stacked[i], batches)
            gradient, state = _mean_over_devices(
                self._gradient(progress.params, progress.state, windows)
            )

            # JAX's gradient in a complex parameter is the conjugate of the direction of
            # ascent.
            gradient = jax.tree.map(jnp.conj, gradient)
            updates, moments = self.optimiser().update(
                gradient, progress.moments, progress.params
            )
            return TrainingProgress(
                optax.tree.add_scale(progress.params, -rates[i], updates),
                state,
                moments,
            )

        return jax.lax.fori_loop(bounds[0], bounds[1], step, progress)

    def _gradient(
        self, params: PyTree, state: PyTree, windows: Windows
    ) -> tuple[PyTree, PyTree]:
        """The mean gradient over this device's windows, a micro-batch at a time."""
        pieces = len(windows.frames) // self.micro_batch

        def loss(params: PyTree, state: PyTree, batch: Windows) -> tuple[Array, PyTree]:
            return dataclasses.replace(self.surrogate, params=params, state=state).loss(
                batch
            )

        def accumulate(
            carry: tuple[PyTree, PyTree], batch: Windows
        ) -> tuple[tuple[PyTree, PyTree], None]:
            gradient, state = lowered(
                self.surrogate.precision,
                jax.grad(loss, has_aux=True),
                params,
                carry[1],
                batch,
            )
            return (optax.tree.add_scale(carry[0], 1 / pieces, gradient), state), None

        batches = jax.tree.map(
            lambda x: x.reshape(pieces, self.micro_batch, *x.shape[1:]), windows
        )
        return jax.lax.scan(
            accumulate, (optax.tree.zeros_like(params), state), batches
        )[0]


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
