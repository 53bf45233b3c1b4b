"""The compiled part of training: optimiser steps, data-parallel over devices."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, PyTree

from jaxbreak.models.precision import lowered
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates.surrogate import Batch, Surrogate
from jaxbreak.timing import devices
from jaxbreak.timing.devices import AXIS, SHARED
from jaxbreak.training import optimiser

#: The sharding of a stack of batches, each of which is split over the devices.
BATCHES = PartitionSpec(None, AXIS)


class TrainingProgress(NamedTuple):
    """The state of training, which each step updates.

    `params` are the parameters that are not frozen, and `losses` is the sum of the
    steps' losses.
    """

    params: PyTree
    state: PyTree
    moments: optax.OptState
    losses: Any


class Steps(eqx.Module):
    """Optimiser steps on a range of batches from a stack.

    The learning rates are arguments, so a sweep over them is compiled only once.

    Attributes:
        surrogate: The surrogate with only its frozen parameters. Its other weights are
            in the `TrainingProgress`.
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
            """The loss for a line search. Its slope is the same on every device."""
            return self._gradient(params, state, batch)[0]

        @batch_loss.defjvp
        def _slope(point: tuple[PyTree], direction: tuple[PyTree]) -> Any:
            loss, gradient, _ = self._gradient(*point, state, batch)
            return loss, optax.tree.vdot(gradient, *direction).real

        loss, gradient, new_state = self._gradient(params, state, batch)
        updates, moments = optimiser.of(self.recipe, params).update(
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
        device_share = 1 / jax.lax.axis_size(AXIS)

        def loss_of(params: PyTree, state: PyTree, part: Batch) -> Any:
            loss, state = self.assembled(params, state).loss(part)
            return loss * (device_share / count), state

        def of_part(state: PyTree, part: Batch) -> tuple[Any, PyTree]:
            both = jax.value_and_grad(loss_of, has_aux=True)
            precision = self.surrogate.precision
            (loss, state), gradient = lowered(precision, both, params, state, part)
            return (loss, gradient), state

        def accumulate(carry: tuple[PyTree, PyTree], part: Batch) -> tuple[Any, None]:
            totals, state = carry
            terms, state = of_part(state, part)
            return (optax.tree.add(totals, terms), state), None

        def split(x: Array) -> Array:
            return x.reshape(count, self.micro_batch, *x.shape[1:])

        if count == 1:
            totals, state = of_part(state, batch)
        else:
            start = (jnp.zeros(()), optax.tree.zeros_like(params)), state
            parts = jax.tree.map(split, batch)
            (totals, state), _ = jax.lax.scan(accumulate, start, parts)

        # Counters and flags are the same on every device, and stay as they are.
        floats, rest = eqx.partition(state, eqx.is_inexact_array)
        shares = optax.tree.scale(device_share, floats)
        (loss, gradient), floats = _sum_over_devices((totals, shares))
        # JAX's gradient in a complex parameter is the conjugate of the way uphill.
        return loss, jax.tree.map(jnp.conj, gradient), eqx.combine(floats, rest)


class CompiledSteps:
    """`Steps`, compiled for a mesh and for arguments of these shapes.

    Attributes:
        bytes_needed: The memory that they need on each device.
    """

    def __init__(
        self, steps: Steps, mesh: Mesh, progress: TrainingProgress, batches: Batch
    ) -> None:
        self._mesh, self._is_single = mesh, steps.is_single
        self._compiled = devices.compile_on(
            mesh,
            steps,
            progress,
            batches,
            np.zeros(len(batches.frames), np.float32),
            np.zeros(2, np.int32),
            in_specs=(SHARED, BATCHES, SHARED, SHARED),
            out_specs=SHARED,
            consumes_first=True,
        )
        self.bytes_needed = devices.bytes_needed(self._compiled)

    def __call__(
        self, progress: TrainingProgress, batches: Batch, rates: Any, bounds: np.ndarray
    ) -> TrainingProgress:
        """Take the steps between the bounds, and overwrite `progress`.

        On an accelerator, a loop whose length is an argument would wait for the host
        after every step. So there the steps are queued one by one.
        """
        if not self._is_single:
            return self._compiled(progress, batches, rates, bounds)
        rates = devices.place(rates, SHARED, self._mesh)
        for i in range(*bounds):
            one = np.array([i, i + 1], np.int32)
            progress = self._compiled(progress, batches, rates, one)
        return progress


def _sum_over_devices(tree: PyTree) -> PyTree:
    """Sum a pytree of arrays over the devices.

    Each exchange costs microseconds, so a small model's arrays are flattened into one.
    A large model's are summed separately, which saves that copy, and the optimiser's
    code for each slice of it.
    """
    reals = jax.tree.map(_as_real, tree)
    if optax.tree.size(reals) > optimiser.FLAT_VALUES:
        sums = jax.lax.psum(reals, AXIS)
    else:
        flat, unravel = ravel_pytree(reals)
        sums = unravel(jax.lax.psum(flat, AXIS))
    return jax.tree.map(_like, sums, tree)


def _as_real(x: Array) -> Array:
    return jnp.stack([x.real, x.imag]) if jnp.iscomplexobj(x) else x


def _like(real: Array, original: Array) -> Array:
    return jax.lax.complex(*real) if jnp.iscomplexobj(original) else real
