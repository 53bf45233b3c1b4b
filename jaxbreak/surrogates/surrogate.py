"""A surrogate: weights, and a wrapper that turns them into a method."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import FIELDS, FRAMES, SOLVED, Arrays, Layout
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Compilations, Method
from jaxbreak.models import precision
from jaxbreak.models.forecaster import Context, Scales
from jaxbreak.models.precision import Precision
from jaxbreak.surrogates import features
from jaxbreak.timing import throughput
from jaxbreak.timing.compiled import Compiled
from jaxbreak.timing.throughput import Batched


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
        arrays: `FIELDS` at the frames below, any mask and inputs by name, and perhaps
            `NORM`, and `SOLVED` at the same frames. A control has the value that
            leads to each.
        frames: The indices of those frames. A negative one stands for a copy of frame
            0.
    """

    arrays: dict[str, Array]
    frames: Int[Array, "batch frame"]
    key_data: Array

    @property
    def keys(self) -> PRNGKeyArray:
        """A random key for each sample."""
        return jax.random.wrap_key_data(self.key_data, impl="threefry2x32")


#: A function that returns a `Batch` of a given number of training samples, on the host.
Draw: TypeAlias = Callable[[int], Any]


def last_frames(given: Array, count: int) -> Array:
    """The newest frames of each trajectory. Copies of frame 0 stand for older ones."""
    length = given.shape[1]
    return given[:, np.maximum(np.arange(length - count, length), 0)]


