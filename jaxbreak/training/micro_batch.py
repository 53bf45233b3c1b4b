"""How many samples a device differentiates at once, chosen by timing.

Few samples keep the activations in the cache, and many share each pass over the
weights. The gradient is the same, up to rounding.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxbreak.core.errors import InputError
from jaxbreak.surrogates.surrogate import Batch
from jaxbreak.timing import batch_size, clock, devices, throughput
from jaxbreak.training.step import CompiledSteps, Steps, TrainingProgress

_SLOW_S = 0.1  # a faster step is not worth recompiling for another size
_TURNS, _TURN_S = 2, 1.0
_ROOM = 0.5  # the share of a device's memory that may be taken for the sake of speed


def fastest(
    take: Callable[[int, int], Any],
    has_room: Callable[[int], bool],
    sizes: Sequence[int],
    start: int,
    now: clock.Now = time.perf_counter,
    training_s: float = math.inf,
) -> tuple[int, float]:
    """Find the fastest micro-batch, if that can pay.

    Args:
        take: Takes steps, given a micro-batch size and the number of steps.
        has_room: Compiles the steps for a size, and says whether they fit in memory.
            The size `start` must be compiled already, and known to fit.
        sizes: The micro-batch sizes that are allowed.
        training_s: How long the steps will then be taken for. Comparing two sizes must
            take less.

    Returns:
        The size, and a rough time for its step.
    """

    def step_s(size: int, steps: int) -> float:
        with clock.stopwatch(now=now) as watch:
            return watch.read(take(size, steps)) / steps

    best, best_s = start, step_s(start, 1)
    if best_s > _SLOW_S:  # the first call may have had one-off costs
        best_s = step_s(start, 1)
    if best_s <= _SLOW_S or training_s < 2 * _TURNS * max(_TURN_S, best_s):
        return best, best_s

    steps, seconds = math.ceil(_TURN_S / best_s), {start: best_s}

    def ratio(size: int, best: int) -> float | None:
        if not has_room(size):
            return None
        turns = [(step_s(size, steps), step_s(best, steps)) for _ in range(_TURNS)]
        seconds[size], seconds[best] = np.min(turns, axis=0)
        return seconds[size] / seconds[best]

    best = batch_size.search(ratio, start, sizes)[0]
    return best, seconds[best]


@dataclass
class TrialSteps:
    """Trial steps at any micro-batch size, on a `progress` that is thrown away."""

    steps: Steps
    mesh: Mesh
    progress: TrainingProgress
    batches: Batch
    _compiled: dict[int, CompiledSteps] = field(default_factory=dict)

    def compiled(self, size: int) -> CompiledSteps:
        if size not in self._compiled:
            steps = replace(self.steps, micro_batch=size)
            like = jax.block_until_ready((self.progress, self.batches))
            self._compiled[size] = CompiledSteps(steps, self.mesh, *like)
        return self._compiled[size]

    def take(self, size: int, count: int) -> TrainingProgress:
        """Take `count` steps at this micro-batch size, with a learning rate of zero."""
        run, rates = self.compiled(size), np.zeros(len(self.batches.frames), np.float32)
        for done in range(0, count, len(rates)):
            bounds = np.array([0, min(count - done, len(rates))], np.int32)
            self.progress = run(self.progress, self.batches, rates, bounds)
        return self.progress

    def has_room(self, size: int) -> bool:
        """Whether this size fits, leaving memory for the data and other processes."""
        # A GPU allocates while it compiles, to try its kernels out.
        steps = throughput.unless_out_of_memory(self.compiled, size)
        return steps is not None and steps.bytes_needed <= _ROOM * self._memory

    def require_memory(self, size: int) -> None:
        """Refuse a micro-batch size whose step does not fit in a device's memory.

        On a CPU, the kernel would otherwise kill the whole study.
        """
        needed = self.compiled(size).bytes_needed
        if needed > self._memory:
            raise InputError(
                f"a training step needs {needed / 1e9:,.1f} GB on each device, and a "
                f"device has {self._memory / 1e9:,.1f} GB; lower the recipe's "
                f"micro_batch (now {size}) or batch_size, or the model's size"
            )

    @property
    def _memory(self) -> int:
        return devices.memory(self.mesh.size).device
