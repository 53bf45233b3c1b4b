"""A data set's samples as a study sees them: checked, masked and in its layout."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxbreak.core import points, shapes
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FIELDS, PRESENT, START, Arrays, Boundary, Input, Layout
from jaxbreak.storage.outside.axes import CHANNEL, FRAME, SAMPLE
from jaxbreak.storage.outside.samples import Samples

_INSPECTED = 8  # evenly spread samples that are searched for NaN, which implies a mask
_FRAME_0 = np.zeros(1, int)
_READER = ThreadPoolExecutor(1)  # reads the next batches while these are trained on


class Reference:
    """The reference solutions and their inputs, read from a data set's files.

    If there is a mask, the outputs are 0 outside it, as they are in an obstacle. NaN in
    frame 0 implies a mask if one of the inspected samples has any. On a steady problem
    most of them must, since a few may have diverged.

    Attributes:
        layout: The problem's layout, as far as the files determine it.
    """

    def __init__(
        self, samples: Samples, boundary: Boundary | tuple[Boundary, ...] | None
    ) -> None:
        self.samples, self._boundary = samples, boundary
        self._layouts: dict[int, Layout] = {}
        self._arrays = {name.replace("/", "_"): name for name in samples.inputs}
        _require_usable(samples)
        frames, _, *grid = samples.shape(samples.outputs)
        self._is_quantity = not samples.variables[samples.outputs[0]].space
        if self._is_quantity:
            grid = list(samples.grid([*samples.outputs, *samples.inputs])) or [1]
        self._grid = tuple(grid)
        self._unplaced = Layout(
            frames - 1,
            self._channels(),
            self._grid,
            samples.boundary,
            static=(PRESENT,) * self._has_mask,
            inputs=tuple(map(self._input, sorted(self._arrays))),
            is_quantity=self._is_quantity,
            complex_pairs=tuple(self._complex_pairs()),
            units=samples.units if any(samples.units) else (),
            labels=self._labels(),
        )
        self.layout = _shared([*map(self.layout_of, range(len(samples.shards)))])

    def layout_of(self, shard: int) -> Layout:
        """The layout with the points and times that one shard states."""
        if shard not in self._layouts:
            layout = self.samples.placed(self._unplaced, self.samples.outputs, shard)
            self._layouts[shard] = layout.bounded(self._boundary or layout.boundaries)
        return self._layouts[shard]

    def read(self, name: str, rows: np.ndarray, frames: Any = None) -> np.ndarray:
        """One of the layout's arrays, for samples that are given by their numbers."""
        if name == PRESENT:
            return self._present(rows)
        if name == FIELDS:
            arrays = self.samples.outputs
            values = self.samples.read(arrays, rows, frames)
            values = values.reshape(*values.shape[:2], *self.layout.frame_shape)
        else:
            arrays, shape = (self._arrays[name],), self.layout.known[name]
            intervals = np.arange(shape[0]) if name in self.layout.controls else None
            values = self.samples.read(arrays, rows, intervals)
            if self.layout.has_grid(name):
                grid = shape[-len(self._grid) :]
                values = np.broadcast_to(values, (*values.shape[:3], *grid)).copy()
        if self._has_mask and values.shape[3:] == self._grid:
            outside = ~self._present(rows)[:, None, None]
            is_void = outside if name == FIELDS else outside & np.isnan(values)
            np.copyto(values, 0, where=is_void)
        if not (is_finite := np.isfinite(values).reshape(len(rows), -1).all(1)).all():
            raise InputError(
                f"sample {rows[is_finite.argmin()]} has NaN, or a value beyond "
                f"float32, in {' or '.join(arrays)}; remove it if it diverged, or name "
                "a `mask` that is false where there is nothing to score"
            )
        return values if name == FIELDS else values.reshape(len(rows), *shape)

    def _present(self, rows: np.ndarray) -> np.ndarray:
        first = self.samples.read(self.samples.outputs, rows, _FRAME_0)[:, 0]
        present = ~np.isnan(first).any(axis=1)
        if mask := self.samples.mask:
            named = self.samples.read([mask], rows) > 0
            if (named != named[:, :1, :1]).any():
                raise InputError(
                    f"mask: {mask} differs between frames or channels; give one field "
                    "that is true where all of them are scored"
                )
            present &= named[:, 0, 0]
        if not (has_points := present.reshape(len(rows), -1).any(axis=1)).all():
            raise InputError(
                f"sample {rows[has_points.argmin()]} has no values at all; remove it"
            )
        return present

    @cached_property
    def _has_mask(self) -> bool:
        samples = self.samples
        if self._is_quantity or samples.mask:
            return not self._is_quantity
        rows = np.unique(np.linspace(0, len(samples) - 1, _INSPECTED).astype(int))
        first = samples.read(samples.outputs, rows, _FRAME_0).reshape(len(rows), -1)
        has_nan = np.isnan(first).any(axis=1)
        is_steady = samples.shape(samples.outputs)[0] == 1  # so a few may have diverged
        return bool(has_nan.mean() > 0.5 if is_steady else has_nan.any())

    def _channels(self) -> tuple[str, ...]:
        names: list[str] = []
        for name in self.samples.outputs:
            variable = self.samples.variables[name]
            count = variable.size(CHANNEL)
            numbered = [f"{name}_{i}" for i in range(count)] if count > 1 else [name]
            own = self.samples.labels.get(name, numbered)
            parts = ("_real", "_imag") if variable.components > count else ("",)
            names += [label + part for part in parts for label in own]
        return tuple(names)

    def _labels(self) -> tuple[str, ...]:
        arrays = {name: self.samples.variables[name] for name in self.samples.outputs}
        labels = tuple(x for name, one in arrays.items() for x in one.labels or [name])
        return labels if len(labels) == len(self._channels()) else ()

    def _complex_pairs(self) -> Iterator[tuple[int, int]]:
        first = 0
        for one in (self.samples.variables[name] for name in self.samples.outputs):
            count = one.components - one.size(CHANNEL)
            yield from ((first + i, first + count + i) for i in range(count))
            first += one.components

    def _input(self, name: str) -> Input:
        """Describe an input. Unless it is a control, any frames become channels."""
        shapes.require_free_name(name)
        variable = self.samples.variables[self._arrays[name]]
        is_control = self._arrays[name] in self.samples.controls
        count = variable.components * (1 if is_control else variable.size(FRAME))
        shape = (count,) * (count > 1 or CHANNEL in variable.axes)
        if is_control:
            shape = _intervals(self.samples, self._arrays[name]), *shape
        if not variable.space:
            return Input(name, shape, False, is_control)
        own = self.samples.grid([self._arrays[name]])
        grid = tuple(n if n > 1 else m for n, m in zip(own, self._grid, strict=True))
        return Input(name, (*shape, *grid), True, is_control)


