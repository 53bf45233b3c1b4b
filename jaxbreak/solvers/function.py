"""A user's own solver, written in JAX."""

from functools import cached_property
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array
from pydantic import model_validator

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import Layout, channel_names
from jaxbreak.solvers.own import OwnProblem
from jaxbreak.solvers.problem import Rung, key_data
from jaxbreak.storage.records import Timing
from jaxbreak.timing import throughput


class FunctionProblem(OwnProblem):
    """A problem solved by two JAX functions of one trajectory. jaxbreak batches, shards
    and times them.

    `initial(key, fidelity)` returns the initial state as one array, and must sample the
    same function for a key at every fidelity. `solver(state, fidelity)` returns
    `[frame, channel, *grid]`, frame 0 included. The reference's output sets the stored
    grid. See `OwnProblem` for the other settings.
    """

    initial: plugins.Plugin
    solver: plugins.Plugin
    channels: tuple[str, ...] | None = None

    @model_validator(mode="after")
    def _every_rung_fits(self) -> Self:
        if not 3 <= len(self._shape) <= 5 or self._shape[0] < 2:
            raise InputError(
                f"solver: returns shape {self._shape}, not (frame, channel, *grid) "
                "with frame 0 and more"
            )
        if self.channels and len(self.channels) != self._shape[1]:
            raise InputError(
                f"channels: give {self._shape[1]} names, one for each channel of the "
                "solver"
            )
        for rung in filter(
            None,
            [
                *self.paper_rungs(),
                *(rung for (rung,) in self.families()),
                self.refined(),
            ],
        ):
            with blame(f"upsample at fidelity {rung.name}"):
                self._on_stored_grid(
                    np.zeros(self._shapes(rung)[1].shape, np.float32), rung
                )
        return self

    @property
    def layout(self) -> Layout:
        frames, channels, *grid = self._shape
        return Layout(
            frames - 1,
            self.channels or channel_names(channels),
            tuple(grid),
            self.boundary,
        )

    def identity(self) -> Any:
        return self.initial, self.solver, self.reference.fidelity, self.upsample

    def timing_trajectories(self, tests: int) -> int:
        """An adaptive solver's work differs from one trajectory to the next."""
        return min(tests, 64)

    def draw(self, seeds: np.ndarray) -> np.ndarray:
        return key_data(seeds)

    def time_draw(self, seeds: np.ndarray) -> Timing:
        values = self._shapes(self.reference)[0].size
        return throughput.cost(
            throughput.Vmapped(self._initial(self.reference)), key_data(seeds), values
        )

    def solve(self, rung: Rung, starts: np.ndarray) -> np.ndarray:
        trajectories = throughput.apply(
            throughput.Vmapped(self._solver(rung)), self._states(rung, starts)
        )
        return np.stack(
            [self._on_stored_grid(trajectory, rung) for trajectory in trajectories]
        )

    def time_solve(self, rung: Rung, starts: np.ndarray) -> Timing:
        return throughput.cost(
            throughput.Vmapped(self._solver(rung)), self._states(rung, starts)
        )

    def _solver_name(self) -> str:
        return plugins.name_of(self.solver)

    def _initial(self, rung: Rung) -> eqx.Partial:
        return eqx.Partial(_from_key_data, self.initial, rung.fidelity)

    def _solver(self, rung: Rung) -> eqx.Partial:
        return eqx.Partial(_at_fidelity, self.solver, rung.fidelity)

    def _states(self, rung: Rung, starts: np.ndarray) -> np.ndarray:
        return throughput.apply(
            throughput.Vmapped(self._initial(rung)), starts, self._shapes(rung)[0].size
        )

    def _shapes(self, rung: Rung) -> tuple[Any, Any]:
        """Of the initial state and of the trajectory, found without computing."""
        with blame(f"initial at fidelity {rung.name}"):
            state = eqx.filter_eval_shape(self._initial(rung), np.zeros(2, np.uint32))
        if not isinstance(state, jax.ShapeDtypeStruct):
            raise InputError(
                "initial: should return one array; stack the fields of a state"
            )
        with blame(f"solver at fidelity {rung.name}"):
            trajectory = eqx.filter_eval_shape(self._solver(rung), state)
        if not isinstance(trajectory, jax.ShapeDtypeStruct):
            raise InputError("solver: should return one array, (frame, channel, *grid)")
        return state, trajectory

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return self._shapes(self.reference)[1].shape


def _from_key_data(initial: Any, fidelity: Any, words: Array) -> Array:
    return initial(jax.random.wrap_key_data(words, impl="threefry2x32"), fidelity)


def _at_fidelity(solver: Any, fidelity: Any, state: Array) -> Array:
    return solver(state, fidelity)
