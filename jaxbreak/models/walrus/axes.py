"""What happens along an axis of the grid: strides, padding, boundary flags and
jitter.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbreak.core.layout import Boundary

KERNELS = (8, 4)
#: The strides of the two convolutions, by their product: the patch, or points per
#: token. The weights fit them all.
STRIDES = {
    1: (1, 1),
    4: (2, 2),
    8: (4, 2),
    12: (6, 2),
    16: (4, 4),
    24: (6, 4),
    32: (8, 4),
}


def patch_for(points: int, tokens: int = 32) -> int:
    """The smallest patch that leaves at most this many tokens, or else the largest.

    Pretraining keeps to 32.
    """
    return next((patch for patch in STRIDES if points <= tokens * patch), max(STRIDES))


@dataclass(frozen=True)
class Axis:
    """`sides` are the low and the high boundary."""

    points: int
    patch: int
    sides: tuple[Boundary, Boundary]
    jittered: bool

    @property
    def periodic(self) -> bool:
        return self.sides[0] == "periodic"

    @property
    def strides(self) -> tuple[int, int]:
        return STRIDES[self.patch]

    @property
    def margins(self) -> tuple[int, int]:
        """For a token per patch, and one more where jitter cannot wrap.

        The high one also fills the last patch.
        """
        reach = KERNELS[0] + self.strides[0] * (KERNELS[1] - 1)
        margin = (reach - self.patch) // 2 + (
            self.patch // 2 if self.jittered and not self.periodic else 0
        )
        return margin, margin + -self.points % self.patch

    @property
    def padded(self) -> int:
        return self.points + sum(self.margins)

    @property
    def largest_shift(self) -> int:
        if self.patch == 1:
            return 0
        return max(self.points // 2 if self.periodic else self.margins[0], 1) - 1

    def flag(self, side: Boundary) -> Float[np.ndarray, " point"]:
        """1 in the margins of this kind. A periodic axis has none until it wraps."""
        if self.periodic:
            return np.zeros(self.points, np.float32)
        return np.pad(
            np.zeros(self.points, np.float32),
            self.margins,
            constant_values=[s == side for s in self.sides],
        )


Axes: TypeAlias = tuple[Axis, ...]


class Jitter(NamedTuple):
    """How far the points are rolled before the encoder, and how far the tokens stand
    rolled in each block.
    """

    points: Int[Array, " axis"]
    tokens: Int[Array, "block axis"]

    @classmethod
    def draw(cls, axes: Axes, depth: int, key: PRNGKeyArray | None) -> "Jitter":
        if key is None:
            return cls(jnp.zeros(len(axes), int), jnp.zeros((depth, len(axes)), int))
        largest = np.array([axis.largest_shift for axis in axes])
        counts = np.array(
            [
                math.ceil(axis.points / axis.patch) if axis.periodic else 1
                for axis in axes
            ]
        )
        low, high = (
            np.stack([-largest, *[0 * counts] * depth]),
            np.stack([largest + 1, *[counts] * depth]),
        )
        shifts = jax.random.randint(key, low.shape, low, high)
        return cls(shifts[0], shifts[1:])


def pad(
    x: Float[Array, "frame rows columns field"], axes: Axes, shifts: Int[Array, " axis"]
) -> Array:
    """Add margins, then the channels interior, wall and open, and roll it all."""
    x = jnp.pad(
        x,
        [(0, 0), *[(0, 0) if axis.periodic else axis.margins for axis in axes], (0, 0)],
    )
    rows, columns = axes
    wall, opening = (
        np.add.outer(rows.flag(side), columns.flag(side)) for side in ("wall", "open")
    )
    flags = np.stack([wall + opening == 0, wall, opening], axis=-1)
    x = jnp.concatenate([x, jnp.broadcast_to(flags, (len(x), *flags.shape))], axis=-1)
    for a, (axis, shift) in enumerate(zip(axes, shifts, strict=True), start=1):
        start = -axis.margins[0] if axis.periodic else 0
        x = jnp.take(x, start + np.arange(axis.padded) - shift, axis=a, mode="wrap")
    return x


def crop(
    y: Float[Array, "frame rows columns field"], axes: Axes, shifts: Int[Array, " axis"]
) -> Array:
    """Undo the margins and the roll of `pad`."""
    for a, (axis, shift) in enumerate(zip(axes, shifts, strict=True), start=1):
        rolled = np.arange(axis.points) + shift
        y = jnp.take(
            y,
            axis.margins[0] + (rolled % axis.points if axis.periodic else rolled),
            axis=a,
            mode="clip",
        )
    return y
