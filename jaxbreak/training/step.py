"""The compiled part of training: optimiser steps, data-parallel over devices."""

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
from jaxbreak.training import optimiser


class TrainingProgress(NamedTuple):
    """`params` are those that are not frozen, and `losses` sums those of the steps."""

    params: PyTree
    state: PyTree
    moments: optax.OptState
    losses: Any


class Steps(eqx.Module):
    """The optimiser on a range of a stack of batches.

    The learning rates come with them, so sweeps share code.

    Attributes:
        surrogate: With only the frozen parameters. Its other weights are in the
            `TrainingProgress`.
        is_single: Whether it takes only the first step of the range, with no loop.
    """

    surrogate: Surrogate
    micro_batch: int
    recipe: Recipe = eqx.field(static=True)
    is_single: bool = False

    def __call__(
        self, progress: TrainingProgress, batches: Batch, rates: Array, bounds: Array
    ) -> TrainingProgress:
        def step(i: Array, progress: TrainingProgress) -> TrainingProgress:
            batch = jax.tree.map(lambda stacked: stacked[i], batches)
            return self._step(progress, batch, rates[i])

        if self.is_single:
            return step(bounds[0], progress)
        return jax.lax.fori_loop(bounds[0], bounds[1], step, progress)

    def assembled(self, params: PyTree, state: PyTree) -> Surrogate:
        whole = eqx.combine(params, self.surrogate.weights.params)
        return self.surrogate.replace(params=whole, state=state)

    def _step(
        self, progress: TrainingProgress, batch: Batch, rate: Array
    ) -> TrainingProgress:
        params, state, moments, losses = progress

        @jax.custom_jvp
        def batch_loss(params: PyTree) -> Array:
            """For a line search, which must see the same slope on every device."""
            return self._gradient(params, state, batch)[0]

        @batch_loss.defjvp
        def _slope(point: tuple[PyTree], direction: tuple[PyTree]) -> Any:
            loss, gradient, _ = self._gradient(*point, state, batch)
            return loss, optax.tree.vdot(gradient, *direction).real

        loss, gradient, new_state = self._gradient(params, state, batch)
        updates, moments = optimiser.of(self.recipe).update(
            gradient, moments, params, value=loss, grad=gradient, value_fn=batch_loss
        )
        if optimiser.may_move_unused(self.recipe):  # a fixed buffer must not decay
            updates = jax.tree.map(lambda u, g: u * jnp.any(g != 0), updates, gradient)
        params = optax.tree.add_scale(params, rate, updates)
        return TrainingProgress(params, new_state, moments, losses + loss)

    def _gradient(
        self, params: PyTree, state: PyTree, batch: Batch
    ) -> tuple[Array, PyTree, PyTree]:
        """The mean loss, its gradient and the new state, a micro-batch at a time."""
        count = len(batch.frames) // self.micro_batch

        def loss_of(params: PyTree, state: PyTree, part: Batch) -> Any:
            return self.assembled(params, state).loss(part)

        def accumulate(carry: tuple[PyTree, PyTree], part: Batch) -> tuple[Any, None]:
            totals, state = carry
            both = jax.value_and_grad(loss_of, has_aux=True)
            precision = self.surrogate.precision
            (loss, state), gradient = lowered(precision, both, params, state, part)
            totals = optax.tree.add_scale(totals, 1 / count, (loss, gradient))
            return (totals, state), None

        def split(x: Array) -> Array:
            return x.reshape(count, self.micro_batch, *x.shape[1:])

        start = (jnp.zeros(()), optax.tree.zeros_like(params)), state
        sums, _ = jax.lax.scan(accumulate, start, jax.tree.map(split, batch))
        (loss, gradient), state = _mean_over_devices(sums)
        # JAX's gradient in a complex parameter is the conjugate of the way uphill.
        return loss, jax.tree.map(jnp.conj, gradient), state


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
