"""Whether two files that state their values' units mean the same ones."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.storage.outside.samples import Samples

#: Units that differ from each other, by their other spellings.
_SYMBOLS = {
    "m": "met(er|re)s?",
    "yd": "yards?",
    "s": "sec(ond)?s?",
    "kg": "kilograms?",
    "K": "kelvins?|deg(rees?)?_?k(elvin)?",
    "degC": "(deg(rees?)?_?)?celsius|(deg(rees?)?_?|°)c",
    "Pa": "pascals?",
    "bar": "bars",
    "atm": "atmospheres?",
}
_FACTOR = re.compile(
    r"(/|\bper\b)?\s*([^\W\d]+|[°%]\w*|\d[\d.e+-]*)(?:\^|\*\*)?(-?\d+)?"
)
_AGREEING = 1.07  # the ratio of sizes up to which two names are taken for one unit
_COMPARED = 16  # samples of a file


def other_units(
    own: Sequence[str], wanted: Sequence[str], ours: np.ndarray, true: np.ndarray
) -> str | None:
    """Both units of the first channel in which they differ by more than spelling.

    Args:
        own: The unit of each channel of `ours`, or "" if none is stated.
        ours: `[sample, frame, channel, *grid]`; `true` likewise.
    """
    for channel, pair in enumerate(zip(own, wanted, strict=False)):
        one, other = map(_normal, pair)
        if not all(pair) or one == other:
            continue
        small, large = sorted(_size(x[:, :, channel]) for x in (ours, true))
        if {one, other} <= _SYMBOLS.keys() or large > _AGREEING * small:
            return f"in {pair[0]!r}, not {pair[1]!r}"
    return None


def require_alike(samples: Samples) -> None:
    """Refuse files that state different units for one array."""
    starts = np.cumsum([0, *map(len, samples.shards)])
    for name in (*samples.outputs, *samples.inputs):
        stated = [shard.variables[name].units for shard in samples.shards]
        firsts = {unit: stated.index(unit) for unit in dict.fromkeys(stated) if unit}
        if len(firsts) < 2:
            continue
        ends = np.array([0, samples.shape([name])[0] - 1])
        (wanted, true, first), *others = (
            (unit, samples.read([name], _some(*starts[i : i + 2]), ends), i)
            for unit, i in firsts.items()
        )
        for unit, ours, i in others:
            count = ours.shape[2]
            if fault := other_units([unit] * count, [wanted] * count, ours, true):
                raise InputError(
                    f"{samples.shards[i].file.name} has {name} {fault} as "
                    f"{samples.shards[first].file.name} has; convert it or, if they "
                    "are one unit, spell them alike"
                )


def _some(start: int, stop: int) -> np.ndarray:
    return np.unique(np.linspace(start, stop - 1, _COMPARED).astype(int))


def _normal(unit: str) -> str:
    """One spelling for `m/s`, `m s-1` and `metres per second`."""
    powers = Counter[str]()
    for is_below, word, power in _FACTOR.findall(unit):
        known = (
            x for x, names in _SYMBOLS.items() if re.fullmatch(names, word.lower())
        )
        powers[next(known, word)] += int(power or 1) * (-1 if is_below else 1)
    return " ".join(word + f"{n}" * (n != 1) for word, n in sorted(powers.items()))


def _size(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)].astype(float)
    return float(np.sqrt(np.square(finite).sum() / max(1, finite.size)))
