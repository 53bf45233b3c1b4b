"""A model before it has weights: how to build it for a problem, and how to train it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
from flax import linen, nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import FRAMES, Layout
from jaxbreak.core.measurement import Pretraining
from jaxbreak.core.settings import parameters_of
from jaxbreak.models import equinox, flax, narrow
from jaxbreak.models.architecture import Foundation
from jaxbreak.models.forecaster import Forecaster
from jaxbreak.models.network import Network
from jaxbreak.models.recipe import Recipe
from jaxbreak.storage.identity import Identity, digest, is_plain, plain_part
from jaxbreak.storage.tracing import shallow_trace, trace
from jaxbreak.surrogates import features, modes, reduced
from jaxbreak.surrogates.form import AS_STORED, Form
from jaxbreak.surrogates.mesh import points
from jaxbreak.surrogates.standardised import example_window
from jaxbreak.surrogates.surrogate import Batch, Surrogate, Weights, Wrapper
from jaxbreak.timing import devices

#: The arguments that jaxbreak passes to a network's class or factory, if its signature
#: names them. Flax Linen adds `parent` and `name` to every signature.
PROVIDED = (
    *("ndim", "grid", "boundary", "fields", "channels", "in_channels"),
    *("history", "working_layout", "key", "rngs", "parent", "name"),
)
MODULES = (eqx.Module, nnx.Module, linen.Module)
_VERSION = 1  # raise it when a change makes trained weights unfit for reuse


@dataclass(frozen=True)
class Start:
    """Where a foundation model's weights come from.

    Attributes:
        checkpoint: None for random weights.
        version: Identifies the checkpoint's content.
    """

    foundation: Foundation
    checkpoint: str | None = None
    version: str | None = None


@dataclass(frozen=True)
class ModelSpec:
    """A model on one problem, with one set of hyperparameters.

    Attributes:
        source: A module, or a class or function that makes one from `options`. With a
            built module other than Linen's, every seed starts from its weights.
        built_in: Its name in the registry, if it has one.
        wrap: Makes the wrapper of its network, on the `working_layout`.
        solver_key: A digest of the solver inside that wrapper, if there is one.
        capacity: If it is fitted in closed form, the most samples that it takes.
    """

    source: Any
    options: dict[str, Any]
    recipe: Recipe
    layout: Layout
    start: Start | None = None
    built_in: str | None = None
    wrap: Callable[[Any, Layout, Recipe], Wrapper] = modes.autoregressive
    form: Form = AS_STORED
    solver_key: str | None = None
    capacity: int | None = None

    @cached_property
    def working_layout(self) -> Layout:
        return self.form.working_layout(self.layout)

    @property
    def is_own_code(self) -> bool:
        """Whether its name and options fail to say what it computes."""
        return not (self.built_in and is_plain(self.options))

    def build(self, seed: int) -> Surrogate:
        """Build the surrogate with random weights."""
        # On a CPU, one program is quicker than one for each tensor, and every seed
        # shares it. For a GPU, XLA unrolls each of its random draws, for minutes.
        draw = _eager_parts if devices.has_accelerator() else _compiled_parts
        return self._wrapped(*draw(*self._definition, jax.random.key(seed)))

    def begin(self, seed: int) -> tuple[Surrogate, Pretraining | None]:
        """Build the surrogate that training starts at, with any pretrained weights."""
        surrogate, start = self.build(seed), self.start
        if start is None or start.checkpoint is None:
            return surrogate, Pretraining() if start else None
        module, account = start.foundation.transfer(
            surrogate.module(), start.checkpoint
        )
        key = jax.random.key(seed)
        parts = _split(module, self.working_layout, self.recipe.history, key)
        return self._wrapped(*parts), account

    def check(self) -> int:
        """Refuse a model that does not fit, and count its parameters, by tracing."""

        def checked() -> PyTree:
            with blame("building the model"):
                surrogate = self._traced(jax.random.key(0))
            if not jax.tree.leaves(surrogate.weights.params):
                raise InputError("the model has no parameters to train")
            surrogate.wrapper.check(surrogate.weights)
            trainable = self.recipe.trainable(surrogate.weights.params)
            return eqx.filter(surrogate.weights.params, trainable)

        return _size(eqx.filter_eval_shape(checked))

    def values(self) -> int:
        """The size of one sample's state."""
        return eqx.filter_eval_shape(self._traced, jax.random.key(0)).wrapper.values

    def activation_bytes(self) -> int:
        """What the backward pass keeps for each sample, before XLA saves any of it."""

        def kept() -> tuple[PyTree, PyTree]:
            surrogate = self._traced(jax.random.key(0))
            params, batch = surrogate.weights.params, surrogate.wrapper.example_batch(1)
            _, pullback = jax.vjp(lambda p: _loss(p, surrogate, batch), params)
            return jax.tree.leaves(pullback), params

        with blame("differentiating the model"):
            residuals, params = eqx.filter_eval_shape(kept)
        return 4 * max(0, _size(residuals) - _size(params))

    @cached_property
    def inference_key(self) -> str:
        """A digest of what the model computes at inference, whatever it has learned.

        The order of its arrays counts, since a checkpoint is loaded by position.
        """
        recipe, layout = self.recipe, self.layout
        if not self.is_own_code:
            facts = _facts(self.source, *self._definition[2:])
            network = self.built_in, self.options, facts
            use = recipe.history, recipe.predicts, recipe.precision
            form = self.form.replace(train_on=None, corrections=0).given
            more: list[Any] = [form, self.solver_key, layout.boundary] if form else []
            more += [layout.inputs, layout.is_quantity] if layout.inputs else []
            return digest(_VERSION, network, use, layout.shape, layout.static, *more)
        return self._traced_key(trace)

    def computes(self, key: str) -> bool:
        """Whether a stored `inference_key`, of any release, is this model's."""
        return key == self.inference_key or (
            self.is_own_code and key == self._traced_key(shallow_trace)
        )

    def _traced_key(self, tracer: Callable[..., Identity]) -> str:
        layout = self.layout

        def predict(key: PRNGKeyArray, frames: Array) -> tuple[Array, Weights]:
            surrogate = self._traced(key)
            inputs = surrogate.wrapper.example_inputs(1)
            inputs |= {} if layout.is_steady else {FRAMES: frames}
            return surrogate(surrogate.wrapper.restricted(inputs)), surrogate.weights

        noise = np.random.default_rng(0).random((1, 1, *layout.frame_shape), np.float32)
        key = jax.random.key(0)
        with blame("calling the model"):
            traced = tracer(predict, key, noise)
            probe = jax.jit(predict)(key, noise)[0] if traced.opaque else None
        return digest(_VERSION, traced.digest, probe, plain_part(self.options))

    @cached_property
    def training_key(self) -> str:
        """A digest of all that determines training, besides data, budget and seed."""
        recipe, start = self.recipe, self.start.version if self.start else None
        more: list[Any] = [self.form.rung, self.form.train_on, self.form.corrections]
        more = list(filter(None, more))
        more += [("mesh", self.form.mesh)] if self.form.mesh else []
        more += [self.layout.symmetries] if recipe.augment else []
        if self.built_in and is_plain([self.options, recipe]):
            return digest(self.inference_key, recipe, start, *more)

        def step(key: PRNGKeyArray) -> PyTree:
            surrogate = self._traced(key)
            params, batch = surrogate.weights.params, surrogate.wrapper.example_batch(2)
            loss = partial(_loss, surrogate=surrogate, batch=batch)
            value, gradient = jax.value_and_grad(loss)(params)
            if recipe.optimizer is None:
                return gradient
            own = optax.with_extra_args_support(recipe.transformation())
            extra = {"value": value, "grad": gradient, "value_fn": loss}
            return own.update(gradient, own.init(params), params, **extra)

        # A model without a gradient fails in its own job, while the others go on.
        traced = None
        with suppress(Exception):
            traced = trace(step, jax.random.key(0)).digest
        plain = plain_part(recipe)
        return digest(self.inference_key, plain, start, traced, self._by_name, *more)

    @property
    def _by_name(self) -> list[Any]:
        """Which parameters are spared weight decay, and which are trained.

        Both are chosen by the parameters' names, which a trace does not show.
        """
        recipe = self.recipe
        if not (recipe.no_decay or recipe.frozen):
            return []
        weights = eqx.filter_eval_shape(lambda: self._traced(jax.random.key(0)).weights)
        paths = jax.tree.leaves_with_path(weights.params)
        spared = [recipe.spares(jax.tree_util.keystr(path)) for path, _ in paths]
        return [spared, jax.tree.leaves(recipe.trainable(weights.params))]

    @property
    def _definition(self) -> tuple[Any, dict[str, Any], Layout, int, int]:
        layout = self.working_layout
        frames = max(1, layout.frames) if self.form.mode == "direct" else 1
        return self.source, self.options, layout, self.recipe.history, frames

    def _traced(self, key: PRNGKeyArray) -> Surrogate:
        return self._wrapped(*_parts(*self._definition, key))

    def _wrapped(self, params: PyTree, state: PyTree, network: Any) -> Surrogate:
        weights = Weights(params, state, features.unit_scales(self.layout))
        inner = self.wrap(network, self.working_layout, self.recipe)
        unstrided = replace(self.working_layout, frames=self.layout.frames)
        wrapper = reduced.wrap(inner, self.layout, unstrided)
        return Surrogate(weights, wrapper, self.recipe.precision)


