"""The ladder of a user's own solver: lists of fidelities, and ranges of settings."""

import itertools
import math
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbreak.core import limits
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.solvers.ladder import FINE_STEP, Ladder, Rung, Screener

#: The name of the one setting of a fidelity that is not a dict.
ONLY_SETTING = "fidelity"

_LATTICE_SIZE = 27  # about this many combinations are tried before any is refined
_MOST_PER_AXIS = 7
_VALUES_PER_DECADE = 20


def rung(fidelity: Any) -> Rung:
    if isinstance(fidelity, Mapping):
        name = "_".join(f"{name}{value}" for name, value in fidelity.items())
        return Rung(name, fidelity)
    return Rung(str(fidelity).replace(" ", ""), fidelity)


def settings(fidelity: Any) -> dict[str, Any]:
    return dict(fidelity) if isinstance(fidelity, Mapping) else {ONLY_SETTING: fidelity}


@dataclass(frozen=True)
class SettingAxis:
    """The values that one setting may take. Numbers are in increasing order."""

    values: Sequence[Any]
    ordered: bool

    @classmethod
    def of(cls, given: Any) -> "SettingAxis":
        """From a list, a `range`, or a table with `from`, `to` and perhaps `step`."""
        if isinstance(given, Mapping):
            given = _interval(given)
        if not isinstance(given, list | tuple | range | np.ndarray) or not len(given):
            raise InputError(
                'give a list of values, a range, or {"from": ..., "to": ...}, '
                f"not {given!r}"
            )
        limits.at_most(limits.RANGE_VALUES, len(given), "values", "its length")
        values = given.tolist() if isinstance(given, np.ndarray) else list(given)
        if all(map(_is_number, values)):
            return cls(sorted(set(values)), ordered=True)
        return cls(values, ordered=False)

    def spread(self, count: int) -> list[Any]:
        """About `count` values from end to end, evenly spaced in the logarithm."""
        if not self.ordered or len(self.values) <= count:
            return list(self.values)
        low, high = self.values[0], self.values[-1]
        wanted = (np.geomspace if low > 0 else np.linspace)(low, high, count)
        return sorted({self._nearest(self.values, value) for value in wanted})

    def halfway(self, one: Any, other: Any) -> Any:
        """A value strictly between two, or None."""
        if not (self.ordered and _is_number(one) and _is_number(other)):
            return None
        low, high = sorted((one, other))
        inside = [value for value in self.values if low < value < high]
        middle = math.sqrt(low * high) if low > 0 else (low + high) / 2
        return self._nearest(inside, middle) if inside else None

    @staticmethod
    def _nearest(values: Sequence[Any], wanted: float) -> Any:
        return min(values, key=lambda value: abs(value - wanted))


