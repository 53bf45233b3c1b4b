"""Autoregressive rollout of a surrogate, and its cost."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbreak import throughput
from jaxbreak.models.surrogate import Surrogate
from jaxbreak.records import Timing
from jaxbreak.training.batches import window_frames


class _Rollout(eqx.Module):
    surrogate: Surrogate
    frames: int

    def __call__(self, given: Float[Array, "batch given channel *grid"]) -> Float[Array, "batch frame channel *grid"]:
        def next_frame(history: Array, _: None) -> tuple[Array, Array]:
            frame = self.surrogate.predict(history).astype(history.dtype)
            return jnp.concatenate([history[:, 1:], frame[:, None]], axis=1), frame

        history = given[:, window_frames(np.array(given.shape[1]), self.surrogate.history)[:-1]]
        return jax.lax.scan(next_frame, history, length=self.frames + 1 - given.shape[1])[1].swapaxes(0, 1)


def rollout(surrogate: Surrogate, given: np.ndarray, frames: int) -> np.ndarray:
    """Trajectories with frames 0..`frames`: the given ones, `(trajectory, frame, channel, *grid)`, then predictions."""
    return np.concatenate([given, throughput.apply(_Rollout(surrogate, frames), given, given[0, 0].size)], axis=1)


def time_rollout(surrogate: Surrogate, given: np.ndarray, frames: int) -> Timing:
    """C_inf: the whole rollout, normalisation included."""
    return throughput.cost(_Rollout(surrogate, frames), given, given[0, 0].size)
