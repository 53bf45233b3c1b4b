"""A Gaussian process as a surrogate. Its weights come from a fit, not from steps."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FIELDS, FRAMES, Layout, Scale
from jaxbreak.models.architecture import Architecture, at_scale, require_positive
from jaxbreak.models.network import Network
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates.gp import reduction, regression
from jaxbreak.surrogates.gp.reduction import Affine
from jaxbreak.surrogates.losses import mean_loss
from jaxbreak.surrogates.surrogate import Batch, Draw, Weights, Wrapper, last_frames

_SETTABLE = {"history", "loss"}  # of a recipe
_TRIAL_SAMPLES = 48  # on which it is decided whether amplitudes are fitted apart


class GaussianProcess(eqx.Module):
    """The mean of a Gaussian process, with a Matérn 5/2 kernel.

    Choose it where a few numbers determine the solution, and solves are dear. Its fit
    takes a fraction of a second, and is charged only that.

    Args:
        working_layout: The shapes of what it is given, and of the solution.
        history: The frames that it sees.
        points: The most training samples that it takes. Inference costs in proportion.
        components: The principal components that are kept of the given fields.
        modes: The principal components that are kept of the solution.
    """

    of_numbers: Affine
    of_fields: Affine
    points: Float[Array, "input point"]
    coefficients: Float[Array, "point mode+1"]
    to_solution: Affine

    def __init__(
        self,
        *,
        working_layout: Layout,
        history: int,
        points: int,
        components: int,
        modes: int,
    ) -> None:
        require_positive(points=points, components=components, modes=modes)
        layout, shapes = working_layout, reduction.given_shapes(working_layout, history)
        numbers, fields = (sum(sizes.values()) for sizes in shapes)
        outputs = max(1, layout.frames) * math.prod(layout.frame_shape)
        components, modes = min(components, fields), min(modes, outputs, points)

        def zeros(rows: int, columns: int) -> Affine:
            return Affine(jnp.zeros((rows, columns)), jnp.zeros(columns))

        self.of_numbers = zeros(numbers, numbers)
        self.of_fields = zeros(fields, components)
        self.points = jnp.zeros((numbers + components, points))
        self.coefficients = jnp.zeros((points, modes + 1))
        self.to_solution = zeros(modes, outputs)

    def __call__(
        self, numbers: Float[Array, "batch number"], fields: Float[Array, "batch value"]
    ) -> Float[Array, "batch output"]:
        x = jnp.concatenate([self.of_numbers(numbers), self.of_fields(fields)], axis=1)
        squares = sum((x[:, i, None] - row) ** 2 for i, row in enumerate(self.points))
        # The floor keeps the gradient finite at a training point.
        distance = jnp.sqrt(jnp.maximum(squares, 1e-20))
        y = regression.matern(distance) @ self.coefficients
        return self.to_solution(y[:, :-1]) * jnp.exp(y[:, -1:])

    def fitted(
        self, numbers: np.ndarray, fields: np.ndarray, sizes: list[int], y: np.ndarray
    ) -> "GaussianProcess":
        """A copy that is fitted to these samples. Unused points have no weight."""
        encoders = (
            reduction.of_numbers(numbers),
            reduction.of_fields(fields, sizes, len(self.of_fields.offset)),
        )
        x = np.hstack([encoders[0](numbers), encoders[1](fields)])
        modes, few = len(self.to_solution.matrix), slice(_TRIAL_SAMPLES)
        is_scaled = (reduction.amplitudes(y) > 0).all() and _leave_one_out_error(
            x[few], y[few], modes, True
        ) < _leave_one_out_error(x[few], y[few], modes, False)
        outputs, decoder = _outputs(y, modes, bool(is_scaled))
        lengths, points, coefficients, _ = regression.fit(x, outputs)
        own_lengths = np.split(lengths, [numbers.shape[1]])
        spare = [(0, len(self.coefficients) - len(x)), (0, 0)]
        # With several given frames, the last outputs lie beyond the horizon.
        beyond = 0, len(self.to_solution.offset) - len(decoder.offset)
        leaves = (
            *(
                a / b
                for pair, b in zip(encoders, own_lengths, strict=True)
                for a in pair
            ),
            np.pad(points, spare).T,
            np.pad(coefficients, spare),
            np.pad(decoder.matrix, [(0, 0), beyond]),
            np.pad(decoder.offset, beyond),
        )
        return jax.tree.unflatten(jax.tree.structure(self), map(np.float32, leaves))


def _outputs(y: np.ndarray, modes: int, is_scaled: bool) -> tuple[np.ndarray, Affine]:
    """Each solution's modes followed by a logarithm, and the way back from the modes.

    Args:
        is_scaled: Whether that is the logarithm of its amplitude, which the modes then
            lack. It suits a relative error, unless solutions pass through zero.
    """
    logs = np.log(reduction.amplitudes(y)) if is_scaled else np.zeros(len(y))
    logs -= logs.mean()
    coefficients, decoder = reduction.of_solutions((y.T * np.exp(-logs)).T, modes)
    return np.column_stack([coefficients, logs]), decoder


def _leave_one_out_error(
    x: np.ndarray, y: np.ndarray, modes: int, is_scaled: bool
) -> float:
    """The mean relative error of a fit, with each sample left out in turn."""
    residuals = regression.fit(x, _outputs(y, modes, is_scaled)[0]).left_out()
    sizes = 1 if is_scaled else reduction.amplitudes(y)
    return float(np.mean(np.linalg.norm(residuals, axis=1) / sizes))


class Interpolating(Wrapper):
    """Gives a steady solution, or all frames, in one call."""

    network: Network
    history: int

    @property
    def values(self) -> int:
        """Understate the size, since its matrix products need large batches."""
        return max(16, math.prod(self.layout.frame_shape) // 16)

    @property
    def input_names(self) -> tuple[str, ...]:
        return (*[FRAMES] * (not self.layout.is_steady), *self.layout.known)

    def __call__(self, weights: Weights, inputs: dict[str, Array]) -> Array:
        layout = self.layout
        flat = self.module(weights)(*self._given(inputs))
        frames = flat.reshape(len(flat), -1, *layout.frame_shape)
        if layout.mask and not layout.is_quantity:
            frames *= inputs[layout.mask][:, None, None]
        if layout.is_steady:
            return frames
        return frames[:, : layout.frames + 1 - inputs[FRAMES].shape[1]]

    def rollout(self, weights: Weights, inputs: dict[str, Array], count: int) -> Array:
        if self.layout.is_steady:
            return self(weights, inputs)
        return super().rollout(weights, inputs, count)

    def fitted(self, weights: Weights, draw: Draw) -> Weights:
        process = self.module(weights)
        inputs, true = self._split(draw(len(process.coefficients)))
        sizes = reduction.given_shapes(self.layout, self.history)[1]
        fitted = process.fitted(*self._given(inputs), list(sizes.values()), true)
        structure, leaves = jax.tree.structure(weights.params), jax.tree.leaves(fitted)
        return weights._replace(params=jax.tree.unflatten(structure, leaves))

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        inputs, true = self._split(batch)
        predicted = self(weights, inputs)[:, : true.shape[1]]
        pair = predicted, true[:, : predicted.shape[1]]
        return mean_loss("relative_l2", *pair, weights.scales), weights.state

    def training_frames(
        self, random: np.random.Generator, shape: tuple[int, ...], given_frames: int
    ) -> np.ndarray:
        first = 0 if self.layout.is_steady else given_frames - self.history
        frames = np.arange(first, self.layout.frames + 1)
        return np.broadcast_to(frames, (*shape, len(frames)))

    def module(self, weights: Weights) -> GaussianProcess:
        return self.network.module(weights.params, weights.state)

    def _split(self, batch: Batch) -> tuple[dict[str, Any], Any]:
        """What training samples are given, and their solutions."""
        fields, given = batch.arrays[FIELDS], self.history * (not self.layout.is_steady)
        return batch.arrays | {FRAMES: fields[:, :given]}, fields[:, given:]

    def _given(self, inputs: dict[str, Any]) -> tuple[Any, Any]:
        if not self.layout.is_steady:
            inputs = inputs | {FRAMES: last_frames(inputs[FRAMES], self.history)}
        numbers, fields = reduction.given_shapes(self.layout, self.history)
        return (
            reduction.side_by_side(inputs, numbers),
            reduction.side_by_side(inputs, fields),
        )


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    sizes = {"points": (32, 256, 2048), "components": (4, 8, 16), "modes": (8, 32, 128)}
    return at_scale(sizes, scale), Recipe()


def wrap(network: Network, layout: Layout, recipe: Recipe) -> Wrapper:
    for name in recipe.model_dump(exclude_defaults=True).keys() - _SETTABLE:
        raise InputError(f"recipe: {name}: a Gaussian process has no such setting")
    return Interpolating(layout, network, recipe.history)


ARCHITECTURE = Architecture(
    GaussianProcess,
    preset,
    wrap=wrap,
    mode="direct",
    has_own_loss=True,
    capacity=lambda options: options["points"],
)
