"""The compiled part of training: a run of optimiser steps, data-parallel over devices."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from jaxbreak.devices import AXIS
from jaxbreak.models.surrogate import Surrogate


class Progress(NamedTuple):
    params: PyTree
    state: PyTree
    moments: optax.OptState


class Steps(eqx.Module):
    """Adam on the first `count` of a stack of batches. The learning rates come with them, so sweeps share code."""

    surrogate: Surrogate  # without `params` and `state`, which are in the `Progress`
    micro_batch: int
    clip_norm: float | None
    l2_penalty: float
    weight_decay: float

    def optimiser(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity(),
            optax.add_decayed_weights(self.l2_penalty),
            optax.scale_by_adam(),
            optax.add_decayed_weights(self.weight_decay),
        )

    def __call__(self, progress: Progress, windows: Array, key_data: Array, rates: Array, count: Array) -> Progress:
        def step(i: Array, progress: Progress) -> Progress:
            keys = jax.random.wrap_key_data(key_data[i], impl="threefry2x32")
            gradient, state = _mean_over_devices(self._gradient(progress.params, progress.state, windows[i], keys))

            # JAX's gradient in a complex parameter is the conjugate of the direction of ascent.
            gradient = jax.tree.map(jnp.conj, gradient)
            updates, moments = self.optimiser().update(gradient, progress.moments, progress.params)
            return Progress(optax.tree.add_scale(progress.params, -rates[i], updates), state, moments)

        return jax.lax.fori_loop(0, count, step, progress)

    def _gradient(self, params: PyTree, state: PyTree, windows: Array, keys: Array) -> tuple[PyTree, PyTree]:
        """The mean gradient over this device's windows, a micro-batch at a time."""
        pieces = len(windows) // self.micro_batch

        def loss(params: PyTree, state: PyTree, *batch: Array) -> tuple[Array, PyTree]:
            return dataclasses.replace(self.surrogate, params=params, state=state).loss(*batch)

        def accumulate(carry: tuple[PyTree, PyTree], batch: tuple[Array, Array]) -> tuple[tuple[PyTree, PyTree], None]:
            gradient, state = jax.grad(loss, has_aux=True)(params, carry[1], *batch)
            return (optax.tree.add_scale(carry[0], 1 / pieces, gradient), state), None

        batches = jax.tree.map(lambda x: x.reshape(pieces, self.micro_batch, *x.shape[1:]), (windows, keys))
        return jax.lax.scan(accumulate, (optax.tree.zeros_like(params), state), batches)[0]


def _mean_over_devices(tree: PyTree) -> PyTree:
    """One exchange for the whole tree. Counters and flags are the same on every device, and stay as they are."""
    floats, rest = eqx.partition(tree, eqx.is_inexact_array)
    flat, unravel = ravel_pytree(jax.tree.map(_as_real, floats))
    mean = jax.tree.map(_like, unravel(jax.lax.pmean(flat, AXIS)), floats)
    return eqx.combine(mean, rest)


def _as_real(x: Array) -> Array:
    return jnp.stack([x.real, x.imag]) if jnp.iscomplexobj(x) else x


def _like(real: Array, original: Array) -> Array:
    return jax.lax.complex(*real) if jnp.iscomplexobj(original) else real
