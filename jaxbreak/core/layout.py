"""What solvers and models agree on: the names and shapes of a sample's arrays."""

import math
from dataclasses import dataclass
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

#: A solution, `(sample, frame, channel, *grid)`, with frame 0.
FIELDS = "fields"
#: The first frames of a solution, which a surrogate is given.
FRAMES = "frames"
#: What determines a solution at every fidelity: a state on the finest grid, or a seed.
START = "start"
#: The static field that is 1 in the fluid and 0 in obstacles, where every channel is 0.
MASK = "mask"
#: A cheap solver's `FIELDS`, which a hybrid corrects.
SOLVED = "solved"
#: The RMS of the trajectory that a training sample is a part of.
NORM = "norm"

_FEW = 4  # an axis this short is likelier to hold channels than points


@dataclass(frozen=True)
class Symmetry:
    """A shift along an axis, or a mirror across it, that keeps a solution one.

    Attributes:
        negates: The channels whose sign the mirror changes, such as a velocity.
    """

    kind: Literal["shift", "mirror"]
    axis: Literal["x", "y", "z"]
    negates: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """The shape of a stored trajectory.

    Attributes:
        frames: How many follow the initial state. Each is `(channel, *grid)`.
        static: The names of fields that belong to a trajectory and never change.
        benchmark: Which of the paper's problems this is; models have a recipe for each.
        symmetries: Those that training data may be augmented by.
    """

    frames: int
    channels: tuple[str, ...]
    grid: tuple[int, ...]
    boundary: Boundary = "periodic"
    static: tuple[str, ...] = ()
    benchmark: Benchmark | None = None
    symmetries: tuple[Symmetry, ...] = ()

    def __post_init__(self) -> None:
        for symmetry in self.symmetries:
            if symmetry.axis not in (axes := "xyz"[: len(self.grid)]):
                raise InputError(f"symmetries: {unknown('axis', symmetry.axis, axes)}")
            for name in set(symmetry.negates) - set(self.channels):
                raise InputError(
                    f"symmetries: {unknown('channel', name, self.channels)}"
                )
            if symmetry.kind == "shift" and self.boundary != "periodic":
                raise InputError('symmetries: a shift needs boundary = "periodic"')

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (len(self.channels), *self.grid)

    @property
    def static_shape(self) -> tuple[int, ...]:
        return (len(self.static), *self.grid)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.frames + 1, *self.frame_shape)

    @property
    def nbytes(self) -> int:
        """Of a trajectory and its static fields, in float32."""
        return 4 * (math.prod(self.shape) + math.prod(self.static_shape))


def require_channels_first(shape: tuple[int, ...], place: str, remedy: str) -> None:
    """Refuse a frame, `(channel, *grid)`, that has its channels last."""
    if shape[-1] <= _FEW < shape[0] // 2:
        raise InputError(
            f"{place}: a frame of shape {shape} would be {shape[0]} channels on a grid "
            f"of {shape[1:]}; put the channels before the grid, {remedy}"
        )


def channel_names(count: int) -> tuple[str, ...]:
    """Names for channels that were given none."""
    return ("u",) if count == 1 else tuple(f"u{i}" for i in range(count))
