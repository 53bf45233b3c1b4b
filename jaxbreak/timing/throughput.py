"""Run a JAX function over many samples in micro-batches, and find the fastest size.

Solvers and models both come through here, so they get the same search and the same
compiler settings. A function takes and returns pytrees whose first axis is the batch.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jaxtyping import PyTree

from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Call
from jaxbreak.timing import clock, devices
from jaxbreak.timing.fresh import Fresh, Variants

T = TypeVar("T")
Batched: TypeAlias = Callable[[PyTree], PyTree]

# Values per device in a micro-batch: where the search starts, and where it must stop. A
# CPU core is fastest while its work fits in the cache; an accelerator needs enough to
# fill it.
_CPU_VALUES = (2**13, 2**15)
_ACCELERATOR_VALUES = (2**20, 2**24)
_STRIDE = 4
_WORTHWHILE = 0.97
# Two batch sizes are compared in up to this many pairs of calls, within these seconds.
_PAIRS, _PAIRING_S = 2, 0.5
_CLOSE = 2  # rough times within this factor may be in the wrong order
# What XLA, PyTorch and TensorFlow say when memory has run out. cuFFT's plans need some
# of their own.
_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED|Failed to create cuFFT|out of memory|\bOOM\b|allocate memory"
    r"|MemoryError",
    re.IGNORECASE,
)


class Vmapped(eqx.Module):
    """`jax.vmap(function)` as a pytree, so that its arrays stay arguments."""

    function: Callable[[PyTree], PyTree]

    def __call__(self, batch: PyTree) -> PyTree:
        if _count(batch) > 1:
            return jax.vmap(self.function)(batch)
        # Under `vmap` a conditional computes both of its branches.
        alone = self.function(jax.tree.map(lambda x: x[0], batch))
        return jax.tree.map(lambda x: jax.numpy.asarray(x)[None], alone)


def is_adaptive(function: Batched, sample: PyTree) -> bool:
    """Whether a function's work may depend on its input, by a `while` or a `cond`.

    Args:
        sample: An argument, or its shapes and types. It should be one sample, or a
            batch of one, since `vmap` hides a `cond`.
    """
    program = jax.make_jaxpr(lambda batch: function(batch))(sample).jaxpr
    return any(step.primitive.name in ("while", "cond") for step in equations(program))


def equations(program: Jaxpr) -> Iterator[JaxprEqn]:
    """Every operation of a traced program, with those inside its loops and calls."""
    for equation in program.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)
        if equation.primitive.name == "call_hi_primitive":  # such as `custom_root`
            unfold = partial(equation.primitive.to_lojax, **equation.params)
            operands = [atom.aval for atom in equation.invars]
            yield from equations(jax.make_jaxpr(unfold)(*operands).jaxpr)


def micro_batch(values: int) -> int:
    """A good number of samples for one device, when each has this many values."""
    return max(1, _limits()[0] // values)


def second_size(values: int) -> int:
    """The batch size that the search for the fastest tries after `micro_batch`."""
    start = micro_batch(values)
    has_room = _STRIDE * start <= _limits()[1] // values
    return _STRIDE * start if has_room else math.ceil(start / _STRIDE)


def sizes_to_come(count: int, values: int, adaptive: bool) -> list[int]:
    """The batch sizes that `cost` is sure to compile, and that `apply` does not."""
    if adaptive:
        return _sizes_of_a_pass(count, micro_batch(values))
    return [second_size(values)]


def apply(function: Batched, inputs: PyTree, values: int | None = None) -> PyTree:
    """Apply a function to any number of samples, off the clock.

    Args:
        values: The size of the state that one sample works on; by default its input's.
    """

    def outputs(size: int) -> PyTree:
        batches = _batches(inputs, size)
        run = _compiled_to_fit(function, batches[0])
        parts = [jax.device_get(run(batch)) for batch in batches]
        return jax.tree.map(lambda *x: np.concatenate(x)[: _count(inputs)], *parts)

    size = micro_batch(values or _values(inputs))
    if devices.has_accelerator():  # where the padding would be far larger than a block
        each = math.ceil(_count(inputs) / jax.local_device_count())
        size = min(size, 2 ** math.ceil(math.log2(each)))
    return fitting(outputs, size)[1]


def cost(
    function: Batched, inputs: PyTree, values: int | None = None, adaptive: bool = False
) -> Timing:
    """Seconds per sample, from inputs on the devices to outputs on the devices.

    Args:
        values: The size of the state that one sample works on; by default its input's.
        adaptive: Whether the work depends on the input. Every sample of the timing is
            then a whole pass over the inputs.
    """
    values = values or _values(inputs)

    def choose(cost_at: Callable[[int], float]) -> int:
        if not adaptive:
            return fastest(cost_at, micro_batch(values), _limits()[1] // values)
        costs = {}
        for size in _sizes_of_a_pass(_count(inputs), micro_batch(values)):
            if (seconds := unless_out_of_memory(cost_at, size)) is None:
                break
            costs[size] = seconds
        return min(costs, key=costs.__getitem__)

    return at_best_size(
        lambda size: call(function, inputs, size, values, adaptive), choose
    )


def at_best_size(
    call_at: Callable[[int], Call], choose: Callable[[Callable[[int], float]], int]
) -> Timing:
    """Time a piece of work at its fastest batch size.

    Args:
        call_at: Makes the work ready for a batch size.
        choose: Searches the sizes, given a function for the rough cost of each.
    """
    calls: dict[int, Call] = {}
    rough: dict[int, float] = {}

    def rough_cost(size: int) -> float:
        """Estimate the cost per sample at this batch size.

        The machine's speed may have drifted during compilation, so the estimate is made
        relative to the best size so far, by alternating the two if time allows.
        """
        calls[size] = call_at(size)
        seconds = clock.warm_up(calls[size].run) / calls[size].samples
        if best := min(rough, key=rough.__getitem__, default=None):
            pair = [(size, seconds), (best, rough[best])]
            one, other = [(calls[n], each * calls[n].samples) for n, each in pair]
            if rounds := min(_PAIRS, int(_PAIRING_S / (one[1] + other[1]))):
                seconds = rough[best] * clock.ratio(one, other, rounds)
        rough[size] = seconds
        return seconds

    size = choose(rough_cost)
    best, others = calls[size], sorted(rough.keys() - {size}, key=rough.__getitem__)
    close = [other for other in others if rough[other] < _CLOSE * rough[size]]
    runner_up, third, *_ = *close, None, None
    samples, noisy = clock.sample(best.run, rough[size] * best.samples)
    return Timing(
        samples=tuple(samples / best.samples),
        noisy=noisy,
        batch_size=size,
        runner_up_size=runner_up,
        third_size=third,
        call_s=float(np.median(samples)),
        precision=jax.dtypes.canonicalize_dtype(float).name,
        hardware=devices.hardware(),
        versions=devices.versions(),
    )


def call(
    function: Batched, inputs: PyTree, size: int, values: int, adaptive: bool = False
) -> Call:
    """The function compiled for `size` samples a device, with its inputs in place."""
    if adaptive:
        return _whole_pass(function, inputs, size, values)
    batches = _batches(inputs, size)
    run, endless = _compiled_to_fit(function, batches[0]), itertools.cycle(batches)
    count = size * jax.local_device_count()
    if _calls_python(run):
        variants = Variants(inputs)
        return Call(Fresh(run, lambda: _placed(variants.take(count))), count)
    return Call(lambda: run(next(endless)), count)


def fastest(cost_at: Callable[[int], float], start: int, largest: int) -> int:
    """Find the fastest batch size: try larger ones while that helps, else smaller."""
    best, least = fitting(cost_at, start)
    start = best
    for factor in (_STRIDE, 1 / _STRIDE):
        while (size := math.ceil(best * factor)) != best and size <= largest:
            seconds = unless_out_of_memory(cost_at, size)
            if seconds is None or seconds > _WORTHWHILE * least:
                break
            best, least = size, seconds
        if best != start:
            break
    return best


class _InSequence(eqx.Module):
    """A function applied to `size` samples at a time, within one compiled call."""

    function: Batched
    size: int

    def __call__(self, batch: PyTree) -> PyTree:
        parts = jax.tree.map(lambda x: x.reshape(-1, self.size, *x.shape[1:]), batch)
        return jax.lax.map(lambda part: self.function(part), parts)


def _sizes_of_a_pass(count: int, usual: int) -> list[int]:
    """The batch sizes to try for an adaptive function of `count` inputs.

    They are divisors or multiples of `count`, so that all inputs weigh alike.

    A size of 1 is always among them, since a batch waits for its slowest member.
    """
    even = [*_divisors(count), count * max(1, usual // count)]
    nearest = {
        min(even, key=lambda size: abs(math.log(size / wanted)))
        for wanted in (1, math.sqrt(usual), usual)
    }
    return sorted(nearest)


def _whole_pass(function: Batched, inputs: PyTree, size: int, values: int) -> Call:
    """A call in which every device solves all inputs, so none waits for another."""
    count, copies = max(size, _count(inputs)), jax.local_device_count()

    def compiled(room: int) -> tuple[int, partial[Any]]:
        most = max(size, room)
        length = max(n for n in _divisors(count) if n % size == 0 and n <= most)
        first = _placed(_take(inputs, np.arange(length * copies)))
        return length, _compiled_to_fit(_InSequence(function, size), first)

    def whole_pass(groups: list[PyTree]) -> Any:
        last = None
        for batch in groups:
            previous, last = last, run(batch)
            jax.block_until_ready(previous)
        return last

    def grouped(samples: PyTree) -> list[PyTree]:
        rows = np.arange(copies * count).reshape(copies, -1, length).swapaxes(0, 1)
        return _placed([_take(samples, group.ravel()) for group in rows])

    length, run = fitting(compiled, min(count, micro_batch(values)))[1]
    if _calls_python(run):
        variants = Variants(inputs)
        fresh = Fresh(whole_pass, lambda: grouped(variants.take(copies * count)))
        return Call(fresh, copies * count)
    return Call(partial(whole_pass, grouped(inputs)), copies * count)


def _calls_python(run: partial[Any]) -> bool:
    """Whether an executable has a callback, which may remember its inputs."""
    program = run.func.as_text()  # type: ignore[attr-defined]
    return bool(re.search(r'custom_call_target="\w*callback', program))


def fitting(attempt: Callable[[int], T], size: int) -> tuple[int, T]:
    """The first batch size, from `size` down, that fits in memory, and its result."""
    while (result := unless_out_of_memory(attempt, size)) is None:
        size = math.ceil(size / _STRIDE)
    return size, result


def unless_out_of_memory(attempt: Callable[[int], T], size: int) -> T | None:
    """The result of `attempt(size)`, or None if it runs out of memory.

    At a size of 1 the error is raised, since no smaller batch can be tried.
    """
    try:
        return attempt(size)
    except Exception as error:
        if size == 1 or not _is_out_of_memory(error):
            raise
    return None


def _is_out_of_memory(error: BaseException) -> bool:
    """Whether an error says so, or its cause, as for one from a user's code."""
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return True
    return error.__cause__ is not None and _is_out_of_memory(error.__cause__)


