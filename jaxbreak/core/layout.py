"""What solvers and models agree on: the names and shapes of a sample's arrays."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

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


@dataclass(frozen=True)
class Layout:
    """The shape of a stored trajectory.

    Attributes:
        frames: How many follow the initial state. Each is `(channel, *grid)`.
        static: The names of fields that belong to a trajectory and never change.
        benchmark: Which of the paper's problems this is; models have a recipe for each.
    """

    frames: int
    channels: tuple[str, ...]
    grid: tuple[int, ...]
    boundary: Boundary = "periodic"
    static: tuple[str, ...] = ()
    benchmark: Benchmark | None = None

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


def channel_names(count: int) -> tuple[str, ...]:
    """Names for channels that were given none."""
    return ("u",) if count == 1 else tuple(f"u{i}" for i in range(count))
