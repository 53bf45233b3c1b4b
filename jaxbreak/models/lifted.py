"""The common kind of surrogate: a network from a history to a frame, with normalisation
and loss from a recipe.
"""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxbreak.models.recipe import Loss
from jaxbreak.models.surrogate import Surrogate, Windows


class Apply(Protocol):
    """A network as a pure function from a batch of histories to frames and its new
    state.

    `keys` has one key per sample in training, and is None at inference.
    """

    def __call__(
        self, params: PyTree, state: PyTree, history: Array, keys: Array | None
    ) -> tuple[Array, PyTree]: ...

    def module(self, params: PyTree, state: PyTree) -> Any: ...


class Lifted(Surrogate):
    """The network sees standardised frames, each followed by the static fields as
    further channels.
    """

    apply: Apply
    increments: bool
    noise: float
    objective: Loss

    def predict(self, history: Array, static: Array, key: PRNGKeyArray) -> Array:
        return self._next_frame(history, static, None)[0]

    def loss(self, windows: Windows) -> tuple[Array, PyTree]:
        predicted, state = self._next_frame(
            windows.frames[:, :-1], windows.static, windows.keys
        )
        return jax.vmap(_LOSSES[self.objective])(
            predicted, windows.frames[:, -1]
        ).mean(), state

    def network(self) -> Any:
        return self.apply.module(self.params, self.state)

    def _next_frame(
        self, history: Array, static: Array, keys: Array | None
    ) -> tuple[Array, PyTree]:
        scales = self.scales.over(len(self.layout.grid))
        x = (history - scales.mean) / scales.spread
        if keys is not None and self.noise:
            noise_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            x += self.noise * jax.vmap(
                lambda key: jax.random.normal(key, x.shape[1:], x.dtype)
            )(noise_keys)
        x = jnp.concatenate(
            [x, jnp.repeat(static[:, None], self.history, axis=1)], axis=2
        )
        y, state = self.apply(self.params, self.state, x, keys)
        frame = (
            history[:, -1] + scales.change * y
            if self.increments
            else scales.mean + scales.spread * y
        )
        return frame * self.fluid(static), state


def _relative_l2(predicted: Float[Array, "..."], true: Float[Array, "..."]) -> Array:
    # The offset keeps the gradient finite where the error is exactly zero.
    return jnp.sqrt(jnp.sum(jnp.square(predicted - true)) + 1e-24) / (
        jnp.linalg.norm(true.ravel()) + 1e-12
    )


def _channel_l2(
    predicted: Float[Array, "channel *grid"], true: Float[Array, "channel *grid"]
) -> Array:
    return jax.vmap(_relative_l2)(predicted, true).mean()


def _relative_l1(predicted: Float[Array, "..."], true: Float[Array, "..."]) -> Array:
    return jnp.abs(predicted - true).mean() / (jnp.abs(true).mean() + 1e-10)


_LOSSES = {
    "relative_l2": _relative_l2,
    "channel_l2": _channel_l2,
    "relative_l1": _relative_l1,
}
