"""Which axis of a file's array is which. No order is ever guessed."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, TypeAlias

import numpy as np

from jaxbreak.core import shapes
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.storage.outside.containers import FileArray, Listing, describe

Axes: TypeAlias = tuple[str, ...]
SAMPLE, FRAME, CHANNEL = "sample", "frame", "channel"
SPACE = ("x", "y", "z")
AXES = (SAMPLE, FRAME, CHANNEL, *SPACE)

#: The names that NetCDF and Zarr files usually give these axes.
_SYNONYMS = {
    **dict.fromkeys(["trajectory", "run", "member", "realization", "batch"], SAMPLE),
    **dict.fromkeys(["time", "t"], FRAME),
    **dict.fromkeys(["component", "field", "variable"], CHANNEL),
    **dict.fromkeys(["lon", "longitude"], "x"),
    **dict.fromkeys(["lat", "latitude"], "y"),
}


@dataclass(frozen=True)
class Variable:
    """An array with a name for each axis. A tensor has two that are `CHANNEL`."""

    array: FileArray
    axes: Axes

    def size(self, axis: str) -> int:
        """The length of an axis, or 1 if the array lacks it."""
        pairs = zip(self.axes, self.array.shape, strict=True)
        return math.prod(length for name, length in pairs if name == axis)

    @property
    def space(self) -> Axes:
        return tuple(axis for axis in self.axes if axis in SPACE)

    @property
    def components(self) -> int:
        """The number of real channels: all real parts, and then any imaginary ones."""
        return self.size(CHANNEL) * (2 if self.array.dtype.kind == "c" else 1)

    def read(self, opened: Any, samples: slice, frames: Any, space: Axes) -> np.ndarray:
        """Read these samples as `(sample, frame, channel, *space)`.

        An axis that the array lacks has length 1.

        Args:
            frames: A slice, or frame numbers in increasing order.
        """
        chosen = {SAMPLE: samples, FRAME: frames}
        index = tuple(chosen.get(axis, slice(None)) for axis in self.axes)
        values = self.array.decoded(opened[index])
        wanted = (SAMPLE, FRAME, CHANNEL, *space)
        groups = [[i for i, a in enumerate(self.axes) if a == axis] for axis in wanted]
        shape = [math.prod(values.shape[i] for i in group) for group in groups]
        values = values.transpose([i for group in groups for i in group]).reshape(shape)
        if np.iscomplexobj(values):
            return np.concatenate([values.real, values.imag], axis=2)
        return values


def parsed(text: str | Sequence[str]) -> Axes:
    """Parse axis names from a list, or from text such as `"sample, frame, x"`."""
    words = re.findall(r"[^\s,()]+", text) if isinstance(text, str) else text
    axes = tuple(_SYNONYMS.get(word.lower(), word.lower()) for word in words)
    for axis in axes:
        if axis not in AXES:
            raise InputError(f"axes: {unknown('axis', axis, AXES)}")
        if axis != CHANNEL and axes.count(axis) > 1:
            raise InputError(f"axes: {axis} appears twice")
    return axes


def named(
    arrays: Listing, outputs: Sequence[str], given: Axes | Mapping[str, Axes] | None
) -> dict[str, Variable]:
    """Name the axes of these arrays, as the user or else the file does.

    Args:
        given: The user's axes: for each array by name, or one list for all. With one
            list, an array may lack the channel axis, and an input that lacks more is
            recognised by its shape.
    """
    by_name = given if isinstance(given, Mapping) else {}
    common = given if isinstance(given, tuple) else None
    found = {}
    for name, array in arrays.items():
        own = _own_axes(array)
        is_whole = common is not None and len(common) == len(array.shape)
        axes = by_name.get(name, common if is_whole else own)
        if axes is not None:
            found[name] = _checked(array, axes, own)
    if not found and common:
        raise InputError(
            f"axes: no array has the {len(common)} axes {' '.join(common)!r}; found "
            f"{describe(arrays)}"
        )
    if common:
        _require_fields([found[name] for name in found if name not in by_name])
    sizes = {axis: one.size(axis) for one in found.values() for axis in one.axes}
    for name, array in arrays.items():
        if name in found:
            continue
        if common and (name not in outputs or FRAME not in common):
            axes = _recognised(array, common, sizes)
        elif common and _agrees(array, single := _without(common, CHANNEL), sizes):
            axes = single
        else:
            verb = f"{' '.join(common)!r} do not fit" if common else "name"
            raise InputError(
                f"axes: {verb} the {len(array.shape)} axes of {array}"
                f"{_as_in_file(array)}; give each, in order, from {' '.join(AXES)}"
            )
        found[name] = Variable(array, axes)
    return {name: found[name] for name in arrays}


def _require_fields(variables: Sequence[Variable]) -> None:
    """Refuse an array that is far shorter in space than another with the same axes.

    It may hold a few numbers for each sample, or have its channels last.
    """
    for one, other in permutations(variables, 2):
        few = shapes.SHORT if len(one.space) == 1 else shapes.FEW
        if any(one.size(a) < min(few + 1, other.size(a)) for a in one.space):
            raise InputError(
                f"axes: {' '.join(one.axes)!r} may not be those of {one.array} beside "
                f"{other.array}; give `axes` for each array, with `channel` for an "
                f'axis of components, as in {{"{one.array.name}": "sample channel"}}'
            )


def _own_axes(array: FileArray) -> Axes | None:
    """The axes as the file names them, or None unless all the names are known."""
    words = [_SYNONYMS.get(word.lower(), word.lower()) for word in array.dimensions]
    return tuple(words) if words and set(words) <= set(AXES) else None


def _as_in_file(array: FileArray) -> str:
    return f", which the file calls {' '.join(array.dimensions)}" * bool(
        array.dimensions
    )


def _checked(array: FileArray, axes: Axes, own: Axes | None) -> Variable:
    if len(axes) != len(array.shape):
        raise InputError(f"axes: {' '.join(axes)!r} are not the axes of {array}")
    roles = [
        [axis if axis not in SPACE else "" for axis in one or ()] for one in (axes, own)
    ]
    if own and roles[0] != roles[1]:
        raise InputError(
            f"axes: {' '.join(axes)!r} contradict those of {array}{_as_in_file(array)}"
        )
    return Variable(array, axes)


def _recognised(array: FileArray, common: Axes, sizes: Mapping[str, int]) -> Axes:
    """Infer the axes of an array from its shape, and refuse an ambiguous one.

    It may be a field with fewer axes, one field for all samples, or numbers for each.
    """
    space = tuple(axis for axis in common if axis in SPACE)
    fewer = [
        _without(common, *left_out)
        for left_out in ([FRAME], [CHANNEL], [FRAME, CHANNEL])
    ]
    for candidates in ([*fewer, space, (SAMPLE,), ()], [(SAMPLE, CHANNEL)]):
        fits = {axes for axes in candidates if _agrees(array, axes, sizes)}
        if len(fits) == 1:
            return fits.pop()
        if fits:
            break
    known = ", ".join(f"{axis} {sizes[axis]}" for axis in common if axis in sizes)
    raise InputError(
        f"axes: cannot tell those of {array} beside ({known}); if the samples agree, "
        f'give `axes` for each array, as in {{"{array.name}": "sample channel", ...}}'
    )


def _agrees(array: FileArray, axes: Axes, sizes: Mapping[str, int]) -> bool:
    """Whether these axes would have the lengths that they have in the other arrays."""
    pairs = zip(axes, array.shape, strict=False)
    is_equal = (axis == CHANNEL or sizes.get(axis) == length for axis, length in pairs)
    return len(axes) == len(array.shape) and all(is_equal)


def _without(axes: Axes, *left_out: str) -> Axes:
    return tuple(axis for axis in axes if axis not in left_out)
