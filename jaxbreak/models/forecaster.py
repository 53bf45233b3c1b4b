"""Architectures whose normalisation and loss are part of their definition."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray


class Scales(eqx.Module):
    """The size of each channel in the training data.

    Attributes:
        spread: The standard deviation, or else the size of a constant.
        change: The RMS of the increment from one frame to the next.
        input_mean: The mean of each channel of the problem's inputs, if it has any.
        input_spread: The spread of each of those channels.
    """

    mean: Any
    spread: Any
    change: Any
    input_mean: Any = None
    input_spread: Any = None

    @classmethod
    def identity(cls, channels: int, inputs: int = 0) -> "Scales":
        ones, more = np.ones(channels, np.float32), np.ones(inputs, np.float32)
        return cls(0 * ones, ones, ones, *([0 * more, more] if inputs else []))

    @classmethod
    def of(
        cls, trajectories: np.ndarray, inputs: Sequence[np.ndarray] = ()
    ) -> "Scales":
        """Measure the scales of trajectories `(sample, frame, channel, *grid)`.

        Each of the `inputs` is shaped `(sample, channel, ...)`.
        """
        values = [*_mean_and_spread(trajectories.swapaxes(1, 2))]
        increments = np.diff(trajectories.astype(np.float64), axis=1)
        axes = (0, 1, *range(3, trajectories.ndim))
        has_steps = increments.size > 0
        values.append(
            np.sqrt(np.square(increments).mean(axes)) if has_steps else values[1]
        )
        values += map(np.concatenate, zip(*map(_mean_and_spread, inputs), strict=True))
        return cls(*(value.astype(np.float32) for value in values))

    def over(self, ndim: int) -> "Scales":
        """The same scales, shaped to broadcast against `[..., channel, *grid]`."""
        return jax.tree.map(lambda scale: scale.reshape(-1, *[1] * ndim), self)


def _mean_and_spread(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the spread of each channel of `(sample, channel, ...)`."""
    axes = (0, *range(2, samples.ndim))
    mean, spread = samples.mean(axes, np.float64), samples.std(axes, np.float64)
    is_constant = spread <= 1e-12 * np.abs(mean)
    return mean, np.where(is_constant, np.where(mean, np.abs(mean), 1), spread)


class Context(NamedTuple):
    """What a forecaster knows besides its frames.

    `static` holds any mask, and then the standardised inputs. `scales` broadcasts
    against `[..., channel, *grid]`.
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
        """The training loss on a window of a history and its next frame.

        The `padded` frames are copies of frame 0 that fill the history before it. They
        carry no loss.
        """
