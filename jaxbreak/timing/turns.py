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
_TRIAL_ROUNDS = 20  # after which only the fastest form of each method goes on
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

    The forms of a method compete in the first rounds, among all the other methods. A
    form may be the fastest when it runs by itself, and lose a fifth of that in company.

    Args:
        methods: By name, one or more forms of each, such as two batch sizes.
        brief: Those that are in no close race, and get only the fewest rounds.
    """
    owners = np.array([name for name, forms in methods.items() for _ in forms])
    calls = [call for forms in methods.values() for call in forms]
    rough_s = [clock.warm_up(call.run, now) for call in calls]
    random = np.random.default_rng(0)
    takes_part = np.array(
        [_rounds(rough_s[i], name in brief, random) for i, name in enumerate(owners)]
    )
    seconds = np.full((len(calls), ROUNDS), np.nan)

    def play(rounds: range, players: np.ndarray) -> None:
        for turn in rounds:
            for i in random.permutation(players[takes_part[players, turn]]):
                sample_s = clock.once(calls[i].run, rough_s[i], now)
                seconds[i, turn] = sample_s / calls[i].samples

    play(range(_TRIAL_ROUNDS), np.arange(len(calls)))
    costs = np.nanmedian(seconds / _pace(seconds), axis=1)
    form = {name: int(np.argmin(costs[owners == name])) for name in methods}
    kept = np.array([np.flatnonzero(owners == name)[form[name]] for name in methods])
    play(range(_TRIAL_ROUNDS, ROUNDS), kept)

    pace = _pace(seconds[kept])
    samples = {
        name: (seconds[i] / pace)[takes_part[i]]
        for name, i in zip(methods, kept, strict=True)
    }
    return Turns(samples, form, pace)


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
