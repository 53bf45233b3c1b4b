"""A surrogate as one pure function from a user's arrays to its answer."""

from typing import Literal, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxbreak.core.layout import FRAMES, POINTS, SOLVED
from jaxbreak.surrogates.surrogate import Surrogate
from jaxbreak.timing.throughput import Batched

#: The number of the last frame, or "next" for just the one after those that are given.
Last: TypeAlias = int | Literal["next"]


class Prediction(eqx.Module):
    """Solutions on the stored grid, from a batch of inputs in physical units.

    Attributes:
        merged: The wrapper's equivalent with the weights folded in, if it has one.
    """

    surrogate: Surrogate
    merged: Batched | None
    last: Last

    def __call__(self, inputs: dict[str, Array]) -> Array:
        layout, inputs = self.surrogate.layout, dict(inputs)
        for name in layout.controls if self.last == "next" else ():
            inputs[name] = inputs[name][:, None].repeat(inputs[FRAMES].shape[1], axis=1)
        inputs = self.prepared(inputs)
        if layout.is_steady:
            solutions = self._later(inputs, 1)[:, 0]
            return solutions.reshape(
                solutions.shape[: 2 if layout.is_quantity else None]
            )
        if self.last == "next":
            return self._later(inputs, 1)[:, 0]
        later = self._later(inputs, self.last + 1 - inputs[FRAMES].shape[1])
        return jnp.concatenate([inputs[FRAMES], later], axis=1)

    def lean(self) -> Batched:
        """The same, without the arrays that `merged` replaces among its arguments.

        Passing those takes as long as a small solve does.
        """
        if not self.merged:
            return self
        surrogate, last = self.surrogate, self.last
        return eqx.Partial(lambda m, x: Prediction(surrogate, m, last)(x), self.merged)

    def _later(self, inputs: dict[str, Array], count: int) -> Array:
        wrapper = self.surrogate.wrapper
        if not self.merged or count + inputs[FRAMES].shape[1] > wrapper.layout.shape[0]:
            return self.surrogate.rollout(inputs, count).astype(jnp.float32)
        with jax.default_matmul_precision("highest"):
            frames = self.merged(wrapper.restricted(inputs))[:, :count]
            return wrapper.prolonged(frames, inputs).astype(jnp.float32)

    def prepared(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """The inputs as a wrapper takes them, without NaN where the mask is 0.

        A node whose point is NaN is padding, whatever the mask says.
        """
        layout, inputs = self.surrogate.layout, dict(inputs)
        if layout.is_steady and SOLVED in inputs:
            inputs[SOLVED] = inputs[SOLVED].reshape(-1, *layout.shape)
        if layout.mesh and POINTS in inputs:
            inputs[POINTS] = inputs[POINTS].mT
        if not layout.mask:
            return inputs
        if layout.is_of_points:
            is_padding = jnp.isnan(inputs[POINTS]).any(axis=1)
            inputs[layout.mask] = jnp.where(is_padding, 0, inputs[layout.mask])
        land = inputs[layout.mask] == 0
        grid = land.shape[1:]
        if FRAMES in inputs:
            inputs[FRAMES] = jnp.where(land[:, None, None], 0, inputs[FRAMES])
        for one in layout.inputs:
            if (values := inputs[one.name]).shape[1:][-len(grid) :] == grid:
                own = jnp.expand_dims(land, range(1, 1 + values.ndim - land.ndim))
                inputs[one.name] = jnp.where(own & jnp.isnan(values), 0, values)
        return inputs
