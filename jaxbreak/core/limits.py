"""The largest study that is accepted.

Each limit is far above the paper's, and catches a typing mistake before it costs time.
"""

import math

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout

GRID_POINTS = 512**3
FRAMES = 100_000
TRAJECTORY_VALUES = 2**30
TRAINING_TRAJECTORIES = 10_000_000
SCORED_TRAJECTORIES = 100_000
CANDIDATES = 1000  # points in one model's sweep, or in a solver's lattice of settings
RANGE_VALUES = 100_000  # also in any other list of settings
RUNS = 100_000
TABLE_ROWS = 100_000
TABLE_BYTES = 100_000_000


def at_most(limit: int, count: int, what: str, key: str) -> None:
    if count > limit:
        raise InputError(f"{key}: {count:,} {what} is over the limit of {limit:,}")


def check(layout: Layout) -> None:
    at_most(GRID_POINTS, math.prod(layout.grid), "points", "grid")
    at_most(FRAMES, layout.frames, "frames", "frames")
    at_most(
        TRAJECTORY_VALUES,
        math.prod(layout.shape),
        "values in a stored trajectory",
        "frames and grid",
    )
