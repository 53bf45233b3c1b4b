"""Autoregressive rollout of a surrogate, and its cost."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.core.layout import Trajectories
from jaxbreak.models import precision
from jaxbreak.models.surrogate import Surrogate
from jaxbreak.storage.records import Timing
from jaxbreak.timing import throughput
from jaxbreak.training.batches import window_frames


class Rollout(eqx.Module):
    surrogate: Surrogate

    def __call__(
        self, packed: Float[Array, "batch given field *grid"]
    ) -> Float[Array, "batch frame channel *grid"]:
        layout = self.surrogate.layout
        given, static = (
            packed[:, :, : len(layout.channels)],
            packed[:, 0, len(layout.channels) :],
        )

        def next_frame(history: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
            frame = precision.lowered(
                self.surrogate.precision, self.surrogate.predict, history, static, key
            )
            frame = frame.astype(history.dtype)
            return jnp.concatenate([history[:, 1:], frame[:, None]], axis=1), frame

        # The keys are fixed, so a model that is random at inference still repeats its
        # score.
        keys = jax.random.split(jax.random.key(0), layout.frames + 1 - given.shape[1])
        history = given[
            :, window_frames(np.array(given.shape[1]), self.surrogate.history)[:-1]
        ]
        return jax.lax.scan(next_frame, history, keys)[1].swapaxes(0, 1)


def rollout(surrogate: Surrogate, given: Trajectories) -> np.ndarray:
    """Whole trajectories, `(trajectory, frame, channel, *grid)`: the given frames, then
    predictions.
    """
    predicted = throughput.apply(
        Rollout(surrogate), _packed(given), given.fields[0, 0].size
    )
    return np.concatenate([given.fields, predicted], axis=1)


def time_rollout(surrogate: Surrogate, given: Trajectories) -> Timing:
    """C_inf: the whole rollout, normalisation included."""
    precision.require(surrogate.precision)
    timing = throughput.cost(
        Rollout(surrogate), _packed(given), given.fields[0, 0].size
    )
    return timing.model_copy(update={"precision": surrogate.precision})


def _packed(given: Trajectories) -> np.ndarray:
    """One array per trajectory, with the static fields as further channels."""
    return np.concatenate(
        [given.fields, np.repeat(given.static[:, None], given.fields.shape[1], axis=1)],
        axis=2,
    )
