"""A surrogate: weights, and a wrapper that turns them into a method."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import FIELDS, FRAMES, Arrays, Layout
from jaxbreak.core.measurement import Timing
from jaxbreak.models import precision
from jaxbreak.models.forecaster import Scales
from jaxbreak.models.precision import Precision
from jaxbreak.timing import throughput
from jaxbreak.timing.compiled import Compiled


class Weights(NamedTuple):
    """What training determines, and a checkpoint holds.

    Attributes:
        params: What the optimiser changes.
        state: Whatever else the network updates, such as batch statistics.
    """

    params: PyTree
    state: PyTree
    scales: Scales


class Batch(NamedTuple):
    """Training samples.

    Attributes:
        arrays: `FIELDS` at the frames below, and each static field by name.
        frames: Their numbers. A negative one stands for a copy of frame 0.
    """

    arrays: dict[str, Array]
    frames: Int[Array, "batch frame"]
    key_data: Array

    @property
    def keys(self) -> PRNGKeyArray:
        """A random key for each sample."""
        return jax.random.wrap_key_data(self.key_data, impl="threefry2x32")


class Wrapper(eqx.Module):
    """How a network solves a task, and learns to. It holds no weights.

    Everything here acts on batches, in physical units.
    """

    layout: Layout = eqx.field(static=True)

    @abstractmethod
    def __call__(
        self, weights: Weights, inputs: dict[str, Array]
    ) -> Float[Array, "batch frame channel *grid"]:
        """The frames after the given ones. All of this is on the clock.

        Args:
            inputs: The given `FRAMES`, and each static field by name.
        """

    @abstractmethod
    def loss(self, weights: Weights, batch: Batch) -> tuple[Float[Array, ""], PyTree]:
        """The mean loss, and the network's new state."""

    @abstractmethod
    def module(self, weights: Weights) -> Any:
        """The network with these weights, as its framework knows it."""

    def training_frames(
        self, random: np.random.Generator, shape: tuple[int, ...], given_frames: int
    ) -> Int[np.ndarray, "*shape frame"]:
        """The frames that each training sample holds; by default all of them."""
        every_frame = np.arange(self.layout.frames + 1)
        return np.broadcast_to(every_frame, (*shape, len(every_frame)))

    def check(self, weights: Weights) -> None:
        """Refuse a network that does not fit. This is traced, and never computed."""
        with blame("calling the model"):
            self.loss(weights, self.example_batch(2))
            returned = self(weights, self.example_inputs(2)).shape[1:]
        if returned != (expected := (self.layout.frames, *self.layout.frame_shape)):
            raise InputError(f"the model returns shape {returned}, not {expected}")

    def example_inputs(self, count: int, given_frames: int = 1) -> dict[str, Array]:
        layout = self.layout
        frames = jnp.zeros((count, given_frames, *layout.frame_shape))
        static = {name: jnp.ones((count, *layout.grid)) for name in layout.static}
        return {FRAMES: frames} | static

    def example_batch(self, count: int) -> Batch:
        frames = self.training_frames(np.random.default_rng(0), (count,), 1)
        arrays = self.example_inputs(count, frames.shape[1])
        arrays[FIELDS] = arrays.pop(FRAMES)
        return Batch(arrays, jnp.asarray(frames), jnp.zeros((count, 2), jnp.uint32))


class Surrogate(eqx.Module):
    """A pure function from a batch of inputs to the frames that follow them."""

    weights: Weights
    wrapper: Wrapper
    precision: Precision = eqx.field(static=True)

    @property
    def layout(self) -> Layout:
        return self.wrapper.layout

    def __call__(self, inputs: dict[str, Array]) -> Array:
        def predict(inputs: dict[str, Array]) -> Array:
            return self.wrapper(self.weights, inputs)

        return precision.lowered(self.precision, predict, inputs)

    def loss(self, batch: Batch) -> tuple[Array, PyTree]:
        return self.wrapper.loss(self.weights, batch)

    def module(self) -> Any:
        return self.wrapper.module(self.weights)

    def replace(self, **weights: Any) -> "Surrogate":
        """With other `params`, `state` or `scales`."""
        return Surrogate(self.weights._replace(**weights), self.wrapper, self.precision)


class SurrogateMethod(Compiled):
    """A surrogate as a study scores and times it, normalisation included."""

    function: Surrogate

    def __init__(self, surrogate: Surrogate) -> None:
        self.function = surrogate
        self.values = math.prod(surrogate.layout.frame_shape)

    @cached_property
    def adaptive(self) -> bool:
        example = jax.eval_shape(lambda: self.function.wrapper.example_inputs(1))
        return throughput.is_adaptive(self.function, example)

    def arguments(self, inputs: Arrays) -> Arrays:
        names = (FRAMES, *self.function.layout.static)
        return {name: np.asarray(inputs[name], np.float32) for name in names}

    def outputs(self, arguments: Arrays, results: np.ndarray) -> Arrays:
        return {FIELDS: np.concatenate([arguments[FRAMES], results], axis=1)}

    def time(self, inputs: Arrays) -> Timing:
        precision.require(self.function.precision)
        timing = super().time(inputs)
        return timing.model_copy(update={"precision": self.function.precision})