class Wrapper(eqx.Module):
    """How a network solves a task, and learns to. It holds no weights.

    Everything here acts on batches, in physical units.
    """

    layout: Layout = eqx.field(static=True)

    def __check_init__(self) -> None:
        if self.layout.controls and (reason := self.not_causal):
            raise InputError(
                f"this model cannot take the controls {list(self.layout.controls)}, "
                f"because {reason}; use one that predicts a frame at a time, such as "
                "ffno"
            )

    @property
    def not_causal(self) -> str | None:
        """Why a later control could move an earlier frame, or None if it cannot."""
        return "it predicts all frames at once, from later controls too"

    @abstractmethod
    def __call__(
        self, weights: Weights, inputs: dict[str, Array]
    ) -> Float[Array, "batch frame channel *grid"]:
        """Predict the frames after the given ones. All of this is timed.

        Args:
            inputs: The given `FRAMES`, and any mask and inputs by name.
        """

    @abstractmethod
    def loss(self, weights: Weights, batch: Batch) -> tuple[Float[Array, ""], PyTree]:
        """The mean loss, and the network's new state."""

    @abstractmethod
    def module(self, weights: Weights) -> Any:
        """The network with these weights, as its framework knows it."""

    @property
    def values(self) -> int:
        """The size of one sample's state, which batch sizes are chosen by."""
        return len(self.layout.channels) * math.prod(self.layout.grid)

    @property
    def footprint(self) -> int:
        """The size that limits a timed batch, or zero if that is `values`."""
        return 0

    @property
    def input_names(self) -> tuple[str, ...]:
        return (FRAMES, *self.layout.known)

    def rollout(self, weights: Weights, inputs: dict[str, Array], count: int) -> Array:
        """Any number of frames; by default, by starting again from the last ones."""
        given, parts = inputs[FRAMES], [self(weights, inputs)]
        for _ in range(math.ceil(count / parts[0].shape[1]) - 1):
            later = self.restricted({FRAMES: parts[-1]})[FRAMES]
            given = jnp.concatenate([given, later], axis=1)[:, later.shape[1] :]
            parts.append(self(weights, inputs | {FRAMES: given}))
        return jnp.concatenate(parts, axis=1)[:, :count]

    def restricted(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Restrict NumPy or JAX inputs to the network's grid. This is not timed."""
        return inputs

    def prolonged(self, frames: Any, inputs: dict[str, Any]) -> Any:
        """Prolong frames to the stored grid, which `inputs` are on. It is not timed."""
        return frames

    def fitted(self, weights: Weights, draw: Draw) -> Weights:
        """Set the weights that are fitted straight to the data, before training.

        The budget pays for this. An untimed call comes first, so it may compile.
        """
        return weights

    def merged(self, weights: Weights) -> Batched | None:
        """An equivalent of `__call__` with the weights folded in, if there is one."""
        return None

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
            inputs = self.example_inputs(2)
            frames = self(weights, self.restricted(inputs))
            returned = self.prolonged(frames, inputs).shape[1:]
        expected = max(1, self.layout.frames), *self.layout.frame_shape
        if returned != expected:
            raise InputError(f"the model returns shape {returned}, not {expected}")

    def context(
        self, weights: Weights, arrays: dict[str, Array], interval: Any = -1
    ) -> Context:
        """A batch's mask and scaled inputs, with the controls of one interval."""
        arrays = features.during(self.layout, arrays, interval)
        return features.context(self.layout, weights.scales, arrays)

    def example_inputs(self, count: int, given_frames: int = 1) -> dict[str, Array]:
        """Placeholder inputs on the stored grid, for tracing."""
        layout = self.layout
        inputs = {n: jnp.ones((count, *shape)) for n, shape in layout.known.items()}
        if not layout.is_steady:
            inputs[FRAMES] = jnp.zeros((count, given_frames, *layout.frame_shape))
        if SOLVED in self.input_names:
            inputs[SOLVED] = jnp.zeros((count, *layout.shape))
        return inputs

    def example_batch(self, count: int) -> Batch:
        frames = self.training_frames(np.random.default_rng(0), (count,), 1)
        known = self.layout.known
        arrays = {n: x for n, x in self.example_inputs(count).items() if n in known}
        arrays[FIELDS] = jnp.zeros((*frames.shape, *self.layout.frame_shape))
        arrays |= {
            name: arrays[name][:, 0 * frames[0]] for name in self.layout.controls
        }
        if SOLVED in self.input_names:
            arrays[SOLVED] = arrays[FIELDS]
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

    def rollout(self, inputs: dict[str, Array], count: int) -> Array:
        """Any number of later frames, from and to the stored grid."""
        wrapper = self.wrapper

        def predict(inputs: dict[str, Array]) -> Array:
            frames = wrapper.rollout(self.weights, wrapper.restricted(inputs), count)
            return wrapper.prolonged(frames, inputs)

        with jax.default_matmul_precision("highest"):
            return precision.lowered(self.precision, predict, inputs)

    def loss(self, batch: Batch) -> tuple[Array, PyTree]:
        return self.wrapper.loss(self.weights, batch)

    def module(self) -> Any:
        return self.wrapper.module(self.weights)

    def replace(self, **weights: Any) -> "Surrogate":
        """A copy with other `params`, `state` or `scales`."""
        return Surrogate(self.weights._replace(**weights), self.wrapper, self.precision)


class SurrogateMethod(Compiled):
    """A surrogate as a study scores and times it, normalisation included."""

    def __init__(self, surrogate: Surrogate) -> None:
        self._surrogate, self._wrapper = surrogate, surrogate.wrapper
        self.function = self._wrapper.merged(surrogate.weights) or surrogate
        self.values, self.footprint = self._wrapper.values, self._wrapper.footprint

    @property
    def wrapper(self) -> Wrapper:
        return self._wrapper

    @cached_property
    def adaptive(self) -> bool:
        wrapper = self._wrapper
        example = jax.eval_shape(lambda: wrapper.restricted(wrapper.example_inputs(1)))
        return throughput.is_adaptive(self.function, example)

    def __call__(self, inputs: Arrays) -> Arrays:
        later = self.apply(self.arguments(inputs))
        with np.errstate(invalid="ignore", over="ignore"):
            later = self._wrapper.prolonged(later, inputs)
        if self._surrogate.layout.is_steady:
            return {FIELDS: later.astype(np.float32)}
        given = np.asarray(inputs[FRAMES], np.float32)
        return {FIELDS: np.concatenate([given, later], axis=1, dtype=np.float32)}

    def arguments(self, inputs: Arrays) -> Arrays:
        names = self._wrapper.input_names
        return self._wrapper.restricted(
            {name: np.asarray(inputs[name], np.float32) for name in names}
        )

    def time(self, inputs: Arrays) -> Timing:
        return self._at_precision(super().time, inputs)

    def rough_time(self, inputs: Arrays) -> Timing:
        return self._at_precision(super().rough_time, inputs)

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        return self._at_precision(super().latency, inputs, is_rough)

    def _at_precision(self, time: Callable[..., Timing], *arguments: Any) -> Timing:
        precision.require(self._surrogate.precision)
        return time(*arguments).model_copy(
            update={"precision": self._surrogate.precision}
        )


class AfterSolver(SurrogateMethod):
    """A hybrid that corrects a solver's output.

    It is timed without that solver, whose one cost in the ladder is added to its own.
    """

    def __init__(self, surrogate: Surrogate, solver: Method) -> None:
        super().__init__(surrogate)
        self._solver = solver

    def arguments(self, inputs: Arrays) -> Arrays:
        return super().arguments(inputs | {SOLVED: self._solver(inputs)[FIELDS]})

    def compilations(self, inputs: Arrays) -> Compilations:
        """None, since its arguments would take a solve."""
        return []