class OwnLadder(Ladder):
    """Ranges are searched on a coarse lattice, and then by bisection around a match.

    See `OwnProblem` for the arguments.
    """

    def __init__(
        self,
        fidelities: Sequence[Any],
        tuned: Sequence[Any],
        finer: Any,
        ranges: Mapping[str, Any],
    ) -> None:
        self.reference, *self.paper = map(rung, fidelities)
        self.finer = None if finer is None else rung(finer)
        self.listed = [rung(fidelity) for fidelity in tuned]
        self._base = settings(self.reference.fidelity)
        self._axes = {}
        for name, given in ranges.items():
            if name not in self._base:
                raise InputError(f"ranges: {unknown('setting', name, self._base)}")
            with within(f"ranges.{name}"):
                self._axes[name] = SettingAxis.of(given)
        counts = self._lattice_counts()
        limits.at_most(limits.CANDIDATES, math.prod(counts), "combinations", "ranges")

    def candidates(self) -> list[Rung]:
        taken = {known.name for known in (self.reference, *self.paper)}
        by_name = {one.name: one for one in (*self.listed, *self._lattice())}
        return [one for name, one in by_name.items() if name not in taken]

    def search(self, screener: Screener) -> None:
        for candidate in self.candidates():
            screener.solve(candidate)

    def between(
        self, cheaper: Rung | None, match: Rung, costs: Mapping[str, float]
    ) -> list[Rung]:
        """One step of bisection along each axis, and one towards the cheaper rung."""
        here = settings(match.fidelity)
        if here.keys() != self._base.keys():
            return []
        changes = [
            {name: value}
            for name in self._axes
            for value in self._steps_along(name, here, costs[match.name], costs)
        ]
        if cheaper and costs[match.name] > FINE_STEP * costs[cheaper.name]:
            there = settings(cheaper.fidelity)
            middle = {
                name: axis.halfway(here[name], there.get(name))
                for name, axis in self._axes.items()
            }
            changes.append({name: v for name, v in middle.items() if v is not None})
        return [self._rung(here | change) for change in changes if change]

    def rung(self, name: str) -> Rung:
        for known in (self.reference, *self.paper, *self.listed):
            if known.name == name:
                return known
        return self._parsed(name) or super().rung(name)

    def _steps_along(
        self, name: str, here: dict[str, Any], cost: float, costs: Mapping[str, float]
    ) -> Iterator[Any]:
        """The values of one setting to try next.

        For a choice, those are all its other values. For a number, they lie halfway to
        the nearest tried value on each side, if that is clearly faster or has failed.
        """
        axis, value = self._axes[name], here[name]
        if not (axis.ordered and _is_number(value)):
            yield from (other for other in axis.values if other != value)
            return
        lower = [other for other in reversed(axis.values) if other < value]
        higher = [other for other in axis.values if other > value]
        for side in filter(None, (lower, higher)):
            names = ((v, self._rung(here | {name: v}).name) for v in side)
            tried = next(((v, costs[n]) for v, n in names if n in costs), None)
            if tried is None:
                # The side on which the reference lies is taken to be slower.
                base = self._base[name]
                if not _is_number(base) or (side[0] - value) * (base - value) <= 0:
                    yield axis.halfway(value, side[-1]) or side[-1]
                continue
            far_cheaper = not tried[1] * FINE_STEP >= cost  # or failed, with NaN
            if far_cheaper and (middle := axis.halfway(value, tried[0])) is not None:
                yield middle

    def _lattice_counts(self) -> list[int]:
        axes = self._axes.values()
        choices = math.prod(len(axis.values) for axis in axes if not axis.ordered)
        dimensions = max(1, sum(axis.ordered for axis in axes))
        per_axis = round((_LATTICE_SIZE / choices) ** (1 / dimensions))
        count = min(max(per_axis, 2), _MOST_PER_AXIS)
        return [count if axis.ordered else len(axis.values) for axis in axes]

    def _lattice(self) -> list[Rung]:
        if not self._axes:
            return []
        spreads = map(SettingAxis.spread, self._axes.values(), self._lattice_counts())
        return [
            self._rung(self._base | dict(zip(self._axes, values, strict=True)))
            for values in itertools.product(*spreads)
        ]

    def _rung(self, chosen: dict[str, Any]) -> Rung:
        is_dict = isinstance(self.reference.fidelity, Mapping)
        in_order = {name: chosen[name] for name in self._base}
        return rung(in_order if is_dict else chosen[ONLY_SETTING])

    def _parsed(self, name: str) -> Rung | None:
        """The rung within the ranges, or between them and the lists, with this name."""
        lists = (self.reference, *self.paper, *self.listed)
        listed = [settings(known.fidelity) for known in lists]
        by_text = {}
        for key in self._base:
            ranged = self._axes[key].values if key in self._axes else ()
            values = [*(one[key] for one in listed if key in one), *ranged]
            by_text[key] = {str(value): value for value in values}
        is_dict = isinstance(self.reference.fidelity, Mapping)
        pattern = "_".join(
            f"{re.escape(key) * is_dict}({'|'.join(map(re.escape, texts))})"
            for key, texts in by_text.items()
        )
        if not (found := re.fullmatch(pattern, name)):
            return None
        pairs = zip(by_text, found.groups(), strict=True)
        return self._rung({key: by_text[key][text] for key, text in pairs})


def _interval(table: Mapping[str, Any]) -> Sequence[Any]:
    """Expand a table of `from`, `to` and perhaps `step` into values.

    They are evenly spaced for whole numbers or with a `step`, and otherwise
    logarithmically.
    """
    for key in table.keys() - {"from", "to", "step"}:
        raise InputError(unknown("key", key, ("from", "to", "step")))
    values: list[Any] = [table.get("from"), table.get("to"), table.get("step", 1)]
    if not all(_is_number(value) and math.isfinite(value) for value in values):
        raise InputError("`from`, `to` and any `step` should be numbers")
    low, high = sorted(table[end] for end in ("from", "to"))
    if (step := table.get("step", 1)) <= 0:
        raise InputError(f"step: should be positive, not {step}")
    if all(isinstance(value, numbers.Integral) for value in values):
        return range(low, high + 1, step)
    if "step" in table:
        count = math.floor((high - low) / step + 1e-9) + 1
        limits.at_most(limits.RANGE_VALUES, count, "values", "step")
        return [float(f"{low + i * step:.12g}") for i in range(count)]
    if low <= 0:
        raise InputError("a range of real numbers that reaches zero needs a `step`")
    count = math.ceil(_VALUES_PER_DECADE * math.log10(high / low)) + 1
    inside = [float(f"{value:.2g}") for value in np.geomspace(low, high, count)]
    return [float(low), *(v for v in inside if low < v < high), float(high)]


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
