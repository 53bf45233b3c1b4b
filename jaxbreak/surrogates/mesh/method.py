"""A model as a method on meshes. It answers on a mesh of its own, and pays for it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from jaxbreak.core import ragged
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import CELLS, FIELDS, POINTS, PRESENT, START, Arrays, Layout
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Call, Compilations, Method
from jaxbreak.surrogates.mesh import points, samples
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.timing import latency
from jaxbreak.timing.fresh import Fresh

_Size: TypeAlias = Callable[[np.ndarray], Any]


@dataclass
class OnMesh(Method):
    """Gives a method of fixed shapes its meshes, and makes its outputs ragged.

    Attributes:
        layout: The inner method's.
        mesher: Makes each sample's mesh. Without one, the inputs hold it at no cost.
    """

    inner: Method
    layout: Layout
    mesher: Method | None

    def __call__(self, inputs: Arrays) -> Arrays:
        inputs = self._meshed(inputs)
        if self.layout.is_quantity:
            return self.inner(self.batch(inputs))
        meshes = {name: inputs[name] for name in (POINTS, CELLS)}
        return meshes | {FIELDS: self.values(inputs)}

    def batch(self, inputs: Arrays) -> Arrays:
        """What the inner method takes."""
        return samples.stacked(self.layout, inputs)

    def timed(self, inputs: Arrays, size: _Size = np.mean) -> Arrays:
        """The batch to time. Where node counts differ, `size` reduces them to one."""
        return self.batch(self._meshed(inputs))

    def values(self, inputs: Arrays) -> np.ndarray:
        return ragged.of(self.inner(self.batch(inputs))[FIELDS])

    def time(self, inputs: Arrays) -> Timing:
        timing = self.inner.time(self.timed(inputs))
        return _with_mesh(timing, self.mesher.time(inputs) if self.mesher else None)

    def rough_time(self, inputs: Arrays) -> Timing:
        timing = self.inner.rough_time(self.timed(inputs))
        return _with_mesh(timing, self.mesher.time(inputs) if self.mesher else None)

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        """The median is that of the median mesh, and the tail that of the largest."""
        timing = self.inner.latency(usual := self.timed(inputs, np.median), is_rough)
        largest = self.timed(inputs, np.max)
        if any(x.shape != usual[name].shape for name, x in largest.items()):
            p99_s = max(timing.p99_s, self.inner.latency(largest, is_rough).p99_s)
            timing = timing.model_copy(update={"tail": p99_s / timing.seconds})
        return _with_mesh(timing, self.mesher.latency(inputs) if self.mesher else None)

    def alone(self, inputs: Arrays) -> Call:
        model = self.inner.alone(self.timed(inputs, np.median))
        return latency.after(self.mesher.alone(inputs), model) if self.mesher else model

    def repeatable(self, inputs: Arrays, batch_size: int) -> Call:
        """The mesher and then the model, on batches of one size."""
        model = self.inner.repeatable(self.timed(inputs), batch_size)
        if not self.mesher:
            return model
        calls = self.mesher.repeatable(inputs, batch_size), model
        count = math.lcm(*(call.samples for call in calls))
        runs = [call.run for call in calls for _ in range(count // call.samples)]
        return Call(_in_sequence(runs), count)

    def compilations(self, inputs: Arrays) -> Compilations:
        scoring = self.inner.compilations(self.batch(self._meshed(inputs)))[:1]
        return [*scoring, *self.inner.compilations(self.timed(inputs))[1:]]

    def samples_to_time(self, available: int) -> int:
        return min(available, 64)

    @property
    def at_once(self) -> int:
        return self.inner.at_once

    @property
    def adaptive(self) -> bool:
        return self.inner.adaptive

    def _meshed(self, inputs: Arrays) -> Arrays:
        """Training samples have no starts, and are answered on their own meshes."""
        if not (self.mesher and START in inputs):
            return inputs
        meshes = self.mesher(inputs)
        nodal = {name: x for name, x in meshes.items() if ragged.is_ragged(x)}
        return inputs | {name: x for name, x in nodal.items() if name != FIELDS}


@dataclass
class Padded(OnMesh):
    """A steady point network. The meshes of a batch are padded to one size."""

    inner: SurrogateMethod

    def timed(self, inputs: Arrays, size: _Size = np.mean) -> Arrays:
        """Time a typical node count. Padding to the largest would overcharge."""
        return self.batch(self._meshed(inputs), size=size)

    def batch(
        self, inputs: Arrays, period: int | None = None, size: _Size = np.max
    ) -> Arrays:
        """Padding repeats the first `period` nodes, or by default all."""
        assert self.layout.mesh
        counts = ragged.lengths(inputs[POINTS])
        is_alike = self.layout.mesh.connectivity and not np.ptp(counts)
        slots = np.arange(counts[0] if is_alike else points.padded(int(size(counts))))
        # Activations are far wider than the solution, and decide what fits the cache.
        self.inner.values = len(slots) * len(self.layout.channels)
        nodes = [np.where(slots < n, slots, slots % (period or n)) for n in counts]
        arrays = {PRESENT: slots < counts[:, None]}
        for name in self.layout.known.keys() - {PRESENT}:
            arrays[name] = values = inputs[name]
            if ragged.is_ragged(values):
                pairs = zip(values, nodes, strict=True)
                arrays[name] = np.stack([x[..., own] for x, own in pairs])
        return arrays

    def values(self, inputs: Arrays) -> np.ndarray:
        values, counts = (
            self.inner(self.batch(inputs))[FIELDS],
            ragged.lengths(inputs[POINTS]),
        )
        i = int(counts.argmin())
        if counts[i] < values.shape[-1]:
            again = self.inner(
                {n: x[i : i + 1] for n, x in self.batch(inputs, 1).items()}
            )
            _require_masked(
                values[i, ..., : counts[i]], again[FIELDS][0, ..., : counts[i]]
            )
        return ragged.of(x[..., :n] for x, n in zip(values, counts, strict=True))


@dataclass
class Grouped(OnMesh):
    """An external model. It gets meshes of one size together, and no padding."""

    def batch(self, inputs: Arrays) -> Arrays:
        """The group that has the median mesh."""
        median = np.argsort(ragged.lengths(inputs[POINTS]))[len(inputs[POINTS]) // 2]
        return next(batch for rows, batch in _groups(inputs) if median in rows)

    def values(self, inputs: Arrays) -> np.ndarray:
        values = ragged.of(inputs[POINTS])  # each is replaced
        for rows, batch in _groups(inputs):
            values[rows] = ragged.of(self.inner(batch)[FIELDS])
        return values


def of_surrogate(method: SurrogateMethod, mesher: Method | None) -> OnMesh:
    layout = method.wrapper.layout
    kind = Padded if layout.is_of_points and layout.is_steady else OnMesh
    return kind(method, layout, mesher if layout.mesh else None)


def _with_mesh(timing: Timing, meshing: Timing | None) -> Timing:
    """Both can be timed in turns only if the mesher's call can be repeated."""
    if meshing is None:
        return timing
    call_s = None
    if timing.call_s and meshing.call_s:
        call_s = timing.call_s * (1 + meshing.seconds / timing.seconds)
    changes = {"call_s": call_s, "mesh_s": meshing.seconds}
    return timing.plus(meshing).model_copy(update=changes)


