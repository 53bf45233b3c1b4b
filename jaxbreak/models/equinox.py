"""An Equinox module as a network.

It acts on one sample, from `history[frame, channel, *grid]` to `[channel, *grid]`.
"""

from functools import partial
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from jaxbreak.core.settings import parameters_of
from jaxbreak.models.network import Network, named_by


def split(module: Any) -> tuple[PyTree, PyTree, Network]:
    """Split a module into its parameters, its state, and a pure function of both."""
    stateful = "state" in parameters_of(module.__call__)
    state = eqx.nn.State(module) if stateful else None
    stateless = eqx.nn.delete_init_state(module) if stateful else module
    params, rest = eqx.partition(stateless, eqx.is_inexact_array)
    return params, state, _PerSample(rest)


class _PerSample(Network):
    """Maps a module that takes one sample over a batch.

    The module gets a `key` if it takes one. If it takes a `state`, it returns the frame
    and the new state.
    """

    rest: PyTree

    def __call__(
        self,
        params: PyTree,
        state: PyTree,
        history: Array,
        keys: Array | None,
        **given: Array,
    ) -> tuple[Array, PyTree]:
        module = eqx.nn.inference_mode(eqx.combine(params, self.rest), keys is None)

        def one(history: Array, key: Array | None, given: Any) -> tuple[Array, PyTree]:
            keywords = named_by(module, given)
            if "key" in parameters_of(module.__call__):
                keywords["key"] = jax.random.key(0) if key is None else key
            if state is None:
                return module(history, **keywords), None
            # Equinox invalidates a State that was passed to a call, so pass a copy.
            return module(history, state=jax.tree.map(lambda x: x, state), **keywords)

        # Batch norm finds the other samples under the axis name "batch".
        mapped = partial(jax.vmap, out_axes=(0, None), axis_name="batch")
        if len(history) > 1:
            return mapped(one)(history, keys, given)
        # A batch axis of length one would only make XLA transpose more.
        alone = partial(one, *jax.tree.map(lambda x: x[0], (history, keys, given)))
        return mapped(alone, in_axes=None, axis_size=1)()

    def module(self, params: PyTree, state: PyTree) -> Any:
        module = eqx.nn.inference_mode(eqx.combine(params, self.rest))
        return module if state is None else (module, state)
