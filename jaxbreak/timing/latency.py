"""The time of one solve alone, from an input on the host to the answer on the host."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
from jaxtyping import PyTree

from jaxbreak.core.load import Load
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Call
from jaxbreak.timing import clock, throughput
from jaxbreak.timing.fresh import Alone, Variants
from jaxbreak.timing.resident import resident
from jaxbreak.timing.throughput import Batched, count_of, take

# Solves are timed up to this number or these seconds; if roughly, a tenth as long.
_SOLVES, _SECONDS = 1000, 1.0


def compiled(function: Batched, inputs: PyTree, values: int, adaptive: bool) -> Call:
    """A JAX function, called as a loaded model is."""
    samples = [take(inputs, np.array([i])) for i in range(count_of(inputs))]
    run, group = resident(function, samples[0], values), len(samples) if adaptive else 1
    steps = throughput.operations(function, samples[0])
    if any("callback" in step.primitive.name for step in steps):
        return called(run, inputs, group)
    endless = cycle(samples)
    return Call(Alone(run, lambda count: list(islice(endless, count)), group), 1)


def called(function: Callable[[PyTree], Any], inputs: PyTree, group: int = 1) -> Call:
    """A function that may cache its results, called on a new input each time."""
    variants = Variants(inputs)
    alone = Alone(function, lambda n: [variants.take(1) for _ in range(n)], group)
    alone()  # it may compile
    return Call(alone, 1)


def after(first: Call, second: Call) -> Call:
    """One solve that is both of these calls, each on its own argument."""
    one: Any = first.run
    other: Any = second.run
    both = Alone(
        lambda pair: (one.function(pair[0]), other.function(pair[1])),
        lambda count: list(zip(one.make(count), other.make(count), strict=True)),
        math.lcm(one.group, other.group),
    )
    return Call(both, 1)


def cost(call: Call, is_rough: bool) -> Timing:
    """Time what `compiled` or `called` has made. If that is noisy, it tries again."""
    alone: Any = call.run
    rough_s = clock.warm_up(alone)
    passes = max(clock.FEWEST_SAMPLES, enough(rough_s, is_rough) // alone.group)
    for _ in range(2):
        with (load := Load()).watching():
            seconds = clock.each(alone, passes * alone.group)
        found = timing(seconds, alone.group)
        noisy = load.is_crowded or clock.scatter_widely(np.array(found.samples))
        if not noisy:
            break
    is_rough &= len(seconds) < enough(rough_s, is_rough=False)
    call_s = found.seconds * alone.group
    return found.replace(call_s=call_s, is_rough=is_rough, noisy=noisy)


def enough(solve_s: float, is_rough: bool) -> int:
    """How many solves of about this length to time."""
    count = min(_SOLVES, _SECONDS / (10 if is_rough else 1) / solve_s)
    return max(clock.FEWEST_SAMPLES, math.ceil(count))


def timing(seconds: Sequence[float], group: int = 1) -> Timing:
    """The timing of single solves. Its samples are the medians of stretches of them.

    Args:
        group: A stretch holds a multiple of this many.
    """
    passes = np.reshape(seconds, (-1, group))
    stretches = np.array_split(passes, min(len(passes), clock.MOST_SAMPLES))
    medians = [float(np.median(stretch)) for stretch in stretches]
    tail = np.percentile(seconds, 99, method="higher") / np.median(medians)
    return clock.timing_of(medians, tail=tail)
