"""A model before it has weights: how to build it for a problem, and how to train it."""

from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from flax import linen, nnx
from jaxtyping import PRNGKeyArray, PyTree

from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import Layout
from jaxbreak.core.settings import parameters_of
from jaxbreak.models import equinox, flax
from jaxbreak.models.architecture import Foundation
from jaxbreak.models.forecaster import Forecaster, Forecasting
from jaxbreak.models.lifted import Apply, Lifted
from jaxbreak.models.recipe import Recipe
from jaxbreak.models.surrogate import Scales, Surrogate, Windows
from jaxbreak.storage.records import Pretraining
from jaxbreak.timing.devices import jit_once

#: A factory is handed those of these that its signature names. Linen adds `parent` and
#: `name` to every signature.
PROVIDED = (
    "ndim",
    "grid",
    "channels",
    "in_channels",
    "history",
    "boundary",
    "fields",
    "key",
    "rngs",
    "parent",
    "name",
)
MODULES = (eqx.Module, nnx.Module, linen.Module)
_LIFTED_ONLY = ("predicts", "loss", "noise")


@dataclass(frozen=True)
class Start:
    """Where a foundation model's weights come from.

    Without a checkpoint they are random.
    """

    foundation: Foundation
    checkpoint: str | None = None
    # Of the checkpoint's files, so that jobs rerun when they change.
    version: Any = None


@dataclass(frozen=True)
class Blueprint:
    """`source` is a module, or a class or function that makes one from `options`."""

    source: Any
    options: dict[str, Any]
    recipe: Recipe
    layout: Layout
    start: Start | None = None

    def build(self, seed: int) -> Surrogate:
        """With random weights."""
        # One compiled call is far quicker than initialising each tensor eagerly, and
        # every seed shares it.
        return self._wrap(*_compiled_parts(*self._definition, jax.random.key(seed)))

    def begin(self, seed: int) -> tuple[Surrogate, Pretraining | None]:
        """With the weights that training starts from, and for a foundation model an
        account of them.
        """
        surrogate = self.build(seed)
        if self.start is None or self.start.checkpoint is None:
            return surrogate, Pretraining() if self.start else None
        network, account = self.start.foundation.transfer(
            surrogate.network(), self.start.checkpoint
        )
        return self._wrap(
            *_split(network, self.layout, self.recipe.history, jax.random.key(seed))
        ), account

    def check(self) -> int:
        """Trace the model, in training and at inference, and refuse one that does not
        fit.

        Returns the number of parameters to train. Nothing is allocated.
        """
        return sum(
            leaf.size for leaf in jax.tree.leaves(eqx.filter_eval_shape(self._trace))
        )

    def activation_bytes(self) -> int:
        """What the backward pass keeps for each sample, before XLA saves any of it.

        Nothing is allocated.
        """

        def kept() -> tuple[PyTree, PyTree]:
            surrogate, windows = (
                self._wrap(*_parts(*self._definition, jax.random.key(0))),
                self._zeros(1),
            )
            pullback = jax.vjp(
                lambda p: replace(surrogate, params=p).loss(windows)[0],
                surrogate.params,
            )[1]
            return jax.tree.leaves(pullback), surrogate.params

        with blame("differentiating the model"):
            parts = eqx.filter_eval_shape(kept)
        residuals, weights = (
            sum(leaf.size for leaf in jax.tree.leaves(part)) for part in parts
        )
        return 4 * max(0, residuals - weights)

    @property
    def _definition(self) -> tuple[Any, dict[str, Any], Layout, int]:
        return self.source, self.options, self.layout, self.recipe.history

    def _trace(self) -> PyTree:
        with blame("building the model"):
            surrogate = self._wrap(*_parts(*self._definition, jax.random.key(0)))
        if not jax.tree.leaves(surrogate.params):
            raise InputError("the model has no parameters to train")
        if isinstance(surrogate, Lifted):
            _check_shape(surrogate)
            return surrogate.params
        for name in _LIFTED_ONLY:
            if getattr(self.recipe, name) != Recipe.model_fields[name].default:
                raise InputError(
                    f"recipe: {name}: this model's own definition fixes that, so it "
                    "cannot be set"
                )
        with blame("calling the model"):
            surrogate.loss(self._zeros(2))
        return surrogate.params

    def _zeros(self, batch: int) -> Windows:
        history, layout = self.recipe.history, self.layout
        frames, static = (
            jnp.zeros((batch, history + 1, *layout.frame_shape)),
            jnp.zeros((batch, *layout.static_shape)),
        )
        return Windows(
            frames,
            jnp.zeros((batch, history), bool),
            static,
            jnp.zeros((batch, 2), jnp.uint32),
        )

    def _wrap(
        self, params: PyTree, state: PyTree, rest: Apply | Forecaster
    ) -> Surrogate:
        recipe, scales = self.recipe, Scales.identity(len(self.layout.channels))
        common = params, state, scales, self.layout, recipe.history, recipe.precision
        if isinstance(rest, Forecaster):
            return Forecasting(*common, rest)
        return Lifted(
            *common, rest, recipe.predicts == "increment", recipe.noise, recipe.loss
        )


