"""The domain, and the random layouts of obstacles in it (Appendix A)."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np

X, Y = (0, 50), (-25, 25)
MOST_OBSTACLES = 15  # of the least area, 2 × 2, within the cap

_AREA_CAP = 60
_GAP = 2


class Rectangle(NamedTuple):
    """`width` lies along x before a counter-clockwise turn by `angle` degrees about the
    centre.
    """

    x: float
    y: float
    width: float
    height: float
    angle: float

    def corners(self) -> np.ndarray:
        """Counter-clockwise."""
        half = (
            np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
            * (self.width, self.height)
            / 2
        )
        cos, sin = (
            math.cos(math.radians(self.angle)),
            math.sin(math.radians(self.angle)),
        )
        return half @ np.array([[cos, sin], [-sin, cos]]) + (self.x, self.y)

    def mirrored(self) -> "Rectangle":
        return self._replace(y=-self.y, angle=-self.angle)


def obstacles(seed: int, centre_line: bool) -> tuple[Rectangle, ...]:
    """Visit a lattice of sites in the upper half, keep the rectangles that fit, and
    mirror them in y = 0.
    """
    import shapely

    draw, kept, area = random.Random(seed), list[Rectangle](), 0.0
    for x, y in itertools.product(
        range(11, 24, 2), range(0 if centre_line else 2, 15, 2)
    ):
        on, candidate = _site(draw, x, y)
        # So that a side which lies on a limit does so on every machine.
        corners = candidate.corners().round(10)
        added = candidate.width * candidate.height * (2 if y else 1)
        inside = (corners >= (10, 1 if y else -15)).all() and (
            corners <= (25, 15)
        ).all()
        if on and inside and area + added <= _AREA_CAP:
            gaps = [
                shapely.Polygon(corners).distance(shapely.Polygon(other.corners()))
                for other in kept
            ]
            if min(gaps, default=math.inf) > _GAP + 1e-9:
                kept.append(candidate)
                area += added
    return (*kept, *(rectangle.mirrored() for rectangle in kept if rectangle.y))


def _site(draw: random.Random, x: int, y: int) -> tuple[bool, Rectangle]:
    """Every site makes its draws, in this order, whether or not it is used."""
    on, area, wide = (
        draw.randint(0, 1),
        draw.randint(4, 30 if y else 60),
        draw.randint(0, 1),
    )
    first = draw.randint(2, area // 2)
    second = draw.randint(2, area // first)
    angle = 15 * draw.randint(0, 12) if y else 0
    # The only turn that keeps a rectangle on the centre line symmetric.
    if y == 0 and first == second:
        angle = 45 * draw.randint(0, 1)
    return bool(on), Rectangle(
        x, y, *((first, second) if wide else (second, first)), angle
    )


def grid_points(points: int) -> np.ndarray:
    """`(x, y, 2)`, over the whole domain with both of its ends."""
    return np.stack(
        np.meshgrid(np.linspace(*X, points), np.linspace(*Y, points), indexing="ij"),
        axis=-1,
    )


def fluid(rectangles: tuple[Rectangle, ...], points: int) -> np.ndarray:
    """True at the grid points that lie neither in an obstacle nor on its edge."""
    import shapely

    solid = shapely.union_all(
        [shapely.Polygon(rectangle.corners()) for rectangle in rectangles]
    )
    return ~shapely.intersects_xy(solid, *np.moveaxis(grid_points(points), -1, 0))
