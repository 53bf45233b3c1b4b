"""Infer a problem's layout from the shapes of a user's arrays."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import (
    CELLS,
    POINTS,
    REDRAWN,
    RESERVED,
    Input,
    Layout,
    channel_names,
)

Shape: TypeAlias = tuple[int, ...]

FEW = 4  # an axis this short is likelier to hold channels than points
SHORT = 16  # a row of this many values is a vector, and a longer one a field
_MOST_COMPONENTS = 256  # in an input that is not a field; each becomes a channel


def require_channels_first(shape: Shape, place: str, remedy: str) -> None:
    """Refuse a frame, `(channel, *grid)`, that has its channels last."""
    if shape[-1] <= FEW < shape[0] // 2:
        raise InputError(
            f"{place}: a frame of shape {shape} would be {shape[0]} channels on a grid "
            f"of {shape[1:]}; put the channels before the grid, {remedy}"
        )


def inputs_on(grid: Shape, shapes: Mapping[str, Shape]) -> tuple[Input, ...]:
    """Classify each input of a sample as a field or a few numbers, sorted by name."""
    return tuple(_input(name, shapes[name], grid) for name in sorted(shapes))


def with_controls(
    grid: Shape, frames: int, shapes: Mapping[str, Shape], controls: Collection[str]
) -> tuple[Input, ...]:
    """As `inputs_on`, where some have a value for each interval between frames."""
    for name in controls:
        if shapes[name][:1] != (frames,):
            raise InputError(
                f"controls: {name} has shape {shapes[name]}, but needs one value for "
                f"each of the {frames} intervals between frames, along its first axis"
            )
    each = {name: shape[name in controls :] for name, shape in shapes.items()}
    return tuple(
        replace(one, shape=shapes[one.name], is_control=one.name in controls)
        for one in inputs_on(grid, each)
    )


def steady_layout(
    solution: Shape, inputs: Mapping[str, Shape], channels: Sequence[str] | None
) -> Layout:
    """The layout of a steady solver that returns a number, a vector or a field.

    A field may leave out its channel axis.
    """
    grid = grid_of(inputs)
    if _is_quantity(solution, grid):
        count = math.prod(solution)
        if not channels and (count > _MOST_COMPONENTS or count == math.prod(grid) > 1):
            raise InputError(
                f"solver: returns {count:,} values in a row; reshape a field to its "
                "grid or, if they are separate numbers, name them as `channels`"
            )
        return quantity_layout(count, inputs, channels)
    is_named = channels is not None and len(channels) == solution[0]
    is_stacked = solution[1:] == grid and solution[0] <= SHORT
    if len(solution) == 1 or not (solution[0] <= FEW or is_named or is_stacked):
        require_channels_first(solution, "solver", "as (channel, *grid)")
        solution = (1, *solution)
    if len(solution) > 4:
        raise InputError(
            f"solver: returns shape {solution[1:]}, which is not (channel, *grid) in "
            "up to three dimensions; if its first axis holds channels, name them"
        )
    count, grid = solution[0], solution[1:]
    return Layout(0, named(count, channels), grid, inputs=inputs_on(grid, inputs))


def quantity_layout(
    count: int, inputs: Mapping[str, Shape], channels: Sequence[str] | None
) -> Layout:
    """The layout of a solution of `count` numbers, on the grid of the inputs."""
    grid = grid_of(inputs) or (1,)
    seen = inputs_on(grid, inputs)
    return Layout(0, named(count, channels), grid, inputs=seen, is_quantity=True)


def grid_of(inputs: Mapping[str, Shape]) -> Shape:
    """The grid of the largest input, or `()` if no input is a field."""
    shape = max(inputs.values(), key=math.prod, default=())
    if math.prod(shape) <= SHORT:
        return ()
    while len(shape) > 3 or (len(shape) > 1 and shape[0] <= FEW):
        shape = shape[1:]
    if len(shape) > 1:
        require_channels_first(shape, "inputs", "as (channel, *grid)")
    return shape


def named(count: int, channels: Sequence[str] | None) -> tuple[str, ...]:
    if channels and len(channels) != count:
        raise InputError(
            f"channels: give {count} names, one for each channel of the solver, "
            "whether real or complex"
        )
    return tuple(channels or channel_names(count))


def _is_quantity(solution: Shape, grid: Shape) -> bool:
    if len(solution) != 1:
        return not solution
    if not grid:
        return solution[0] <= SHORT
    # Nodes outnumber cells by one, and interior nodes by two.
    return len(grid) > 1 or abs(solution[0] - grid[0]) > 2


def require_free_name(name: object, on_mesh: bool = False) -> None:
    """Refuse what cannot be the name of an input."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w .-]*", name):
        raise InputError(f"an input's name should be a word, not {name!r}")
    if name in RESERVED or (on_mesh and name in (POINTS, CELLS, REDRAWN)):
        raise InputError(f"jaxbreak uses the name {name!r} itself; rename that input")


def _input(name: str, shape: Shape, grid: Shape) -> Input:
    require_free_name(name)
    last = shape[-len(grid) :]
    is_large = math.prod(last) > SHORT and min(last) > FEW
    is_field = last == grid or (len(last) == len(grid) and is_large)
    if not is_field and math.prod(shape) > _MOST_COMPONENTS:
        raise InputError(
            f"the input {name} has shape {shape}, which is neither a field on the grid "
            f"{grid}, with any channels first, nor a few numbers"
        )
    return Input(name, shape, is_field)
