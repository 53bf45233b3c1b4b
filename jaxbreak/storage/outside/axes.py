"""Which axis of a file's array is which. No order is ever guessed."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, TypeAlias

import numpy as np

from jaxbreak.core import shapes
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.storage.outside.containers import FileArray, Listing, describe
from jaxbreak.storage.outside.readers import conventions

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
_NUMBERED = re.compile(r".*(dim|axis)_?\d+")  # what libraries call unnamed dimensions


@dataclass(frozen=True, eq=False)
class Variable:
    """An array with a name for each axis. A tensor has two that are `CHANNEL`.

    Attributes:
        orders: For each axis that is not read as it is stored, its indices in the file.
        placed_by: The arrays that give coordinates which the file does not attach.
    """

    array: FileArray
    axes: Axes
    orders: Mapping[str, np.ndarray] = field(default_factory=dict)
    placed_by: tuple[str, ...] = ()

    def size(self, axis: str) -> int:
        """The length of an axis, or 1 if the array lacks it."""
        if axis in self.orders:
            return len(self.orders[axis])
        pairs = zip(self.axes, self.array.shape, strict=True)
        return math.prod(length for name, length in pairs if name == axis)

    @property
    def space(self) -> Axes:
        return tuple(axis for axis in self.axes if axis in SPACE)

    @property
    def components(self) -> int:
        """The number of real channels: all real parts, and then any imaginary ones."""
        return self.size(CHANNEL) * (2 if self.array.dtype.kind == "c" else 1)

    @property
    def dimensions(self) -> dict[str, str]:
        """The file's name for each axis, unless it only numbers them."""
        pairs = zip(self.axes, self.array.dimensions, strict=False)
        return {axis: name for axis, name in pairs if not _NUMBERED.fullmatch(name)}

    @property
    def units(self) -> str:
        return conventions.text(self.array.attributes.get("units", "")).strip()

    @property
    def labels(self) -> tuple[str, ...]:
        """The names or numbers that the file gives the channels, as they are read."""
        if self.axes.count(CHANNEL) != 1:
            return ()
        if names := self.array.labels.get(self.dimensions.get(CHANNEL, "")):
            return tuple(names[i] for i in self.orders.get(CHANNEL, range(len(names))))
        numbers = self.points(CHANNEL)
        return () if numbers is None else tuple(f"{x:g}" for x in numbers)

    def points(self, axis: str) -> np.ndarray | None:
        """The positions or times that the file states along an axis, as it is read."""
        stated = dict(zip(self.axes, self.array.coordinates, strict=False)).get(axis)
        if stated is None or len(stated) < 2 or not np.isfinite(stated).all():
            return None
        if not np.ptp(stated):  # they were never filled in
            return None
        step = np.ptp(stated) / (len(stated) - 1)
        return (stated + step * self._stagger(axis))[self.orders.get(axis, slice(None))]

    def _stagger(self, axis: str) -> float:
        """How many cells from its coordinate a value lies, by jax-cfd's `offset`."""
        offset = np.ravel(self.array.attributes.get("offset", ()))
        is_stagger = offset.dtype.kind in "if" and set(offset) <= {0, 0.5, 1}
        if axis not in SPACE or len(offset) != len(self.space) or not is_stagger:
            return 0
        names = {a: self.dimensions.get(a, a) for a in self.space}
        return offset[sorted(self.space, key=names.__getitem__).index(axis)] - 0.5

    def read(
        self,
        opened: Any,
        samples: slice,
        frames: np.ndarray,
        space: Axes,
        is_line: bool = False,
    ) -> np.ndarray:
        """Read these samples and frames as `(sample, frame, channel, *space)`.

        An axis that the array lacks has length 1.

        Args:
            is_line: Whether to read only the middle line along the last axis of space.
        """
        picked = {FRAME: frames[:1] * 0 if self.size(FRAME) == 1 else frames}
        picked |= {a: np.array([self.size(a) // 2]) for a in space[:-1] if is_line}
        picked = {
            a: self.orders[a][x] if a in self.orders else x for a, x in picked.items()
        }
        index: dict[str, Any] = {SAMPLE: samples}
        orders = dict(self.orders)
        for axis, indices in picked.items():
            index[axis], orders[axis] = _ascending(indices)
        at = tuple(index.get(axis, slice(None)) for axis in self.axes)
        values = self.array.decoded(opened[at])
        wanted = (SAMPLE, FRAME, CHANNEL, *space)
        groups = [[i for i, a in enumerate(self.axes) if a == axis] for axis in wanted]
        shape = [math.prod(values.shape[i] for i in group) for group in groups]
        values = values.transpose([i for group in groups for i in group]).reshape(shape)
        for axis, order in orders.items():
            if not np.array_equal(order, range(values.shape[wanted.index(axis)])):
                values = values.take(order, wanted.index(axis))
        if np.iscomplexobj(values):
            return np.concatenate([values.real, values.imag], axis=2)
        return values


def _ascending(indices: np.ndarray) -> tuple[slice | list[int], np.ndarray]:
    """An index for the file, and the order in which to take what it gives.

    HDF5 reads only in increasing order, and is fastest with a slice.
    """
    distinct, order = np.unique(indices, return_inverse=True)
    span = slice(int(distinct[0]), int(distinct[-1]) + 1)
    return span if span.stop - span.start == len(distinct) else distinct.tolist(), order


def usual_name(dimension: str) -> str:
    return _SYNONYMS.get(dimension.lower(), dimension.lower())


def parsed(text: str | Sequence[str]) -> Axes:
    """Parse axis names from a list, or from text such as `"sample, frame, x"`."""
    words = re.findall(r"[^\s,()]+", text) if isinstance(text, str) else text
    axes = tuple(map(usual_name, words))
    for axis in axes:
        if axis not in AXES:
            raise InputError(f"axes: {unknown('axis', axis, AXES)}")
        if axis != CHANNEL and axes.count(axis) > 1:
            raise InputError(f"axes: {axis} appears twice")
    return axes


def named(
    arrays: Listing,
    outputs: Sequence[str],
    given: Axes | Mapping[str, Axes] | None,
    known: Mapping[str, str] | None = None,
    controls: Sequence[str] = (),
) -> dict[str, Variable]:
    """Name the axes of these arrays, as the user or else the file does.

    A dimension of one name is the same axis in every array, wherever it stands.

    Args:
        given: The user's axes: for each array by name, or one list for all. With one
            list, an array may lack the channel axis, and an input that lacks more is
            recognised by its shape.
        known: If `given` describes another file, the axis of each of its dimensions.
        controls: The arrays that must have a frame axis.
    """
    by_name = given if isinstance(given, Mapping) else {}
    common = given if isinstance(given, tuple) else None
    found: dict[str, Variable] = {}
    for name, array in arrays.items():
        seen = {**(known or {}), **axes_by_dimension(found.values())}
        is_whole = common is not None and len(common) == len(array.shape)
        axes = by_name.get(name, common if is_whole else None)
        if axes is None:
            axes = _own_axes(array, seen)
        elif known is None and (name in by_name or not found):
            _require_agreement(array, axes, seen)
        else:
            axes = reordered(array, axes, seen)
        if axes is not None:
            found[name] = Variable(array, axes)
    if not found and common:
        raise InputError(
            f"axes: no array has the {len(common)} axes {' '.join(common)!r}; found "
            f"{describe(arrays)}"
        )
    if common:
        _require_fields([found[name] for name in found if name not in by_name])
    sizes = {axis: one.size(axis) for one in found.values() for axis in one.axes}
    if FRAME in sizes:  # a control may be one short
        sizes[FRAME] = max(one.size(FRAME) for one in found.values())
    for name, array in arrays.items():
        if name in found:
            continue
        if common and name in controls and FRAME in common:
            axes = _of_control(array, common, sizes)
        elif common and (name not in outputs or FRAME not in common):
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


def axes_by_dimension(variables: Iterable[Variable]) -> dict[str, str]:
    return {
        usual_name(dimension): axis
        for one in variables
        for axis, dimension in one.dimensions.items()
    }


def reordered(array: FileArray, axes: Axes, known: Mapping[str, str]) -> Axes:
    """The axes of a like array, in the order that this one's dimensions have.

    Dimensions of unknown names take the axes that are left, in their order.
    """
    claims = _claims(array, known)
    if len(axes) != len(array.shape):
        _require_agreement(array, own := _own_axes(array, known) or axes, known)
        return own
    if not {*claims} & {*SPACE} <= {*axes}:  # the like array calls space otherwise
        claims = [None if claim in SPACE else claim for claim in claims]
    left = list(axes)
    for claim in filter(None, claims):
        if claim not in left:
            raise _contradiction(array, axes)
        left.remove(claim)
    return tuple(claim or left.pop(0) for claim in claims)


def _claims(array: FileArray, known: Mapping[str, str]) -> list[str | None]:
    """The axis that each dimension is by its name, or None."""
    names = map(usual_name, array.dimensions or [""] * len(array.shape))
    return [known.get(name, name if name in AXES else None) for name in names]


def _own_axes(array: FileArray, known: Mapping[str, str]) -> Axes | None:
    """The axes as the file names them, or None unless all the names are known."""
    own = tuple(filter(None, _claims(array, known)))
    return own if own and len(own) == len(array.shape) else None


def _as_in_file(array: FileArray) -> str:
    return f", which the file calls {' '.join(array.dimensions)}" * bool(
        array.dimensions
    )


def _require_agreement(array: FileArray, axes: Axes, known: Mapping[str, str]) -> None:
    """Refuse axes that the file's names deny. Users may call space what they like."""
    if len(axes) != len(array.shape):
        raise InputError(f"axes: {' '.join(axes)!r} are not the axes of {array}")
    claims = _claims(array, known)
    for axis, claim, dimension in zip(axes, claims, array.dimensions, strict=False):
        if claim in (None, axis):
            continue
        is_renamed = axis in SPACE and claim in SPACE
        is_plain = all(claims) or claim in axes
        if usual_name(dimension) in known or (is_plain and not is_renamed):
            raise _contradiction(array, axes)


def _contradiction(array: FileArray, axes: Axes) -> InputError:
    return InputError(
        f"axes: {' '.join(axes)!r} contradict those of {array}{_as_in_file(array)}"
    )


def _recognised(array: FileArray, common: Axes, sizes: Mapping[str, int]) -> Axes:
    """Infer the axes of an array from its shape, and refuse an ambiguous one.

    It may be a field with fewer axes, one field for all samples, or numbers for each.
    """
    space = tuple(axis for axis in common if axis in SPACE)
    fewer = [
        _without(common, *left_out)
        for left_out in ([FRAME], [CHANNEL], [FRAME, CHANNEL])
    ]
    row = [(CHANNEL, SAMPLE)] * (array.shape[:1] == (1,))  # as MATLAB saves a vector
    for candidates in ([*fewer, space, (SAMPLE,), ()], [(SAMPLE, CHANNEL), *row]):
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


def _of_control(array: FileArray, common: Axes, sizes: Mapping[str, int]) -> Axes:
    """A field or numbers, with a value at each frame or for each interval."""
    intervals = {**sizes, FRAME: sizes.get(FRAME, 0) - 1}
    for left_out in ([CHANNEL], SPACE, [CHANNEL, *SPACE]):
        axes = _without(common, *left_out)
        if _agrees(array, axes, sizes) or _agrees(array, axes, intervals):
            return axes
    return _recognised(array, common, sizes)


def _agrees(array: FileArray, axes: Axes, sizes: Mapping[str, int]) -> bool:
    """Whether these axes would have the lengths that they have in the other arrays."""
    pairs = zip(axes, array.shape, strict=False)
    is_equal = (axis == CHANNEL or sizes.get(axis) == length for axis, length in pairs)
    return len(axes) == len(array.shape) and all(is_equal)


def _without(axes: Axes, *left_out: str) -> Axes:
    return tuple(axis for axis in axes if axis not in left_out)
