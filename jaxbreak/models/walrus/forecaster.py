"""Walrus on one problem, in physical units: its normalisation and its loss."""

import os

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbreak.core.layout import Boundary
from jaxbreak.models.forecaster import Context, Forecaster
from jaxbreak.models.walrus.axes import Jitter
from jaxbreak.models.walrus.network import Walrus


class WalrusForecaster(Forecaster):
    """Walrus with the normalisation and the loss that its authors define.

    A step is u[t + 1] = u[t] + σ_Δ walrus(u / σ)[t], where σ and σ_Δ are the RMS of a
    field and of its increments. Both come from the training set, so a uniform or padded
    window needs no floor.

    The table of `walrus` holds the problem's channels and then its static fields, in
    order. Jitter stays on at inference.
    """

    walrus: Walrus
    boundary: Boundary = eqx.field(static=True)
    drop_path: float = eqx.field(static=True)
    mask: int | None = eqx.field(static=True)  # which of the static fields, if any

    def predict(
        self,
        history: Float[Array, "history channel *grid"],
        context: Context,
        key: PRNGKeyArray,
    ) -> Float[Array, "channel *grid"]:
        """Add the last position's increment to the last frame."""
        increments = self._increments(history, context, len(history) - 1, key)
        return history[-1] + self._shared(context.scales.change) * increments[0]

    def loss(
        self,
        window: Float[Array, "history+1 channel *grid"],
        padded: Bool[Array, " history"],
        context: Context,
        key: PRNGKeyArray,
    ) -> Float[Array, ""]:
        """Return 100 times the mean absolute error of every position's increment.

        The first position counts only if it is alone.
        """
        first = min(1, len(padded) - 1)
        keys = jax.random.split(key) if self.drop_path else [key]
        predicted = self._increments(window[:-1], context, first, *keys)

        change = self._shared(context.scales.change)
        true = jnp.diff(window[first:], axis=0) / jnp.where(change > 0, change, 1)
        frame_errors = jnp.abs((predicted - true) * context.fluid).mean((1, 2, 3))
        return 100 * frame_errors.mean(where=~padded[first:])

    def save_pretrained(self, path: str | os.PathLike[str]) -> None:
        """Save the weights, for `Walrus.from_pretrained` or the option `checkpoint`.

        The normalisation is not saved.

        Args:
            path: A folder, or a `.safetensors` file.
        """
        self.walrus.save_pretrained(path)

    def _increments(
        self,
        history: Array,
        context: Context,
        first: int,
        key: PRNGKeyArray,
        drop_key: PRNGKeyArray | None = None,
    ) -> Array:
        """Return the channels' normalised increments, from frame `first` on."""
        frames, channels, *grid = history.shape
        rms = self._shared(jnp.hypot(context.scales.mean, context.scales.spread))
        static = context.static
        if self.mask is not None:  # Walrus's marks the obstacles, and ours the fluid
            static = jnp.asarray(static).at[self.mask].set(1 - context.fluid[0])
        static = jnp.broadcast_to(static, (frames, *static.shape))
        x = jnp.concatenate([history / rms, static], axis=1)

        walrus = self.walrus
        axes = walrus._axes(tuple(grid), self.boundary, jittered=True)
        rows = walrus._rows(walrus.fields)
        jitter = Jitter.draw(axes, walrus._size["depth"], key)
        increments = walrus._increments(
            x, rows, axes, jitter, first, self.drop_path, drop_key
        )
        return increments[:, :channels]

    def _shared(self, rms: Float[Array, "channel 1 1"]) -> Float[Array, "channel 1 1"]:
        """Give the components of velocity their RMS over all three.

        The last of them is zero in a 2D flow.
        """
        channels = self.walrus.fields[: len(rms)]
        is_velocity = np.array([name.startswith("velocity_") for name in channels])
        is_velocity = is_velocity[:, None, None]
        velocity_rms = jnp.sqrt(jnp.square(rms * is_velocity).sum() / 3)
        return jnp.where(is_velocity, velocity_rms, rms)
