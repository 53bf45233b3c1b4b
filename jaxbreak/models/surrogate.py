"""What the trainer sees of any model: parameters, other state, `predict` and `loss`."""

from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree


class Apply(Protocol):
    """A network as a pure function from a batch of histories to frames and its new state.

    `keys` has one key per sample in training, and is None at inference.
    """

    def __call__(self, params: PyTree, state: PyTree, history: Array, keys: Array | None) -> tuple[Array, PyTree]: ...


class Scales(eqx.Module):
    """Per channel, the network sees (u − mean) / spread, and its output is multiplied by `output`."""

    mean: Any
    spread: Any
    output: Any

    @classmethod
    def identity(cls, channels: int) -> "Scales":
        return cls(np.zeros(channels, np.float32), np.ones(channels, np.float32), np.ones(channels, np.float32))

    @classmethod
    def of(cls, trajectories: np.ndarray, increments: bool) -> "Scales":
        axes = (0, 1, *range(3, trajectories.ndim))
        spread = trajectories.std(axes, dtype=np.float64)
        output = np.sqrt(np.square(np.diff(trajectories, axis=1)).mean(axes, np.float64)) if increments else spread
        values = trajectories.mean(axes, np.float64), np.where(spread > 0, spread, 1), output
        return cls(*(value.astype(np.float32) for value in values))


class Surrogate(eqx.Module):
    """A network with its normalisation, acting on batches in physical units. Only `params` is trained."""

    params: PyTree
    state: PyTree
    scales: Scales
    apply: Apply
    history: int
    increments: bool
    noise: float

    def predict(self, history: Float[Array, "batch history channel *grid"]) -> Float[Array, "batch channel *grid"]:
        return self._next_frame(history, None)[0]

    def loss(self, window: Float[Array, "batch history+1 channel *grid"], keys: PRNGKeyArray) -> tuple[Array, PyTree]:
        """The mean relative L2 error of the window's last frame, and the network's new state."""
        predicted, state = self._next_frame(window[:, :-1], keys)
        return jnp.mean(_norm(predicted - window[:, -1]) / _norm(window[:, -1])), state

    def _next_frame(self, history: Array, keys: Array | None) -> tuple[Array, PyTree]:
        scales = jax.tree.map(lambda scale: scale.reshape(-1, *[1] * (history.ndim - 3)), self.scales)
        x = (history - scales.mean) / scales.spread
        if keys is not None and self.noise:
            noise_keys, keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            x += self.noise * jax.vmap(lambda key: jax.random.normal(key, x.shape[1:], x.dtype))(noise_keys)
        y, state = self.apply(self.params, self.state, x, keys)
        return (history[:, -1] if self.increments else scales.mean) + scales.output * y, state


def _norm(frames: Array) -> Array:
    # The offset keeps the gradient finite where the error is exactly zero.
    return jnp.sqrt(jnp.sum(jnp.square(frames).reshape(len(frames), -1), axis=1) + 1e-24)
