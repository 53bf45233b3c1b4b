"""Files of coarse runs, matched sample by sample with the data set's."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxbreak.core import points
from jaxbreak.core.errors import InputError, SolverFailed
from jaxbreak.core.layout import FIELDS, Layout, Split
from jaxbreak.solvers import answers, sameness
from jaxbreak.solvers.alignment import FITTED_ON, Alignment
from jaxbreak.solvers.data.reference import Reference
from jaxbreak.solvers.data.rungs import FileRung
from jaxbreak.storage.outside import axes, opening, orientation, units
from jaxbreak.storage.outside.samples import Samples, Shard


def named_axes(given: Any) -> axes.Axes | dict[str, axes.Axes] | None:
    """Parse the setting `axes`, which is one text for all arrays or one for each."""
    if isinstance(given, Mapping):
        return {name: axes.parsed(text) for name, text in given.items()}
    return None if given is None else axes.parsed(given)


class _Part(NamedTuple):
    """Outputs that share a grid, and the channels that they are."""

    names: tuple[str, ...]
    channels: slice


class CoarseRuns:
    """The solutions in one rung's file, at the data set's points and times.

    Args:
        tests: The numbers of the test samples in the data set.
        has_axes: Whether the user named the data set's axes.
        upsample: The user's interpolation of one run to the stored grid, if any.
    """

    def __init__(
        self,
        rung: FileRung,
        reference: Reference,
        tests: np.ndarray,
        has_axes: bool,
        upsample: Callable[[np.ndarray], np.ndarray] | None,
    ) -> None:
        self._reference, self._tests, self._upsample = reference, tests, upsample
        self.samples = _with_channels(
            _opened(rung, reference.samples, has_axes), reference
        )
        own, expected = (x.shape(x.outputs) for x in (self.samples, reference.samples))
        is_field = not reference.layout.is_quantity
        if own[1] != expected[1] or (is_field and len(own) != len(expected)):
            raise InputError(
                f"a sample has shape {own} as (frame, channel, *grid), and the data "
                f"set's have {expected}; the channels and the axes should be the same"
            )
        self._alignments: dict[tuple[Layout, Layout], Alignment] = {}
        self._parts = _parts(self.samples, reference.layout)
        for part in self._parts:
            self._alignment(part, 0, 0)

    def require_samples(self) -> None:
        total, tests = len(self._reference.samples), len(self._tests)
        if len(self.samples) not in (total, tests):
            raise InputError(
                f"it holds {len(self.samples)} samples, which are neither all {total} "
                f"nor the {tests} of the test set; match `test_trajectories` to it"
            )

    def verify(self, block_length: int) -> None:
        """Refuse a file whose test runs are of other samples, or are misread."""

        def pair(at: slice) -> tuple[np.ndarray, np.ndarray]:
            rows = self._tests[at]
            return self.read("test", rows), self._reference.read(FIELDS, rows)

        own, wanted = self.samples.units, self._reference.layout.units
        if len(rows := self._tests[:FITTED_ON]) and any(own) and own != wanted:
            true = self._reference.read(FIELDS, rows)
            if fault := units.other_units(own, wanted, self._fields(rows), true):
                raise self._other_samples("runs", f"they are {fault}")
        if fault := answers.other_answers(pair, len(self._tests), block_length):
            raise self._other_samples("runs", fault)

    def read(self, split: Split, rows: np.ndarray) -> np.ndarray:
        """The runs of these samples, whose inputs and starts are checked.

        Args:
            rows: Their numbers in the data set.
        """
        reference, layout = self._reference, self._reference.layout
        if split != "test" and len(self.samples) != len(reference.samples):
            raise InputError(
                "this rung's file holds the test set alone, and a model that uses it "
                "needs all samples"
            )
        for name in self.samples.inputs:
            if fault := self._other_input(name, rows):
                raise self._other_samples("inputs", f"in {name}, {fault}")
        fields = self._fields(rows)
        if not layout.is_steady:
            first = reference.read(FIELDS, rows, np.zeros(1, int))[:, 0]
            grid = self.samples.grid(self.samples.outputs)
            if fault := sameness.other_start(fields, first, grid):
                raise self._other_samples("initial states", fault)
        return fields

    def _fields(self, rows: np.ndarray) -> np.ndarray:
        reference, layout = self._reference, self._reference.layout
        if len(self._tests):  # so that the interpolation is always chosen on these
            for part in self._parts:
                self._aligned(part, self._tests[:FITTED_ON], is_needed=False)
        fields = np.concatenate([self._aligned(x, rows) for x in self._parts], axis=2)
        if layout.mask:
            fields = np.where(
                reference.read(layout.mask, rows)[:, None, None], fields, 0
            )
        if not (is_finite := np.isfinite(fields).reshape(len(rows), -1).all(1)).all():
            raise SolverFailed(
                f"its run of sample {rows[is_finite.argmin()]} has NaN or infinity"
            )
        return fields

    def _own_rows(self, rows: np.ndarray) -> np.ndarray:
        """Where the file holds these samples: by their coordinates, or in order."""
        true = self._reference.samples
        is_whole = len(self.samples) == len(true)
        held = np.arange(len(true)) if is_whole else self._tests
        order: np.ndarray | None = None
        own, wanted = self.samples.sample_labels, true.sample_labels
        if own is not None and wanted is not None:
            order = points.places(own, wanted[held])
        by_row = np.zeros(len(true), int)
        by_row[held] = np.arange(len(held)) if order is None else order
        return by_row[rows]

    def _aligned(
        self, part: _Part, rows: np.ndarray, is_needed: bool = True
    ) -> np.ndarray:
        """Align these runs, each by what its own file and the data set's state."""
        samples, reference, own = self.samples, self._reference, self._own_rows(rows)
        shards = np.stack([samples.shard_of(own), reference.samples.shard_of(rows)], 1)
        alignments = np.array([self._alignment(part, *x) for x in shards.tolist()])
        shape = _of_channels(reference.layout, part.channels).shape
        fields = np.empty((len(rows), *shape), np.float32)
        for alignment in dict.fromkeys(alignments):
            if alignment.is_fitted and not is_needed:
                continue
            at = alignments == alignment
            runs = samples.read(part.names, own[at])
            if reference.layout.is_quantity:
                runs = runs.reshape(-1, *shape)
            elif self._upsample:
                runs = np.stack([*map(self._upsample, runs)])
            if not alignment.is_fitted:
                true = reference.read(FIELDS, rows[at][:FITTED_ON])
                alignment.fit(runs[:FITTED_ON], true[:, :, part.channels])
            fields[at] = alignment(runs)
        return fields

    def _alignment(self, part: _Part, own_shard: int, shard: int) -> Alignment:
        stored = _of_channels(self._reference.layout_of(shard), part.channels)
        own = self.samples.layout(part.names, stored, own_shard)
        if self._upsample and own.grid != stored.grid:
            own = replace(own, grid=stored.grid, axes=())
        if (own, stored) not in self._alignments:
            self._alignments[own, stored] = Alignment(own, stored)
        return self._alignments[own, stored]

    def _other_input(self, name: str, rows: np.ndarray) -> str | None:
        samples, true, own = self.samples, self._reference.samples, self._own_rows(rows)
        ours, theirs = samples.read([name], own), true.read([name], rows)
        if ours.shape[1:3] != theirs.shape[1:3]:
            return None  # it varies in time, and the rung has other frames
        if not true.variables[name].space:
            return sameness.other_numbers(ours, theirs)
        like = replace(self._reference.layout, is_quantity=False)
        layouts = [
            one.layout([name], like, one.shard_of(at)[0])
            for one, at in ((samples, own), (true, rows))
        ]
        return sameness.other_input(ours, theirs, *layouts)

    def _other_samples(self, what: str, fault: str) -> InputError:
        return InputError(
            f"the {what} in {self.samples.files[0]} are not the data set's ({fault}); "
            "it should hold the same samples in the same order and units, or the test "
            "samples alone"
        )


