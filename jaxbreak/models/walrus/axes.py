"""What happens along an axis of the grid: strides, padding, boundaries and jitter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import Boundary

#: One kind for the whole domain, or for each axis one kind or a (low, high) pair.
Boundaries: TypeAlias = Boundary | Sequence[Boundary | tuple[Boundary, Boundary]]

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
    """Return the smallest patch that leaves at most this many tokens.

    If none does, it is the largest. Pretraining keeps to 32 tokens.
    """
    fitting = [patch for patch in STRIDES if points <= tokens * patch]
    return min(fitting, default=max(STRIDES))


def patch_per_axis(patch: Any) -> tuple[int, ...]:
    """Check a patch, or a pair of them, and return one for each axis."""
    patches = tuple(patch) if isinstance(patch, list | tuple) else (patch, patch)
    have_strides = all(type(each) is int and each in STRIDES for each in patches)
    if len(patches) != 2 or not have_strides:
        choices = ", ".join(map(str, STRIDES))
        raise InputError(
            f"patch: should be one of {choices}, or one for each axis, not {patch!r}"
        )
    return patches


def sides_per_axis(boundary: Boundaries) -> list[tuple[Boundary, Boundary]]:
    """Check the boundaries, and return the low and the high one of each axis."""
    kinds = [boundary] * 2 if isinstance(boundary, str) else boundary
    sides = [(kind, kind) if isinstance(kind, str) else kind for kind in kinds]
    if len(sides) != 2 or any(
        len(pair) != 2 or pair.count("periodic") == 1 for pair in sides
    ):
        raise InputError(
            "boundary: give one kind, or two axes that are periodic on both sides or "
            f"neither: {boundary}"
        )
    for side in (*sides[0], *sides[1]):
        if side not in get_args(Boundary):
            raise InputError(unknown("boundary", side, get_args(Boundary)))
    return sides


@dataclass(frozen=True)
class Axis:
    """One axis of the grid, whose `sides` are its low and its high boundary."""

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
        """The points of padding at the low and the high end.

        They make for a token per patch, and one more where jitter cannot wrap. The high
        one also fills the last patch.
        """
        reach = KERNELS[0] + self.strides[0] * (KERNELS[1] - 1)
        margin = (reach - self.patch) // 2
        if self.jittered and not self.periodic:
            margin += self.patch // 2
        filling = -self.points % self.patch
        return margin, margin + filling

    @property
    def padded(self) -> int:
        return self.points + sum(self.margins)

    @property
    def largest_shift(self) -> int:
        if self.patch == 1:
            return 0
        room = self.points // 2 if self.periodic else self.margins[0]
        return max(room, 1) - 1

    @property
    def token_shifts(self) -> int:
        """The number of ways to roll the tokens; only a periodic axis has several."""
        return math.ceil(self.points / self.patch) if self.periodic else 1

    def flag(self, kind: Boundary) -> Float[np.ndarray, " point"]:
        """Mark the margins of this kind with 1.

        A periodic axis has no margins until it wraps.
        """
        interior = np.zeros(self.points, np.float32)
        if self.periodic:
            return interior
        is_of_kind = [side == kind for side in self.sides]
        return np.pad(interior, self.margins, constant_values=is_of_kind)


Axes: TypeAlias = tuple[Axis, ...]


class Jitter(NamedTuple):
    """The random shifts of one call."""

    points: Int[Array, " axis"]  # how far they are rolled before the encoder
    tokens: Int[Array, "block axis"]  # how far they stand rolled in each block

    @classmethod
    def draw(cls, axes: Axes, depth: int, key: PRNGKeyArray | None) -> "Jitter":
        """Draw the shifts for `depth` blocks. Without a key they are all zero."""
        if key is None:
            return cls(jnp.zeros(len(axes), int), jnp.zeros((depth, len(axes)), int))
        largest = np.array([axis.largest_shift for axis in axes])
        token_shifts = np.tile([axis.token_shifts for axis in axes], (depth, 1))

        # The first row is for the points, and each further row for a block's tokens.
        low = np.vstack([-largest, np.zeros_like(token_shifts)])
        high = np.vstack([largest + 1, token_shifts])
        shifts = jax.random.randint(key, low.shape, low, high)
        return cls(shifts[0], shifts[1:])


def pad(
    x: Float[Array, "frame rows columns field"], axes: Axes, shifts: Int[Array, " axis"]
) -> Array:
    """Add margins, then the channels interior, wall and open, and roll it all."""
    margins = [(0, 0) if axis.periodic else axis.margins for axis in axes]
    x = jnp.pad(x, [(0, 0), *margins, (0, 0)])

    rows, columns = axes
    wall = np.add.outer(rows.flag("wall"), columns.flag("wall"))
    opening = np.add.outer(rows.flag("open"), columns.flag("open"))
    interior = wall + opening == 0
    flags = np.stack([interior, wall, opening], axis=-1)
    x = jnp.concatenate([x, jnp.broadcast_to(flags, (len(x), *flags.shape))], axis=-1)

    for dim, (axis, shift) in enumerate(zip(axes, shifts, strict=True), start=1):
        start = -axis.margins[0] if axis.periodic else 0
        indices = start + np.arange(axis.padded) - shift
        x = jnp.take(x, indices, axis=dim, mode="wrap")
    return x


def crop(
    y: Float[Array, "frame rows columns field"], axes: Axes, shifts: Int[Array, " axis"]
) -> Array:
    """Undo the margins and the roll of `pad`."""
    for dim, (axis, shift) in enumerate(zip(axes, shifts, strict=True), start=1):
        rolled = np.arange(axis.points) + shift
        if axis.periodic:
            rolled = rolled % axis.points
        y = jnp.take(y, axis.margins[0] + rolled, axis=dim, mode="clip")
    return y