def _facts(source: Any, layout: Layout, history: int, frames: int) -> dict[str, Any]:
    """The arguments about the problem that a factory's signature asks for.

    `frames` is the number of frames that one call of the network predicts.
    """
    fields, ndim = layout.in_channels, len(layout.grid)
    if layout.mesh and layout.is_of_points:
        fields, ndim = points.feature_names(layout, history), layout.mesh.ndim
    facts = {
        "ndim": ndim,
        "grid": layout.grid,
        "boundary": layout.boundary,
        "fields": fields,
        "channels": frames * len(layout.channels),
        "in_channels": len(fields),
        "history": history,
        "working_layout": layout,
    }
    return {name: facts[name] for name in parameters_of(source) if name in facts}


def _parts(
    source: Any,
    options: dict[str, Any],
    layout: Layout,
    history: int,
    frames: int,
    key: PRNGKeyArray,
) -> tuple[PyTree, PyTree, Network | Forecaster]:
    if isinstance(source, MODULES):
        return _split(source, layout, history, key)
    random = {"key": key, "rngs": nnx.Rngs(key)}
    asked = {name: random[name] for name in parameters_of(source) if name in random}
    module = source(**_facts(source, layout, history, frames), **asked, **options)
    return _split(module, layout, history, key)


_compiled_parts, _traced_parts = devices.jit_once(_parts), eqx.filter_jit(_parts)


