"""The samples of a data set that is spread over files, read by their numbers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Axis, Boundary, Layout, Split, channel_names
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
        controls: Those of the inputs that act from one frame to the next.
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
    controls: tuple[str, ...] = ()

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
        arrays = [x.array for shard in self.shards for x in shard.variables.values()]
        return list(
            dict.fromkeys(p for one in arrays for p in (one.file, *one.sources))
        )

    @property
    def placed_by(self) -> list[str]:
        """The arrays that give coordinates which the files do not attach."""
        variables = [x for shard in self.shards for x in shard.variables.values()]
        return sorted({name for one in variables for name in one.placed_by})

    @property
    def units(self) -> tuple[str, ...]:
        """The unit that any file states for each channel of the outputs, or ""."""
        return tuple(
            max(shard.variables[name].units for shard in self.shards)
            for name in self.outputs
            for _ in range(self.variables[name].components)
        )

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

    def shard_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts, rows, side="right") - 1

    def origins(self, rows: np.ndarray) -> dict[Path, np.ndarray]:
        """The files of these samples, and their rows in each."""
        files = [shard.file for shard in self.shards]
        first = {file: self._starts[i] for i, file in reversed(list(enumerate(files)))}
        shards, found = self.shard_of(rows), defaultdict(list)
        for i in np.unique(shards):
            found[files[i]].append(rows[shards == i] - first[files[i]])
        return {file: np.sort(np.concatenate(own)) for file, own in found.items()}

    @cached_property
    def sample_labels(self) -> np.ndarray | None:
        """The coordinate of each sample, if the files state distinct ones."""
        parts = [
            shard.variables[self.outputs[0]].points(SAMPLE) for shard in self.shards
        ]
        labels = np.concatenate([[] if part is None else part for part in parts])
        return labels if len(np.unique(labels)) == len(self) else None

    def layout(self, names: Sequence[str], like: Layout, shard: int) -> Layout:
        """The layout of these arrays in one shard, and otherwise like another."""
        frames, count, *grid = self.shape(names)
        own = replace(
            like,
            frames=frames - 1,
            channels=channel_names(count),
            grid=like.grid if like.is_quantity else tuple(grid),
            symmetries=(),
        )
        return self.placed(own, names, shard)

    def placed(self, layout: Layout, names: Sequence[str], shard: int) -> Layout:
        """A layout with the points and times that a shard states for these arrays."""
        arrays = [self.shards[shard].variables[name] for name in names]
        axes = []
        for label, length in zip(self.space, layout.grid, strict=False):
            full = [one for one in arrays if one.size(label) == length] or arrays
            rows = [(one if one in full else full[0]).points(label) for one in arrays]
            points = [
                tuple(row.tolist())
                for row, one in zip(rows, arrays, strict=True)
                for _ in range(one.components)
                if row is not None and all(other is not None for other in rows)
            ]
            axes.append(
                Axis(
                    label,
                    self.boundaries.get(label, self.boundary),
                    full[0].dimensions.get(label, ""),
                    tuple(points[: None if len(set(points)) > 1 else 1]),
                )
            )
        times = arrays[0].points(FRAME)
        return replace(
            layout,
            axes=tuple(axes) if len(axes) == len(layout.grid) else (),
            times=() if times is None else tuple(times.tolist()),
        )

    def read(
        self,
        names: Sequence[str],
        rows: np.ndarray,
        frames: np.ndarray | None = None,
        is_line: bool = False,
    ) -> np.ndarray:
        """These arrays, side by side as `(sample, frame, channel, *grid)` in float32.

        Args:
            frames: The frame numbers to read: one list for all samples, or an array
                `(sample, frame)`.
            is_line: Whether to read only the middle line along the grid's last axis.
        """
        count, channels, *grid = self.shape(names)
        grid = [1] * len(grid[:-1]) + grid[-1:] if is_line else grid
        frames = np.arange(count) if frames is None else frames
        result = np.empty((len(rows), frames.shape[-1], channels, *grid), np.float32)
        longest = 1 if frames.ndim > 1 else max(1, _RUN_BYTES // result[:1].nbytes)
        shards = self.shard_of(rows)
        for i in np.unique(shards):
            shard, places = self.shards[i], np.flatnonzero(shards == i)
            runs, first = list(_runs(places, rows - self._starts[i], longest)), 0
            for one in (shard.variables[name] for name in names):
                own = slice(first, first := first + one.components)
                with (
                    readable(one.array.file),
                    one.array.opened() as opened,
                    np.errstate(over="ignore"),
                ):
                    for place, row in runs:
                        at = frames[place.start] if frames.ndim > 1 else frames
                        values = one.read(opened, row, at, self.space, is_line)
                        result[place, :, own] = values
        return result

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
