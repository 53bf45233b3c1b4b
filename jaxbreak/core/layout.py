"""What solvers and models agree on: the names and shapes of a sample's arrays."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from jaxbreak.core.errors import InputError, unknown

Scale: TypeAlias = Literal["smoke", "small", "paper"]
Split: TypeAlias = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
Boundary: TypeAlias = Literal["periodic", "wall", "open"]
Benchmark: TypeAlias = Literal[
    "navier_stokes", "kuramoto_sivashinsky", "gray_scott", "breakflow"
]

#: Arrays by name. The first axis of each runs over samples.
Arrays: TypeAlias = dict[str, np.ndarray]

#: A solution, `(sample, frame, channel, *grid)`, including frame 0. A steady problem
#: has only that frame.
FIELDS = "fields"
#: The first frames of a solution, which a surrogate is given.
FRAMES = "frames"
#: What determines a solution at every fidelity: a state on the finest grid, or a seed.
START = "start"
#: A sample's place in its dataset.
ROW = "sample_row"
#: The static field that is 1 in the fluid and 0 in obstacles, where every channel is 0.
MASK = "mask"
#: The mask of a data file or of a user's solver. It marks the points that have values.
PRESENT = "is_present"
#: A cheap solver's `FIELDS`, which a hybrid corrects.
SOLVED = "solved"
#: The RMS of the trajectory that a training sample is a part of.
NORM = "norm"
#: A sample's mesh, as the ragged arrays `(ndim, node)` and `(vertex, cell)`.
POINTS, CELLS = "points", "cells"
#: Whether a training sample stands in for one whose mesh or solve failed.
REDRAWN = "is_redrawn"
#: The names that jaxbreak uses itself, which a user's inputs may not have.
RESERVED = (
    *(FIELDS, FRAMES, START, ROW, PRESENT, SOLVED, NORM, "solution"),
    *("cost_s", "crowded", "stepping_s", "drawing_s", "total_s"),
)
_IMAGINARY = {"real": "imag", "re": "im", "Re": "Im"}
_REAL = re.compile(r"(?<![A-Za-z])(real|re|Re)(?![A-Za-z])")


@dataclass(frozen=True)
class Input:
    """An array that methods see, and that is neither predicted nor scored.

    Attributes:
        shape: For one sample.
        is_field: Whether its last axes are a grid. If not, it is a few numbers.
        is_control: Whether its first axis runs over the intervals between frames. Value
            k acts from frame k to frame k + 1.
    """

    name: str
    shape: tuple[int, ...]
    is_field: bool
    is_control: bool = False

    @property
    def at_a_time(self) -> tuple[int, ...]:
        """The shape of what one step of a model sees."""
        return self.shape[self.is_control :]

    def channels(self, ndim: int) -> tuple[str, ...]:
        """A name for each of the channels that it becomes for a network."""
        count = math.prod(self.at_a_time[: -ndim if self.is_field else None])
        numbered = tuple(f"{self.name}_{i}" for i in range(count))
        return numbered if count > 1 else (self.name,)


@dataclass(frozen=True)
class Symmetry:
    """A translation or reflection that maps every solution to another solution.

    Attributes:
        negates: The channels whose sign the mirror changes, such as a velocity.
    """

    kind: Literal["shift", "mirror"]
    axis: Literal["x", "y", "z"]
    negates: tuple[str, ...] = ()


@dataclass(frozen=True)
class Axis:
    """One axis of a grid.

    Attributes:
        label: What a study calls it: `x`, `y` or `z`.
        dimension: What its file calls it, if the format has such names.
        points: Where the values lie, if the file says so: one row for all channels or,
            on a staggered grid, one for each.
    """

    label: str
    boundary: Boundary = "open"
    dimension: str = ""
    points: tuple[tuple[float, ...], ...] = field(default=(), hash=False)

    @property
    def name(self) -> str:
        return self.dimension or self.label


@dataclass(frozen=True)
class Nodes:
    """What the meshes of a problem's samples have in common.

    Attributes:
        vertices: Of each cell; 0 for points without cells.
        connectivity: A digest of their cells, if all have the same.
        count: About the most nodes of a mesh that a model answers on.
        are_inputs: Whether the coordinates are inputs too, as in data whose geometry
            the named inputs may not determine.
    """

    ndim: int
    vertices: int
    connectivity: str = ""
    are_inputs: bool = False
    count: int = 0


@dataclass(frozen=True)
class Layout:
    """The shape of a stored trajectory, and where its values lie.

    Attributes:
        frames: The number of frames after the initial state. Each is `(channel,
            *grid)`. If it is 0, the problem is steady and frame 0 is its solution.
        boundary: The one kind that a network is told. It is periodic only if every axis
            is.
        static: The name of the field that says where the fluid is, if there is one.
        benchmark: Which of the paper's problems this is; models have a recipe for each.
        symmetries: The symmetries that may be used to augment training data.
        inputs: Parameters, coefficients and forcing.
        is_quantity: Whether a steady solution is one number for each channel. The grid
            is then that of the inputs.
        axes: The axes of the grid, if more is known of them than `boundary`.
        times: The time of each frame, if its file says so.
        complex_pairs: The channels that are the two parts of one complex field, where
            their names do not say so.
        mesh: If the values lie on meshes, their kind. The grid is then one axis, with
            a typical number of nodes.
        units: The unit of each channel, if its file states any.
        labels: What its file calls each channel, whatever `channels` does.
    """

    frames: int
    channels: tuple[str, ...]
    grid: tuple[int, ...]
    boundary: Boundary = "periodic"
    static: tuple[str, ...] = ()
    benchmark: Benchmark | None = None
    symmetries: tuple[Symmetry, ...] = ()
    inputs: tuple[Input, ...] = ()
    is_quantity: bool = False
    axes: tuple[Axis, ...] = ()
    times: tuple[float, ...] = field(default=(), hash=False)
    complex_pairs: tuple[tuple[int, int], ...] = ()
    mesh: Nodes | None = None
    units: tuple[str, ...] = field(default=(), compare=False)
    labels: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        for symmetry in self.symmetries:
            if symmetry.axis not in (axes := "xyz"[: len(self.grid)]):
                raise InputError(f"symmetries: {unknown('axis', symmetry.axis, axes)}")
            for name in set(symmetry.negates) - set(self.channels):
                raise InputError(
                    f"symmetries: {unknown('channel', name, self.channels)}"
                )
            boundary = self.boundaries[axes.index(symmetry.axis)]
            if symmetry.kind == "shift" and boundary != "periodic":
                raise InputError('symmetries: a shift needs boundary = "periodic"')

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        own = tuple(axis.boundary for axis in self.axes)
        return own or (self.boundary,) * len(self.grid)

    def bounded(self, boundary: Boundary | tuple[Boundary, ...]) -> "Layout":
        """The layout with one kind of boundary for all axes, or one for each."""
        ndim = len(self.grid)
        kinds = (boundary,) * ndim if isinstance(boundary, str) else boundary
        if len(kinds) != ndim:
            raise InputError(f"boundary: give one kind, or {ndim}: one for each axis")
        is_mixed = len(set(kinds)) > 1
        axes = self.axes or tuple(map(Axis, "xyz"[: ndim * is_mixed]))
        pairs = zip(axes, kinds, strict=False)
        return replace(
            self,
            boundary=("wall" if "wall" in kinds else "open") if is_mixed else kinds[0],
            axes=tuple(replace(axis, boundary=kind) for axis, kind in pairs),
        )

    def points(self, axis: int, channel: int) -> np.ndarray | None:
        """Where a channel's values lie along an axis, if that is known."""
        rows = self.axes[axis].points if self.axes else ()
        return np.array(rows[channel % len(rows)]) if rows else None

    @property
    def fields(self) -> list[list[int]]:
        """The channels of each field: one, or the two parts of a complex field."""
        imaginary = dict(self.complex_pairs)
        for i, name in enumerate(self.channels):
            other = _REAL.sub(lambda part: _IMAGINARY[part[0]], name, count=1)
            if other != name and other in self.channels:
                imaginary[i] = self.channels.index(other)
        return [
            [i, imaginary[i]] if i in imaginary else [i]
            for i in range(len(self.channels))
            if i not in imaginary.values()
        ]

    @property
    def is_steady(self) -> bool:
        return not self.frames

    @property
    def mask(self) -> str | None:
        return self.static[0] if self.static else None

    @property
    def frame_shape(self) -> tuple[int, ...]:
        grid = (1,) * len(self.grid) if self.is_quantity else self.grid
        return (len(self.channels), *grid)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.frames + 1, *self.frame_shape)

    @property
    def solution_shape(self) -> tuple[int, ...]:
        """The shape of a solution as users see it, without axes that it lacks."""
        if self.is_quantity:
            return (len(self.channels),)
        return self.frame_shape if self.is_steady else self.shape

    @property
    def known(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the mask and the inputs, by name."""
        inputs = {one.name: one.shape for one in self.inputs}
        return dict.fromkeys(self.static, self.grid) | inputs

    @property
    def controls(self) -> tuple[str, ...]:
        return tuple(one.name for one in self.inputs if one.is_control)

    @property
    def in_channels(self) -> tuple[str, ...]:
        """What a network sees: any frame's channels, the mask, and then the inputs."""
        ndim = len(self.grid)
        inputs = [name for one in self.inputs for name in one.channels(ndim)]
        return (*(() if self.is_steady else self.channels), *self.static, *inputs)

    @property
    def nbytes(self) -> int:
        """The bytes of one sample's solution, mask and inputs, in float32."""
        return 4 * sum(map(math.prod, [self.shape, *self.known.values()]))

    @property
    def mesh_bytes(self) -> int:
        """About the bytes of one sample's points and cells."""
        if not self.mesh:
            return 0
        cells = {3: 2, 4: 6}.get(self.mesh.vertices, 0)  # for each node
        return self.grid[0] * (8 * self.mesh.ndim + 4 * self.mesh.vertices * cells)

    @property
    def is_of_points(self) -> bool:
        """Whether it is what a point network sees: nodes, with a mask for padding."""
        return bool(self.mesh and self.static)

    def has_grid(self, name: str) -> bool:
        """Whether the last axes of the array with this name are a grid."""
        kinds = {one.name: one.is_field for one in self.inputs}
        return kinds.get(
            name, name != NORM and not (name == FIELDS and self.is_quantity)
        )

    def stored(self, solution: np.ndarray) -> np.ndarray | None:
        """Reshape one solution to `shape`, or return None if it does not fit.

        A single channel needs no axis.
        """
        accepted = [self.solution_shape]
        if len(self.channels) == 1:
            axis = int(not self.is_steady)
            accepted.append(
                self.solution_shape[:axis] + self.solution_shape[axis + 1 :]
            )
        return solution.reshape(self.shape) if solution.shape in accepted else None

    def describe_solution(self) -> str:
        axes = "(channel, *grid)" if self.is_steady else "(frame, channel, *grid)"
        return f"{'(channel,)' if self.is_quantity else axes} = {self.solution_shape}"


def channel_names(count: int) -> tuple[str, ...]:
    """Names for channels that were given none."""
    return ("u",) if count == 1 else tuple(f"u{i}" for i in range(count))
