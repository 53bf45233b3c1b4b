"""The 90% intervals of N* and of the speed-up, from a seeded bootstrap."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxbreak.analysis.allocation import best_seed
from jaxbreak.analysis.breakeven import match, n_star
from jaxbreak.analysis.ladders import MeasuredLadder
from jaxbreak.analysis.performance import BASELINE_MARGIN
from jaxbreak.core import metrics
from jaxbreak.core.measurement import Run, Timing
from jaxbreak.core.metrics import Case
from jaxbreak.storage.comparison import Comparison

_DRAWS = 2000


class Intervals(NamedTuple):
    """The 90% intervals of one result.

    Either end of the interval of N* may be infinite. The speed-up has no interval if
    the surrogate or every rung diverged. Nor has the error then, or in the worst case.
    """

    n_star: tuple[float, float]
    speed_up: tuple[float, float] | tuple[None, None]
    error: tuple[float, float] | tuple[None, None] = None, None


class _Rungs(NamedTuple):
    """A ladder in each draw, which is the same for every surrogate.

    Attributes:
        matches_from: The least error that each rung is a match for.
        lowest: The least of those over the rungs.
        least_error: The error of the most accurate rung.
    """

    costs: np.ndarray
    matches_from: np.ndarray
    lowest: np.ndarray
    least_error: np.ndarray


class Bootstrap:
    """Resamples of one problem's test trajectories and rounds of timing.

    All methods use the same resamples, so noise that solver and surrogate share
    cancels.
    """

    def __init__(self, comparison: Comparison) -> None:
        random = np.random.default_rng(0)
        tests = len(comparison.reference.test.squared_error)
        pace = np.array(comparison.pace or [1.0])
        self._comparison = comparison
        self._weights = random.multinomial(tests, np.full(tests, 1 / tests), _DRAWS)
        self._starts = random.random(_DRAWS)
        self._rounds = {len(pace): _block_resample(len(pace), self._starts, random)}
        self._drift = _drift(comparison.repeats)
        self._shared_factor = np.median(pace[self._rounds[len(pace)]], axis=1)
        self._shared_factor *= random.choice(self._drift, _DRAWS)
        self._costs: dict[tuple[object, ...], np.ndarray] = {}
        self._ladders: dict[tuple[object, ...], _Rungs] = {}

    def intervals(
        self, seeds: Sequence[Run], ladder: MeasuredLadder, case: Case
    ) -> Intervals:
        """Compute the intervals, resampling seeds and matching a rung in each draw."""
        given = self._comparison.given_frames
        errors = np.stack([metrics.per_trajectory(run.test, given) for run in seeds])
        has_rival = np.isfinite(ladder.errors).all(axis=1).any()
        if not (np.isfinite(errors).all() and has_rival):
            return Intervals((math.inf, math.inf), (None, None))
        random = np.random.default_rng(1)
        picks = random.integers(len(seeds), size=(_DRAWS, len(seeds)))

        def over_seeds(values: np.ndarray) -> np.ndarray:
            return np.take_along_axis(values, picks, axis=1).mean(axis=1)

        by_seed = self._errors(errors, case)
        loaded = by_seed[:, best_seed(seeds, case, given)]
        error = np.maximum(over_seeds(by_seed), loaded)
        spent_s = np.array([run.upfront_s for run in seeds])[picks].mean(axis=1)
        solve_s = [sum(map(self._cost, run.parts or [run.timing])) for run in seeds]
        inference_s = over_seeds(np.stack(solve_s, axis=1)) + self._given()
        rung_s = self._match(error, ladder, case)
        return Intervals(
            _interval(n_star(spent_s, inference_s, rung_s)),
            _interval(rung_s / inference_s),
            _interval(error) if case == "avg" else (None, None),
        )

    def _match(
        self, error: np.ndarray, ladder: MeasuredLadder, case: Case
    ) -> np.ndarray:
        """The matched rung's cost in each draw."""
        if (key := (*ladder.rungs, ladder.tolerance, case)) not in self._ladders:
            self._ladders[key] = self._rungs(ladder, case)
        costs, matches_from, lowest, least_error = self._ladders[key]
        target = np.where(lowest <= error, error, least_error)
        return costs[np.arange(_DRAWS), match(target, matches_from, costs)]

    def _rungs(self, ladder: MeasuredLadder, case: Case) -> _Rungs:
        costs = np.zeros((_DRAWS, len(ladder.rungs)))
        for i, timing in enumerate(ladder.timings):
            if timing:
                costs[:, i] = self._cost(timing)
            elif ladder.costs[i]:  # the baseline that repeats a given frame
                costs[:, i] = self._given()
        margins = [1 if timing else BASELINE_MARGIN for timing in ladder.timings]
        errors = self._errors(ladder.errors, case) * margins
        matches_from = errors / ladder.tolerances
        return _Rungs(costs, matches_from, matches_from.min(axis=1), errors.min(axis=1))

    def _given(self) -> np.ndarray:
        """The cost of the given frames in each draw."""
        reference = self._comparison.reference.timing
        assert reference
        return self._comparison.given_s / reference.seconds * self._cost(reference)

    def _errors(self, errors: np.ndarray, case: Case) -> np.ndarray:
        """Reduce errors `(method, trajectory)` to one for each `(draw, method)`.

        The worst case is that of these very trajectories, so they are not resampled.
        What diverged stays diverged, also in draws that miss where it did.
        """
        if case == "worst":
            return np.tile(errors.max(axis=1), (_DRAWS, 1))
        finite = np.isfinite(errors)
        means = self._weights @ np.where(finite, errors, 0).T / errors.shape[1]
        return np.where(finite.all(axis=1), means, np.inf)

    def _cost(self, timing: Timing) -> np.ndarray:
        """The cost of a method in each draw.

        It gets a random factor, for the drift in the machine's speed between jobs. The
        methods that were timed in turns share theirs, so that it moves N* but not their
        speed-up, and those that ran in the same rounds are resampled by whole rounds. A
        declared cost is the same in all draws. Estimates from one timing move together,
        or else the luckiest of them would be the match in every draw.
        """
        key = timing.samples, timing.statistic, timing.in_turns, timing.declared
        if key not in self._costs:
            samples, source = np.array(timing.samples), timing.scaled_from
            seed = list(source.encode()) if source else samples.view(np.uint64)
            random = np.random.default_rng(seed)
            picks = random.integers(len(samples), size=(_DRAWS, len(samples)))
            if timing.in_turns:
                factor = self._shared_factor
                if len(samples) not in self._rounds:
                    own = np.random.default_rng(len(samples))
                    stretch = _block_resample(len(samples), self._starts, own)
                    self._rounds[len(samples)] = stretch
                picks = self._rounds[len(samples)]
            elif timing.declared:
                factor = np.ones(_DRAWS)
            else:
                factor = random.choice(self._drift, _DRAWS)
            self._costs[key] = factor * timing.summarise(samples[picks])
        return self._costs[key]


