"""Let any wrapper work on a coarser grid, or on fewer frames, than the stored ones."""

import math
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, PyTree

from jaxbreak.core.layout import FRAMES, SOLVED, Layout
from jaxbreak.models import precision
from jaxbreak.solvers.interpolation import interpolated, spline_weights
from jaxbreak.surrogates.grids import regridded
from jaxbreak.surrogates.surrogate import Batch, Draw, Weights, Wrapper


def wrap(inner: Wrapper, stored: Layout, unstrided: Layout) -> Wrapper:
    """Adapt a wrapper with a coarser grid or fewer frames to the stored layout.

    Args:
        unstrided: The grid of `inner`, with all the stored frames.
    """
    if inner.layout.frames < stored.frames:
        inner = Strided(unstrided, inner)
    return inner if inner.layout.grid == stored.grid else Coarse(stored, inner)


class _Around(Wrapper):
    """A wrapper around another, to which it delegates by default."""

    inner: Wrapper

    @property
    def values(self) -> int:
        return self.inner.values

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inner.input_names

    @property
    def not_causal(self) -> str | None:
        return self.inner.not_causal

    def module(self, weights: Weights) -> Any:
        return self.inner.module(weights)

    def check(self, weights: Weights) -> None:
        self.inner.check(weights)


class Coarse(_Around):
    """Works on a coarser grid.

    As for a solver, the changes of grid before and after are not timed.
    """

    def __call__(self, weights: Weights, inputs: dict[str, Array]) -> Array:
        return self.inner(weights, inputs)

    def rollout(self, weights: Weights, inputs: dict[str, Array], count: int) -> Array:
        return self.inner.rollout(weights, inputs, count)

    def restricted(self, inputs: dict[str, Any]) -> dict[str, Any]:
        layout, grid = self.layout, self.inner.layout.grid
        coarse = inputs | {
            name: regridded(x.astype(np.float32), grid, layout)
            for name, x in inputs.items()
            if layout.has_grid(name)
        }
        if mask := layout.mask:  # a coarse point is fluid if over a quarter of it is
            coarse[mask] = (coarse[mask] > 1 / 4).astype(np.float32)
        return coarse

    def prolonged(self, frames: Any, inputs: dict[str, Any]) -> Any:
        layout = self.layout
        if layout.is_quantity:
            return frames
        fine = regridded(frames, layout.grid, layout)
        return fine * inputs[layout.mask][:, None, None] if layout.mask else fine

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        return self.inner.loss(weights, self._coarse(batch))

    def training_frames(
        self, random: np.random.Generator, shape: tuple[int, ...], given_frames: int
    ) -> np.ndarray:
        return self.inner.training_frames(random, shape, given_frames)

    def fitted(self, weights: Weights, draw: Draw) -> Weights:
        return self.inner.fitted(weights, lambda count: self._coarse(draw(count)))

    def _coarse(self, batch: Batch) -> Batch:
        return batch._replace(arrays=self.restricted(batch.arrays))


class Strided(_Around):
    """Predicts every few frames. A spline, which is timed, gives those in between.

    Those depend a little on how many frames are asked for.
    """

    @property
    def not_causal(self) -> str | None:
        return "with a `stride` it interpolates each frame from later ones"

    @property
    def stride(self) -> int:
        return self.layout.frames // self.inner.layout.frames

    def __call__(self, weights: Weights, inputs: dict[str, Array]) -> Array:
        remaining = self.layout.frames + 1 - inputs[FRAMES].shape[1]
        return self.rollout(weights, inputs, remaining)

    def rollout(self, weights: Weights, inputs: dict[str, Array], count: int) -> Array:
        given, snapshots = inputs[FRAMES], math.ceil(count / self.stride)
        spaced = slice((given.shape[1] - 1) % self.stride, None, self.stride)
        timed = {n: inputs[n][:, spaced] for n in (FRAMES, SOLVED) if n in inputs}
        later = self.inner.rollout(weights, inputs | timed, snapshots)
        spline = spline_weights(snapshots, snapshots * self.stride)[:count]
        with precision.unrounded():
            return interpolated(given[:, -1], later, spline)

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        return self.inner.loss(weights, batch)

    def training_frames(
        self, random: np.random.Generator, shape: tuple[int, ...], given_frames: int
    ) -> np.ndarray:
        earlier, offset = divmod(given_frames - 1, self.stride)
        assert offset == 0
        return self.stride * self.inner.training_frames(random, shape, earlier + 1)

    def fitted(self, weights: Weights, draw: Draw) -> Weights:
        """A field changes more over a stride than over a frame."""
        scales = weights.scales
        change = np.minimum(self.stride * scales.change, 2 * scales.spread)
        scales = eqx.tree_at(lambda s: s.change, scales, change)
        return self.inner.fitted(weights._replace(scales=scales), draw)
