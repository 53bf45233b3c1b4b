"""What solvers and models must agree on: the shape of a trajectory, and the scale of a study."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Scale: TypeAlias = Literal["smoke", "small", "paper"]


@dataclass(frozen=True)
class Layout:
    """A stored trajectory has the initial state and `frames` later frames, each of shape `(channel, *grid)`."""

    frames: int
    channels: tuple[str, ...]
    grid: tuple[int, ...]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (len(self.channels), *self.grid)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.frames + 1, *self.frame_shape)


def channel_names(count: int) -> tuple[str, ...]:
    """Names for channels that were given none."""
    return ("u",) if count == 1 else tuple(f"u{i}" for i in range(count))
