"""The optimiser of all inversions: L-BFGS with one gradient per iteration.

The line search is spread over the iterations. A trial point that is no better, or not
finite, is rejected, and the next step is shorter. So all samples of a batch do the same
work, and none waits for another's line search.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

Points: TypeAlias = Float[Array, "batch mode"]
#: Each sample's value and gradient.
Objective: TypeAlias = Callable[[Points], tuple[Float[Array, " batch"], Points]]

_MEMORY = 8
_LEAST_CURVATURE = 0.1  # as a fraction of the curvature that the step assumed
_SHORTEST = 1e-3  # the shortest step, as a fraction of a full one
_TWO_LOOPS = optax.scale_by_lbfgs(_MEMORY)
# All samples share the iteration count, so that one index serves all their histories.
_MEMORY_AXES = optax.ScaleByLBFGSState(None, 0, 0, 0, 0, 0)


class Minimum(NamedTuple):
    """The best point that was evaluated.

    Attributes:
        points: The best so far after each of `counts` iterations. They are NaN where
            no point had a finite value and gradient.
    """

    points: Float[Array, "batch count mode"]
    value: Float[Array, " batch"]
    gradient: Points


class _Search(NamedTuple):
    best: Array
    value: Array
    gradient: Array
    trial: Array
    length: Array


def minimise(
    objective: Objective,
    start: Points,
    iterations: Int[Array, ""],
    counts: Sequence[int],
) -> Minimum:
    """Minimise a batch of independent functions, of variables whose size is about 1.

    Args:
        iterations: An array, so that every number shares one compilation.
        counts: In rising order, the iterations after which the best point is kept.
    """
    batch, modes = start.shape
    slots = jnp.asarray(np.searchsorted(counts, np.arange(1, counts[-1] + 1)))
    advance = jax.vmap(_advance, (0, _MEMORY_AXES, 0, 0), (0, _MEMORY_AXES))

    def iterate(i: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        search, memory, points = state
        search, memory = advance(search, memory, *objective(search.trial))
        return search, memory, points.at[slots[i]].set(search.best)

    no_value = jnp.full(batch, jnp.inf, start.dtype)
    first = _Search(start, no_value, 0 * start, start, jnp.ones(batch))
    empty = jax.vmap(_TWO_LOOPS.init, out_axes=_MEMORY_AXES)(start)
    points = jnp.zeros((len(counts), batch, modes))
    search, _, points = jax.lax.fori_loop(
        0, iterations, iterate, (first, empty, points)
    )
    is_found = jnp.isfinite(search.value)[:, None]
    points = jnp.where(is_found, points, jnp.nan).swapaxes(0, 1)
    return Minimum(points, search.value, jnp.where(is_found, search.gradient, jnp.nan))


def _advance(
    search: _Search, memory: Any, value: Array, gradient: Array
) -> tuple[_Search, Any]:
    """Accept or reject one sample's trial point, and propose its next."""
    is_finite = jnp.isfinite(value + gradient @ gradient)
    step = search.trial - search.best
    # A point that is not finite counts as a step that was four times too long.
    change = jnp.where(is_finite, gradient - search.gradient, -4 * search.gradient)

    # Powell's damping keeps the next direction downhill if the curvature is too low.
    descent = -step @ search.gradient
    lacking = jnp.maximum(_LEAST_CURVATURE - step @ change / descent, 0)
    change -= jnp.where(descent > 0, lacking, 0) * search.gradient
    is_telling = step @ change > 0
    step, change = jnp.where(is_telling, step, 0), jnp.where(is_telling, change, 0)

    is_better = is_finite & (value < search.value)
    best = jnp.where(is_better, search.trial, search.best)
    value = jnp.where(is_better, value, search.value)
    gradient = jnp.where(is_better, gradient, search.gradient)
    length = jnp.clip(jnp.where(is_better, 4, 0.5) * search.length, _SHORTEST, 1)

    # A rejected step measures the curvature just as well as an accepted one.
    memory = memory._replace(params=best - step, updates=gradient - change)
    uphill, memory = _TWO_LOOPS.update(gradient, memory, best)
    reach = jnp.minimum(1, math.sqrt(len(best)) / jnp.linalg.norm(uphill))
    trial = best - length * reach * uphill
    return _Search(best, value, gradient, trial, length), memory
