"""Time stepping: a network predicts the next frame, and is fed its own output."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxbreak.core.errors import blame
from jaxbreak.core.layout import FIELDS, FRAMES, NORM
from jaxbreak.models.forecaster import Context, Forecaster
from jaxbreak.surrogates.losses import mean_loss
from jaxbreak.surrogates.standardised import Standardising
from jaxbreak.surrogates.surrogate import Batch, Weights, Wrapper, last_frames

_PER_SAMPLE = Context(0, 0, None)  # type: ignore[arg-type]


class Autoregressive(Wrapper):
    """Rolls `step` out from the given frames.

    Attributes:
        history: How many frames a step sees. Copies of frame 0 fill a short window.
        unroll: How many steps are unrolled in training, up to the number of frames.
    """

    history: int
    unroll: int

    @property
    def not_causal(self) -> str | None:
        return None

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
        remaining = self.layout.frames + 1 - inputs[FRAMES].shape[1]
        return self.rollout(weights, inputs, remaining)

    def rollout(self, weights: Weights, inputs: dict[str, Array], count: int) -> Array:
        first = inputs[FRAMES].shape[1] - 1
        context_at, intervals = self._contexts(weights, inputs, first, count)

        def advance(window: Array, step: tuple[Any, Any]) -> tuple[Array, Array]:
            key, context = step[0], context_at(step[1])
            frame = self.step(weights, window, context, key) * context.fluid
            return slid(window, frame), frame.astype(window.dtype)

        # The keys are fixed, so a model that is random at inference repeats its score.
        keys = jax.random.split(jax.random.key(0), count)
        first_window = last_frames(inputs[FRAMES], self.history)
        _, frames = jax.lax.scan(advance, first_window, (keys, intervals))
        return frames.swapaxes(0, 1)

    def _contexts(
        self, weights: Weights, arrays: dict[str, Array], first: int, count: int
    ) -> tuple[Callable[[Any], Context], Array | None]:
        """A function from a scan's element to that step's context, and those elements.

        Without controls it is computed once, outside the loop.
        """
        if self.layout.controls:
            return partial(self.context, weights, arrays), first + jnp.arange(count)
        context = self.context(weights, arrays)
        return lambda _: context, None

    def training_frames(
        self, random: np.random.Generator, shape: tuple[int, ...], given_frames: int
    ) -> np.ndarray:
        """Frames that will be scored, and the history before them."""
        steps = min(self.unroll, self.layout.frames + 1 - given_frames)
        firsts = random.integers(given_frames, self.layout.frames + 2 - steps, shape)
        return firsts[..., None] + np.arange(-self.history, steps)


class NextFrame(Standardising, Autoregressive):
    """A plain network as a time stepper."""

    @property
    def out_channels(self) -> int:
        return len(self.layout.channels)

    def step(
        self, weights: Weights, window: Array, context: Context, key: PRNGKeyArray
    ) -> Array:
        return self.next_frame(weights, window, context, None)[0]

    def next_frame(
        self, weights: Weights, window: Array, context: Context, keys: Array | None
    ) -> tuple[Array, PyTree]:
        y, state = self.output(weights, window, context, keys)
        if self.increments:
            return window[:, -1] + context.scales.change * y, state
        return context.scales.mean + context.scales.spread * y, state

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        frames = batch.arrays[FIELDS]
        steps = frames.shape[1] - self.history
        context_at, places = self._contexts(weights, batch.arrays, self.history, steps)
        window, true = frames[:, : self.history], frames[:, self.history :]
        fold_in = jax.vmap(jax.random.fold_in, (0, None))

        def advance(
            carry: tuple[Array, PyTree], step: tuple[Array, Any]
        ) -> tuple[tuple[Array, PyTree], Array]:
            (window, state), keys, context = carry, step[0], context_at(step[1])
            current = weights._replace(state=state)
            frame, state = self.next_frame(current, window, context, keys)
            frame = frame * context.fluid
            return (slid(window, frame), state), frame

        start = window, weights.state
        if steps == 1:
            (_, state), frame = advance(start, (batch.keys, -1))
            predicted = frame[:, None]
        else:
            keys = jax.vmap(lambda step: fold_in(batch.keys, step))(jnp.arange(steps))
            (_, state), stacked = jax.lax.scan(advance, start, (keys, places))
            predicted = stacked.swapaxes(0, 1)
        norms = batch.arrays.get(NORM)
        return mean_loss(self.objective, predicted, true, weights.scales, norms), state


class Forecasting(Autoregressive):
    """For a `Forecaster`, which normalises its frames and defines its loss itself."""

    weightless: PyTree

    @property
    def not_causal(self) -> str | None:
        if self.history > 1:
            return "it takes a whole history under one set of inputs"
        return None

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


def slid(window: Array, frame: Array) -> Array:
    """Slide a window of frames on: drop its oldest frame, and append a new one."""
    return jnp.concatenate([window[:, 1:], frame[:, None].astype(window.dtype)], axis=1)
