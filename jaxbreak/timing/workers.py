"""Plain Python solvers, one on each core, so that they too have the whole machine."""

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, wait
from threading import Event, Lock
from typing import Any

import cloudpickle
import loky
import numpy as np

from jaxbreak.core import plugins
from jaxbreak.core.dataset import COST, Dataset
from jaxbreak.core.errors import InputError, SolverFailed, cause
from jaxbreak.core.layout import FIELDS, Arrays
from jaxbreak.core.measurement import Timing
from jaxbreak.timing import devices, in_worker
from jaxbreak.timing.processes import POLL_S
from jaxbreak.timing.program import STEPPING, Program, RecentRuns, Simulation

_DRAWING = "drawing_s"
_IDLE_S = 120  # a worker ends after it has been idle for this long
_ONE_CORE = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
}


class Workers:
    """The processes that a problem's rungs share. They start when first needed.

    Threads would not do, since Python runs only one at a time.

    Args:
        count: The number of processes; by default one for each core. With 1, solvers
            run in the present process.
        functions: The user's functions. Their modules are sent to the workers, and so
            need not be importable.
    """

    def __init__(self, count: int | None, functions: Iterable[Any]) -> None:
        self.count, self.recent = count or devices.cores(), RecentRuns()
        named = (getattr(f, "func", f) for f in functions if f is not None)
        modules = {sys.modules.get(getattr(f, "__module__", "")) for f in named}
        self._modules = [one for one in modules if one and plugins.is_users(one)]
        self._pool: loky.ProcessPoolExecutor | None = None
        self._lock = Lock()

    def pickled(self, solver: in_worker.Solver) -> bytes:
        modules = [m for m in self._modules if sys.modules.get(m.__name__) is m]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(solver)
        except Exception as error:
            raise InputError(
                f"the solver cannot be copied to other cores ({cause(error)}); set "
                "processes = 1 to run it in this process alone"
            ) from error
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)

    def run(self, solver: bytes, start: Any, stop: Event) -> in_worker.Outcome:
        with self._lock:
            pool = self._pool = self._pool or loky.ProcessPoolExecutor(
                self.count, timeout=_IDLE_S, env=_ONE_CORE
            )
        try:
            pending = pool.submit(in_worker.run, solver, start)
            while not wait([pending], POLL_S).done:
                if stop.is_set():
                    self._discard(pool)
                    raise InterruptedError
            return pending.result()
        except BrokenExecutor as error:
            self._discard(pool)
            raise SolverFailed(f"its process died ({cause(error)})") from None

    def _discard(self, pool: loky.ProcessPoolExecutor) -> None:
        with self._lock:
            self._pool = None if self._pool is pool else self._pool
        pool.shutdown(kill_workers=True)


class PythonSolver(Program):
    """A Python solver at one rung.

    Each solve is timed in the process that runs it, so sending arrays is not charged.

    Args:
        start: Maps a seed to what the solver draws its inputs from.
        stored: Maps that seed and the solver's result to the solution as it is stored.
    """

    def __init__(
        self,
        name: str,
        solver: in_worker.Solver,
        workers: Workers,
        start: Callable[[int], Any],
        stored: Callable[[int, np.ndarray], np.ndarray],
    ) -> None:
        self.name, self.recent = name, workers.recent
        self._solver, self._workers = solver, workers
        self._start, self._stored = start, stored
        self._pickled = workers.pickled(solver) if workers.count > 1 else None

    @property
    def at_once(self) -> int:
        return self._workers.count

    def simulate(self, seed: int, slot: int, stop: Event) -> Simulation:
        start = self._start(seed)
        try:
            if self._pickled:
                outcome = self._workers.run(self._pickled, start, stop)
            else:
                outcome = self._solver(start)
        except Exception as error:
            where = f"the solver at fidelity {self.name}"
            raise SolverFailed(f"{where} failed: {cause(error)}") from error
        outputs = {FIELDS: outcome.solution, _DRAWING: np.asarray(outcome.drawing_s)}
        return Simulation(outputs, outcome.solving_s, outcome.solving_s)

    def finished(self, seed: int, outputs: Arrays) -> Arrays:
        return outputs | {FIELDS: self._stored(seed, outputs[FIELDS])}

    def __call__(self, inputs: Arrays) -> Arrays:
        """Solve these samples. Their cost as training data includes drawing inputs."""
        outputs = super().__call__(inputs)
        outputs[COST] += outputs.pop(_DRAWING) / self.at_once
        return outputs

    def recorded_timing(self, outputs: Dataset) -> Timing:
        samples = tuple(outputs.read(STEPPING) / self.at_once)
        changes = {"samples": samples, "end_to_end": ()}
        return super().recorded_timing(outputs).model_copy(update=changes)
