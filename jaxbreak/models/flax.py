"""A Flax module, NNX or Linen, as a network.

Flax layers are batched and channels-last: a module maps `[batch, *grid, history *
channel]`, oldest frame first, to `[batch, *grid, channel]`.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from flax import linen, nnx, traverse_util
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxbreak.core.settings import parameters_of
from jaxbreak.models.network import Network, named_by

# The usual names of a training flag, and the value that each takes in training.
_FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def split(
    module: nnx.Module | linen.Module, example: Array, key: PRNGKeyArray, **given: Array
) -> tuple[PyTree, PyTree, Network]:
    """Split a module into its parameters, its state, and a pure function of both.

    A Linen module is initialised here, on an example batch. Values that a module
    records by `sow` are left out of its state, since they would grow with every call.
    """
    if isinstance(module, nnx.Module):
        graph, *parts = nnx.split(
            module, nnx.Param, (nnx.RngState, nnx.Intermediate), ...
        )
        params, streams, state = parts
        return params, state, _Nnx(graph, streams)
    variables = dict(
        module.init(
            key,
            _channels_last(example),
            **_flags(module, train=False),
            **named_by(module, given),
        )
    )
    params = variables.pop("params", {})
    variables.pop("perturbations", None)  # they have the example's batch size
    leaves = traverse_util.flatten_dict(variables)
    if any(isinstance(leaf, tuple) for leaf in leaves.values()):
        later = jax.eval_shape(
            lambda: _Linen(module)(params, variables, example, None, **given)
        )
        grown = traverse_util.flatten_dict(later[1])
        variables = traverse_util.unflatten_dict(
            {
                path: leaf
                for path, leaf in leaves.items()
                if not isinstance(leaf, tuple) or len(leaf) == len(grown[path])
            }
        )
    return params, variables, _Linen(module)


class _Nnx(Network):
    """An NNX module, switched by `train()` and `eval()`. Its state keeps its shape."""

    graph: nnx.GraphDef[Any] = eqx.field(static=True)
    streams: nnx.State[Any, Any]

    def __call__(
        self,
        params: PyTree,
        state: PyTree,
        history: Array,
        keys: Array | None,
        **given: Array,
    ) -> tuple[Array, PyTree]:
        streams = self.streams
        if keys is not None:  # every random stream starts afresh from this step's key
            leaves, structure = jax.tree.flatten(streams)
            streams = jax.tree.unflatten(
                structure,
                [_reseeded(leaf, keys[0], i) for i, leaf in enumerate(leaves)],
            )
        module = self._merged(params, streams, state)
        if keys is None:
            module.eval()
        else:
            module.train()
        frames = module(
            _channels_last(history),
            **_flags(module, train=keys is not None),
            **named_by(module, given),
        )
        paths = {path for path, _ in nnx.to_flat_state(state)}
        new_state = nnx.state(module, lambda path, _: path in paths)
        return jnp.moveaxis(frames, -1, 1), new_state

    def module(self, params: PyTree, state: PyTree) -> nnx.Module:
        module = self._merged(params, self.streams, state)
        module.eval()
        return module

    def _merged(self, *parts: PyTree) -> nnx.Module:
        """Rebuild the module from JAX arrays, since NNX would write into NumPy's."""
        return nnx.merge(self.graph, *jax.tree.map(jnp.asarray, parts), copy=True)


class _Linen(Network):
    unbound: linen.Module = eqx.field(static=True)

    def __call__(
        self,
        params: PyTree,
        state: PyTree,
        history: Array,
        keys: Array | None,
        **given: Array,
    ) -> tuple[Array, PyTree]:
        frames, changed = self.unbound.apply(
            {"params": params, **state},
            _channels_last(history),
            # The stream that all others fall back on.
            rngs=None if keys is None else {"params": keys[0]},
            mutable=list(state),
            **_flags(self.unbound, train=keys is not None),
            **named_by(self.unbound, given),
        )
        leaves, paths = map(traverse_util.flatten_dict, (changed, state))
        if leaves.keys() != paths.keys():  # drop what the module recorded by `sow`
            changed = traverse_util.unflatten_dict({p: leaves[p] for p in paths})
        return jnp.moveaxis(frames, -1, 1), dict(changed)

    def module(self, params: PyTree, state: PyTree) -> linen.Module:
        return self.unbound.bind({"params": params, **state})


ADAPTERS = (_Nnx, _Linen)


def _channels_last(history: Array) -> Array:
    return jnp.moveaxis(history.reshape(len(history), -1, *history.shape[3:]), 1, -1)


def _flags(module: Any, train: bool) -> dict[str, Any]:
    parameters = parameters_of(module.__call__)
    return {
        name: value == train for name, value in _FLAGS.items() if name in parameters
    }


def _reseeded(leaf: Array, key: PRNGKeyArray, index: int) -> Array:
    if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return leaf
    return jax.random.split(jax.random.fold_in(key, index), leaf.shape)
