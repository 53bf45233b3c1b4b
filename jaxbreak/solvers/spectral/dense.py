"""A basis of sines and cosines, transformed by matrix products instead of FFTs.

It needs no complex numbers, and does no work on the modes that dealiasing removes. It
gives what `fourier.Fourier` gives, to rounding, for the equations that are written out
in `equations.py`. On small grids it is several times faster.
"""

import numpy as np
from jaxtyping import Float

from jaxbreak.solvers.spectral.arrays import (
    Fields,
    Modes,
)
from jaxbreak.solvers.spectral.equations import Equation
from jaxbreak.solvers.spectral.rollout import Basis
from jaxbreak.solvers.spectral.waves import Waves

FEWEST_LANES = 16  # fewer trajectories than this fill vector registers poorly


class Dense(Basis):
    """Amplitudes of sines and cosines, shaped `[channel, group, *waves, lane]`.

    The batch lies along `group` or along `lane`. A large batch is one group with a lane
    for each trajectory, so that every matrix product runs along long rows however small
    the grid. A small batch has a group for each trajectory, and one lane.

    Attributes:
        initial: The transforms on the grid of the initial states.
        delivered: The transforms on the grid of the output frames.
        growth: exp(L t) at each snapshot for the output's waves that take no time
            steps, and zero for those that do. It is None if all of them do.
        ends_in_lanes: Whether initial states and snapshots are transformed in lanes
            too, which is faster if the rows of their grid are short.
    """

    equation: Equation
    initial: Waves
    delivered: Waves
    growth: Float[np.ndarray, "snapshot #channel 1 *waves 1"] | None
    ends_in_lanes: bool

    def transform(self, states: Fields) -> tuple[Modes, Modes]:
        values = states.swapaxes(0, 1)[..., None]
        has_lanes = len(states) >= FEWEST_LANES
        if has_lanes and self.ends_in_lanes:
            values = values.swapaxes(1, -1)
        amplitudes = self.initial.amplitudes(values)
        active = self.fit(amplitudes, self.equation.waves)
        if has_lanes and active.shape[-1] == 1:
            active = active.swapaxes(1, -1)
        return active, self.fit(amplitudes, self.delivered)

    def nonlinear(self, active: Modes) -> Modes:
        return self.equation(active)

    def snapshot(self, active: Modes) -> Modes:
        return active if self.growth is not None else self.fit(active, self.delivered)

    def fields(self, snapshots: Modes, initial: Modes, times: slice) -> Fields:
        in_lanes = initial.shape[-1] > 1
        if not in_lanes:
            snapshots, initial = (
                _by_trajectory(snapshots),
                _by_trajectory(initial[None]),
            )
        if self.growth is not None:
            passive = self.growth[times] * initial
            snapshots = self.fit(snapshots, self.delivered) + passive
        values = self.delivered.values(snapshots)
        return (_by_trajectory(values) if in_lanes else values)[:, :, :, 0, ..., 0]

    @staticmethod
    def fit(amplitudes: Modes, waves: Waves) -> Modes:
        """Cut amplitudes to these waves, or pad them with zeros."""
        size = waves.heights.shape[1]
        missing = size - amplitudes.shape[-2]
        if missing <= 0:
            return amplitudes[..., *[slice(size)] * waves.ndim, :]
        leading = [(0, 0)] * (amplitudes.ndim - waves.ndim - 1)
        widths = [*leading, *[(0, missing)] * waves.ndim, (0, 0)]
        return amplitudes.__array_namespace__().pad(amplitudes, widths)


def _by_trajectory(array: Modes) -> Modes:
    """Move the trajectories of `[snapshot, channel, group, ..., lane]` in front."""
    return array[None].swapaxes(0, -1 if array.shape[-1] > 1 else 3)
