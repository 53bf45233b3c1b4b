"""The domain, and the random layouts of obstacles in it (the paper's Appendix A)."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np

X = (0, 50)
Y = (-25, 25)
MOST_OBSTACLES = 15  # this many of the smallest, 2 × 2, fit in `_AREA_CAP`

_AREA_CAP = 60
_GAP = 2


class Rectangle(NamedTuple):
    """An obstacle, whose centre is at (x, y).

    `width` lies along x before a counter-clockwise turn by `angle` degrees about the
    centre.
    """

    x: float
    y: float
    width: float
    height: float
    angle: float

    def corners(self) -> np.ndarray:
        """Return the four corners, counter-clockwise."""
        signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        offsets = signs * (self.width, self.height) / 2
        cos = math.cos(math.radians(self.angle))
        sin = math.sin(math.radians(self.angle))
        rotation = np.array([[cos, sin], [-sin, cos]])
        return offsets @ rotation + (self.x, self.y)

    def mirrored(self) -> "Rectangle":
        """Return the mirror image in y = 0."""
        return self._replace(y=-self.y, angle=-self.angle)


def obstacles(seed: int, centre_line: bool) -> tuple[Rectangle, ...]:
    """Draw a layout of obstacles that is symmetric about y = 0.

    It visits a lattice of sites in the upper half, keeps the rectangles that fit, and
    mirrors them.

    Args:
        seed: Decides the layout.
        centre_line: Whether the lattice has sites on y = 0 too.
    """
    draw = random.Random(seed)
    lowest_y = 0 if centre_line else 2
    kept: list[Rectangle] = []
    area = 0.0
    for x, y in itertools.product(range(11, 24, 2), range(lowest_y, 15, 2)):
        is_used, candidate = _site(draw, x, y)
        copies = 1 if y == 0 else 2
        added_area = candidate.width * candidate.height * copies
        if is_used and area + added_area <= _AREA_CAP and _fits(candidate, kept):
            kept.append(candidate)
            area += added_area
    mirrored = [rectangle.mirrored() for rectangle in kept if rectangle.y != 0]
    return (*kept, *mirrored)


def _site(draw: random.Random, x: int, y: int) -> tuple[bool, Rectangle]:
    """Draw whether a site is used, and its rectangle.

    Every site makes its draws, in this order, whether or not it is used.
    """
    on_centre_line = y == 0
    is_used = draw.randint(0, 1) == 1
    area = draw.randint(4, 60 if on_centre_line else 30)
    width_first = draw.randint(0, 1) == 1
    first = draw.randint(2, area // 2)
    second = draw.randint(2, area // first)
    if not on_centre_line:
        angle = 15 * draw.randint(0, 12)
    elif first == second:
        # The only turn that keeps a rectangle on the centre line symmetric.
        angle = 45 * draw.randint(0, 1)
    else:
        angle = 0
    width, height = (first, second) if width_first else (second, first)
    return is_used, Rectangle(x, y, width, height, angle)


def _fits(candidate: Rectangle, others: list[Rectangle]) -> bool:
    """Say whether a rectangle lies within the limits, and clear of the others."""
    import shapely

    # So that a side which lies on a limit does so on every machine.
    corners = candidate.corners().round(10)
    lower = (10, -15 if candidate.y == 0 else 1)
    upper = (25, 15)
    if (corners < lower).any() or (corners > upper).any():
        return False
    outline = shapely.Polygon(corners)
    gaps = [outline.distance(shapely.Polygon(other.corners())) for other in others]
    return all(gap > _GAP + 1e-9 for gap in gaps)


def grid_points(points: int) -> np.ndarray:
    """Return the grid, `(x, y, 2)`, over the whole domain with both of its ends."""
    x = np.linspace(*X, points)
    y = np.linspace(*Y, points)
    return np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1)


def fluid(rectangles: tuple[Rectangle, ...], points: int) -> np.ndarray:
    """Mark the grid points that lie neither in an obstacle nor on its edge."""
    import shapely

    outlines = [shapely.Polygon(rectangle.corners()) for rectangle in rectangles]
    solid = shapely.union_all(outlines)
    x, y = np.moveaxis(grid_points(points), -1, 0)
    return ~shapely.intersects_xy(solid, x, y)
