"""The samples of a data set that is spread over files, read by their numbers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Boundary, Split
from jaxbreak.storage.outside.axes import AXES, FRAME, SAMPLE, Axes, Variable
from jaxbreak.storage.outside.containers import readable

_RUN_BYTES = 2**24  # the most that is converted at once


@dataclass(frozen=True)
class Shard:
    """Consecutive samples: those of one file, or of one group in it.

    Attributes:
        split: The split that the data set's authors assigned it to, if they did.
    """

    variables: Mapping[str, Variable]
    split: Split = "train"

    def __len__(self) -> int:
        return max(one.size(SAMPLE) for one in self.variables.values())

    @property
    def file(self) -> Path:
        return next(iter(self.variables.values())).array.file


@dataclass(frozen=True)
class Samples:
    """A data set. All its shards hold the same arrays.

    Attributes:
        mask: The array that is true where the outputs are scored.
        boundaries: The boundary of each spatial axis, where they differ.
        notes: What a reader should know of how the files were read.
        is_interleaved: Whether each split takes one sample from each shard in turn,
            since the shards differ in their parameters.
        labels: For an array of several components, a name for each.
        unused: The file's other arrays that have a value for each sample.
        order: The order in which the spatial axes are read, if not the file's.
    """

    shards: Sequence[Shard]
    outputs: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    mask: str | None = None
    boundary: Boundary = "open"
    boundaries: Mapping[str, Boundary] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_interleaved: bool = False
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    order: Axes = ()
    unused: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for shard in self.shards:
            _require_equal_counts(shard)
            for name, first in self.variables.items():
                _require_alike(shard, name, first)

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def variables(self) -> Mapping[str, Variable]:
        return self.shards[0].variables

    @cached_property
    def space(self) -> Axes:
        own = max((one.space for one in self.variables.values()), key=len)
        return self.order if set(self.order) == set(own) else own

    @property
    def files(self) -> list[Path]:
        variables = (one for shard in self.shards for one in shard.variables.values())
        return list(dict.fromkeys(one.array.file for one in variables))

    def grid(self, names: Sequence[str]) -> tuple[int, ...]:
        """The grid of these arrays. One of them may be constant along an axis."""
        arrays = [self.variables[name] for name in names]
        return tuple(max(one.size(axis) for one in arrays) for axis in self.space)

    def shape(self, names: Sequence[str]) -> tuple[int, ...]:
        """The shape `(frame, channel, *grid)` of one sample of all these arrays."""
        arrays = [self.variables[name] for name in names]
        frames = max(one.size(FRAME) for one in arrays)
        return frames, sum(one.components for one in arrays), *self.grid(names)

    def published(self, split: Split) -> np.ndarray:
        """The numbers of the samples that the authors put in a split."""
        shard = np.repeat(range(len(self.shards)), np.diff(self._starts))
        rows = np.flatnonzero(np.array([s.split == split for s in self.shards])[shard])
        if self.is_interleaved:
            within = rows - self._starts[shard[rows]]
            return rows[np.argsort(within, kind="stable")]
        return rows

    def read(
        self, names: Sequence[str], rows: np.ndarray, frames: np.ndarray | None = None
    ) -> np.ndarray:
        """These arrays, side by side as `(sample, frame, channel, *grid)` in float32.

        Args:
            frames: The frame numbers to read: one list for all samples, or an array
                `(sample, frame)`.
        """
        count, *shape = self.shape(names)
        frames = np.arange(count) if frames is None else frames
        result = np.empty((len(rows), frames.shape[-1], *shape), np.float32)
        longest = 1 if frames.ndim > 1 else max(1, _RUN_BYTES // result[:1].nbytes)
        shards = np.searchsorted(self._starts, rows, side="right") - 1
        for i in np.unique(shards):
            shard, places = self.shards[i], np.flatnonzero(shards == i)
            arrays = [shard.variables[name] for name in names]
            with readable(shard.file), ExitStack() as stack, np.errstate(over="ignore"):
                opened = [stack.enter_context(one.array.opened()) for one in arrays]
                for place, row in _runs(places, rows - self._starts[i], longest):
                    own = frames[place.start] if frames.ndim > 1 else frames
                    self._fill(result[place], arrays, opened, row, own)
        return result

    def _fill(
        self,
        target: np.ndarray,
        arrays: Sequence[Variable],
        opened: Sequence[Any],
        rows: slice,
        frames: np.ndarray,
    ) -> None:
        """Read these rows and frames of each array into its channels of `target`.

        HDF5 reads frames only in increasing order, and is fastest with a slice of them.
        """
        distinct, order = np.unique(frames, return_inverse=True)
        span = slice(int(distinct[0]), int(distinct[-1]) + 1)
        index = span if span.stop - span.start == len(distinct) else distinct.tolist()
        first = 0
        for variable, source in zip(arrays, opened, strict=True):
            values = variable.read(source, rows, index, self.space)
            if len(distinct) > 1 and not np.array_equal(distinct, frames):
                values = values[:, order]
            target[:, :, first : first + variable.components] = values
            first += variable.components

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.shards)])


def _runs(
    places: np.ndarray, rows: np.ndarray, longest: int
) -> Iterator[tuple[slice, slice]]:
    """Stretches of the result whose rows follow one another in the file."""
    is_break = (np.diff(places) != 1) | (np.diff(rows[places]) != 1)
    for run in np.split(places, np.flatnonzero(is_break) + 1):
        for start in range(0, len(run), longest):
            first, length = int(run[start]), min(longest, len(run) - start)
            row = int(rows[first])
            yield slice(first, first + length), slice(row, row + length)


def _require_equal_counts(shard: Shard) -> None:
    varying = [one for one in shard.variables.values() if SAMPLE in one.axes]
    if len({one.size(SAMPLE) for one in varying}) > 1:
        found = ", ".join(f"{one.size(SAMPLE)} in {one.array}" for one in varying)
        raise InputError(
            f"the arrays of {shard.file.name} have unequal numbers of samples: {found}"
            "; check `axes`, or cut them to one length"
        )


def _require_alike(shard: Shard, name: str, first: Variable) -> None:
    if (other := shard.variables.get(name)) is None:
        raise InputError(f"{shard.file} lacks {name}, which {first.array.file} has")
    if any(other.size(axis) != first.size(axis) for axis in AXES if axis != SAMPLE):
        raise InputError(
            f"{shard.file} has {other.array}, but {first.array.file} has {first.array}"
            "; all files should have the same frames and grid"
        )
