"""Helpers that let one solver run on JAX, to be timed, or on NumPy, to be screened."""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

#: The coefficients of a batch of fields in some basis, as a NumPy or a JAX array.
Modes: TypeAlias = Any
#: Fields `[trajectory, ..., channel, *grid]`, as a NumPy or a JAX array.
Fields: TypeAlias = Any
#: The solution, and then whatever a scheme remembers of earlier steps.
State: TypeAlias = tuple[Modes, ...]


class Module(eqx.Module):
    """An Equinox module whose methods are plain Python methods, for speed.

    Equinox wraps a method at each look-up, which takes longer than a small time step.
    """

    __getattribute__ = object.__getattribute__


def scan_on_host(
    body: Callable[[State, None], tuple[State, Any]], state: State, length: int
) -> tuple[State, np.ndarray | None]:
    """Loop in Python as `jax.lax.scan` does, but stop at a non-finite output.

    The outputs that remain are filled with NaN.
    """
    outputs = []
    for done in range(1, length + 1):
        state, output = body(state, None)
        state = tuple(map(np.asarray, state))
        if output is not None:
            outputs.append(output)
            if not np.isfinite(output).all():
                outputs += [np.full_like(output, np.nan)] * (length - done)
                break
    return state, np.stack(outputs) if outputs else None


def scan_while_finite(
    body: Callable[[State, None], tuple[State, Any]], state: State, length: int
) -> tuple[State, Any]:
    """Run `jax.lax.scan`, but skip to NaN outputs once no value is finite any more."""
    output = jax.eval_shape(body, state, None)[1]
    if output is None:  # single steps are too short to be worth a check
        return jax.lax.scan(body, state, length=length)

    def skip(state: State, _: None) -> tuple[State, Any]:
        return state, jnp.full(output.shape, jnp.nan, output.dtype)

    def unless_diverged(state: State, _: None) -> tuple[State, Any]:
        finite = [jnp.isfinite(leaf).any() for leaf in jax.tree.leaves(state[0])]
        return jax.lax.cond(jnp.stack(finite).any(), body, skip, state, None)

    return jax.lax.scan(unless_diverged, state, length=length)


def single(values: np.ndarray) -> np.ndarray:
    """Round to single precision, real or complex."""
    return values.astype(np.complex64 if np.iscomplexobj(values) else np.float32)