def _in_sequence(runs: list[Callable[[], Any]]) -> Callable[[], Any]:
    """Any new inputs are made beforehand, off the clock."""

    def ready() -> list[Callable[[], Any]]:
        return [
            partial(r.function, r.make()) if isinstance(r, Fresh) else r for r in runs
        ]

    def each(calls: list[Callable[[], Any]]) -> list[Any]:
        return [call() for call in calls]

    return (
        Fresh(each, ready)
        if any(isinstance(r, Fresh) for r in runs)
        else partial(each, runs)
    )


def _groups(inputs: Arrays) -> Iterator[tuple[list[int], Arrays]]:
    by_size = defaultdict(list)
    for i, pair in enumerate(zip(inputs[POINTS], inputs[CELLS], strict=True)):
        by_size[tuple(x.shape for x in pair)].append(i)
    for rows in by_size.values():
        yield rows, {name: np.stack(list(x[rows])) for name, x in inputs.items()}


def _require_masked(values: np.ndarray, again: np.ndarray) -> None:
    """Refuse a network whose answers changed with what pads its mesh."""
    if np.isfinite(values).all() and not np.allclose(
        values, again, rtol=1e-5, atol=1e-4 * np.ptp(values)
    ):
        raise InputError(
            "this network mixes nodes, and its answers change with the padding of a "
            "mesh; give its __call__ the argument `mask`, and leave out the nodes "
            "where that is False"
        )