def _parts(samples: Samples, stored: Layout) -> list[_Part]:
    """All outputs together, or each alone if there are more faces than cells."""
    grids = np.array([samples.grid([name]) for name in samples.outputs])
    if stored.is_quantity or ((grids == 1) | (grids == grids.max(0))).all():
        return [_Part(samples.outputs, slice(None))]
    parts, first = [], 0
    for name in samples.outputs:
        one = samples.variables[name]
        if not all(x.points and one.points(x.label) is not None for x in stored.axes):
            raise InputError(
                f"its outputs have different grids, such as {one.array}; state the "
                "coordinates of each and of the data set, or save all on one grid"
            )
        parts.append(_Part((name,), slice(first, first := first + one.components)))
    return parts


def _of_channels(layout: Layout, channels: slice) -> Layout:
    own = [
        replace(axis, points=axis.points[channels]) if len(axis.points) > 1 else axis
        for axis in layout.axes
    ]
    return replace(layout, channels=layout.channels[channels], axes=tuple(own))


def _opened(rung: FileRung, true: Samples, has_axes: bool) -> Samples:
    usual = {name: one.axes for name, one in true.variables.items()}
    outputs = rung.outputs or true.outputs
    usual |= zip(outputs, (usual[name] for name in true.outputs), strict=False)
    known = axes.axes_by_dimension(true.variables.values())
    wanted = opening.Wanted(
        outputs,
        inputs=(),
        axes=named_axes(rung.axes) or (usual if has_axes else None),
        optional=true.inputs,
        usual_axes=usual,
        dimensions=known if known or not rung.axes else None,
        is_reference=False,
        controls=(),
    )
    return replace(opening.samples(rung.path, wanted), order=true.space)


def _with_channels(samples: Samples, reference: Reference) -> Samples:
    """The samples with any labelled channels in the order of the data set's."""
    true = reference.samples
    wanted = {name: one.labels for name, one in true.variables.items()}
    if len(samples.outputs) == len(true.outputs):
        labels = (true.variables[name].labels for name in true.outputs)
        wanted |= zip(samples.outputs, labels, strict=True)
    else:
        wanted |= dict.fromkeys(samples.outputs, reference.layout.labels)

    def ordered(shard: Shard) -> Shard:
        variables = {
            name: orientation.with_channels(one, wanted.get(name, ()))
            for name, one in shard.variables.items()
        }
        return replace(shard, variables=variables)

    return replace(samples, shards=[*map(ordered, samples.shards)])
