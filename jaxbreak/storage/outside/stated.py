"""Coordinates that a published layout keeps in arrays of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from jaxbreak.storage.outside.axes import FRAME, SPACE, Axes, Variable
from jaxbreak.storage.outside.containers import FileArray, Listing, readable
from jaxbreak.storage.outside.readers import conventions
from jaxbreak.storage.outside.samples import Shard

Places: TypeAlias = Mapping[str, np.ndarray]


def places(arrays: Listing, names: Mapping[str, str]) -> Places:
    """The coordinates of each axis, from the array of the given name.

    An array with a row for each sample counts if those rows agree.
    """
    found = {}
    for axis, name in names.items():
        if (array := arrays.get(name)) and len(array.shape) in (1, 2):
            with readable(array.file):
                rows = conventions.positions(array.values(), array.attributes)
            if rows is not None and rows.size and _agree(rows := np.atleast_2d(rows)):
                found[axis] = rows[0]
    return found


def variable(
    array: FileArray, axes: Axes, known: Places, called: Mapping[str, str] | None = None
) -> Variable:
    """An array with its axes, their coordinates, and what the file calls them."""

    def along(axis: str, length: int) -> np.ndarray | None:
        values = known.get(axis, np.empty(0))
        # PDEBench often lists one more time than it has frames.
        fits = len(values) == length or (axis == FRAME and len(values) == length + 1)
        return values[:length] if fits else None

    dimensions = tuple((called or {}).get(axis, axis) for axis in axes)
    coordinates = tuple(map(along, axes, array.shape))
    return Variable(
        replace(array, dimensions=dimensions, coordinates=coordinates), axes
    )


def common(shards: list[Shard]) -> tuple[list[Shard], tuple[str, ...]]:
    """Drop the coordinates in which the files differ, and note which those are.

    A published set is one problem even if its parameters stretch its time or space.
    """
    uneven = [axis for axis in (FRAME, *SPACE) if not _agree(_stated(shards, axis))]
    if not uneven:
        return shards, ()
    shards = [
        replace(s, variables={n: _without(x, uneven) for n, x in s.variables.items()})
        for s in shards
    ]
    names = ", ".join("time" if axis == FRAME else axis for axis in uneven)
    return shards, (f"the files differ in {names}, which is matched by index",)


def _stated(shards: Sequence[Shard], axis: str) -> list[np.ndarray]:
    """Every array's coordinates along an axis, in any direction."""
    return [
        np.sort(values)
        for shard in shards
        for one in shard.variables.values()
        for name, values in zip(one.axes, one.array.coordinates, strict=False)
        if name == axis and values is not None and len(values) > 1
    ]


def _agree(rows: Sequence[np.ndarray] | np.ndarray) -> bool:
    """Whether coordinates are the same, to a thousandth of their mean spacing."""
    return all(
        len(row) == len(rows[0])
        and np.allclose(row, rows[0], rtol=1e-6, atol=1e-3 * np.ptp(row) / len(row))
        for row in rows
    )


def _without(one: Variable, axes: Sequence[str]) -> Variable:
    pairs = zip(one.axes, one.array.coordinates, strict=False)
    coordinates = tuple(None if axis in axes else values for axis, values in pairs)
    return replace(one, array=replace(one.array, coordinates=coordinates))
