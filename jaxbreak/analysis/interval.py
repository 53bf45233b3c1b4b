"""The 90% intervals of N* and of the speed-up, from a seeded bootstrap."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxbreak.analysis.breakeven import match, n_star
from jaxbreak.analysis.ladders import Ladder
from jaxbreak.analysis.performance import BASELINE_MARGIN
from jaxbreak.core import metrics
from jaxbreak.core.measurement import Run, Timing
from jaxbreak.core.metrics import Case
from jaxbreak.storage.comparison import Comparison

_DRAWS = 2000


class Intervals(NamedTuple):
    """Either end of N*'s may be infinite. A diverged surrogate has no speed-up."""

    n_star: tuple[float, float]
    speed_up: tuple[float, float] | tuple[None, None]


class Bootstrap:
    """Resamples of one problem's test trajectories and rounds of timing.

    Every method sees the same ones, so what the two sides share cancels.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, random = comparison, np.random.default_rng(0)
        tests = len(comparison.reference.test.squared_error)
        self._weights = random.multinomial(tests, np.full(tests, 1 / tests), _DRAWS)
        pace = np.array(comparison.pace or [1.0])
        self._rounds = random.integers(len(pace), size=(_DRAWS, len(pace)))
        self._pace = np.median(pace[self._rounds], axis=1)
        self._drift = _drift(comparison.repeats)
        self._costs: dict[tuple[float, ...], np.ndarray] = {}

    def intervals(self, seeds: Sequence[Run], ladder: Ladder, case: Case) -> Intervals:
        """Resample training seeds too, and match afresh in every draw."""
        comparison, random = self._comparison, np.random.default_rng(1)
        given = comparison.given_frames
        errors = np.stack([metrics.per_trajectory(run.test, given) for run in seeds])
        if not np.isfinite(errors).all():
            return Intervals((math.inf, math.inf), (None, None))
        picks = random.integers(len(seeds), size=(_DRAWS, len(seeds)))

        def over_seeds(values: np.ndarray) -> np.ndarray:
            return np.take_along_axis(values, picks, axis=1).mean(axis=1)

        error = over_seeds(self._errors(errors, case))
        spent_s = np.array([run.upfront_s for run in seeds])[picks].mean(axis=1)
        inference_s = over_seeds(np.stack([self._cost(r.timing) for r in seeds], 1))
        inference_s += comparison.given_s

        margins = np.array([1 if t else BASELINE_MARGIN for t in ladder.timings])
        rung_errors = margins * self._errors(ladder.errors, case)
        rung_costs = np.tile(ladder.costs, (_DRAWS, 1))
        for i, timing in enumerate(ladder.timings):
            if timing:
                rung_costs[:, i] = self._cost(timing)
        matched = match(error, rung_errors, rung_costs)
        rung_s = rung_costs[np.arange(_DRAWS), matched]

        # What was not timed in turns met the machine in another mood.
        drift = random.choice(self._drift, (2, _DRAWS))
        alone = np.array([bool(t and not t.in_turns) for t in ladder.timings])
        rung_s = rung_s * np.where(alone[matched], drift[0], 1)
        if not seeds[0].timing.in_turns:
            inference_s *= drift[1]
        return Intervals(
            _interval(n_star(spent_s, inference_s, rung_s)),
            _interval(rung_s / inference_s),
        )

    def _errors(self, errors: np.ndarray, case: Case) -> np.ndarray:
        """`(draw, method)` from `(method, trajectory)`.

        The worst case is that of these very trajectories, so they are not resampled.
        What diverged stays diverged, also in draws that miss where it did.
        """
        if case == "worst":
            return np.tile(errors.max(axis=1), (_DRAWS, 1))
        finite = np.isfinite(errors)
        means = self._weights @ np.where(finite, errors, 0).T / errors.shape[1]
        return np.where(finite.all(axis=1), means, np.inf)

    def _cost(self, timing: Timing) -> np.ndarray:
        """A method that took part in every round is resampled by whole rounds."""
        if timing.samples not in self._costs:
            samples = np.array(timing.samples)
            if timing.in_turns and len(samples) == self._rounds.shape[1]:
                picks = self._rounds
            else:
                random = np.random.default_rng(samples.view(np.uint64))
                picks = random.integers(len(samples), size=(_DRAWS, len(samples)))
            pace = self._pace if timing.in_turns else 1
            self._costs[timing.samples] = pace * timing.summarise(samples[picks])
        return self._costs[timing.samples]


def _drift(repeats: Sequence[Sequence[float]]) -> np.ndarray:
    """Factors by which one computation's cost differed from one job to another.

    The samples of one timing are taken within seconds, and miss slower changes.
    """
    logs = [np.log(seconds) for seconds in repeats]
    deviations = np.concatenate([one - one.mean() for one in logs] or [np.zeros(1)])
    return np.exp([*deviations, *-deviations])


def _interval(draws: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(draws, [0.05, 0.95], method="inverted_cdf")
    return float(low), float(high)
