"""Plain Python solvers, one on each core, so that they too have the whole machine."""

import io
import math
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, wait
from functools import cache, partial
from threading import Event, Lock
from typing import Any

import cloudpickle
import jax
import loky
import numpy as np

from jaxbreak.core import plugins
from jaxbreak.core.dataset import COST, CROWDED, DRAWING, Dataset
from jaxbreak.core.errors import InputError, SolverFailed, cause
from jaxbreak.core.layout import FIELDS, START, Arrays
from jaxbreak.core.load import Load
from jaxbreak.core.measurement import Timing
from jaxbreak.solvers.programs import in_worker
from jaxbreak.solvers.programs.processes import POLL_S
from jaxbreak.solvers.programs.program import Program, RecentRuns, Simulation
from jaxbreak.timing import clock, devices, latency
from jaxbreak.timing.fresh import Variants

_IDLE_S = 120  # a worker ends after it has been idle for this long
_ALL_CORES = {"JAX_PLATFORMS": "cpu"}
_ONE_CORE = _ALL_CORES | {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
}


class _Pickler(cloudpickle.Pickler):
    """Also copies a function under `functools.lru_cache`, with its cache empty."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type(cache(len))):
            cached: Any = value
            return in_worker.cached, (cached.__wrapped__, cached.cache_parameters())
        return super().reducer_override(value)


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
        self._pools: dict[bool, loky.ProcessPoolExecutor] = {}
        self._lock = Lock()

    def pickled(self, solver: in_worker.Solver) -> bytes:
        modules = [m for m in self._modules if sys.modules.get(m.__name__) is m]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            _Pickler(buffer := io.BytesIO()).dump(solver)
            return buffer.getvalue()
        except Exception as error:
            raise InputError(
                f"the solver cannot be copied to other cores ({cause(error)}); set "
                "processes = 1 to run it in this process alone"
            ) from error
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)

    def run(
        self,
        solver: bytes,
        method: Any,
        arguments: Sequence[Any],
        stop: Event,
        is_alone: bool,
    ) -> list[Any]:
        """Call a method of `in_worker.Solver` with each argument, all at once.

        Args:
            is_alone: Whether to use a process of its own, whose threads have all cores.
        """
        count, env = (1, _ALL_CORES) if is_alone else (self.count, _ONE_CORE)
        with self._lock:
            if is_alone not in self._pools:
                pool = loky.ProcessPoolExecutor(count, timeout=_IDLE_S, env=env)
                self._pools[is_alone] = pool
            pool = self._pools[is_alone]
        try:
            pending = [pool.submit(in_worker.run, solver, method, a) for a in arguments]
            try:
                while wait(pending, POLL_S).not_done:
                    if stop.is_set():
                        raise InterruptedError
            except BaseException:
                self._discard(pool)
                raise
            return [one.result() for one in pending]
        except BrokenExecutor as error:
            self._discard(pool)
            raise SolverFailed(f"its process died ({cause(error)})") from None

    def _discard(self, pool: loky.ProcessPoolExecutor) -> None:
        with self._lock:
            self._pools = {k: own for k, own in self._pools.items() if own is not pool}
        pool.shutdown(kill_workers=True)


class PythonSolver(Program):
    """A Python solver at one rung.

    Each solve is timed in the process that runs it, so sending arrays is not charged.
    The solves that are scored do not count: the solver lives on from one to the next,
    and may have kept a factorisation from another rung or an earlier run. So it is
    timed on new inputs, as many as there are test samples, up to 64.

    Args:
        start: Maps a seed to what the solver draws its inputs from: a number, or the
            arrays of a sample.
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
        (outcome,) = self._run(in_worker.Solver.__call__, [self._start(seed)], stop)
        outputs = {FIELDS: outcome.solution, DRAWING: np.asarray(outcome.drawing_s)}
        return Simulation(outputs, outcome.solving_s, outcome.solving_s)

    def finished(self, seed: int, outputs: Arrays) -> Arrays:
        return outputs | {FIELDS: self._stored(seed, outputs[FIELDS])}

    def __call__(self, inputs: Arrays) -> Arrays:
        """Solve these samples. Their cost as training data includes drawing inputs."""
        outputs = super().__call__(inputs)
        outputs[DRAWING] = outputs[DRAWING] / self.at_once
        outputs[COST] += outputs[DRAWING]
        return outputs | {CROWDED: np.zeros_like(outputs[CROWDED])}

    def recorded_timing(self, outputs: Dataset) -> None:  # type: ignore[override]
        return None

    def samples_to_time(self, available: int) -> int:
        return min(available, 64)

    def time(self, inputs: Arrays) -> Timing:
        return self._timed(inputs, max(3, len(inputs[START])))

    def rough_time(self, inputs: Arrays) -> Timing:
        """A slow solver solves only one sample in each process."""
        timing = self._timed(inputs, 2)
        is_rough = len(timing.samples) < max(3, len(inputs[START]))
        return timing.model_copy(update={"is_rough": is_rough})

    def _timed(self, inputs: Arrays, wanted: int) -> Timing:
        """Time new inputs in place of these. If cores were shared, try once more."""
        seeds = inputs[START].tolist()
        new_starts = _new_starts([self._start(seed) for seed in seeds])
        for _ in range(2):
            with (here := Load()).watching():
                samples, loads = self._samples(new_starts, wanted)
            if not (noisy := self._is_crowded(here, loads)):
                break
        return clock.timing_of(
            [seconds / self.at_once for seconds in samples],
            statistic="mean",
            noisy=noisy,
            precision=self.precision,
        )

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        """Time new inputs in one process, whose threads may use the whole machine."""
        new_starts = _new_starts([self._start(seed) for seed in inputs[START].tolist()])
        seconds: list[float] = []
        loads, wanted = list[Load](), 3
        run = partial(self._run, in_worker.Solver.time, stop=Event(), is_alone=True)
        run([new_starts(1)])  # or its start-up would look like another's load
        with (here := Load()).watching():
            while (count := min(wanted - len(seconds), len(inputs[START]) * 16)) > 0:
                ((timed, load),) = run([new_starts(1 + count)])
                seconds, loads = seconds + timed, [*loads, load]
                wanted = latency.enough(float(np.median(seconds)), is_rough)
                if not is_rough and np.ptp(seconds) > 0.2 * min(seconds):
                    wanted = max(wanted, len(inputs[START]))  # its work varies
        changes = {"noisy": self._is_crowded(here, loads), "precision": self.precision}
        return latency.timing(seconds).model_copy(
            update=changes | {"is_rough": is_rough}
        )

    def _is_crowded(self, here: Load, loads: Sequence[Load]) -> bool:
        """Whether the workers lost their cores, while this process was watched."""
        workers_s = sum(one.own_s for one in loads) if self._pickled else 0
        return Load.of_parts(loads, here.busy_s - here.own_s - workers_s).is_crowded

    def _samples(
        self, new_starts: Callable[[int], list[Any]], wanted: int
    ) -> tuple[list[float], list[Load]]:
        """The seconds of a solve, from rounds in which every process has one sample.

        A sample of a quick solver is the mean of many solves. A slow one stops early if
        its work hardly varies.
        """
        samples: list[float] = []
        loads: list[Load] = []
        solves, spent_s = 1, 0.0
        while len(samples) < wanted or spent_s < 8 * clock.SAMPLE_S:
            shares = [new_starts(1 + solves) for _ in range(self.at_once)]
            timed = self._run(in_worker.Solver.time, shares, Event())
            round_s = max(load.wall_s for _, load in timed)
            if not samples and round_s < clock.SAMPLE_S / 2:
                solves = math.ceil(solves * clock.SAMPLE_S / round_s)
                continue
            samples += [float(np.mean(seconds)) for seconds, _ in timed]
            loads += [load for _, load in timed]
            spent_s += round_s
            is_steady = len(samples) >= 8 and np.ptp(samples) < 0.2 * min(samples)
            if is_steady and spent_s > 1:
                break
        return samples, loads

    def _run(
        self, method: Any, arguments: Sequence[Any], stop: Event, is_alone: bool = False
    ) -> list[Any]:
        try:
            if self._pickled:
                return self._workers.run(
                    self._pickled, method, arguments, stop, is_alone
                )
            return [method(self._solver, argument) for argument in arguments]
        except Exception as error:
            where = f"the solver at fidelity {self.name}"
            raise SolverFailed(f"{where} failed: {cause(error)}") from error


def _new_starts(known: list[Any]) -> Callable[[int], list[Any]]:
    """A source of any number of starts that no solver has met, of the known ones' kind.

    Those are other seeds or, since a data set has no more samples, variants of these.
    """
    if isinstance(known[0], int):
        return lambda count: random.SystemRandom().sample(range(2**31), count)
    variants = Variants(jax.tree.map(lambda *leaves: np.stack(leaves), *known))

    def starts(count: int) -> list[Any]:
        leaves, structure = jax.tree.flatten(variants.take(count))
        samples = zip(*leaves, strict=True)
        return [jax.tree.unflatten(structure, sample) for sample in samples]

    return starts