def _parts(
    source: Any,
    options: dict[str, Any],
    layout: Layout,
    history: int,
    key: PRNGKeyArray,
) -> tuple[Any, ...]:
    if isinstance(source, MODULES):
        return _split(source, layout, history, key)
    fields = layout.channels + layout.static
    facts = {
        "ndim": len(layout.grid),
        "grid": layout.grid,
        "boundary": layout.boundary,
        "fields": fields,
    }
    facts |= {
        "channels": len(layout.channels),
        "in_channels": len(fields),
        "history": history,
    }
    facts |= {"key": key, "rngs": nnx.Rngs(key)}
    module = source(
        **{name: facts[name] for name in parameters_of(source) if name in facts},
        **options,
    )
    return _split(module, layout, history, key)


_compiled_parts = jit_once(_parts)


def _split(
    module: Any, layout: Layout, history: int, key: PRNGKeyArray
) -> tuple[PyTree, PyTree, Apply | Forecaster]:
    """Parameters, other state, and the rest of the network."""
    if isinstance(module, Forecaster):
        params, rest = eqx.partition(module, eqx.is_inexact_array)
        return params, None, rest
    if isinstance(module, eqx.Module):
        return equinox.lift(module)
    if isinstance(module, nnx.Module | linen.Module):
        return flax.lift(module, _example(layout, history), key)
    raise InputError(
        "a model should be an Equinox, Flax NNX or Flax Linen module, not "
        f"{type(module).__name__}"
    )


def _example(layout: Layout, history: int) -> jax.Array:
    return jnp.zeros(
        (2, history, len(layout.channels + layout.static), *layout.grid), jnp.float32
    )


def _check_shape(surrogate: Lifted) -> None:
    layout, example = surrogate.layout, _example(surrogate.layout, surrogate.history)
    frame, call = (
        layout.frame_shape,
        f"calling the model on a history of shape {example.shape[1:]}",
    )
    if layout.static:
        call += f", whose `in_channels` end with the static {', '.join(layout.static)},"
    for keys in (None, jax.random.split(jax.random.key(0))):
        with blame(call):
            returned = surrogate.apply(
                surrogate.params, surrogate.state, example, keys
            )[0].shape
        if returned == (2, *frame):
            continue
        if isinstance(surrogate.apply, flax.ADAPTERS):
            got, expected = (
                ("batch", *returned[2:], *returned[1:2]),
                ("batch", *frame[1:], frame[0]),
            )
            rule = f"a Flax model should return (batch, *grid, channel) = {expected}"
            raise InputError(f"the model returns shape {got}; {rule}")
        rule = f"it should return one frame, (channel, *grid) = {frame}"
        raise InputError(f"the model returns shape {returned[1:]}; {rule}")
