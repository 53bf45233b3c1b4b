"""Time several methods in turns, so that a machine's drift affects all alike."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxbreak.core.method import Call
from jaxbreak.timing import clock

#: The rounds of timing for the methods that decide an N*, for rungs that noise could
#: make the match, and for all others.
ROUNDS, RIVAL_ROUNDS, FEWEST_ROUNDS = 40, 12, 5
#: A method whose call takes longer than this gains nothing from turns.
LONGEST_CALL_S = 2.0
#: The same limit for a method that gets only `FEWEST_ROUNDS`.
LONGEST_BRIEF_CALL_S = 0.1
# A form drops out once we are this sure that it cannot save this fraction of the cost.
_SURE, _WORTHWHILE = 0.99, 0.03
# A slow method skips rounds, so that it averages about this long per round.
_SHARE_S = 0.1
_UNSTEADY, _STILL_BUSY = 1.4, 1.2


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

    @property
    def quick_s(self) -> float:
        """The geometric mean of the methods' costs, at the pace of the fast rounds."""
        costs = [np.median(samples) for samples in self.samples.values()]
        return float(stats.gmean(costs) * np.percentile(self.pace, 15))


def in_turns(
    methods: Mapping[str, Sequence[Call]],
    now: clock.Now = time.perf_counter,
    most_rounds: Mapping[str, int] | None = None,
) -> Turns:
    """Give every method a short sample in up to `ROUNDS` rounds, in shuffled order.

    The forms of a method compete until it is clear which is fastest. They do so among
    all the other methods, since the form that is fastest alone may lose a fifth of its
    speed there. If the machine is unsteady, all rounds are run once more.

    Args:
        methods: By name, one or more forms of each, such as two batch sizes.
        most_rounds: A limit, by name, for the methods that need fewer than `ROUNDS`.
    """
    most = dict.fromkeys(methods, ROUNDS) | dict(most_rounds or {})
    first = _all_rounds(methods, now, most)
    if not first.unsteady:
        return first
    again = _all_rounds(methods, now, most)
    # A machine that is busy throughout seems steady, and would go unflagged.
    return first if again.quick_s > _STILL_BUSY * first.quick_s else again


def duration_s(call_s: float, most_rounds: int) -> float:
    """About how long one method's turns take in all, with its warm-up."""
    return (2 + _rounds(call_s, most_rounds)) * max(call_s, clock.SAMPLE_S)


def _rounds(call_s: float, most: int) -> int:
    if call_s > LONGEST_CALL_S and most <= FEWEST_ROUNDS:
        return 2  # each call evens out seconds of noise by itself
    return min(max(math.ceil(most * _SHARE_S / call_s), FEWEST_ROUNDS), most)


def _all_rounds(
    methods: Mapping[str, Sequence[Call]], now: clock.Now, most: Mapping[str, int]
) -> Turns:
    owners = np.array([name for name, forms in methods.items() for _ in forms])
    calls = [call for forms in methods.values() for call in forms]
    rough_s = np.array([clock.warm_up(call.run, now) for call in calls])
    random = np.random.default_rng(0)
    counts = {n: _rounds(rough_s[owners == n].mean(), most[n]) for n in methods}
    schedule = _schedule(counts, random)
    takes_part = np.array([schedule[name] for name in owners])
    seconds = np.full(takes_part.shape, np.nan)

    forms = {name: np.flatnonzero(owners == name) for name in methods}
    left = dict(forms)  # each method's forms that still compete, the fastest first
    for turn in range(len(takes_part[0])):
        players = [name for name in methods if schedule[name][turn]]
        for i in random.permutation([i for name in players for i in left[name]]):
            sample_s = clock.once(calls[i].run, rough_s[i], now)
            seconds[i, turn] = sample_s / calls[i].samples
        for name in players:
            played = np.flatnonzero(schedule[name][: turn + 1])
            left[name] = left[name][_hopeful(seconds[left[name]][:, played])]

    kept = [left[name][0] for name in methods]
    form = {name: int(left[name][0] - forms[name][0]) for name in methods}
    pace = _pace(seconds[kept])
    samples = {
        name: (seconds[i] / pace)[takes_part[i]]
        for name, i in zip(methods, kept, strict=True)
    }
    return Turns(samples, form, pace)


def _hopeful(seconds: np.ndarray) -> np.ndarray:
    """The fastest form of a method, followed by those that may yet prove faster.

    Each is compared with the fastest by a paired t-test, so the noisier the machine,
    the longer they compete.

    Args:
        seconds: `(form, round)`, for the rounds that the method has had so far.
    """
    logs, rounds = np.log(seconds), seconds.shape[1]
    order = np.median(logs - logs.mean(axis=0), axis=1).argsort()
    if len(order) == 1 or rounds < 3:
        return order
    savings = logs[order[0]] - logs[order[1:]]
    doubt = stats.t.ppf(_SURE, rounds - 1) * stats.sem(savings, axis=1)
    return order[[True, *(savings.mean(axis=1) + doubt > _WORTHWHILE)]]


def _schedule(
    counts: Mapping[str, int], random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Which rounds each method takes part in: all, or a few that are evenly spread.

    A round with one method compares nothing, so the number of rounds is the second
    largest of `counts`.
    """
    rounds = min(sorted(counts.values())[-2:])
    schedule = {}
    for name, count in counts.items():
        spread = np.arange(count) * rounds // count
        chosen = (spread + random.integers(rounds)) % rounds
        schedule[name] = np.isin(np.arange(rounds), chosen)
    return schedule


def _pace(seconds: np.ndarray) -> np.ndarray:
    """How slow the machine was in each round, relative to the median round.

    Only the methods that run in every round determine it, so that no other can hide its
    own noise in it. It is the mean of their middle half: a median would be one method's
    own sample, which would then seem to have no scatter.

    Args:
        seconds: `(method, round)`, NaN where a method sat a round out.
    """
    logs = np.log(seconds[np.isfinite(seconds).all(axis=1)])
    pace = np.zeros(seconds.shape[1])
    for _ in range(3):
        costs = np.median(logs - pace, axis=1, keepdims=True)
        shared = stats.trim_mean(logs - costs, 0.25, axis=0)
        pace = shared - np.median(shared)
    return np.exp(pace)
