"""Architectures whose normalisation and loss are part of their definition."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray


class Scales(eqx.Module):
    """The size of each channel in the training data.

    Attributes:
        spread: The standard deviation, or 1 where that is zero.
        change: The RMS of the increment from one frame to the next.
    """

    mean: Any
    spread: Any
    change: Any

    @classmethod
    def identity(cls, channels: int) -> "Scales":
        ones = np.ones(channels, np.float32)
        return cls(0 * ones, ones, ones)

    @classmethod
    def of(cls, trajectories: np.ndarray) -> "Scales":
        axes = (0, 1, *range(3, trajectories.ndim))
        mean = trajectories.mean(axes, np.float64)
        spread = trajectories.std(axes, np.float64)
        increments = np.diff(trajectories.astype(np.float64), axis=1)
        change = np.sqrt(np.square(increments).mean(axes, np.float64))
        values = mean, np.where(spread > 0, spread, 1), change
        return cls(*(value.astype(np.float32) for value in values))

    def over(self, ndim: int) -> "Scales":
        """Shaped to broadcast against `[..., channel, *grid]`."""
        return jax.tree.map(lambda scale: scale.reshape(-1, *[1] * ndim), self)


class Context(NamedTuple):
    """What a forecaster knows besides its frames.

    `scales` broadcasts against `[..., channel, *grid]`.
    """

    static: Float[Array, "field *grid"]
    fluid: Float[Array, "1 *#grid"]
    scales: Scales


class Forecaster(eqx.Module):
    """A module that acts on one sample in physical units.

    The recipe's `predicts`, `loss` and `noise` do not apply.
    """

    @abstractmethod
    def predict(
        self,
        history: Float[Array, "history channel *grid"],
        context: Context,
        key: PRNGKeyArray,
    ) -> Float[Array, "channel *grid"]: ...

    @abstractmethod
    def loss(
        self,
        window: Float[Array, "history+1 channel *grid"],
        padded: Bool[Array, " history"],
        context: Context,
        key: PRNGKeyArray,
    ) -> Float[Array, ""]:
        """The `padded` frames are copies of frame 0 before it, and carry no loss."""
