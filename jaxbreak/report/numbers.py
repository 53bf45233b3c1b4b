"""Numbers, to the figures that they deserve."""

import math

_UNITS = (
    ("days", 172_800, 86_400),
    ("h", 7200, 3600),
    ("min", 300, 60),
    ("s", 1, 1),
    ("ms", 1e-3, 1e-3),
)


def duration(seconds: float) -> str:
    unit, length = next(
        ((unit, length) for unit, least, length in _UNITS if seconds >= least),
        ("µs", 1e-6),
    )
    return f"{_rounded(seconds / length, 3):,g} {unit}" if seconds else "0 s"


def error(value: float) -> str:
    return "diverged" if math.isinf(value) else f"{value:.2g}"


def solves(count: float) -> str:
    """N* to two figures, which is all that timings support."""
    return "never" if math.isinf(count) else f"{max(1, _rounded(count, 2)):,.0f}"


def trajectories(count: int, split: str = "") -> str:
    return f"{count:,} {split}".strip() + (
        " trajectory" if count == 1 else " trajectories"
    )


def ratio(value: float) -> str:
    return f"{_rounded(value, 3 if 0.9 < value < 1.1 else 2):,g}×"


def _rounded(value: float, figures: int) -> float:
    return float(f"{value:.{figures}g}")


def size(count: float) -> str:
    """A number of bytes."""
    power = min(max(int(math.log10(max(count, 1)) // 3), 1), 5)
    return f"{count / 1000**power:,.{count < 10 * 1000**power:d}f} {' kMGTP'[power]}B"