def _block_resample(
    count: int, starts: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """For each draw, a resample from one half of `count` consecutive samples.

    A busy machine slows some methods more than others, and stays busy for seconds or
    minutes. Rounds are therefore not independent, and a resample of all of them would
    scatter by only 0.6 of what repeats of the whole timing do.

    Args:
        starts: Where each draw's half begins, as a fraction. It wraps around.
    """
    half = math.ceil(count / 2)
    first = (starts * count).astype(int)[:, None]
    return (first + random.integers(half, size=(len(starts), half))) % count


def _drift(repeats: Sequence[Sequence[float]]) -> np.ndarray:
    """Factors by which one computation's cost differed from one job to another.

    The samples of one timing are taken within seconds, and miss slower changes. A few
    timings lie nearer their own mean than the true one, which Bessel's factor undoes.
    The factors also hold each timing's own noise, so the interval of N* errs wide.
    """
    deviations = [0.0] * (not repeats)
    for logs in map(np.log, repeats):
        bessel = math.sqrt(len(logs) / max(1, len(logs) - 1))
        deviations += list(bessel * (logs - logs.mean()))
    return np.exp([*deviations, *-np.array(deviations)])


def _interval(draws: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(draws, [0.05, 0.95], method="inverted_cdf")
    return float(low), float(high)
