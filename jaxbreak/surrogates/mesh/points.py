"""Point networks, which map the features of a mesh's nodes to the values there."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FIELDS, POINTS, PRESENT, Input, Layout
from jaxbreak.models import equinox, flax, narrow
from jaxbreak.models.forecaster import Context
from jaxbreak.models.network import Network
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates import features, modes
from jaxbreak.surrogates.losses import mean_loss
from jaxbreak.surrogates.steady import Steady
from jaxbreak.surrogates.surrogate import Batch, Weights, Wrapper


def resized(layout: Layout, nodes: int) -> Layout:
    """A layout on this many nodes."""
    inputs = tuple(
        replace(one, shape=(*one.shape[:-1], nodes)) if one.is_field else one
        for one in layout.inputs
    )
    return replace(layout, grid=(nodes,), inputs=inputs)


def with_points(layout: Layout) -> Layout:
    """A mesh's layout with the coordinates as its first input."""
    assert layout.mesh
    points = Input(POINTS, (layout.mesh.ndim, *layout.grid), is_field=True)
    return replace(layout, inputs=(points, *layout.inputs))


def layout_of(layout: Layout, recipe: Recipe) -> Layout:
    """What a point network trains on: a fixed number of nodes, and a mask."""
    if layout.is_of_points:  # as it was stored with a trained model
        return layout
    assert layout.mesh
    if recipe.nodes and not layout.is_steady:
        raise InputError("recipe: nodes: a model with frames trains on whole meshes")
    whole = layout.grid[0] if layout.mesh.connectivity else padded(layout.grid[0])
    nodes = min(whole, recipe.nodes or whole)
    return replace(resized(with_points(layout), nodes), static=(PRESENT,))


def padded(nodes: int) -> int:
    """Round up by at most an eighth, so that similar meshes share a compilation."""
    step = 2 ** max(0, nodes.bit_length() - 4)
    return -(-nodes // step) * step


def feature_names(layout: Layout, history: int) -> tuple[str, ...]:
    """The coordinates, the inputs, and the channels of each frame, oldest first."""
    inputs = [name for one in layout.inputs for name in one.channels(1)]
    return (*inputs, *(() if layout.is_steady else history * layout.channels))


def split(
    module: Any, layout: Layout, history: int, key: Array
) -> tuple[PyTree, PyTree, Network]:
    """An Equinox or Flax module's parameters and state, and a function of both."""
    if is_batched := not isinstance(module, eqx.Module):
        x = jnp.zeros((2, 1, len(feature_names(layout, history)), *layout.grid))
        parts = flax.split(module, x, key, mask=jnp.ones((2, *layout.grid), bool))
    else:
        parts = equinox.split(module)
    params, state, inner = narrow.widened(*parts)
    framed = 0 if layout.is_steady else len(layout.channels)
    return params, state, OnNodes(inner, framed, is_batched)


class OnNodes(Network):
    """Shows a module `[node, feature]` and a mask, in place of the frames of a grid.

    Attributes:
        framed: How many channels a frame has, before the mask and the inputs.
        is_batched: Whether the inner network moves the channels last itself.
    """

    inner: Network
    framed: int = eqx.field(static=True)
    is_batched: bool = eqx.field(static=True)

    def __call__(
        self,
        params: PyTree,
        state: PyTree,
        history: Array,
        keys: Array | None,
        **given: Array,
    ) -> tuple[Array, PyTree]:
        frames = history[:, :, : self.framed].reshape(
            len(history), -1, history.shape[3]
        )
        x = jnp.concatenate([history[:, -1, self.framed + 1 :], frames], axis=1)
        mask = history[:, -1, self.framed] > 0
        if self.is_batched:
            return self.inner(params, state, x[:, None], keys, mask=mask)
        y, state = self.inner(params, state, x.mT, keys, mask=mask)
        if y.ndim != 3 or y.shape[1] != mask.shape[1]:
            raise InputError(
                f"the model returns shape {y.shape[1:]}; on a mesh it should map "
                f"[node, feature] = {x.mT.shape[1:]} to [node, channel]"
            )
        return y.mT, state

    def module(self, params: PyTree, state: PyTree) -> Any:
        return self.inner.module(params, state)


class SteadyOnNodes(Steady):
    """Takes any number of nodes. In training, the mask holds each node's weight."""

    def context(
        self, weights: Weights, arrays: dict[str, Array], interval: Any = -1
    ) -> Context:
        layout = resized(self.layout, arrays[POINTS].shape[-1])
        context = features.context(layout, weights.scales, arrays)
        return context._replace(fluid=context.fluid > 0)

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        predicted, state = self._solution(weights, batch.arrays, batch.keys)
        areas = batch.arrays[PRESENT][:, None, None]
        factors = areas > 0 if callable(self.objective) else jnp.sqrt(areas)
        pair = predicted * factors, batch.arrays[FIELDS] * factors
        return mean_loss(self.objective, *pair, weights.scales), state


def steady(network: Network, layout: Layout, recipe: Recipe) -> Wrapper:
    return modes.steady(network, layout, recipe, SteadyOnNodes)
