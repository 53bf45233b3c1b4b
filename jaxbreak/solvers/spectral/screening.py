"""Estimate the errors of a periodic problem's candidate rungs, as cheaply as possible.

Screening needs errors and no costs. So a cheap candidate runs in NumPy, a costly one is
first tried on one trajectory, and any that diverges is given up at once.
"""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh

from jaxbreak.core import metrics
from jaxbreak.core.layout import START, Arrays
from jaxbreak.core.measurement import Errors
from jaxbreak.solvers import search
from jaxbreak.solvers.ladder import Rung, Screener
from jaxbreak.solvers.spectral import work
from jaxbreak.solvers.spectral.fourier import resample
from jaxbreak.solvers.spectral.paths import Paths
from jaxbreak.solvers.spectral.rollout import Rollout
from jaxbreak.solvers.spectral.solver import SpectralSolver
from jaxbreak.timing import devices, throughput

HOST_WORK = 3e8  # beyond this, compiling a candidate is quicker than NumPy
_FIRST_SAMPLE_WORK = 3e6  # below this, all trajectories take hardly longer than one
_SLACK = 1.1  # the factor by which a candidate may trail the front on one trajectory


class QuickScreener:
    """A `Screener` that finds a rung's errors without building the solver to time.

    Attributes:
        tried: Each rung so far, with its average and worst error.
    """

    def __init__(
        self, paths: Paths, screener: Screener, rates: work.Rates = work.USUAL
    ) -> None:
        self._paths, self._screener, self._rates = paths, screener, rates
        self.inputs, self.given_frames = screener.inputs, screener.given_frames
        self.enough, self.useless = screener.enough, screener.useless
        self.least = screener.least
        self.tried: dict[Rung, np.ndarray] = {}
        self._to_beat: dict[Rung, float] = {}
        starts, ndim = self.inputs[START], paths.delivery.ndim
        self._starts = lru_cache(8)(partial(resample, starts, ndim))

    def solve(self, rung: Rung) -> tuple[Arrays, Errors] | None:
        self.tried[rung] = np.full_like(self.least, np.inf)
        try:
            solved: tuple[Arrays, Errors] | None = self.note(rung, self._outputs(rung))
        except Exception:  # a user's stepper may refuse; `_screener` records failures
            solved = self._screener.solve(rung)
        if solved is None:
            return None
        self.tried[rung] = search.by_case(solved[1], self.given_frames)
        # A rung that is lucky on the first trajectory must not shut out steadier ones.
        each = metrics.per_trajectory(solved[1], self.given_frames)
        self._to_beat[rung] = max(each[0], each.mean())
        self.least = self._screener.least
        return solved

    def note(self, rung: Rung, outputs: Arrays) -> tuple[Arrays, Errors]:
        return self._screener.note(rung, outputs)

    def first_sample_error(self, outputs: Arrays) -> float:
        return self._screener.first_sample_error(outputs)

    def promising(self, rungs: Sequence[Rung], front: Collection[Rung]) -> list[Rung]:
        """Pick the rungs that may improve on the front, by their first trajectory.

        A rung is dropped if it is clearly less accurate there than a rung of the front
        that takes no more work. Very cheap rungs pass without this test, and the others
        run in parallel, one on each device.
        """
        costly = [rung for rung in rungs if (rung.work or 0) > _FIRST_SAMPLE_WORK]
        local = jax.local_devices()
        places = [local[i % len(local)] for i in range(len(costly))]
        with ThreadPoolExecutor(len(local)) as pool:
            errors = dict(
                zip(costly, pool.map(self._first, costly, places), strict=True)
            )

        def may_gain(rung: Rung) -> bool:
            error = errors.get(rung)
            cheaper = [one for one in front if (one.work or 0) <= (rung.work or 0)]
            least = min((self._to_beat[one] for one in cheaper), default=np.inf)
            return error is None or error < _SLACK * least

        return list(filter(may_gain, rungs))

    def _outputs(self, rung: Rung) -> Arrays:
        solver = self._solver(rung)
        states = self._starts(rung.fidelity.grid)
        if (rung.work or 0) * len(states) <= HOST_WORK:
            return solver.outputs(states, solver.function.on_host(states))
        frames = throughput.apply(_giving_up(solver), states, solver.values)
        return solver.outputs(states, frames)

    def _first(self, rung: Rung, device: jax.Device) -> float | None:
        """The error on the first trajectory, or None to leave a failure to `solve`."""
        with suppress(Exception):
            solver = self._solver(rung)
            state = self._starts(rung.fidelity.grid)[:1]
            if (rung.work or 0) <= HOST_WORK:
                frames = solver.function.on_host(state)
            else:
                frames = _on_one(device, _giving_up(solver), state)
            if not np.isfinite(frames).all():
                return np.inf
            return self.first_sample_error(solver.outputs(state, frames))
        return None

    def _solver(self, rung: Rung) -> SpectralSolver:
        paths, fidelity = self._paths, rung.fidelity
        by_matrices = paths.has_matrices(fidelity) and (
            (rung.work or 0) <= HOST_WORK
            or work.favours_matrices(paths, fidelity, self._rates)
        )
        return SpectralSolver(paths, fidelity, paths.shortest(fidelity, by_matrices))


def _on_one(device: jax.Device, function: eqx.Partial, state: np.ndarray) -> np.ndarray:
    mesh, whole = Mesh(np.array([device]), (devices.AXIS,)), devices.SHARED
    placed = devices.place(state, whole, mesh)
    run = devices.compile_on(mesh, function, placed, in_specs=(whole,), out_specs=whole)
    return np.asarray(run(placed))


def _giving_up(solver: SpectralSolver) -> eqx.Partial:
    return eqx.Partial(Rollout.until_diverged, solver.function)
