"""Run a function over many trajectories in micro-batches, and cost it at the fastest
micro-batch size.

Solvers and models both come through here, so they get the same search and the same
compiler settings.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxbreak.storage.records import Timing
from jaxbreak.timing import clock, devices

T = TypeVar("T")

# Values per device in a micro-batch: where the search starts, and where it must stop. A
# CPU core is fastest while its work fits in the cache; an accelerator needs enough to
# fill it.
_CPU_VALUES = (2**13, 2**15)
_ACCELERATOR_VALUES = (2**20, 2**24)
_STRIDE = 4
_WORTHWHILE = 0.97


class Vmapped(eqx.Module):
    """`jax.vmap(function)` as a pytree, so that the function's arrays stay
    arguments.
    """

    function: Callable[[Array], Array]

    def __call__(self, batch: Array) -> Array:
        return jax.vmap(self.function)(batch)


def measure_cost(function: Callable[[Array], Array], inputs: ArrayLike) -> Timing:
    """Time a JAX function of one trajectory by the protocol, on examples stacked along
    the first axis of `inputs`.

    The result's `seconds` is the cost of one call at throughput, on all devices,
    compilation excluded.
    """
    return cost(Vmapped(function), np.asarray(inputs))


def micro_batch(values: int) -> int:
    """A good number of samples for one device, when each has this many values."""
    return max(1, _limits()[0] // values)


def apply(
    function: Callable[[Array], Array], inputs: np.ndarray, values: int | None = None
) -> np.ndarray:
    """Apply a batched function to any number of inputs, off the clock.

    `values` is the size of the state that one sample works on, where that is not the
    size of its input.
    """

    def outputs(size: int) -> np.ndarray:
        batches = _batches(inputs, size)
        run = _compiled(function, batches[0])
        return np.concatenate([run(batch) for batch in batches])[: len(inputs)]

    return _fitting(outputs, micro_batch(values or inputs[0].size))[1]


def cost(
    function: Callable[[Array], Array], inputs: np.ndarray, values: int | None = None
) -> Timing:
    """Seconds per sample of a batched function, from inputs on the devices to outputs
    on the devices.
    """
    values = values or inputs[0].size
    calls: dict[int, tuple[Callable[[], Any], float]] = {}

    def rough_cost(size: int) -> float:
        call = _call(function, inputs, size)
        calls[size] = call, clock.warm_up(call)
        return calls[size][1] / size

    size = fastest(rough_cost, micro_batch(values), largest=_limits()[1] // values)
    samples, noisy = clock.sample(*calls[size])
    return Timing(
        samples=tuple(samples / (size * jax.local_device_count())),
        noisy=noisy,
        batch_size=size,
        precision=jax.dtypes.canonicalize_dtype(float).name,
        hardware=devices.hardware(),
        versions=devices.versions(),
    )


def quickest(functions: Sequence[Callable[[Array], Array]], inputs: np.ndarray) -> int:
    """The index of the fastest of several forms of one batched function.

    They take turns, since machines drift.
    """
    if len(functions) == 1:
        return 0
    calls = [
        _call(function, inputs, micro_batch(inputs[0].size)) for function in functions
    ]
    return int(
        np.min(
            [[clock.warm_up(call) for call in calls] for _ in range(2)], axis=0
        ).argmin()
    )


def fastest(cost_at: Callable[[int], float], start: int, largest: int) -> int:
    """Climb from `start` to the batch size of least cost: upwards while that pays, or
    else downwards.
    """
    best, least = _fitting(cost_at, start)
    start = best
    for factor in (_STRIDE, 1 / _STRIDE):
        while (size := math.ceil(best * factor)) != best and size <= largest:
            try:
                seconds = cost_at(size)
            except jax.errors.JaxRuntimeError as error:
                if not _out_of_memory(error):
                    raise
                break
            if seconds > _WORTHWHILE * least:
                break
            best, least = size, seconds
        if best != start:
            break
    return best


def _fitting(attempt: Callable[[int], T], size: int) -> tuple[int, T]:
    """The first batch size, from `size` down, that fits in memory, and its result."""
    try:
        return size, attempt(size)
    except jax.errors.JaxRuntimeError as error:
        if size == 1 or not _out_of_memory(error):
            raise
    return _fitting(attempt, math.ceil(size / _STRIDE))


def _out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


def _limits() -> tuple[int, int]:
    return _CPU_VALUES if jax.default_backend() == "cpu" else _ACCELERATOR_VALUES


def _call(
    function: Callable[[Array], Array], inputs: np.ndarray, size: int
) -> Callable[[], Array]:
    """Runs the function on the next batch of inputs, which are on the devices
    already.
    """
    batches = _batches(inputs, size)
    run, turns = _compiled(function, batches[0]), itertools.cycle(batches)
    return lambda: run(next(turns))


def _batches(inputs: np.ndarray, size: int) -> list[Array]:
    """The inputs on the devices, `size` to each at a time.

    The last batch is filled up with repeats.
    """
    step = size * jax.local_device_count()
    batches = [
        inputs[np.arange(start, start + step) % len(inputs)]
        for start in range(0, len(inputs), step)
    ]
    return jax.block_until_ready(devices.place(batches, devices.SPLIT, devices.mesh()))


def _compiled(
    function: Callable[[Array], Array], batch: Array
) -> Callable[[Array], Array]:
    return devices.compile_on(
        devices.mesh(),
        function,
        batch,
        in_specs=(devices.SPLIT,),
        out_specs=devices.SPLIT,
    )
