"""The `Stopwatch` that measures the costs of solvers and models alike."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxbreak.core.load import Load
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Call
from jaxbreak.timing import devices
from jaxbreak.timing.fresh import Alone, Fresh

Now: TypeAlias = Callable[[], float]

_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
SAMPLE_S = 0.01  # a sample repeats the call until it lasts this long
_LONG_S = 0.1  # a call this long dwarfs its own warm-up effects
_SAMPLING_S = 0.3  # slow calls get fewer samples, within the bounds below
FEWEST_SAMPLES, MOST_SAMPLES = 3, 9
_NOISY = 0.2  # interquartile range over median
_MOST_ARGUMENTS = 64  # of single solves, in memory at once
_MOST_INDEPENDENT = 40  # further samples share the busy spells of these


class CompiledWhileTiming(RuntimeError):
    """XLA compiled something inside a timed region, so the reading is not a cost."""


@contextmanager
def compilations() -> Iterator[list[tuple[str, float]]]:
    """Collect the name and the seconds of each XLA compilation in the block."""
    seen: list[tuple[str, float]] = []

    def listen(event: str, duration_secs: float, **details: str | int) -> None:
        if event == _COMPILE_EVENT:
            seen.append((str(details.get("fun_name")), duration_secs))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@dataclass(frozen=True)
class Stopwatch:
    now: Now
    start: float
    compiled: list[tuple[str, float]]

    def read(self, *pending: Any) -> float:
        """Seconds since the start, once the devices have computed `pending`."""
        jax.block_until_ready(pending)
        elapsed = self.now() - self.start
        if self.compiled:
            raise CompiledWhileTiming(
                f"{self.compiled[0][0]} was compiled inside a timed region"
            )
        return elapsed


@contextmanager
def stopwatch(*pending: Any, now: Now = time.perf_counter) -> Iterator[Stopwatch]:
    """Start timing once the devices have finished computing `pending`."""
    jax.block_until_ready(pending)
    with compilations() as compiled:
        yield Stopwatch(now, now(), compiled)


def process_stopwatch() -> Stopwatch:
    """A stopwatch for another process, which compilations here do not invalidate."""
    return Stopwatch(time.perf_counter, time.perf_counter(), [])


def warm_up(call: Callable[[], Any], now: Now = time.perf_counter) -> float:
    """Warm a compiled call up, and return a rough time."""
    if devices.has_accelerator():  # the first call there also plans its FFTs
        _repeated(call, 1, now)
    first = _repeated(call, 1, now)
    return first if first > _LONG_S else min(first, once(call, first, now))


def sample(
    call: Callable[[], Any],
    rough_s: float,
    now: Now = time.perf_counter,
    is_rough: bool = False,
) -> tuple[np.ndarray, bool]:
    """Time a warm call several times, and say whether the samples are noisy.

    Samples that scatter widely, or did not get their cores, are taken once more. They
    are noisy if that happens again. A rough timing takes the fewest or, of a long
    call, the lesser of one and the warm-up.
    """
    count = int(np.clip(_SAMPLING_S / rough_s, FEWEST_SAMPLES, MOST_SAMPLES))
    if is_rough:
        count = 1 if rough_s > _LONG_S else FEWEST_SAMPLES
    for _ in range(2):
        with (load := Load()).watching():
            samples = np.array([once(call, rough_s, now) for _ in range(count)])
        if not (scatter_widely(samples) or load.is_crowded):
            return np.minimum(samples, rough_s) if count == 1 else samples, False
    return samples, True


def once(
    call: Callable[[], Any], rough_s: float, now: Now = time.perf_counter
) -> float:
    """Time a warm call once. A short call is repeated to last at least `SAMPLE_S`."""
    return _repeated(call, math.ceil(SAMPLE_S / rough_s), now)


def each(call: Alone, count: int, now: Now = time.perf_counter) -> list[float]:
    """The seconds of each of so many warm calls."""
    seconds, function = [], call.function
    for first in range(0, count, _MOST_ARGUMENTS):
        arguments = call.make(min(_MOST_ARGUMENTS, count - first))
        with stopwatch(now=now) as watch:
            for argument in arguments:
                start = now()
                function(argument)
                seconds.append(now() - start)
            watch.read()  # refuses a compilation
    return seconds


def ratio(
    one: tuple[Call, float],
    other: tuple[Call, float],
    rounds: int,
    now: Now = time.perf_counter,
) -> float:
    """The ratio of two warm calls' costs per sample, measured by alternating them.

    Args:
        one: The numerator's call and its rough time in seconds.
        other: The same for the denominator.
    """

    def cost(call: Call, rough_s: float) -> float:
        return once(call.run, rough_s, now) / call.samples

    return float(np.median([cost(*one) / cost(*other) for _ in range(rounds)]))


def timing_of(samples: Iterable[float], **facts: Any) -> Timing:
    """A timing on this machine, by default in JAX's precision."""
    usual = {
        "precision": jax.dtypes.canonicalize_dtype(float).name,
        "hardware": devices.hardware(),
        "versions": devices.versions(),
    }
    return Timing(samples=tuple(samples), **(usual | facts))


def scatter_widely(samples: np.ndarray) -> bool:
    """Whether the samples' interquartile range is too large for their median.

    Many samples may scatter more, since their median is then just as certain.
    """
    low, median, high = np.percentile(samples, [25, 50, 75])
    count = min(len(samples), _MOST_INDEPENDENT)
    allowed = _NOISY * math.sqrt(max(1, count / MOST_SAMPLES))
    return bool(high - low > allowed * median)


def _repeated(call: Callable[[], Any], repeats: int, now: Now) -> float:
    if isinstance(call, Alone):
        count = call.group * math.ceil(repeats / call.group)
        return float(np.median(each(call, count, now)))
    if isinstance(call, Fresh):
        return _on_new_inputs(call, repeats, now)
    output = None
    with stopwatch(now=now) as watch:
        for _ in range(repeats):
            # The next call is queued before the last is awaited, so the devices never
            # idle.
            previous, output = output, call()
            jax.block_until_ready(previous)
        return watch.read(output) / repeats


def _on_new_inputs(call: Fresh, most: int, now: Now) -> float:
    """The mean time of up to `most` calls: fewer if their inputs are slow to make."""
    seconds: list[float] = []
    end = now() + 2 * SAMPLE_S
    while not seconds or (len(seconds) < most and now() < end):
        with stopwatch(inputs := call.make(), now=now) as watch:
            seconds.append(watch.read(call.function(inputs)))
    return float(np.mean(seconds))
