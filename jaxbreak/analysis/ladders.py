"""The two ladders of a problem. They share each rung's one measurement."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxbreak.analysis.performance import Performance
from jaxbreak.core import metrics, pareto
from jaxbreak.core.measurement import Measurement, Timing
from jaxbreak.core.metrics import Case
from jaxbreak.core.task import PERSISTENCE
from jaxbreak.storage.comparison import Comparison


@dataclass(frozen=True)
class MeasuredLadder:
    """Classical methods, with a row of `errors` for each and a column per trajectory.

    Attributes:
        timings: None for a baseline.
        searched_below: Whether a cheaper solver than all of these was tried.
        tolerance: The factor by which a solver's error may exceed one that it matches.
        is_latency: Whether the costs are latencies.
    """

    name: str
    rungs: list[str]
    errors: np.ndarray
    costs: np.ndarray
    timings: list[Timing | None]
    searched_below: bool
    tolerance: float = 1.0
    is_latency: bool = False

    @property
    def p99s(self) -> list[float | None]:
        """The 99th percentile of each latency."""
        pairs = zip(self.timings, self.costs.tolist(), strict=True)
        return [(t.p99_s if t else s) if self.is_latency else None for t, s in pairs]

    @property
    def tolerances(self) -> list[float]:
        """The tolerance of each rung. A baseline has `BASELINE_MARGIN` instead."""
        return [self.tolerance if timing else 1.0 for timing in self.timings]

    def performances(self, case: Case) -> list[Performance]:
        return self._performances[case]

    def is_noisy(self, rung: str) -> bool:
        timing = self.timings[self.rungs.index(rung)]
        return bool(timing and timing.noisy)

    def gap_below(self, rung: Performance, case: Case) -> float | None:
        """A rung's cost over that of the most accurate cheaper solver, if any."""
        cheaper = [
            other
            for other in self.performances(case)
            if 0 < other.solve_s < rung.solve_s and not other.is_baseline
        ]
        if not cheaper:
            return None
        return rung.solve_s / min(cheaper, key=lambda m: (m.nrmse, -m.solve_s)).solve_s

    def front(self, case: Case) -> list[int]:
        """The rungs that are more accurate than every cheaper one, cheapest first."""
        errors = metrics.summarise(self.errors, case)
        order = np.lexsort((errors, self.costs))
        return order[pareto.front(errors[order])].tolist()

    def far_behind(self, factor: float) -> set[str]:
        """The rungs that an equally accurate one beats by over `factor` in speed.

        That must hold for both the average and the worst-case error.
        """
        errors = [metrics.summarise(self.errors, case) for case in metrics.CASES]
        beaten = [pareto.beaten(self.costs, own, factor) for own in errors]
        return {self.rungs[i] for i in np.flatnonzero(np.all(beaten, axis=0))}

    @cached_property
    def _performances(self) -> dict[Case, list[Performance]]:
        errors = {c: metrics.summarise(self.errors, c).tolist() for c in metrics.CASES}
        columns = self.rungs, self.costs.tolist(), self.tolerances, self.p99s
        rungs = list(zip(*columns, strict=True))
        return {
            case: [
                Performance(name, error, cost, tolerance=tolerance, p99_s=p99_s)
                for (name, cost, tolerance, p99_s), error in zip(
                    rungs, own, strict=True
                )
            ]
            for case, own in errors.items()
        }


def ladders(comparison: Comparison) -> list[MeasuredLadder]:
    """The `paper` ladder, and the `tuned` one with every rung and free baseline."""
    reference = comparison.reference
    rungs = comparison.rungs
    in_paper = set(comparison.paper)
    paper = [rung for rung in rungs if rung.name in in_paper]
    cheapest = min([*rungs, reference], key=lambda rung: rung.solve_s)
    work = {one.rung: one.work for one in comparison.screened if one.work}
    searched_below = any(other < work.get(cheapest.name, 0) for other in work.values())
    tuned = [*comparison.baselines, *rungs, reference]
    return [
        _ladder(comparison, "paper", [*paper, reference], searched_below=False),
        _ladder(comparison, "tuned", tuned, searched_below),
    ]


def reference_error(comparison: Comparison, case: Case) -> float | None:
    """The reference's distance from a refined run of itself, if the problem has one."""
    if comparison.refined is None:
        return None
    return metrics.overall(comparison.refined, case, comparison.given_frames)


def persistence_error(comparison: Comparison, case: Case) -> float:
    """The error of repeating the last given frame, or NaN for a steady problem."""
    for baseline in comparison.baselines:
        if baseline.name == PERSISTENCE:
            return metrics.overall(baseline.test, case, comparison.given_frames)
    return math.nan


def baseline_error(comparison: Comparison, case: Case) -> float:
    """The error of the most accurate free baseline."""
    return min(
        metrics.overall(baseline.test, case, comparison.given_frames)
        for baseline in comparison.baselines
    )


def _ladder(
    comparison: Comparison, name: str, rungs: list[Measurement], searched_below: bool
) -> MeasuredLadder:
    diverged = comparison.diverged_rungs
    tests = [r.test.infinite() if r.name in diverged else r.test for r in rungs]
    errors = [metrics.per_trajectory(test, comparison.given_frames) for test in tests]
    free_s = {PERSISTENCE: comparison.given_s}
    costs = [r.solve_s if r.timing else free_s.get(r.name, 0.0) for r in rungs]
    return MeasuredLadder(
        name,
        [rung.name for rung in rungs],
        np.stack(errors),
        np.array(costs),
        [rung.timing for rung in rungs],
        searched_below,
        is_latency=comparison.is_latency,
    )
