"""Draw the initial states of a periodic problem, and spin them up."""

from collections.abc import Callable

import equinox as eqx
import exponax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxbreak.core.measurement import Timing
from jaxbreak.solvers.problem import Sampler, key_data
from jaxbreak.solvers.spectral.initial import RandomSeries
from jaxbreak.solvers.spectral.rollout import Rollout
from jaxbreak.timing import throughput


class InitialState(eqx.Module):
    """Draws one state on the reference's grid, from the raw data of a random key.

    Attributes:
        source: A series, or a user's function of a key and the coordinates.
    """

    source: RandomSeries | Callable[[Array, Array], Array]
    channels: int
    ndim: int
    extent: float
    points: int

    def __call__(self, words: UInt32[Array, "2"]) -> Float[Array, "channel *grid"]:
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        if isinstance(self.source, RandomSeries):
            state = self.source.draw(key, self.channels, self.ndim, self.points)
        else:
            coordinates = exponax.make_grid(self.ndim, self.extent, self.points)
            state = self.source(key, coordinates)
        return jnp.asarray(state, jnp.float32)


class InitialStates(Sampler):
    """Draws the start of each trajectory, which is a state on the reference's grid.

    Args:
        spin_up: A rollout whose only frame becomes frame 0.
    """

    def __init__(self, state: InitialState, spin_up: Rollout | None) -> None:
        self._draw = _Draw(throughput.Vmapped(state), spin_up)
        self._values = state.channels * state.points**state.ndim

    def __call__(self, seeds: np.ndarray) -> np.ndarray:
        return throughput.apply(self._draw, key_data(seeds), self._values)

    def time(self, seeds: np.ndarray) -> Timing:
        """Without a spin-up it is a small part of a solve's, so it is only rough."""
        is_rough = self._draw.spin_up is None
        words = key_data(seeds)
        return throughput.cost(self._draw, words, self._values, is_rough=is_rough)


class _Draw(eqx.Module):
    states: throughput.Vmapped
    spin_up: Rollout | None

    def __call__(
        self, words: UInt32[Array, "trajectory 2"]
    ) -> Float[Array, "trajectory channel *grid"]:
        states = self.states(words)
        return states if self.spin_up is None else self.spin_up(states)[:, 0]