class FromFiles(Dataset):
    """The training, validation or test samples, read straight from their files.

    Args:
        rows: Their numbers in the data set.
        starts: Their seeds.
    """

    def __init__(
        self, reference: Reference, rows: np.ndarray, starts: np.ndarray, price_s: float
    ) -> None:
        self._reference, self._rows, self._starts = reference, rows, starts
        self.price_s = price_s

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def names(self) -> Collection[str]:
        return START, FIELDS, *self._reference.layout.known

    def request(self, indices: Mapping[str, Any]) -> Callable[[], Arrays]:
        def read() -> Arrays:
            return {name: self._at(name, index) for name, index in indices.items()}

        return _READER.submit(read).result

    def _at(self, name: str, index: Any) -> np.ndarray:
        at, frames = index if isinstance(index, tuple) else (index, slice(None))
        if name == START:
            return self._starts[at]
        rows = np.asarray(self._rows[at])
        if name != FIELDS:
            values = self._reference.read(name, rows.ravel())
            if isinstance(frames, np.ndarray):  # each sample's own intervals
                own = np.arange(rows.size).reshape(rows.shape)
                return values[own, frames]
            return values.reshape(rows.shape + values.shape[1:])
        frames = np.arange(self._reference.layout.frames + 1)[frames]
        is_paired = frames.ndim > 1  # each sample has frames of its own
        flat = frames.reshape(rows.size, -1) if is_paired else frames.ravel()
        values = self._reference.read(FIELDS, rows.ravel(), flat)
        leading = frames.shape if is_paired else rows.shape + frames.shape
        return values.reshape(leading + values.shape[2:])


