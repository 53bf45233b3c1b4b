"""Lift a per-sample Equinox module, `history[frame, channel, *grid] -> frame[channel,
*grid]`, into a network.
"""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from jaxbreak.core.settings import parameters_of
from jaxbreak.models.lifted import Apply


def lift(module: Any) -> tuple[PyTree, PyTree, Apply]:
    """Parameters, state and the function of both."""
    stateful = "state" in parameters_of(module.__call__)
    state = eqx.nn.State(module) if stateful else None
    params, rest = eqx.partition(
        eqx.nn.delete_init_state(module) if stateful else module, eqx.is_inexact_array
    )
    return params, state, _PerSample(rest)


class _PerSample(eqx.Module):
    """The module gets a `key` if it takes one.

    If it takes a `state`, it returns the frame and the new state.
    """

    rest: PyTree

    def __call__(
        self, params: PyTree, state: PyTree, history: Array, keys: Array | None
    ) -> tuple[Array, PyTree]:
        module = eqx.nn.inference_mode(eqx.combine(params, self.rest), keys is None)

        def one(history: Array, key: Array | None) -> tuple[Array, PyTree]:
            keywords = (
                {"key": jax.random.key(0) if key is None else key}
                if "key" in parameters_of(module.__call__)
                else {}
            )
            if state is None:
                return module(history, **keywords), None
            # A call uses its State up.
            return module(history, state=jax.tree.map(lambda x: x, state), **keywords)

        # Batch norm finds the other samples under the axis name "batch".
        return jax.vmap(one, out_axes=(0, None), axis_name="batch")(history, keys)

    def module(self, params: PyTree, state: PyTree) -> Any:
        module = eqx.nn.inference_mode(eqx.combine(params, self.rest))
        return module if state is None else (module, state)
