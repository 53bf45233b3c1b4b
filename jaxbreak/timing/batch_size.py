"""The search for the fastest batch size, for solves, inference and training alike."""

import math
from collections.abc import Callable, Collection, Sequence

STRIDE = 4
_WORTHWHILE = 0.97  # another size must cut the cost to this share
_CLOSE = 1.25  # two costs within this factor may be in the wrong order


def search(
    ratio: Callable[[int, int], float | None],
    start: int,
    sizes: Sequence[int],
    also: Collection[int] = (),
) -> list[int]:
    """Try larger sizes while that helps, and else smaller ones.

    Args:
        ratio: The cost at one size over that at another, timed in turns, or None if the
            first does not fit in memory.
        sizes: The sizes that are allowed.
        also: Sizes to try whatever their neighbours cost.

    Returns:
        The fastest size, followed by any other that may be as fast.
    """
    costs, best = {start: 1.0}, start

    def is_better(size: int) -> bool:
        if size in costs or (relative := ratio(size, best)) is None:
            return False
        costs[size] = relative * costs[best]
        return relative < _WORTHWHILE

    for factor in (STRIDE, 1 / STRIDE):
        while (size := neighbour(sizes, best, factor)) and is_better(size):
            best = size
        if best != start:
            break
    for size in also:
        best = size if is_better(size) else best
    others = sorted(costs.keys() - {best}, key=costs.__getitem__)
    return [best, *(size for size in others[:1] if costs[size] < _CLOSE * costs[best])]


def neighbour(sizes: Sequence[int], size: int, factor: float) -> int | None:
    """The size nearest to `factor * size`, among those on that side of `size`."""
    beyond = [other for other in sizes if (other - size) * (factor - 1) > 0]
    return min(beyond, key=lambda n: abs(math.log(n / size / factor)), default=None)


def around(start: int, largest: int) -> list[int]:
    """The sizes from 1 to `largest` that are whole strides away from `start`."""
    sizes = {math.ceil(start * float(STRIDE) ** power) for power in range(-16, 17)}
    return sorted(size for size in sizes if size <= max(start, largest))