def _intervals(samples: Samples, control: str) -> int:
    """The number of intervals. A control's value at the last frame is unused."""
    variable, frames = samples.variables[control], samples.shape(samples.outputs)[0]
    if (
        FRAME not in variable.axes
        or frames - variable.size(FRAME) not in (0, 1)
        or frames < 2
    ):
        raise InputError(
            f"controls: found {variable.array} as {' '.join(variable.axes)!r}, but it "
            f"needs an axis `frame` with a value for each of the {frames} frames, or "
            "for each interval between them; check `axes`"
        )
    return frames - 1


def _shared(layouts: Sequence[Layout]) -> Layout:
    """The first layout, without the points or times that another has otherwise."""

    def agree(rows: Iterable[Any]) -> bool:
        first, *others = (np.array(own) for own in dict.fromkeys(rows))
        return all(
            other.shape == first.shape
            and np.abs(other - first).max() <= points.tolerance(first)
            for other in others
        )

    axes = [
        own[0] if agree(one.points for one in own) else replace(own[0], points=())
        for own in zip(*(layout.axes for layout in layouts), strict=True)
    ]
    elapsed = (tuple(t - one.times[0] for t in one.times) for one in layouts)
    times = layouts[0].times if agree(elapsed) else ()
    return replace(layouts[0], axes=tuple(axes), times=times)


def _require_usable(samples: Samples) -> None:
    outputs = [samples.variables[name] for name in samples.outputs]
    found = ", ".join(f"{one.array} as {' '.join(one.axes)!r}" for one in outputs)
    frames, _, *grid = samples.shape(samples.outputs)
    for name in set(samples.inputs) & set(samples.outputs):
        raise InputError(f"inputs: {name} is an output too, so a model could copy it")
    for one in outputs:
        sizes = [one.size(FRAME), *map(one.size, samples.space)]
        is_alike = all(n in (1, m) for n, m in zip(sizes[1:], grid, strict=True))
        if (
            not is_alike
            or sizes[0] != frames
            or bool(one.space) != bool(outputs[0].space)
        ):
            raise InputError(
                f"outputs: all should share frames and grid; found {found}"
            )
        if SAMPLE not in one.axes and len(samples.shards[0]) > 1 and len(outputs) == 1:
            raise InputError(f"axes: an output needs the axis `sample`; found {found}")
    if frames > 1 and not outputs[0].space:
        raise InputError(f"axes: frames need a grid, such as `x`; found {found}")
    if frames == 1 and not samples.inputs:
        raise InputError(
            f"found {found}, which is steady and so needs `inputs`; if one of its axes "
            "is time, call that `frame` in `axes`"
        )
    if outputs[0].space and min(grid) <= shapes.FEW < max(grid) // 2:
        raise InputError(
            f"axes: found {found}, which gives a grid of {tuple(grid)}; if the short "
            "axis holds channels, call it `channel`"
        )
    for one in [*outputs, *(samples.variables[name] for name in samples.inputs)]:
        if one.space:
            shape = one.size(CHANNEL), *map(one.size, one.space)
            remedy = f"or name the axes of {one.array} in their true order"
            if shape[-1] > 1 or one in outputs:  # an input may be constant along it
                shapes.require_channels_first(shape, "axes", remedy)
