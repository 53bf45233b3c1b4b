"""Run a JAX function over many samples in micro-batches, and find the fastest size.

Solvers and models both come through here, so they get the same search and the same
compiler settings. A function takes and returns pytrees whose first axis is the batch.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.sharding import Mesh
from jaxtyping import PyTree

from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Call, Compilations
from jaxbreak.timing import batch_size, clock, devices
from jaxbreak.timing.batch_size import STRIDE
from jaxbreak.timing.fresh import Fresh, Variants

T = TypeVar("T")
Batched: TypeAlias = Callable[[PyTree], PyTree]

# Values per device in a micro-batch: where the search starts, and where it must stop. A
# CPU core is fastest while its work fits in the cache; an accelerator needs enough to
# fill it.
_CPU_VALUES = (2**13, 2**15)
_ACCELERATOR_VALUES = (2**20, 2**24)
# Two batch sizes are compared in up to this many pairs of calls, within these seconds.
_PAIRS, _PAIRING_S = 2, 0.5
_LONGEST_GAMBLE_S = 5  # for a call at a size to which no gain has led the search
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
        if count_of(batch) > 1:
            return jax.vmap(self.function)(batch)
        # Under `vmap` a conditional computes both of its branches.
        alone = self.function(jax.tree.map(lambda x: x[0], batch))
        return jax.tree.map(lambda x: jax.numpy.asarray(x)[None], alone)


def is_adaptive(function: Batched, sample: PyTree) -> bool:
    """Whether a function's work may depend on its input: by a loop, a branch or Python.

    Args:
        sample: An argument, or its shapes and types. It should be one sample, or a
            batch of one, since `vmap` hides a `cond`.
    """
    return may_vary(operations(function, sample))


def may_vary(steps: Iterable[JaxprEqn]) -> bool:
    adaptive = "while", "cond", "pure_callback", "io_callback"
    return any(step.primitive.name in adaptive for step in steps)


def operations(function: Batched, sample: PyTree) -> Iterator[JaxprEqn]:
    return equations(jax.make_jaxpr(lambda batch: function(batch))(sample).jaxpr)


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


def micro_batch(values: int, most: float = math.inf) -> int:
    """A good number of samples for one device, when each has this many values."""
    return int(min(max(1, _limits()[0] // values), most))


def compilations(
    function: Batched,
    inputs: PyTree,
    values: int,
    adaptive: bool,
    most: float = math.inf,
    footprint: int = 0,
) -> Compilations:
    """What `apply` will compile, followed by what `cost` is likely to."""
    sizes, start = _sizes(count_of(inputs), values, adaptive, footprint)
    if not adaptive:
        nearby = [batch_size.neighbour(sizes, start, f) for f in (STRIDE, 1 / STRIDE)]
        sizes = [start, *filter(None, nearby)]
    first = partial(call, function, inputs, micro_batch(values, most), values)
    return [
        first,
        *(partial(call, function, inputs, n, values, adaptive) for n in sizes),
    ]


def apply(
    function: Batched, inputs: PyTree, values: int | None = None, most: float = math.inf
) -> PyTree:
    """Apply a function to any number of samples, off the clock.

    The batch has the usual size, so that one program serves for timing too.

    Args:
        values: The size of the state that one sample works on; by default its input's.
        most: The largest batch for one device.
    """

    def outputs(size: int) -> PyTree:
        step = size * jax.local_device_count()
        run = compiled_to_fit(function, _placed(take(inputs, np.arange(step))))
        return in_parts(lambda batch: fetched(run(_placed(batch))), step, inputs)

    def fetched(results: PyTree) -> PyTree:
        if devices.has_accelerator():  # where the padding may be gigabytes
            results = jax.tree.map(lambda x: x[: count_of(inputs)], results)
        return jax.device_get(results)

    return fitting(outputs, micro_batch(values or _values(inputs), most))[1]


def in_parts(run: Batched, step: int, inputs: PyTree) -> PyTree:
    """Apply a function of `step` samples to any number. Repeats fill the last part."""
    count = count_of(inputs)
    parts = [run(take(inputs, np.arange(i, i + step))) for i in range(0, count, step)]
    return jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)


def cost(
    function: Batched,
    inputs: PyTree,
    values: int | None = None,
    adaptive: bool = False,
    is_rough: bool = False,
    footprint: int = 0,
) -> Timing:
    """Seconds per sample, from inputs on the devices to outputs on the devices.

    Args:
        values: The size of the state that one sample works on; by default its input's.
        adaptive: Whether the work depends on the input. Every sample of the timing is
            then a whole pass over the inputs.
        is_rough: Whether to try only the usual batch size.
        footprint: The size that limits a batch, if that is not `values`.
    """
    values = values or _values(inputs)
    sizes, start = _sizes(count_of(inputs), values, adaptive, footprint)
    call_at = partial(call, function, inputs, values=values, adaptive=adaptive)
    if is_rough and len(sizes) > 1:
        return at_best_size(call_at, start, []).replace(is_rough=True)
    return at_best_size(call_at, start, sizes, also=sizes if adaptive else ())


def at_best_size(
    call_at: Callable[[int], Call],
    start: int,
    sizes: Sequence[int],
    also: Sequence[int] = (),
) -> Timing:
    """Time a piece of work at its fastest batch size.

    Args:
        call_at: Makes the work ready for a batch size.
        sizes: Those that are allowed. With none, the timing is rough and brief.
        also: Sizes to try whatever their neighbours cost, if that is quick.
    """

    def warmed(size: int) -> tuple[Call, float]:
        ready = call_at(size)
        return ready, clock.warm_up(ready.run)

    def ratio(size: int, best: int) -> float | None:
        """The machine may have drifted, so the two alternate if time allows."""
        if (found := unless_out_of_memory(warmed, size)) is None:
            return None
        calls[size] = found
        (one, one_s), (other, other_s) = found, calls[best]
        if rounds := min(_PAIRS, int(_PAIRING_S / (one_s + other_s))):
            return clock.ratio(found, calls[best], rounds)
        return one_s / one.samples / (other_s / other.samples)

    start, first = fitting(warmed, start)
    calls = {start: first}
    each_s = jax.local_device_count() * first[1] / first[0].samples  # on one device
    also = [n for n in also if n * each_s <= _LONGEST_GAMBLE_S]
    size, *close = batch_size.search(ratio, start, sizes, also)
    best, rough_s = calls[size]
    samples, noisy = clock.sample(best.run, rough_s, is_rough=not sizes)
    return clock.timing_of(
        samples / best.samples,
        noisy=noisy,
        batch_size=size,
        runner_up_size=close[0] if close else None,
        call_s=float(np.median(samples)),
    )


def call(
    function: Batched, inputs: PyTree, size: int, values: int, adaptive: bool = False
) -> Call:
    """The function compiled for `size` samples a device, with its inputs in place."""
    if adaptive:
        return _whole_pass(function, inputs, size, values)
    count = size * jax.local_device_count()
    starts = range(0, count_of(inputs), count)
    batches = _placed([take(inputs, np.arange(i, i + count)) for i in starts])
    run, endless = compiled_to_fit(function, batches[0]), itertools.cycle(batches)
    if _calls_python(run):
        variants = Variants(inputs)
        return Call(Fresh(run, lambda: _placed(variants.take(count))), count)
    return Call(lambda: run(next(endless)), count)


class _InSequence(eqx.Module):
    """A function applied to `size` samples at a time, within one compiled call."""

    function: Batched
    size: int

    def __call__(self, batch: PyTree) -> PyTree:
        parts = jax.tree.map(lambda x: x.reshape(-1, self.size, *x.shape[1:]), batch)
        return jax.lax.map(lambda part: self.function(part), parts)


def _sizes(
    count: int, values: int, adaptive: bool, footprint: int
) -> tuple[list[int], int]:
    """The batch sizes that may be tried for `count` inputs, and the first of them.

    For an adaptive function they are divisors or multiples of `count`, so that all
    inputs weigh alike. The first is then 1, since a batch waits for its slowest member.
    """
    usual = micro_batch(values)
    if not adaptive:
        return batch_size.around(usual, _limits()[1] // (footprint or values)), usual
    even = [*_divisors(count), count * max(1, usual // count)]
    nearest = {
        min(even, key=lambda size: abs(math.log(size / wanted)))
        for wanted in (1, math.sqrt(usual), usual)
    }
    return sorted(nearest), 1


def _whole_pass(function: Batched, inputs: PyTree, size: int, values: int) -> Call:
    """A call in which every device solves all inputs, so none waits for another."""
    count, copies = max(size, count_of(inputs)), jax.local_device_count()

    def compiled(room: int) -> tuple[int, partial[Any]]:
        most = max(size, room)
        length = max(n for n in _divisors(count) if n % size == 0 and n <= most)
        first = _placed(take(inputs, np.arange(length * copies)))
        return length, compiled_to_fit(_InSequence(function, size), first)

    def whole_pass(groups: list[PyTree]) -> Any:
        last = None
        for batch in groups:
            previous, last = last, run(batch)
            jax.block_until_ready(previous)
        return last

    def grouped(samples: PyTree) -> list[PyTree]:
        rows = np.arange(copies * count).reshape(copies, -1, length).swapaxes(0, 1)
        return _placed([take(samples, group.ravel()) for group in rows])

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
        size = math.ceil(size / STRIDE)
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


def count_of(batch: PyTree) -> int:
    return len(jax.tree.leaves(batch)[0])


def _values(batch: PyTree) -> int:
    return sum(leaf[0].size for leaf in jax.tree.leaves(batch))


def take(inputs: PyTree, rows: np.ndarray) -> PyTree:
    """Select these rows, wrapping around to the first after the last."""
    return jax.tree.map(lambda x: x[rows % len(x)], inputs)


def _placed(batches: PyTree) -> PyTree:
    return jax.block_until_ready(devices.place(batches, devices.SPLIT, devices.mesh()))


def compiled_to_fit(
    function: Batched, batch: PyTree, mesh: Mesh | None = None
) -> partial[Any]:
    """Compile for this batch, and raise `MemoryError` if it would not fit a device.

    A search holds several results at once, so they get a small share of the memory. The
    smallest batch, of one sample for each device, is tried regardless.
    """
    split, mesh = devices.SPLIT, mesh or devices.mesh()
    run = devices.compile_on(mesh, function, batch, in_specs=(split,), out_specs=split)
    if count_of(batch) > mesh.size:
        outputs = jax.tree.leaves(run.func.out_info)  # type: ignore[attr-defined]
        results = sum(x.size * x.dtype.itemsize for x in outputs) / mesh.size
        room = devices.memory().device
        too_many = results > min(room / 8, 2**12 * _limits()[1])
        if too_many or devices.bytes_needed(run) > room:
            raise MemoryError
    return run
