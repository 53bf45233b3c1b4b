"""A model before it has weights: how to build it for a problem, and how to train it."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx
from jaxtyping import PRNGKeyArray, PyTree

from jaxbreak.devices import jit_once
from jaxbreak.errors import InputError, blame
from jaxbreak.layout import Layout
from jaxbreak.models import equinox, flax
from jaxbreak.models.recipe import Recipe
from jaxbreak.models.surrogate import Apply, Scales, Surrogate
from jaxbreak.settings import parameters_of

#: A factory is handed those of these that its signature names. Linen adds `parent` and `name` to every signature.
PROVIDED = ("ndim", "grid", "channels", "history", "key", "rngs", "parent", "name")
MODULES = (eqx.Module, nnx.Module, linen.Module)


@dataclass(frozen=True)
class Blueprint:
    """`source` is a module, or a class or function that makes one from `options`."""

    source: Any
    options: dict[str, Any]
    recipe: Recipe
    layout: Layout

    def build(self, seed: int) -> Surrogate:
        # One compiled call is far quicker than initialising each tensor eagerly, and every seed shares it.
        shape = (self.recipe.history, *self.layout.frame_shape)
        return self._wrap(*_compiled_network(self.source, self.options, shape, jax.random.key(seed)))

    def check(self) -> None:
        """Trace the model, in training and at inference, without computing. Refuse one that does not fit."""
        eqx.filter_eval_shape(self._trace)

    def _trace(self) -> None:
        shape = (self.recipe.history, *self.layout.frame_shape)
        with blame("building the model"):
            params, state, apply = _network(self.source, self.options, shape, jax.random.key(0))
        if not jax.tree.leaves(params):
            raise InputError("the model has no parameters to train")
        for keys in (None, jax.random.split(jax.random.key(0))):
            with blame(f"calling the model on a history of shape {shape}"):
                returned = apply(params, state, jnp.zeros((2, *shape), jnp.float32), keys)[0].shape
            if returned != (2, *shape[1:]):
                raise InputError(_wrong_shape(returned, shape[1:], isinstance(apply, flax.ADAPTERS)))

    def _wrap(self, params: PyTree, state: PyTree, apply: Apply) -> Surrogate:
        recipe, scales = self.recipe, Scales.identity(len(self.layout.channels))
        return Surrogate(params, state, scales, apply, recipe.history, recipe.predicts == "increment", recipe.noise)


def _network(
    source: Any, options: dict[str, Any], shape: tuple[int, ...], key: PRNGKeyArray
) -> tuple[PyTree, PyTree, Apply]:
    module = source
    if not isinstance(source, MODULES):
        history, channels, *grid = shape
        facts = {"ndim": len(grid), "grid": tuple(grid), "channels": channels, "history": history}
        facts |= {"key": key, "rngs": nnx.Rngs(key)}
        module = source(**{name: facts[name] for name in parameters_of(source) if name in facts}, **options)
    if isinstance(module, eqx.Module):
        return equinox.lift(module)
    if isinstance(module, nnx.Module | linen.Module):
        return flax.lift(module, jnp.zeros((2, *shape), np.float32), key)
    raise InputError(f"a model should be an Equinox, Flax NNX or Flax Linen module, not {type(module).__name__}")


_compiled_network = jit_once(_network)


def _wrong_shape(returned: tuple[int, ...], frame: tuple[int, ...], is_flax: bool) -> str:
    if is_flax:
        got, expected = ("batch", *returned[2:], *returned[1:2]), ("batch", *frame[1:], frame[0])
        return f"the model returns shape {got}; a Flax model should return (batch, *grid, channel) = {expected}"
    return f"the model returns shape {returned[1:]}; it should return one frame, (channel, *grid) = {frame}"
