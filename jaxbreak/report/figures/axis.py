"""A logarithmic axis with room for zero and infinity, so that no value is dropped."""

import math
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxbreak.report.figures.style import SHADE

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_BLOWN_UP = 1e3  # larger errors would squeeze all the others into a corner


class LogAxis:
    """Spans `values`.

    Zeros go to a shaded band at one end, and values above `ceiling` to one at the
    other.
    """

    def __init__(
        self, values: ArrayLike, infinite: str = "never", ceiling: float = 1e300
    ) -> None:
        values = np.ravel(np.asarray(values, dtype=float))
        beyond, powers = (
            values[values > ceiling],
            np.log10(values[(values > 0) & (values <= ceiling)]),
        )
        low, high = (powers.min(), powers.max()) if powers.size else (0.0, 0.0)
        margin = max(0.08 * (high - low), (0.8 - (high - low)) / 2)
        self.low, self.high = float(10 ** (low - margin)), float(10 ** (high + margin))
        self._half_band = (self.high / self.low) ** 0.06
        self._ceiling, self._zero, self._empty = (
            ceiling,
            bool((values == 0).any()),
            not powers.size,
        )
        self._infinite = (
            None
            if not beyond.size
            else f"> {number(ceiling)}"
            if beyond.min() < math.inf
            else infinite
        )

    @classmethod
    def of_errors(cls, values: ArrayLike) -> "LogAxis":
        return cls(values, "diverged", _BLOWN_UP)

    def __call__(self, values: ArrayLike) -> np.ndarray:
        """Where `values` are drawn."""
        values = np.asarray(values, dtype=float)
        ends = [self.low / self._half_band, self.high * self._half_band]
        return np.select([values == 0, values > self._ceiling], ends, values)

    def dress(self, ax: Axes, side: Literal["x", "y"], label: str) -> None:
        axis, shade = (ax.xaxis, ax.axvspan) if side == "x" else (ax.yaxis, ax.axhspan)
        start = self.low / self._half_band**2 if self._zero else self.low
        end = self.high * self._half_band**2 if self._infinite else self.high
        ax.set(
            **{f"{side}scale": "log", f"{side}lim": (start, end), f"{side}label": label}
        )
        clearance = self._half_band ** (1.8 if side == "x" else 0)
        first, last = (
            self.low * (clearance if self._zero else 1),
            self.high / (clearance if self._infinite else 1),
        )
        ticks = {tick: number(tick) for tick in _ticks(first, last) if not self._empty}
        if self._zero:
            shade(start, self.low, color=SHADE, lw=0, zorder=0)
            ticks[float(self(0))] = "0"
        if self._infinite:
            shade(self.high, end, color=SHADE, lw=0, zorder=0)
            ticks[float(self(math.inf))] = self._infinite
        axis.set_ticks([], minor=True)
        axis.set_ticks(list(ticks), list(ticks.values()))


def number(value: float) -> str:
    """A round number in plain characters, which are much quicker to draw than
    Matplotlib's mathematics.
    """
    if 1e-3 <= value < 1e4:
        return f"{value:,g}"
    digit, power = f"{value:.0e}".split("e")
    return f"{digit}×10".removeprefix("1×") + str(int(power)).translate(_SUPERSCRIPTS)


def _ticks(low: float, high: float) -> list[float]:
    decades = math.log10(high / low)
    digits = (1, 2, 5) if decades < 1.5 else (1, 3) if decades < 2.5 else (1,)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    candidates = (
        digit * 10.0**power
        for power in powers
        if power % math.ceil(decades / 6) == 0
        for digit in digits
    )
    return [tick for tick in candidates if low <= tick <= high]
