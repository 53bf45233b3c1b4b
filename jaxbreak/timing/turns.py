"""Time several methods in turns, so that a machine's drift affects all alike.

A method takes part only until its ratios to the others are known well enough.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from time import perf_counter, process_time
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxbreak.core.load import Load
from jaxbreak.core.method import Call
from jaxbreak.timing import clock, devices

#: A method's name, then its rivals'. Its ratio to the fastest rival must be known.
Heat: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Stopping:
    """When two methods have been compared for long enough.

    Attributes:
        tolerance: The width of the 90% interval of their ratio, relative to the ratio.
            That interval, widened by as much again, must also say which is faster.
        fewest_rounds: The rounds of every method.
        most_rounds: The rounds after which a close race ends all the same.
        patience_s: After the fewest rounds, a race goes on for this long. From then
            on either of the two conditions ends it.
        longest_s: The most that it goes on for, or that methods far apart get in all.
        longest_call_s: A call that takes longer evens out noise by itself, so two
            rounds may do.
        bystander_s: The longest call of a method whose ratio to no other matters.
        unsteady: The ratio of slow rounds to fast ones that makes a timing noisy.
        most_takes: How often a call is timed in a round, until it gets its cores.
    """

    tolerance: float = 0.1
    fewest_rounds: int = 5
    most_rounds: int = 40
    patience_s: float = 2
    longest_s: float = 20
    longest_call_s: float = 2
    bystander_s: float = 0.1
    unsteady: float = 1.4
    most_takes: int = 3

    def is_settled(
        self, one: np.ndarray, other: np.ndarray, elapsed_s: Sequence[float]
    ) -> bool:
        """Whether these seconds of two methods suffice, after rounds that ended so."""
        centre, doubt = _log_ratio(one, other)
        further_s = elapsed_s[-1] - elapsed_s[: self.fewest_rounds][-1]
        is_far = abs(centre) > np.log(self.unsteady)
        if (elapsed_s[-1] if is_far else further_s) > self.longest_s:
            return True
        met = doubt <= self.tolerance / 2, abs(centre) - doubt > self.tolerance / 2
        return any(met) if further_s > self.patience_s else all(met)

    def is_quick(self, call_s: float | None) -> bool:
        return 0 < (call_s or 0) <= self.bystander_s

    def takes(self, calls_s: Iterable[float]) -> int:
        """The most takes in a round of these calls: for all alike, and on a CPU."""
        may_retake = all(map(self.is_quick, calls_s)) and not devices.has_accelerator()
        return self.most_takes if may_retake else 1

    def least_rounds(self, call_s: float) -> int:
        return 2 if call_s > self.longest_call_s else self.fewest_rounds


STOPPING = Stopping()


class RaceTimes(NamedTuple):
    """The outcome of timing in turns.

    Attributes:
        samples: Each method's seconds per sample in the rounds that it took part in,
            which are the first, divided by the pace of each.
        form: The index of each method's fastest form, which `samples` are of.
        pace: How long each round took, relative to the median one.
        unsteady: Whether something else was using the machine, steadily or in spells.
    """

    samples: dict[str, np.ndarray]
    form: dict[str, int]
    pace: np.ndarray
    unsteady: bool


@dataclass
class _Form:
    """A warm call, and the largest share of the cores that it has kept busy."""

    call: Call
    rough_s: float
    usual_share: float = 0.0

    def turn(self, takes: int, tolerance: float, now: clock.Now) -> Iterator[float]:
        """Its seconds per sample in each take, until it gets its usual cores.

        Two of its threads may wake on one core, and share it for some milliseconds.
        That slows a short sample by a third, and a long run hardly at all.
        """
        cores = devices.cores()
        for _ in range(takes):
            start, used = now(), process_time()
            call_s = clock.once(self.call.run, self.rough_s, now)
            share = (process_time() - used) / (now() - start) / cores
            yield call_s / self.call.samples
            self.usual_share = max(self.usual_share, min(share, 1))
            if share > self.usual_share - tolerance / 2:
                return


def in_turns(
    methods: Mapping[str, Sequence[Call]],
    heats: Collection[Heat],
    stopping: Stopping = STOPPING,
    now: clock.Now = perf_counter,
    known: Set[str] = frozenset(),
) -> RaceTimes:
    """Give every method a short sample in each of its rounds, in shuffled order.

    A race on an unsteady machine is run once more, and is noisy if that is no better.

    Args:
        methods: By name, one or more forms of each, such as two batch sizes. They
            compete here, since the form that is fastest alone may lose a fifth of its
            speed among other methods.
        known: Methods whose ratios to one another come from an earlier race.
    """
    warm = {
        name: [_Form(call, clock.warm_up(call.run, now)) for call in calls]
        for name, calls in methods.items()
    }
    first = _race(warm, heats, known, stopping, now)
    return _race(warm, heats, known, stopping, now) if first.unsteady else first


def _race(
    methods: Mapping[str, Sequence[_Form]],
    heats: Collection[Heat],
    known: Set[str],
    stopping: Stopping,
    now: clock.Now,
) -> RaceTimes:
    seconds: dict[str, dict[int, list[float]]] = {
        name: {i: [] for i in range(len(forms))} for name, forms in methods.items()
    }
    first_takes: dict[tuple[str, int], list[float]] = defaultdict(list)
    least = {n: stopping.least_rounds(own[0].rough_s) for n, own in methods.items()}

    def best(name: str) -> np.ndarray:
        return np.array(seconds[name][_by_speed(seconds[name])[0]])

    def what_is_left(heat: Heat) -> Heat:
        """The heat without its clearly slower rivals; empty once it is settled."""
        first, *others = heat
        if len(best(first)) < min(least[name] for name in heat):
            return heat
        fastest = best(min(others, key=lambda n: np.median(best(n) / best(first))))
        others = [n for n in others if np.less_equal(*_log_ratio(best(n), fastest))]
        new = (n for n in others if not {first, n} <= known)
        settled = (stopping.is_settled(best(first), best(n), elapsed_s) for n in new)
        return () if all(settled) else (first, *others)

    random, playing = np.random.default_rng(0), set(methods)
    start, elapsed_s = now(), list[float]()
    with (load := Load()).watching():
        for played in range(1, stopping.most_rounds + 1):
            turns = [(name, i) for name in sorted(playing) for i in seconds[name]]
            takes = stopping.takes(methods[name][i].rough_s for name, i in turns)
            for name, i in (turns[place] for place in random.permutation(len(turns))):
                turn = list(methods[name][i].turn(takes, stopping.tolerance, now))
                seconds[name][i].append(min(turn))
                first_takes[name, i].append(turn[0])
            elapsed_s.append(now() - start)
            if played == stopping.fewest_rounds:
                for forms in seconds.values():
                    for slower in _by_speed(forms)[1:]:
                        del forms[slower]
            heats = list(filter(None, map(what_is_left, heats)))
            playing = {name for name in methods if played < least[name]}
            if not (playing := playing.union(*heats)):
                break
    own = {name: best(name) for name in methods}
    pace = _pace(list(own.values()))
    form = {name: _by_speed(forms)[0] for name, forms in seconds.items()}
    # Retakes would hide the spells in which another program had the cores.
    felt = _pace([np.array(first_takes[chosen]) for chosen in form.items()])
    fast, slow = np.percentile(felt, [15, 85])
    return RaceTimes(
        {name: samples / pace[: len(samples)] for name, samples in own.items()},
        form,
        pace,
        load.is_crowded or bool(slow > stopping.unsteady * fast),
    )


def _log_ratio(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """The log of two methods' ratio, and half the width of its 90% interval.

    A busy spell outlasts a round, so two rounds count as one sample.
    """
    logs = np.log(one / other)
    centre, rounds = np.median(logs), len(logs)
    scatter = np.sqrt(np.square(_trimmed(logs - centre, 0.1)).mean())
    return centre, special.stdtrit(rounds - 1, 0.95) * scatter / np.sqrt(rounds / 2)


def _by_speed(forms: Mapping[int, Sequence[float]]) -> list[int]:
    """The forms of a method, by their seconds over the first's in the median round."""
    first = forms[min(forms)]
    return sorted(forms, key=lambda i: np.median(np.divide(forms[i], first)))


def _pace(seconds: Sequence[np.ndarray]) -> np.ndarray:
    """How slow the machine was in each round, relative to the median round.

    It is the mean of the middle half of those that took part: a median would be one
    method's own sample, which would then seem to have no scatter.
    """
    logs = [np.log(samples) for samples in seconds]
    pace = np.zeros(max(map(len, logs)))
    for _ in range(5):
        deviations = [own - np.median(own - pace[: len(own)]) for own in logs]
        by_round = ([d[i] for d in deviations if i < len(d)] for i in range(len(pace)))
        pace = np.array([_trimmed(own, 0.25).mean() for own in by_round])
        pace -= np.median(pace)
    return np.exp(pace)


def _trimmed(values: ArrayLike, share: float) -> np.ndarray:
    """Without this share at either end. `scipy.stats` would slow every command."""
    ordered = np.sort(values)
    cut = int(share * len(ordered))
    return ordered[cut : len(ordered) - cut]
