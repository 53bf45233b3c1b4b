"""The 90% interval of N*, from a seeded bootstrap."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from jaxbreak.analysis.breakeven import match, n_star
from jaxbreak.analysis.ladders import Ladder
from jaxbreak.core import metrics
from jaxbreak.core.metrics import Case
from jaxbreak.storage.records import Race, Timing

_DRAWS = 2000


@dataclass(frozen=True)
class Contender:
    """A surrogate's side of the race, with one entry per training seed."""

    spent_s: np.ndarray
    errors: np.ndarray  # (seed, trajectory)
    timings: list[Timing]
    # The reference solver's cost for the true frames that the surrogate is handed.
    given_s: float

    def error(self, case: Case) -> float:
        return float(metrics.summarise(self.errors, case).mean())

    @property
    def inference_s(self) -> float:
        return (
            float(np.mean([timing.seconds for timing in self.timings])) + self.given_s
        )


def drift(race: Race) -> np.ndarray:
    """Factors by which the machine's speed differed from job to job.

    The samples of one timing are taken within seconds, and miss slower changes. But a
    sweep times the same network once for each run, minutes apart, and the spread of
    those timings shows them.
    """
    repeats = defaultdict(list)
    for model, runs in race.runs.items():
        for run in runs:
            repeats[model, repr(run.options), run.recipe.get("history")].append(
                np.log(run.inference.seconds)
            )
    deviations = [
        x - np.mean(logs) for logs in repeats.values() if len(logs) > 1 for x in logs
    ] or [0.0]
    return np.exp([*deviations, *np.negative(deviations)])


def interval(
    contender: Contender, ladder: Ladder, case: Case, drift: np.ndarray
) -> tuple[float, float]:
    """Resample test trajectories, the same ones for both sides, then timing samples,
    drift and seeds, and match afresh.

    The worst case is that of these very trajectories, so they are not resampled for it.
    """
    random = np.random.default_rng(0)
    seeds, trajectories = contender.errors.shape
    counts = random.multinomial(
        trajectories, np.full(trajectories, 1 / trajectories), _DRAWS
    )
    picks = random.integers(seeds, size=(_DRAWS, seeds))

    def errors(of: np.ndarray) -> np.ndarray:
        if case == "worst":
            return np.tile(of.max(axis=1), (_DRAWS, 1))
        finite = np.isfinite(of)
        # What diverged once stays diverged, also in draws that miss the trajectory
        # where it did.
        return np.where(
            finite.all(axis=1),
            counts @ np.where(finite, of, 0).T / trajectories,
            np.inf,
        )

    def costs(timings: list[Timing | None] | list[Timing]) -> np.ndarray:
        draws = [
            t.summarise(random.choice(t.samples, (_DRAWS, len(t.samples)))) if t else 0
            for t in timings
        ]
        return np.stack(np.broadcast_arrays(*draws), axis=1)

    def over_seeds(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, picks, axis=1).mean(axis=1)

    error, inference_s = (
        over_seeds(errors(contender.errors)),
        over_seeds(costs(contender.timings)) + contender.given_s,
    )
    rung_costs = costs(ladder.timings)
    matched = rung_costs[
        np.arange(_DRAWS), match(error, errors(ladder.errors), rung_costs)
    ]
    inference_s, matched = np.array([inference_s, matched]) * random.choice(
        drift, (2, _DRAWS)
    )
    draws = np.where(
        np.isfinite(error),
        n_star(contender.spent_s[picks].mean(axis=1), inference_s, matched),
        np.inf,
    )
    low, high = np.quantile(draws, [0.05, 0.95], method="inverted_cdf")
    return float(low), float(high)
