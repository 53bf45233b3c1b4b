"""Time stepping: a network predicts the next frame, and is fed its own output."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import FIELDS, FRAMES, MASK, Layout
from jaxbreak.models import flax
from jaxbreak.models.forecaster import Context, Forecaster
from jaxbreak.models.network import Network
from jaxbreak.models.recipe import Loss, Recipe
from jaxbreak.surrogates.losses import LOSSES
from jaxbreak.surrogates.surrogate import Batch, Weights, Wrapper

_NOT_FOR_FORECASTERS = ("predicts", "loss", "noise")
_PER_SAMPLE = Context(0, 0, None)  # type: ignore[arg-type]


def wrap(network: Network | Forecaster, layout: Layout, recipe: Recipe) -> Wrapper:
    """The wrapper of every model that names no other."""
    if isinstance(network, Network):
        increments = recipe.predicts == "increment"
        return Standardised(
            layout, recipe.history, network, increments, recipe.noise, recipe.loss
        )
    for name in _NOT_FOR_FORECASTERS:
        if getattr(recipe, name) != Recipe.model_fields[name].default:
            raise InputError(
                f"recipe: {name}: this model's own definition fixes that, so it "
                "cannot be set"
            )
    return Forecasting(layout, recipe.history, network)


class Autoregressive(Wrapper):
    """Rolls `step` out from the given frames, and trains it one step at a time.

    Attributes:
        history: How many frames a step sees. Copies of frame 0 fill a short window.
    """

    history: int

    @abstractmethod
    def step(
        self,
        weights: Weights,
        window: Float[Array, "batch history channel *grid"],
        context: Context,
        key: PRNGKeyArray,
    ) -> Float[Array, "batch channel *grid"]:
        """The next frame. Samples share the key, so batching never changes a result."""

    def __call__(self, weights: Weights, inputs: dict[str, Array]) -> Array:
        given, context = inputs[FRAMES], self.context(weights, inputs)
        count = given.shape[1]

        def advance(window: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
            frame = self.step(weights, window, context, key) * context.fluid
            frame = frame.astype(window.dtype)
            return jnp.concatenate([window[:, 1:], frame[:, None]], axis=1), frame

        # The keys are fixed, so a model that is random at inference repeats its score.
        keys = jax.random.split(jax.random.key(0), self.layout.frames + 1 - count)
        first_window = given[:, np.maximum(np.arange(count - self.history, count), 0)]
        _, frames = jax.lax.scan(advance, first_window, keys)
        return frames.swapaxes(0, 1)

    def training_frames(
        self, random: np.random.Generator, shape: tuple[int, ...], given_frames: int
    ) -> np.ndarray:
        """A frame that will be scored, and the history before it."""
        targets = random.integers(given_frames, self.layout.frames + 1, size=shape)
        return targets[..., None] + np.arange(-self.history, 1)

    def context(self, weights: Weights, arrays: dict[str, Array]) -> Context:
        """For a batch. Where there is no mask, all points are fluid."""
        layout, batch = self.layout, len(next(iter(arrays.values())))
        fields = [arrays[name][:, None].astype(jnp.float32) for name in layout.static]
        static = jnp.concatenate([jnp.zeros((batch, 0, *layout.grid)), *fields], axis=1)
        fluid = jnp.ones((batch, 1, *[1] * len(layout.grid)))
        if MASK in layout.static:
            fluid = fields[layout.static.index(MASK)]
        return Context(static, fluid, weights.scales.over(len(layout.grid)))


class Standardised(Autoregressive):
    """The network sees standardised frames, with the static fields as more channels.

    Attributes:
        increments: Whether it predicts the change from the last frame, or the frame.
        noise: The standard deviation of what is added to its input in training.
    """

    network: Network
    increments: bool
    noise: float
    objective: Loss

    def step(
        self, weights: Weights, window: Array, context: Context, key: PRNGKeyArray
    ) -> Array:
        return self._next_frame(weights, window, context, None)[0]

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        frames, context = batch.arrays[FIELDS], self.context(weights, batch.arrays)
        frame, state = self._next_frame(weights, frames[:, :-1], context, batch.keys)
        # The losses are relative, but their squares would leave float32's range.
        unit = jnp.max(context.scales.spread + jnp.abs(context.scales.mean))
        pair = frame * context.fluid / unit, frames[:, -1] / unit
        losses = jax.vmap(LOSSES[self.objective])(*pair)
        return losses.mean(), state

    def module(self, weights: Weights) -> Any:
        return self.network.module(weights.params, weights.state)

    def check(self, weights: Weights) -> None:
        layout, example = self.layout, example_window(self.layout, self.history)
        call = f"calling the model on a history of shape {example.shape[1:]}"
        if layout.static:
            static = ", ".join(layout.static)
            call += f", whose `in_channels` end with the static {static},"
        for keys in (None, jax.random.split(jax.random.key(0))):
            with blame(call):
                output, _ = self.network(weights.params, weights.state, example, keys)
                shape = output.shape
            if shape != (2, *layout.frame_shape):
                raise InputError(self._wrong_shape(shape[1:]))

    def _next_frame(
        self, weights: Weights, window: Array, context: Context, keys: Array | None
    ) -> tuple[Array, PyTree]:
        scales = context.scales
        x = (window - scales.mean) / scales.spread
        if keys is not None and self.noise:
            noise_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            draw = jax.vmap(lambda key: jax.random.normal(key, x.shape[1:], x.dtype))
            x += self.noise * draw(noise_keys)
        static = jnp.repeat(context.static[:, None], self.history, axis=1)
        features = jnp.concatenate([x, static], axis=2)
        y, state = self.network(weights.params, weights.state, features, keys)
        if self.increments:
            return window[:, -1] + scales.change * y, state
        return scales.mean + scales.spread * y, state

    def _wrong_shape(self, returned: tuple[int, ...]) -> str:
        frame = self.layout.frame_shape
        rule = f"it should return one frame, (channel, *grid) = {frame}"
        if not isinstance(self.network, flax.ADAPTERS):
            return f"the model returns shape {returned}; {rule}"
        got = ("batch", *returned[1:], *returned[:1])
        expected = ("batch", *frame[1:], frame[0])
        rule = f"a Flax model should return (batch, *grid, channel) = {expected}"
        return f"the model returns shape {got}; {rule}"


class Forecasting(Autoregressive):
    """For a `Forecaster`, which normalises its frames and defines its loss itself."""

    weightless: PyTree

    def step(
        self, weights: Weights, window: Array, context: Context, key: PRNGKeyArray
    ) -> Array:
        forecaster = self.module(weights)
        predict = jax.vmap(
            lambda *one: forecaster.predict(*one), (0, _PER_SAMPLE, None)
        )
        return predict(window, context, key)

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        forecaster, padded = self.module(weights), batch.frames[:, :-1] < 0
        loss = jax.vmap(lambda *one: forecaster.loss(*one), (0, 0, _PER_SAMPLE, 0))
        context = self.context(weights, batch.arrays)
        losses = loss(batch.arrays[FIELDS], padded, context, batch.keys)
        return losses.mean(), weights.state

    def module(self, weights: Weights) -> Forecaster:
        return eqx.combine(weights.params, self.weightless)

    def check(self, weights: Weights) -> None:
        with blame("calling the model"):
            self.loss(weights, self.example_batch(2))


def example_window(layout: Layout, history: int) -> Array:
    """A batch of two inputs of a network."""
    in_channels = len(layout.channels + layout.static)
    return jnp.zeros((2, history, in_channels, *layout.grid), jnp.float32)
