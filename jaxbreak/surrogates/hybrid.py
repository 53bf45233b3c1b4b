"""Hybrids: a network corrects a cheap solver, which works in physical units."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FIELDS, FRAMES, NORM, SOLVED
from jaxbreak.models import precision
from jaxbreak.models.forecaster import Context
from jaxbreak.solvers.problem import Stepper
from jaxbreak.surrogates.autoregressive import NextFrame, slid
from jaxbreak.surrogates.grids import regridded
from jaxbreak.surrogates.losses import mean_loss
from jaxbreak.surrogates.standardised import Standardising
from jaxbreak.surrogates.surrogate import Batch, Draw, Weights

_SAMPLES = 16  # from which the size of a solver's error is estimated


class InTheLoop(NextFrame):
    """A solver takes each step, and the network corrects it before the next.

    This is the learned correction of Kochkov et al., arXiv:2102.01010. The solver's
    frame is the newest in the network's window. Its arrays are not among the weights.
    """

    stepper: Stepper

    def next_frame(
        self, weights: Weights, window: Array, context: Context, keys: Array | None
    ) -> tuple[Array, PyTree]:
        solved = slid(window, self.solve(window[:, -1]))
        return super().next_frame(weights, solved, context, keys)

    def solve(self, frame: Array) -> Array:
        layout = self.layout
        with precision.unrounded():
            state = regridded(frame, self.stepper.grid, layout)
            return regridded(self.stepper.advance(state), layout.grid, layout)

    def fitted(self, weights: Weights, draw: Draw) -> Weights:
        frames = draw(_SAMPLES).arrays[FIELDS]
        solved = _solve(self, frames[:, self.history - 1])
        return sized_to(weights, frames[:, self.history] - np.asarray(solved))


_solve = eqx.filter_jit(lambda hybrid, frame: hybrid.solve(frame))


class Corrector(Standardising):
    """The network corrects each frame of a solver that has run to the end on its own.

    That solver may be another program. Its cost is added to this wrapper's.
    """

    @property
    def out_channels(self) -> int:
        return len(self.layout.channels)

    @property
    def not_causal(self) -> str | None:
        return None

    @property
    def input_names(self) -> tuple[str, ...]:
        return (*super().input_names, SOLVED)

    def __call__(self, weights: Weights, inputs: dict[str, Array]) -> Array:
        solved, constant = inputs[SOLVED], self.context(weights, inputs)
        targets = np.arange(inputs[FRAMES].shape[1], solved.shape[1])
        windows = np.maximum(targets[:, None] + np.arange(1 - self.history, 1), 0)

        def corrected(window: Array) -> Array:
            context = constant
            if self.layout.controls:
                context = self.context(weights, inputs, window[-1] - 1)
            return self._corrected(weights, solved[:, window], context, None)[0]

        return jax.lax.map(corrected, jnp.asarray(windows)).swapaxes(0, 1)

    def rollout(self, weights: Weights, inputs: dict[str, Array], count: int) -> Array:
        frames = self(weights, inputs)
        if frames.shape[1] < count:
            raise InputError("solved: the solver's frames end before those asked for")
        return frames[:, :count]

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        arrays, context = batch.arrays, self.context(weights, batch.arrays)
        frame, state = self._corrected(weights, arrays[SOLVED], context, batch.keys)
        pair = frame[:, None], arrays[FIELDS][:, -1:]
        return mean_loss(self.objective, *pair, weights.scales, arrays.get(NORM)), state

    def training_frames(
        self, random: np.random.Generator, shape: tuple[int, ...], given_frames: int
    ) -> np.ndarray:
        targets = random.integers(given_frames, self.layout.frames + 1, shape)
        return targets[..., None] + np.arange(1 - self.history, 1)

    def fitted(self, weights: Weights, draw: Draw) -> Weights:
        arrays = draw(_SAMPLES).arrays
        return sized_to(weights, arrays[FIELDS][:, -1] - arrays[SOLVED][:, -1])

    def _corrected(
        self, weights: Weights, window: Array, context: Context, keys: Array | None
    ) -> tuple[Array, PyTree]:
        y, state = self.output(weights, window, context, keys)
        return (window[:, -1] + context.scales.change * y) * context.fluid, state


def sized_to(weights: Weights, errors: np.ndarray) -> Weights:
    """Scale the network's output to a solver's errors `[sample, channel, *grid]`."""
    by_channel = errors.astype(np.float64).swapaxes(0, 1).reshape(errors.shape[1], -1)
    size = np.sqrt(np.square(by_channel).mean(axis=1))
    size = np.fmin(size, weights.scales.spread).astype(np.float32)
    return weights._replace(
        scales=eqx.tree_at(lambda s: s.change, weights.scales, size)
    )
