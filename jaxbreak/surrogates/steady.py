"""Steady problems: one call of a network, from the inputs to the solution."""

from jaxtyping import Array, Float, PyTree

from jaxbreak.core.layout import FIELDS, SOLVED
from jaxbreak.models.forecaster import Context
from jaxbreak.surrogates.hybrid import sized_to
from jaxbreak.surrogates.losses import mean_loss
from jaxbreak.surrogates.standardised import Standardising
from jaxbreak.surrogates.surrogate import Batch, Draw, Weights

_SAMPLES = 16  # from which the size of a solver's error is estimated


class Steady(Standardising):
    """The network sees the inputs as the channels of a single frame.

    Where the solution is a few numbers, each is the mean of one output channel. Where
    a rung's solution is among the inputs, the network gives a correction to it.
    """

    @property
    def out_channels(self) -> int:
        return len(self.layout.channels)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self.layout.known)

    def __call__(self, weights: Weights, inputs: dict[str, Array]) -> Array:
        return self._solution(weights, inputs, None)[0]

    def rollout(self, weights: Weights, inputs: dict[str, Array], count: int) -> Array:
        return self(weights, inputs)

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        predicted, state = self._solution(weights, batch.arrays, batch.keys)
        true = batch.arrays[FIELDS]
        return mean_loss(self.objective, predicted, true, weights.scales), state

    def fitted(self, weights: Weights, draw: Draw) -> Weights:
        if SOLVED not in self.input_names:
            return weights
        arrays = draw(_SAMPLES).arrays
        return sized_to(weights, arrays[FIELDS][:, 0] - arrays[SOLVED][:, 0])

    def physical(
        self,
        y: Float[Array, "batch channel *grid"],
        context: Context,
        arrays: dict[str, Array],
    ) -> Float[Array, "batch channel *grid"]:
        """The network's output in the solution's units."""
        if SOLVED in self.input_names:
            return arrays[SOLVED][:, 0] + context.scales.change * y
        return context.scales.mean + context.scales.spread * y

    def _solution(
        self, weights: Weights, arrays: dict[str, Array], keys: Array | None
    ) -> tuple[Float[Array, "batch 1 channel *grid"], PyTree]:
        context = self.context(weights, arrays)
        seen = context.static[:, None]
        y, state = self.network(weights.params, weights.state, seen, keys)
        if self.layout.is_quantity:
            means = y.mean(axis=range(2, y.ndim), keepdims=True)
            return self.physical(means, context, arrays)[:, None], state
        return (self.physical(y, context, arrays) * context.fluid)[:, None], state
