"""Train a module whose weights have 16 bits, on a copy of them in float32."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxbreak.models.network import Network


def widened(
    params: PyTree, state: PyTree, network: Network
) -> tuple[PyTree, PyTree, Network]:
    """Convert any 16-bit weights to float32, and wrap the network to convert back.

    In 16 bits, most of an optimiser's steps would be rounded away.
    """
    leaves, structure = jax.tree.flatten(params)
    types = tuple(jnp.dtype(leaf.dtype) for leaf in leaves)
    if not any(map(_is_narrow, types)):
        return params, state, network
    wide = [x.astype(jnp.float32) if _is_narrow(x.dtype) else x for x in leaves]
    return jax.tree.unflatten(structure, wide), state, Narrow(network, types)


class Narrow(Network):
    """A network that casts its weights to the types that its module was built with."""

    inner: Network
    types: tuple[Any, ...] = eqx.field(static=True)

    def __call__(
        self,
        params: PyTree,
        state: PyTree,
        history: Array,
        keys: Array | None,
        **given: Array,
    ) -> tuple[Array, PyTree]:
        return self.inner(self._narrowed(params), state, history, keys, **given)

    def module(self, params: PyTree, state: PyTree) -> Any:
        return self.inner.module(self._narrowed(params), state)

    def _narrowed(self, params: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(params)
        pairs = zip(leaves, self.types, strict=True)
        return jax.tree.unflatten(structure, [x.astype(kind) for x, kind in pairs])


def _is_narrow(kind: Any) -> bool:
    return bool(jnp.issubdtype(kind, jnp.floating)) and kind.itemsize < 4
