"""What a plain network is shown: standardised frames, and then mask and inputs."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import Layout
from jaxbreak.models import flax
from jaxbreak.models.forecaster import Context
from jaxbreak.models.network import Network
from jaxbreak.models.recipe import Loss
from jaxbreak.surrogates.surrogate import Weights, Wrapper


class Standardising(Wrapper):
    """A wrapper around a network that knows nothing of physical units.

    Attributes:
        history: How many frames it sees. Copies of frame 0 fill a short window.
        increments: Whether it predicts a change, or the frame itself.
        noise: The standard deviation of what is added to its input in training.
    """

    network: Network
    history: int
    increments: bool
    noise: float
    objective: Loss = eqx.field(static=True)

    @property
    @abstractmethod
    def out_channels(self) -> int: ...

    def output(
        self,
        weights: Weights,
        window: Float[Array, "batch history channel *grid"],
        context: Context,
        keys: Array | None,
    ) -> tuple[Float[Array, "batch out_channel *grid"], PyTree]:
        """The network's output and new state. `keys` is None except in training."""
        x = (window - context.scales.mean) / context.scales.spread
        if keys is not None and self.noise:
            noise_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            draw = jax.vmap(lambda key: jax.random.normal(key, x.shape[1:], x.dtype))
            x += self.noise * draw(noise_keys)
        static = jnp.repeat(context.static[:, None], self.history, axis=1)
        features = jnp.concatenate([x, static], axis=2)
        output, state = self.network(weights.params, weights.state, features, keys)
        return output.astype(jnp.float32), state

    def module(self, weights: Weights) -> Any:
        return self.network.module(weights.params, weights.state)

    def check(self, weights: Weights) -> None:
        layout, example = self.layout, example_window(self.layout, self.history)
        call = f"calling the model on a history of shape {example.shape[1:]}"
        if layout.known:
            static = ", ".join(layout.known)
            call += f", whose `in_channels` end with the static {static},"
        for keys in (None, jax.random.split(jax.random.key(0))):
            with blame(call):
                output, state = self.network(
                    weights.params, weights.state, example, keys
                )
                shape = output.shape
            if jnp.iscomplexobj(output):
                raise InputError("the model returns complex values; take the real part")
            if _form(state) != _form(weights.state):
                raise InputError(
                    "the model's state changes its shapes or types in a call, so its "
                    "steps cannot be compiled; keep them fixed"
                )
            if shape != (2, self.out_channels, *layout.grid):
                raise InputError(self._wrong_shape(shape[1:]))
        if callable(self.objective):
            with blame("recipe: loss"):
                self.loss(weights, self.example_batch(2))

    def _wrong_shape(self, returned: tuple[int, ...]) -> str:
        frame = self.out_channels, *self.layout.grid
        is_one = self.out_channels == len(self.layout.channels)
        what = "one frame, (channel" if is_one else "all frames, (frame × channel"
        rule = f"it should return {what}, *grid) = {frame}"
        network = self.network
        if not isinstance(getattr(network, "inner", network), flax.ADAPTERS):
            return f"the model returns shape {returned}; {rule}"
        got = ("batch", *returned[1:], *returned[:1])
        expected = ("batch", *frame[1:], frame[0])
        rule = f"a Flax model should return (batch, *grid, channel) = {expected}"
        return f"the model returns shape {got}; {rule}"


def _form(state: PyTree) -> list[tuple[Any, ...]]:
    return [(jnp.shape(x), jnp.result_type(x)) for x in jax.tree.leaves(state)]


def example_window(layout: Layout, history: int) -> Array:
    """A batch of two inputs of a network."""
    in_channels = len(layout.in_channels)
    return jnp.zeros((2, history, in_channels, *layout.grid), jnp.float32)
