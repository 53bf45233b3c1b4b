"""Numbers, to the figures that they deserve."""

import math
from collections.abc import Callable, Iterable

#: Each unit's length in seconds, and the least duration that is given in it.
_UNITS = {
    "days": (86_400, 172_800),
    "h": (3600, 7200),
    "min": (60, 300),
    "s": (1, 1),
    "ms": (1e-3, 1e-3),
    "µs": (1e-6, -math.inf),
}
_MOST_FIGURES = 4
_BYTES = ("kB", "MB", "GB", "TB", "PB")


def cost(seconds: float, p99_s: float | None) -> str:
    """The time of a solve, with its 99th percentile if it is a latency."""
    return duration(seconds) + (f" (99%: {duration(p99_s)})" if p99_s else "")


def duration(seconds: float) -> str:
    if not seconds:
        return "0 s"
    shown = _rounded(seconds, 3)
    unit = next(unit for unit, (_, least) in _UNITS.items() if shown >= least)
    length, _ = _UNITS[unit]
    return f"{_figures(seconds / length, 3)} {unit}"


def money(amount: float) -> str:
    """Format an amount in whatever currency the prices were given."""
    return _figures(amount, 3)


def error(value: float, figures: int | None = None) -> str:
    """Format an error to two figures at most, or to exactly those that are asked."""
    if math.isinf(value):
        return "diverged"
    return f"{value:#.{figures}g}".rstrip(".") if figures and value else f"{value:.2g}"


def error_beside(value: float, limit: float) -> str:
    """Format an error finely enough to show on which side of a limit it lies."""
    for figures in range(2, 17):
        if (_rounded(value, figures) > limit) == (value > limit):
            return error(value, figures if figures > 2 else None)
    return str(value)


def solves(count: float, figures: int = 2) -> str:
    """Format N*, by default to two figures, which is all that timings support."""
    return "never" if math.isinf(count) else f"{max(1, _rounded(count, figures)):,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str], word: str = "and") -> str:
    """Names as in a sentence: a, b and c."""
    *others, last = names
    return f"{', '.join(others)} {word} {last}" if others else last


def trajectories(count: int, split: str = "") -> str:
    noun = "trajectory" if count == 1 else "trajectories"
    return " ".join(filter(None, [f"{count:,}", split, noun]))


def ratio(value: float, figures: int | None = None) -> str:
    """Format a ratio to the figures that it needs, or to exactly those asked."""
    if not (figures and 0 < value < math.inf):
        return f"{_figures(value, ratio_figures(value))}×"
    shown = _rounded(value, figures)
    decimals = max(0, figures - 1 - math.floor(math.log10(shown)))
    return f"{shown:,.{decimals}f}×"


def ratio_figures(*values: float) -> int:
    """Near 1 a ratio needs a third figure, which decides who wins."""
    return 3 if any(0.9 < value < 1.1 for value in values) else 2


def with_interval(
    as_text: Callable[[float, int], str],
    value: float,
    low: float,
    high: float,
    least: int = 2,
) -> tuple[str, str]:
    """Format a value and its interval, finely enough to show the interval's width.

    All three have the same number of figures. An interval without width, as that of
    declared costs, is empty.

    Args:
        as_text: `solves`, `ratio` or `error`.
        least: The fewest figures.
    """
    fine_enough = (
        figures
        for figures in range(least, _MOST_FIGURES + 1)
        if 0 < high < math.inf and _last_place(high, figures) <= (high - low) / 2
    )
    figures = next(fine_enough, least)
    shown, *ends = (as_text(one, figures) for one in (value, low, high))
    return shown, "" if ends == [shown, shown] else " to ".join(ends).replace("×", "")


def bracketed(value: str, remark: str, between: str = " ") -> str:
    return f"{value}{between}({remark})" if remark else value


def size(count: float) -> str:
    """A number of bytes."""
    thousands = int(math.log10(max(count, 1000)) // 3)
    power = min(thousands, len(_BYTES))
    scaled = count / 1000**power
    decimals = 1 if scaled < 10 else 0
    return f"{scaled:,.{decimals}f} {_BYTES[power - 1]}"


def _figures(value: float, figures: int) -> str:
    return f"{_rounded(value, figures):,.12g}"


def _last_place(value: float, figures: int) -> float:
    """The unit of the last figure that is shown of a positive value."""
    return 10.0 ** (math.floor(math.log10(value)) + 1 - figures)


def _rounded(value: float, figures: int) -> float:
    return float(f"{value:.{figures}g}")
