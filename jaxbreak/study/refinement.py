"""Where a ladder matters: which rungs to measure next, and which to time in turns."""

import math
from collections.abc import Collection, Iterator

import numpy as np

from jaxbreak.analysis import performance
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.solvers.ladder import FINE_STEP, Ladder, Rung
from jaxbreak.timing import turns

_TYPICAL_ERRORS = (0.1, 0.01, 0.001)  # where a ladder without models is refined
_USUAL_DRIFT, _DRIFT = 1.2, 2  # factors by which a timing on its own may be off
_OTHER_TESTS = 1.25  # the same for an error, on other test trajectories
_ERROR_SLACK = 1.02  # a few trajectories may misjudge an error by this much
_WORTHWHILE = 1.1  # the least ratio of work that is worth measuring another rung for


def next_rungs(
    analysis: Analysis,
    ladder: Ladder,
    near_front: Collection[str],
    target: float | None = None,
) -> list[Rung]:
    """Unmeasured rungs that may be cheaper than a match, or fill the gap below it.

    Args:
        near_front: The screened candidates that the search thought worth measuring.
        target: An error that the study aims at.
    """
    tuned = analysis.ladders["tuned"]
    costs = {r.name: r.solve_s for r in tuned.performances("avg") if not r.is_baseline}
    costs |= dict.fromkeys(analysis.comparison.failed_rungs, math.nan)
    for dropped in analysis.comparison.screened:  # no better than a free baseline
        if not dropped.work:
            costs.setdefault(dropped.rung, math.nan)
    chosen: dict[str, Rung] = {}
    for case, surrogate in _targets(analysis, target):
        rungs = tuned.performances(case)
        found = performance.compare(surrogate, rungs).rung
        if found is None or found.is_baseline:
            continue
        below = [r for r in rungs if r.solve_s < found.solve_s and not r.is_baseline]
        next_down = min(below, key=lambda r: (r.nrmse, -r.solve_s), default=None)
        match = ladder.rung(found.name)
        cheaper = ladder.rung(next_down.name) if next_down else None

        screened = _Screened(analysis, case, near_front, tried=costs)
        name = screened.may_undercut(match, surrogate.nrmse)
        if not name and cheaper and found.solve_s > FINE_STEP * costs[cheaper.name]:
            name = screened.just_below(match, cheaper)
        proposed = (
            [ladder.rung(name)] if name else ladder.between(cheaper, match, costs)
        )
        chosen |= {rung.name: rung for rung in proposed if rung.name not in costs}
    return _without_near_twins(chosen.values())


def contenders(analysis: Analysis, target: float | None = None) -> dict[str, int]:
    """The rungs near a ladder's front, and how many rounds of timing each needs.

    Without surrogates any rung may be a match, so each gets all the rounds.
    """
    least = turns.FEWEST_ROUNDS if analysis.models else turns.ROUNDS
    rounds: dict[str, int] = {}
    for ladder in analysis.ladders.values():
        near = set(ladder.rungs) - ladder.far_behind(_DRIFT)
        rounds = dict.fromkeys(near, least) | rounds
        for case, surrogate in _targets(analysis, target):
            rungs = ladder.performances(case)
            match = performance.compare(surrogate, rungs).rung
            for rung in rungs:
                if match and rung.name in near:
                    needed = _rounds(rung, match, surrogate)
                    rounds[rung.name] = max(rounds[rung.name], needed)
    return rounds


def _rounds(rung: Performance, match: Performance, surrogate: Performance) -> int:
    """A rung's rounds of timing: the more easily noise makes it the match, the more."""
    error, cost_s = rung.nrmse, rung.solve_s
    if error <= surrogate.nrmse and cost_s <= _USUAL_DRIFT * match.solve_s:
        return turns.ROUNDS
    if error <= _OTHER_TESTS * surrogate.nrmse and cost_s <= _DRIFT * match.solve_s:
        return turns.RIVAL_ROUNDS
    return turns.FEWEST_ROUNDS


def _without_near_twins(rungs: Collection[Rung]) -> list[Rung]:
    """Drop rungs whose work is almost that of a cheaper one, which may well serve."""
    kept = [rung for rung in rungs if not rung.work]
    least = 0.0
    for rung in sorted((r for r in rungs if r.work), key=lambda r: r.work or 0):
        if (rung.work or 0) > _WORTHWHILE * least:
            kept.append(rung)
            least = rung.work or 0
    return kept


def _targets(
    analysis: Analysis, target: float | None
) -> Iterator[tuple[Case, Performance]]:
    if target:
        yield "avg", Performance("", target, 1)
    for case in CASES:
        yield from ((case, surrogate) for surrogate in analysis.reported(case))
    if not analysis.comparison.runs:
        yield from (("avg", Performance("", error, 1)) for error in _TYPICAL_ERRORS)


class _Screened:
    """The candidates that were screened, have a `work`, and are not measured yet."""

    def __init__(
        self,
        analysis: Analysis,
        case: Case,
        near_front: Collection[str],
        tried: Collection[str],
    ) -> None:
        screened = analysis.comparison.screened
        errors = {one.rung: getattr(one, f"nrmse_{case}") for one in screened}
        ratios = [
            rung.nrmse / errors[rung.name]
            for rung in analysis.ladders["tuned"].performances(case)
            if 0 < errors.get(rung.name, 0) < 1 and math.isfinite(rung.nrmse)
        ]
        # The few trajectories of the screening are easier or harder than the test set.
        bias = float(np.median(ratios or [1]))
        self._errors = {name: bias * error for name, error in errors.items()}
        self._work = {
            s.rung: s.work for s in screened if s.work and s.rung not in tried
        }
        self._near_front = set(near_front)

    def may_undercut(self, match: Rung, error: float) -> str | None:
        """The cheapest candidate that may meet `error` and clearly beat `match`."""
        hopeful = [
            name
            for name, work in self._work.items()
            if self._errors[name] <= _ERROR_SLACK * error
            and _WORTHWHILE * work < (match.work or 0)
        ]
        return min(hopeful, key=self._work.__getitem__, default=None)

    def just_below(self, match: Rung, cheaper: Rung) -> str | None:
        """The candidate near the front with the most work between these two rungs'."""
        between = [
            name
            for name, work in self._work.items()
            if name in self._near_front
            and (cheaper.work or 0) < work < (match.work or 0)
        ]
        return max(between, key=self._work.__getitem__, default=None)
