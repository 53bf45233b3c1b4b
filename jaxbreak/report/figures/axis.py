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
    """An axis that spans `values`, with shaded bands for those that it cannot show.

    Args:
        infinite: The label of the upper band, if every value in it is infinite.
        ceiling: Values above it go to the upper band, as zeros go to the lower.
    """

    def __init__(
        self, values: ArrayLike, infinite: str = "never", ceiling: float = 1e300
    ) -> None:
        values = np.ravel(np.asarray(values, dtype=float))
        powers = np.log10(values[(values > 0) & (values <= ceiling)])
        low, high = (powers.min(), powers.max()) if powers.size else (0.0, 0.0)
        decades = high - low
        margin = max(0.08 * decades, (0.8 - decades) / 2)
        self.low = float(10 ** (low - margin))
        self.high = float(10 ** (high + margin))
        self._half_band = (self.high / self.low) ** 0.06
        self._ceiling = ceiling
        self._has_zero = bool((values == 0).any())
        self._has_numbers = bool(powers.size)
        self._upper_band = None
        beyond = values[values > ceiling]
        if beyond.size:
            all_infinite = np.isinf(beyond).all()
            self._upper_band = infinite if all_infinite else f"> {number(ceiling)}"

    @classmethod
    def of_errors(cls, values: ArrayLike) -> "LogAxis":
        return cls(values, "diverged", _BLOWN_UP)

    def __call__(self, values: ArrayLike) -> np.ndarray:
        """Where `values` are drawn."""
        values = np.asarray(values, dtype=float)
        ends = [self.low / self._half_band, self.high * self._half_band]
        return np.select([values == 0, values > self._ceiling], ends, values)

    def dress(self, ax: Axes, side: Literal["x", "y"], label: str) -> None:
        """Give one side of a panel this scale, with its ticks and bands."""
        axis, shade = (ax.xaxis, ax.axvspan) if side == "x" else (ax.yaxis, ax.axhspan)
        start, end = self.low, self.high
        first_tick, last_tick = self.low, self.high
        clearance = self._half_band**1.8 if side == "x" else 1  # for a band's name
        ticks = {}
        if self._has_zero:
            start /= self._half_band**2
            first_tick *= clearance
            ticks[float(self(0))] = "0"
            shade(start, self.low, color=SHADE, lw=0, zorder=0)
        if self._upper_band:
            end *= self._half_band**2
            last_tick /= clearance
            ticks[float(self(math.inf))] = self._upper_band
            shade(self.high, end, color=SHADE, lw=0, zorder=0)
        if self._has_numbers:
            ticks |= {tick: number(tick) for tick in _ticks(first_tick, last_tick)}
        ax.set(**{f"{side}scale": "log", f"{side}lim": (start, end)})
        axis.set_label_text(label)
        axis.set_ticks([], minor=True)
        axis.set_ticks(list(ticks), list(ticks.values()))


def number(value: float) -> str:
    """A round number in plain characters, which are quicker to draw than formulas."""
    if 1e-3 <= value < 1e4:
        return f"{value:,g}"
    digit, power = f"{value:.0e}".split("e")
    factor = "" if digit == "1" else f"{digit}×"
    return f"{factor}10{str(int(power)).translate(_SUPERSCRIPTS)}"


def _ticks(low: float, high: float) -> list[float]:
    decades = math.log10(high / low)
    digits = [1]
    if decades < 2.5:
        digits += [2, 5] if decades < 1.5 else [3]
    stride = math.ceil(decades / 6)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    decade_ticks = [10.0**power for power in powers if power % stride == 0]
    candidates = [digit * tick for tick in decade_ticks for digit in digits]
    return [tick for tick in candidates if low <= tick <= high]
