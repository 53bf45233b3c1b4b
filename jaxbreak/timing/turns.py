"""Time several methods in turns, so that a machine's drift affects all alike."""

import math
import time
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxbreak.core.method import Call
from jaxbreak.timing import clock
from jaxbreak.timing.load import Load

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
_FAST, _SLOW = 15, 85  # the percentiles of the pace whose ratio is its swing
# Swings of the pace that call for another sitting, and for the flag `noisy`.
_DISTURBED, _UNSTEADY = 1.15, 1.4
_MOST_SITTINGS, _LONGEST_S = 4, 60


class Turns(NamedTuple):
    """The outcome of timing in turns.

    Attributes:
        samples: Each method's seconds per sample, divided by the pace of the round.
        form: The index of each method's fastest form, which `samples` are of.
        pace: How long each round took, relative to the median one.
        is_crowded: Whether other programs took the cores in every sitting.
    """

    samples: dict[str, np.ndarray]
    form: dict[str, int]
    pace: np.ndarray
    is_crowded: bool = False

    @property
    def swing(self) -> float:
        """How many times longer the slow rounds took than the fast ones."""
        fast, slow = np.percentile(self.pace, [_FAST, _SLOW])
        return float(slow / fast)

    @property
    def unsteady(self) -> bool:
        """Whether something else was using the machine, steadily or in spells."""
        return self.is_crowded or self.swing > _UNSTEADY


def in_turns(
    methods: Mapping[str, Sequence[Call]],
    now: clock.Now = time.perf_counter,
    most_rounds: Mapping[str, int] | None = None,
) -> Turns:
    """Give every method a short sample in each of its rounds, in shuffled order.

    A sitting has up to `ROUNDS` rounds. A busy spell can last as long, and slows some
    methods by a tenth more than others. So while the pace swings, further sittings are
    pooled with the first, unless no method needs more than `FEWEST_ROUNDS`. Likewise,
    a first sitting that did not get its cores is followed by a second.

    Args:
        methods: By name, one or more forms of each, such as two batch sizes.
        most_rounds: A limit, by name, for the methods that need fewer than `ROUNDS`.
    """
    most = dict.fromkeys(methods, ROUNDS) | dict(most_rounds or {})
    sittings = _MOST_SITTINGS if max(most.values()) > FEWEST_ROUNDS else 1
    race, start = _Race(methods, most, now), now()
    for held in range(1, sittings + 1):
        timed = race.sit()
        next_end_s = (now() - start) * (held + 1) / held
        is_disturbed = timed.swing > _DISTURBED or (timed.is_crowded and held == 1)
        if not is_disturbed or next_end_s > _LONGEST_S:
            break
    return timed


def duration_s(call_s: float, most_rounds: int) -> float:
    """About how long one method's turns take in one sitting, with its warm-up."""
    return (2 + _rounds(call_s, most_rounds)) * max(call_s, clock.SAMPLE_S)


def _rounds(call_s: float, most: int) -> int:
    if call_s > LONGEST_CALL_S and most <= FEWEST_ROUNDS:
        return 2  # each call evens out seconds of noise by itself
    return min(max(math.ceil(most * _SHARE_S / call_s), FEWEST_ROUNDS), most)


class _Form:
    """One form of a method, warmed up, and its seconds per sample so far."""

    def __init__(self, index: int, call: Call, now: clock.Now) -> None:
        self.index, self._call, self._now = index, call, now
        self.rough_s = clock.warm_up(call.run, now)
        self.rough_cost = self.rough_s / call.samples
        self.seconds: list[float] = []

    def take_turn(self) -> None:
        call_s = clock.once(self._call.run, self.rough_s, self._now)
        self.seconds.append(call_s / self._call.samples)


class _Race:
    """Methods that take turns, and their samples from all sittings so far.

    The forms of a method compete until it is clear which is fastest. They do so among
    all the other methods, since the form that is fastest alone may lose a fifth of its
    speed there.
    """

    def __init__(
        self,
        methods: Mapping[str, Sequence[Call]],
        most_rounds: Mapping[str, int],
        now: clock.Now,
    ) -> None:
        self._forms = {name: _entrants(calls, now) for name, calls in methods.items()}
        counts = [
            _rounds(forms[0].rough_s, most_rounds[name])
            for name, forms in self._forms.items()
        ]
        self._random = np.random.default_rng(0)
        self._schedule = _schedule(counts, self._random)
        self._crowded: list[bool] = []  # for each sitting

    def sit(self) -> Turns:
        """Play one more sitting, and return the outcome of all."""
        with (load := Load()).watching():
            for takes_part in self._schedule.T:
                self._play(list(compress(self._forms, takes_part)))
        self._crowded.append(load.is_crowded)
        crowded = np.array(self._crowded)

        fastest = {name: forms[0] for name, forms in self._forms.items()}
        played = np.tile(self._schedule, len(crowded))
        seconds = np.full(played.shape, np.nan)
        seconds[played] = np.concatenate([form.seconds for form in fastest.values()])
        counted = _in_quiet_sittings(_pace(seconds).reshape(len(crowded), -1), crowded)
        seconds, played = seconds[:, counted], played[:, counted]
        pace = _pace(seconds)
        return Turns(
            {name: (seconds[i] / pace)[played[i]] for i, name in enumerate(fastest)},
            {name: form.index for name, form in fastest.items()},
            pace,
            bool(crowded.all()),
        )

    def _play(self, names: Sequence[str]) -> None:
        """One round of these methods."""
        forms = [form for name in names for form in self._forms[name]]
        for i in self._random.permutation(len(forms)):
            forms[i].take_turn()
        for name in names:
            own = self._forms[name]
            seconds = np.array([form.seconds for form in own])
            self._forms[name] = [own[i] for i in _hopeful(seconds)]


def _entrants(calls: Sequence[Call], now: clock.Now) -> list[_Form]:
    """The form that seems fastest, followed by the others whose calls are not long."""
    forms = (_Form(i, call, now) for i, call in enumerate(calls))
    favourite, *others = sorted(forms, key=lambda form: form.rough_cost)
    return [favourite, *(form for form in others if form.rough_s <= LONGEST_CALL_S)]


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


def _in_quiet_sittings(pace: np.ndarray, crowded: np.ndarray) -> np.ndarray:
    """Whether each round belongs to a sitting that was not busy from start to end.

    If the machine becomes busy and stays so, such sittings would outvote the quiet
    rounds, and make its pace seem steady.

    Args:
        pace: `(sitting, round)`.
        crowded: Whether each sitting had to share its cores.
    """
    fast = np.percentile(pace, _FAST, axis=1)
    fast[crowded & ~crowded.all()] = np.inf
    return np.repeat(fast <= _DISTURBED * fast.min(), pace.shape[1])


def _schedule(counts: Sequence[int], random: np.random.Generator) -> np.ndarray:
    """Whether each method takes part in each round: in all, or a few evenly spread.

    A round with one method compares nothing, so the number of rounds is the second
    largest of `counts`.
    """
    rounds = min(sorted(counts)[-2:])
    schedule = np.zeros((len(counts), rounds), bool)
    for takes_part, count in zip(schedule, counts, strict=True):
        spread = np.arange(count) * rounds // count
        takes_part[(spread + random.integers(rounds)) % rounds] = True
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