def _eager_parts(*definition: Any) -> tuple[PyTree, PyTree, Network | Forecaster]:
    """The same, drawn tensor by tensor, in one structure that every seed shares."""
    shapes = eqx.filter_eval_shape(_traced_parts, *definition)
    drawn = filter(eqx.is_array, jax.tree.leaves(_parts(*definition)))

    def filled(leaf: Any) -> Any:
        is_array = isinstance(leaf, jax.ShapeDtypeStruct)
        return jax.device_put(next(drawn)) if is_array else leaf

    return jax.tree.map(filled, shapes)


def _split(
    module: Any, layout: Layout, history: int, key: PRNGKeyArray
) -> tuple[PyTree, PyTree, Network | Forecaster]:
    """Parameters, other state, and the rest of the network."""
    if layout.is_of_points and isinstance(module, MODULES):
        return points.split(module, layout, history, key)
    if isinstance(module, Forecaster):
        params, weightless = eqx.partition(module, eqx.is_inexact_array)
        return params, None, weightless
    if isinstance(module, eqx.Module):
        return narrow.widened(*equinox.split(module))
    if isinstance(module, nnx.Module | linen.Module):
        return narrow.widened(*flax.split(module, example_window(layout, history), key))
    raise InputError(
        "a model should be an Equinox, Flax NNX or Flax Linen module, not "
        f"{type(module).__name__}"
    )


def _loss(params: PyTree, surrogate: Surrogate, batch: Batch) -> Array:
    return surrogate.replace(params=params).loss(batch)[0]


def _size(tree: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
