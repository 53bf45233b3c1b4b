"""Time several methods in turns, so that a machine's drift falls on all alike."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxbreak.core.method import Call
from jaxbreak.timing import clock

ROUNDS = 50
#: A method whose call takes longer gains nothing from turns.
LONGEST_CALL_S = 2.0
#: The same for one that is in no close race.
LONGEST_BRIEF_CALL_S = 0.1
_TRIAL_ROUNDS, _TRIAL_S = 6, 1.0  # in which the forms of one method compete
_SHARE_S = 2.5  # a slow method sits rounds out, to take about this long in all
_FEWEST_ROUNDS = 5
_UNSTEADY = 1.4


class Turns(NamedTuple):
    """The outcome of timing in turns.

    Attributes:
        samples: Each method's seconds per sample, divided by the pace of the round.
        form: The index of each method's fastest form, which `samples` are of.
        pace: How long each round took, relative to the median one.
    """

    samples: dict[str, np.ndarray]
    form: dict[str, int]
    pace: np.ndarray

    @property
    def unsteady(self) -> bool:
        """Whether the machine's speed swung so far that something else was using it."""
        slow, fast = np.percentile(self.pace, [85, 15])
        return bool(slow > _UNSTEADY * fast)


def in_turns(
    methods: Mapping[str, Sequence[Call]],
    now: clock.Now = time.perf_counter,
    brief: Collection[str] = (),
) -> Turns:
    """Give every method a short sample in each of `ROUNDS` rounds, in shuffled order.

    Args:
        methods: By name, one or more forms of each, such as two batch sizes.
        brief: Those that are in no close race, and get only the fewest rounds.
    """
    form, calls, rough_s = {}, {}, {}
    for name, forms in methods.items():
        form[name], rough_s[name] = _fastest(forms, now)
        calls[name] = forms[form[name]]

    names, random = list(methods), np.random.default_rng(0)
    seconds = np.full((len(names), ROUNDS), np.nan)
    takes_part = np.array(
        [_rounds(rough_s[name], name in brief, random) for name in names]
    )
    for turn in range(ROUNDS):
        for i in random.permutation(np.flatnonzero(takes_part[:, turn])):
            call = calls[names[i]]
            seconds[i, turn] = clock.once(call.run, rough_s[names[i]], now)
            seconds[i, turn] /= call.samples

    pace = _pace(seconds)
    samples = {name: (seconds[i] / pace)[takes_part[i]] for i, name in enumerate(names)}
    return Turns(samples, form, pace)


def _fastest(forms: Sequence[Call], now: clock.Now) -> tuple[int, float]:
    """The index of the fastest form, and the rough seconds of one call of it."""
    rough_s = np.array([clock.warm_up(call.run, now) for call in forms])
    costs = rough_s / [call.samples for call in forms]
    rounds = min(_TRIAL_ROUNDS, int(_TRIAL_S / rough_s.sum()))
    for i in range(1, len(forms) if rounds else 0):
        other, first = (forms[i], rough_s[i]), (forms[0], rough_s[0])
        costs[i] = costs[0] * clock.ratio(other, first, rounds, now)
    best = int(np.argmin(costs))
    return best, float(rough_s[best])


def _rounds(call_s: float, is_brief: bool, random: np.random.Generator) -> np.ndarray:
    """Which rounds a method takes part in: all, or a few that are evenly spread."""
    affordable = 0 if is_brief else math.ceil(_SHARE_S / call_s)
    count = min(max(affordable, _FEWEST_ROUNDS), ROUNDS)
    chosen = (np.arange(count) * ROUNDS // count + random.integers(ROUNDS)) % ROUNDS
    return np.isin(np.arange(ROUNDS), chosen)


def _pace(seconds: np.ndarray) -> np.ndarray:
    """The factor that each round's samples share, by a median polish of their logs.

    Args:
        seconds: `(method, round)`, NaN where a method sat a round out.
    """
    logs = np.ma.masked_invalid(np.log(seconds))
    pace = np.zeros(ROUNDS)
    for _ in range(3):
        costs = np.ma.median(logs - pace, axis=1, keepdims=True)
        shared = np.ma.median(logs - costs, axis=0)
        pace = (shared - np.ma.median(shared)).filled(0)
    return np.exp(pace)
