"""Fit the rates of `work.py` to the device at hand, by timing a few short solves."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from jaxbreak.core.method import Call
from jaxbreak.solvers.spectral import steppers, work
from jaxbreak.solvers.spectral.fidelity import Delivery, Fidelity
from jaxbreak.solvers.spectral.paths import Paths
from jaxbreak.timing import clock, devices, throughput

_MOST_ROUNDS = 8  # so that no busy spell passes for another kind of device
# How much a rate's distance from the usual one counts, beside a probe's misfit. It
# settles the rates that the probes cannot tell apart.
_PRIOR_WEIGHT = 0.2
# The usual rates stay if they predict each probe within this factor. They were fitted
# to far more timings, and on their own processor five probes only make them worse.
_TOLERANCE = 2


class Workload(NamedTuple):
    """A 2D solve of `snapshots` times `stride` steps, which one kind of work rules."""

    points: int
    frames: int
    snapshots: int
    stride: int
    by_matrices: bool = True

    def counts(self) -> np.ndarray:
        return work.counts(*self._solver(), self.by_matrices)

    def call(self) -> Call:
        paths, fidelity = self._solver()
        rollout, values = (
            paths.shortest(fidelity, self.by_matrices),
            paths.values(fidelity),
        )
        states = np.zeros((1, 1, self.points, self.points), np.float32)
        return throughput.call(rollout, states, throughput.micro_batch(values), values)

    def _solver(self) -> tuple[Paths, Fidelity]:
        delivery = Delivery(2, 1, self.points, self.frames, horizon=1)
        reference = Fidelity(2 * self.points, steps=1, order=1, dealiasing=1.0)
        own = Fidelity(self.points, steps=1, order=1, dealiasing=1.0)
        paths = Paths(
            steppers.find("KuramotoSivashinsky"), {}, 50.0, delivery, reference
        )
        return paths, delivery.scheduled(own, self.snapshots, self.stride)


PROBES = (
    Workload(128, frames=1, snapshots=1, stride=8, by_matrices=False),
    Workload(12, frames=1, snapshots=1, stride=128),  # the values that a step updates
    Workload(64, frames=1, snapshots=1, stride=32),  # its products
    Workload(32, frames=32, snapshots=32, stride=1),  # transforms to the grid
    Workload(32, frames=64, snapshots=4, stride=1),  # interpolation
)


@cache
def measured_rates() -> work.Rates:
    """This device's rates, measured once in a process."""
    with ThreadPoolExecutor(
        1 if devices.has_accelerator() else devices.cores()
    ) as pool:
        calls = list(pool.map(Workload.call, PROBES))
    counts, seconds = (
        np.array([p.counts() for p in PROBES]),
        np.full(len(calls), np.inf),
    )
    for _ in range(_MOST_ROUNDS):
        seconds = np.minimum(seconds, [clock.warm_up(c.run) / c.samples for c in calls])
        if (rates := fitted(counts, seconds)) == work.USUAL:
            break
    return rates


def fitted(counts: np.ndarray, seconds: np.ndarray) -> work.Rates:
    """The rates that explain these times, up to one factor.

    That factor leaves the probes as much work as the usual rates do, so that an amount
    of work means about the same to NumPy's screening on any device.
    """
    usual = np.array(work.USUAL)
    gaps = np.log(seconds / (counts @ usual))
    if abs(gaps - gaps.mean()).max() < np.log(_TOLERANCE):
        return work.USUAL
    wanted = np.log(seconds) - gaps.mean()

    def misfits(changes: np.ndarray) -> np.ndarray:
        predicted = np.log(counts @ (usual * np.exp(changes)))
        return np.concatenate([predicted - wanted, _PRIOR_WEIGHT * changes])

    changes = least_squares(misfits, np.zeros(len(usual))).x
    return work.Rates(*(usual * np.exp(changes)).tolist())