def _limits() -> tuple[int, int]:
    return _ACCELERATOR_VALUES if devices.has_accelerator() else _CPU_VALUES


def _divisors(count: int) -> list[int]:
    return [n for n in range(1, count + 1) if count % n == 0]


def _count(batch: PyTree) -> int:
    return len(jax.tree.leaves(batch)[0])


def _values(batch: PyTree) -> int:
    return sum(leaf[0].size for leaf in jax.tree.leaves(batch))


def _take(inputs: PyTree, rows: np.ndarray) -> PyTree:
    """Select these rows, wrapping around to the first after the last."""
    return jax.tree.map(lambda x: x[rows % len(x)], inputs)


def _batches(inputs: PyTree, size: int) -> list[PyTree]:
    """Put the inputs on the devices, in batches of `size` samples for each device.

    Repeated samples fill the last batch.
    """
    step = size * jax.local_device_count()
    batches = [
        _take(inputs, np.arange(start, start + step))
        for start in range(0, _count(inputs), step)
    ]
    return _placed(batches)


def _placed(batches: PyTree) -> PyTree:
    return jax.block_until_ready(devices.place(batches, devices.SPLIT, devices.mesh()))


def _compiled_to_fit(function: Batched, batch: PyTree) -> partial[Any]:
    """Compile for this batch, and raise `MemoryError` if it would not fit a device.

    A search holds several results at once, so they get a small share of the memory. The
    smallest batch, of one sample for each device, is tried regardless.
    """
    split = devices.SPLIT
    run = devices.compile_on(
        devices.mesh(), function, batch, in_specs=(split,), out_specs=split
    )
    if _count(batch) > jax.local_device_count():
        results = run.func.memory_analysis().output_size_in_bytes  # type: ignore[attr-defined]
        room = devices.memory().device
        too_many = results > min(room / 8, 2**12 * _limits()[1])
        if too_many or devices.bytes_needed(run) > room:
            raise MemoryError
    return run
