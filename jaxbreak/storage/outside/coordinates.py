"""Coordinates that a file does not attach to a dimension of their own name."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations, takewhile
from typing import NamedTuple

import numpy as np

from jaxbreak.core import points
from jaxbreak.storage.outside.axes import (
    AXES,
    FRAME,
    SAMPLE,
    SPACE,
    Variable,
    usual_name,
)
from jaxbreak.storage.outside.containers import FileArray, Listing, readable
from jaxbreak.storage.outside.readers import conventions

_NAME = re.compile(  # A capital T is as often a temperature.
    r"(?:grid_?)?(time|(?-i:t)|x|y|z|lon|lat|longitude|latitude)"
    r"(?:\1|s|c|[-_]?(?:coord(?:inate)?s?|grid|span|vec|vals|values|eval))?",
    re.IGNORECASE,
)
_MOST_VALUES = 2**24  # of a mesh grid, or of a row for each sample


class _Vector(NamedTuple):
    """An array that only rises or falls, along one of its axes.

    Attributes:
        axis: The axis that it is named after, if any.
        dimension: What its file calls the axis along which it runs, if anything.
    """

    array: FileArray
    values: np.ndarray
    axis: str | None
    dimension: str | None


def attached(
    variables: Mapping[str, Variable],
    arrays: Listing,
    known: Collection[str] | None = None,
) -> dict[str, Variable]:
    """These variables, with the coordinates that their file's other arrays hold.

    Args:
        known: If their axes were taken from another file, the dimensions of that one.
    """
    declared = {
        word
        for one in variables.values()
        for word in conventions.text(
            one.array.attributes.get("coordinates", "")
        ).split()
    }
    taken = {one.array.name for one in variables.values() if SAMPLE in one.axes}
    others = [one for one in arrays.values() if one.name not in taken]
    vectors = list(_vectors(others, declared))
    return {name: _attached(one, vectors, known) for name, one in variables.items()}


def _vectors(arrays: Sequence[FileArray], declared: set[str]) -> Iterator[_Vector]:
    for array in arrays:
        match = _NAME.fullmatch(name := array.name.rpartition("/")[2])
        is_small = 1 < math.prod(array.shape) <= _MOST_VALUES
        if not (is_small and (match or name in declared)):
            continue
        with readable(array.file):
            values = conventions.positions(array.values(), array.attributes)
        if values is None:
            continue
        varying = [i for i in range(values.ndim) if np.ptp(values, axis=i).any()]
        if len(varying) != 1:
            continue
        line = np.moveaxis(values, varying[0], 0).reshape(values.shape[varying[0]], -1)
        axis = usual_name(match[1]) if match else FRAME if "time" in name else None
        signs = {*np.sign(np.diff(line[:, 0]))}
        if len(signs - {0} if axis == FRAME else signs) == 1:  # a time may be repeated
            dimension = array.dimensions[varying[0]] if array.dimensions else None
            yield _Vector(array, line[:, 0].copy(), axis, dimension)


def _attached(
    variable: Variable, vectors: Sequence[_Vector], known: Collection[str] | None
) -> Variable:
    array, axes = variable.array, variable.axes
    found = _by_name(variable, vectors) | (own := _by_dimension(variable, vectors))
    found = {axis: one for axis, one in found.items() if _is_open(variable, axis)}
    if not found:
        return variable
    stated = array.coordinates or (None,) * len(axes)
    pairs = zip(axes, stated, strict=True)
    files = [p for x in found.values() for p in (x.array.file, *x.array.sources)]
    array = replace(
        array,
        coordinates=tuple(found[a].values if a in found else x for a, x in pairs),
        sources=(*array.sources, *files),
    )
    names = {axis: own[axis].axis or "" for axis in variable.space if axis in own}
    dimensions = {usual_name(variable.dimensions[axis]) for axis in names}
    is_unmatched = known is not None and not dimensions & {*known, *AXES}
    if is_unmatched and set(names.values()) == set(names):
        axes = tuple(names.get(axis, axis) for axis in axes)
    names_found = tuple(one.array.name for one in found.values())
    return replace(variable, array=array, axes=axes, placed_by=names_found)


def _is_open(variable: Variable, axis: str) -> bool:
    """Whether an axis has no coordinates yet, or only the numbers of cells or steps."""
    if (stated := variable.points(axis)) is None:
        return True
    if usual_name(variable.dimensions.get(axis, axis)) in AXES:
        return False
    return not (stated % 1).any() if axis == FRAME else points.is_numbering(stated)


def _by_dimension(variable: Variable, vectors: Sequence[_Vector]) -> dict[str, _Vector]:
    """Auxiliary coordinates, such as `time(step)`."""
    found: dict[str, _Vector] = {}
    for axis, dimension in variable.dimensions.items():
        along = [
            one
            for one in vectors
            if one.dimension == dimension and len(one.values) == variable.size(axis)
        ]
        kinds = [(FRAME,)] if axis == FRAME else [SPACE, (None,)] * (axis in SPACE)
        for names in kinds:
            if one := _nearest(variable, [x for x in along if x.axis in names]):
                found.setdefault(axis, one)
    return found


def _by_name(variable: Variable, vectors: Sequence[_Vector]) -> dict[str, _Vector]:
    """Plain arrays beside the data. Users may call space otherwise than those do."""

    def fits(pairs: Mapping[str, _Vector]) -> bool:
        return all(len(one.values) == variable.size(a) for a, one in pairs.items())

    plain = [x for x in vectors if not (x.dimension and variable.array.dimensions)]
    lengths = set(variable.array.shape)
    named = {}
    for axis in (FRAME, *SPACE):
        own = [x for x in plain if x.axis == axis and len(x.values) in lengths]
        if one := _nearest(variable, own):
            named[axis] = one
    space, spatial = sorted(variable.space), [named[a] for a in SPACE if a in named]
    if len(spatial) == len(space) > 1:
        orders = [dict(zip(space, x, strict=True)) for x in permutations(spatial)]
        fitting = list(filter(fits, orders))
        if fits(orders[0]) or len(fitting) == 1:
            named |= fitting[0]
    return {axis: one for axis, one in named.items() if fits({axis: one})}


def _nearest(variable: Variable, vectors: Sequence[_Vector]) -> _Vector | None:
    """The one whose group is nearest to the variable's, unless several disagree."""

    def nearness(one: _Vector) -> tuple[int, int]:
        ours, theirs = (x.array.name.split("/")[:-1] for x in (variable, one))
        shared = takewhile(lambda x: x[0] == x[1], zip(ours, theirs, strict=False))
        return len(list(shared)), -len(theirs)

    most = max(map(nearness, vectors), default=None)
    best = [one for one in vectors if nearness(one) == most]
    is_clear = best and all(np.array_equal(x.values, best[0].values) for x in best)
    return best[0] if is_clear else None
