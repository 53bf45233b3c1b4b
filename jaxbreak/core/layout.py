"""What solvers and models must agree on: the shape of a trajectory, and the scale of a
study.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

Scale: TypeAlias = Literal["smoke", "small", "paper"]
Split: TypeAlias = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
Boundary: TypeAlias = Literal["periodic", "wall", "open"]
Benchmark: TypeAlias = Literal[
    "navier_stokes", "kuramoto_sivashinsky", "gray_scott", "breakflow"
]

#: The static field that is 1 in the fluid and 0 inside obstacles, where every channel
#: is 0.
MASK = "mask"


@dataclass(frozen=True)
class Layout:
    """A stored trajectory has the initial state and `frames` later frames, each of
    shape `(channel, *grid)`.

    `static` names fields that belong to a trajectory and never change. `benchmark` says
    which of the paper's four problems this is, if any, since Appendix B gives a recipe
    for each.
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


class Trajectories(NamedTuple):
    """What a surrogate learns from, or starts from."""

    fields: np.ndarray  # (trajectory, frame, channel, *grid)
    static: np.ndarray  # (trajectory, field, *grid)

    @classmethod
    def of(cls, fields: np.ndarray) -> "Trajectories":
        """With no static fields."""
        return cls(fields, fields[:, 0, :0])

    def first(self, frames: int) -> "Trajectories":
        return Trajectories(self.fields[:, :frames], self.static)


def channel_names(count: int) -> tuple[str, ...]:
    """Names for channels that were given none."""
    return ("u",) if count == 1 else tuple(f"u{i}" for i in range(count))
