"""Architectures whose normalisation and loss are part of their definition."""

from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import jax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxbreak.models.surrogate import Scales, Surrogate, Windows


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
        """`padded` marks the copies of frame 0 that stand before it.

        They carry no loss.
        """


class Forecasting(Surrogate):
    """A forecaster over a batch."""

    rest: PyTree  # of the module, besides its parameters

    def predict(self, history: Array, static: Array, key: PRNGKeyArray) -> Array:
        predict = jax.vmap(
            lambda *sample: self.network().predict(*sample), (0, _PER_SAMPLE, None)
        )
        return predict(history, self._context(static), key) * self.fluid(static)

    def loss(self, windows: Windows) -> tuple[Array, PyTree]:
        loss = jax.vmap(
            lambda *sample: self.network().loss(*sample), (0, 0, _PER_SAMPLE, 0)
        )
        return loss(
            windows.frames, windows.padded, self._context(windows.static), windows.keys
        ).mean(), self.state

    def network(self) -> Forecaster:
        return eqx.combine(self.params, self.rest)

    def _context(self, static: Array) -> Context:
        return Context(
            static, self.fluid(static), self.scales.over(len(self.layout.grid))
        )


_PER_SAMPLE = Context(0, 0, None)  # type: ignore[arg-type]
