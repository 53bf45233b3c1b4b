"""What the trainer sees of any model: parameters, other state, `predict` and `loss`."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxbreak.core.layout import MASK, Layout
from jaxbreak.models.precision import Precision


class Scales(eqx.Module):
    """Per channel, from the training data: the mean, the standard deviation, and the
    RMS of a frame's increment.
    """

    mean: Any
    spread: Any
    change: Any

    @classmethod
    def identity(cls, channels: int) -> "Scales":
        return cls(
            np.zeros(channels, np.float32),
            np.ones(channels, np.float32),
            np.ones(channels, np.float32),
        )

    @classmethod
    def of(cls, trajectories: np.ndarray) -> "Scales":
        """`spread` is never zero. `change` is, for a channel that never changes."""
        axes = (0, 1, *range(3, trajectories.ndim))
        spread = trajectories.std(axes, dtype=np.float64)
        change = np.sqrt(
            np.square(np.diff(trajectories, axis=1)).mean(axes, np.float64)
        )
        values = (
            trajectories.mean(axes, np.float64),
            np.where(spread > 0, spread, 1),
            change,
        )
        return cls(*(value.astype(np.float32) for value in values))

    def over(self, ndim: int) -> "Scales":
        """Shaped to broadcast against `[..., channel, *grid]`."""
        return jax.tree.map(lambda scale: scale.reshape(-1, *[1] * ndim), self)


class Windows(NamedTuple):
    """A training batch: a history and the frame after it, and a random key, for each
    sample.
    """

    frames: Float[Array, "batch history+1 channel *grid"]
    # True for the copies of frame 0 that stand before it.
    padded: Bool[Array, "batch history"]
    static: Float[Array, "batch field *grid"]
    key_data: Array

    @property
    def keys(self) -> PRNGKeyArray:
        return jax.random.wrap_key_data(self.key_data, impl="threefry2x32")


class Surrogate(eqx.Module):
    """A network with its normalisation, acting on batches in physical units.

    Only `params` is trained.
    """

    params: PyTree
    state: PyTree
    scales: Scales
    layout: Layout = eqx.field(static=True)
    history: int
    precision: Precision = eqx.field(static=True)

    @abstractmethod
    def predict(
        self,
        history: Float[Array, "batch history channel *grid"],
        static: Float[Array, "batch field *grid"],
        key: PRNGKeyArray,
    ) -> Float[Array, "batch channel *grid"]:
        """The next frame, which is 0 inside obstacles.

        Samples share the key, so batching never changes a result.
        """

    @abstractmethod
    def loss(self, windows: Windows) -> tuple[Float[Array, ""], PyTree]:
        """The mean loss, and the network's new state."""

    @abstractmethod
    def network(self) -> Any:
        """The module with its present weights, as its framework knows it."""

    def fluid(
        self, static: Float[Array, "batch field *grid"]
    ) -> Float[Array, "batch 1 *#grid"]:
        if MASK in self.layout.static:
            return static[:, self.layout.static.index(MASK), None]
        return jnp.ones((len(static), 1, *[1] * len(self.layout.grid)), static.dtype)
