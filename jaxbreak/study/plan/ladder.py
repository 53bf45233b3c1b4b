"""The classical side of a plan: a rung is measured only if it may be a match."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxbreak.analysis import performance
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.solvers import search
from jaxbreak.solvers.ladder import FINE_STEP, Rung
from jaxbreak.study import index
from jaxbreak.study.jobs.ladder import SearchLadder
from jaxbreak.study.jobs.training import ModelSubject, Train
from jaxbreak.study.plan import sizes
from jaxbreak.study.plan.ledger import Ledger, Rounds


@dataclass(frozen=True)
class Effort:
    """How finely a ladder is measured.

    Attributes:
        sparse_step: The ratio of work between the rungs that are measured before any
            surrogate is known. They draw the ladder, and refinement fills the gaps.
        usual_errors: Where a ladder without models is refined.
        saving: The least ratio of work that is worth measuring another rung for.
        slack: The factor by which a few trajectories may misjudge an error.
        doubt: The factor by which a timing on its own is usually off.
        drift: The most by which it may be off.
        most_rounds: The most rounds of refinement at a time.
    """

    sparse_step: float = 4
    usual_errors: tuple[float, ...] = (0.1, 0.01, 0.001)
    saving: float = 1.1
    slack: float = 1.02
    doubt: float = 1.2
    drift: float = 2
    most_rounds: int = 30


EFFORT = Effort()
#: The surrogates, or errors to aim at, that need a match, each in one case.
Targets: TypeAlias = Sequence[tuple[Case, Performance]]


class Contest(NamedTuple):
    """A surrogate or an error to aim at, its match, and other rungs that may be it.

    Attributes:
        rivals: Accurate rungs that may well be as cheap, once all are timed carefully.
        outsiders: Accurate rungs that are as cheap only if their timings were far off.
        is_close: Whether the verdict may hang on a few percent.
    """

    target: Performance
    match: Performance
    rivals: list[Performance]
    outsiders: list[Performance]
    is_close: bool


def searched(ledger: Ledger, error: float | None) -> Rounds[None]:
    """Search for rungs, and search deeper if that has ended above this error."""
    job = ledger.search or SearchLadder(ledger.setup, ledger.folder)
    yield [job]
    if job.done:
        ledger.search = job
        if error and (deeper := job.reaching(error)).key != job.key:
            yield [deeper]
            ledger.search = deeper if deeper.done else job


def first_rungs(ledger: Ledger) -> Rounds[None]:
    """Measure the paper's ladder, and the tuned one: with models, only sparsely."""
    assert ledger.search
    setup, found = ledger.setup, ledger.search.result()
    names: Sequence[str] = found.tuned
    if setup.study.models:
        names = search.thinned(names, found.screened, EFFORT.sparse_step)
    rungs = [*setup.ladder.paper, *map(setup.ladder.rung, names)]
    parts = [
        r for one in setup.configurations for r in (one.source, one.corrected) if r
    ]
    yield from ledger.add_rungs(parts, is_rough=False)
    yield from ledger.add_rungs(rungs, is_rough=bool(setup.study.models))


def refined(
    ledger: Ledger,
    aim: float | None = None,
    may_add: bool = True,
    until_s: float = math.inf,
    is_raced: bool = False,
) -> Rounds[None]:
    """Measure the rungs that may be a match, and time each match carefully.

    Args:
        aim: An error to refine at, in place of the surrogates' errors.
        may_add: Whether to measure further rungs.
        until_s: Once the problem has taken this long, what `auto` found or aims at gets
            further rungs only if it is close to its match.
        is_raced: Whether the costs have been timed in turns. Anything new would need
            another race, which only a contest that may be won is worth.
    """
    analysis = index.analysis(ledger)
    if errors := [one.nrmse for one in analysis.reported("avg")]:
        yield from searched(ledger, min(errors))
    for _ in range(EFFORT.most_rounds):
        analysis = index.analysis(ledger)
        targets = list(_targets(ledger, analysis, aim))
        if is_raced:
            targets = [
                one for one in targets if _speed_up(analysis, *one) > 1 / EFFORT.doubt
            ]
        urgent = _urgent(analysis, targets) if ledger.spent_s > until_s else targets
        if ledger.setup.is_brief:
            yield from ledger.add_rungs(_next_rungs(ledger, analysis, urgent)[:1])
            return
        if runs := _roughly_timed_runs(ledger, analysis, targets):
            yield from ledger.time(map(ModelSubject, runs))
        elif may_add and (new := _next_rungs(ledger, analysis, urgent)):
            yield from ledger.add_rungs(new, is_rough=bool(ledger.setup.study.models))
        elif rough := _roughly_timed(ledger, analysis, targets):
            yield from ledger.time(map(ledger.subject, rough))
        else:
            return


def contests(
    ledger: Ledger, analysis: Analysis, targets: Targets | None = None
) -> Iterator[Contest]:
    """The contest for each target on each ladder; by default, for all that is reported.

    Rough timings are credited with the median gain of searching for a batch size.
    """
    gains = [
        first.seconds / last.seconds if first.batch_size != last.batch_size else 1
        for first, last in sizes.searched(ledger)
    ]
    gain = float(np.median(gains or [1]))
    for ladder in analysis.ladders.values():
        timings = zip(ladder.rungs, ladder.timings, strict=True)
        factors = {name: gain if t.is_rough else 1 for name, t in timings if t}
        for case, target in _targets(ledger, analysis) if targets is None else targets:
            rungs = ladder.performances(case)
            match = performance.compare(target, rungs).rung
            if not match or match.is_baseline:
                continue
            match_s = match.solve_s / factors[match.name]
            others = {
                one: one.solve_s / factors[one.name] / match_s
                for one in rungs
                if one is not match
                and one.name in factors
                and one.nrmse <= target.nrmse
            }
            may_win = case == "avg" and target.solve_s < EFFORT.drift * match.solve_s
            doubt = EFFORT.doubt if may_win else 1
            rivals = [rung for rung, ratio in others.items() if 0 < ratio < doubt]
            outsiders = [
                r for r, ratio in others.items() if doubt <= ratio < EFFORT.drift
            ]
            is_close = may_win and match.solve_s < EFFORT.drift * target.solve_s
            yield Contest(target, match, rivals, outsiders, is_close)


def _urgent(analysis: Analysis, targets: Targets) -> Targets:
    """The targets worth more rungs once time is short. Of `auto`, only close wins."""
    return [
        (case, one)
        for case, one in targets
        if one.name not in ("", *analysis.comparison.evidence)
        or 1 < _speed_up(analysis, case, one) < EFFORT.sparse_step
    ]


def _speed_up(analysis: Analysis, case: Case, target: Performance) -> float:
    rungs = analysis.ladders["tuned"].performances(case)
    return performance.compare(target, rungs).speed_up or 0


def _roughly_timed_runs(
    ledger: Ledger, analysis: Analysis, targets: Targets
) -> list[Train]:
    rough = {
        seed.training.checkpoint
        for _, target in targets
        for seed in (analysis.trained.seeds(target) if target.checkpoint else ())
        if (seed.parts[0] if seed.parts else seed.timing).is_rough
    }
    return [run for checkpoint, run in ledger.trained.items() if checkpoint in rough]


def _roughly_timed(ledger: Ledger, analysis: Analysis, targets: Targets) -> list[Rung]:
    """The matches that need a careful timing or, once there are none, such rivals."""
    found = list(contests(ledger, analysis, targets))
    return sizes.to_search(
        ledger, {one.match.name for one in found}
    ) or sizes.to_search(ledger, {rival.name for one in found for rival in one.rivals})


def _next_rungs(ledger: Ledger, analysis: Analysis, targets: Targets) -> list[Rung]:
    """Unmeasured rungs that may be cheaper than a match, or fill the gap below it.

    For a surrogate that loses, a cheaper match would not change the verdict. So there
    the screening's errors are trusted, and the gap's rungs are left unmeasured.
    """
    assert ledger.search
    ladder, tuned = ledger.search.ladder(), analysis.ladders["tuned"]
    costs = {r.name: r.solve_s for r in tuned.performances("avg") if not r.is_baseline}
    costs |= dict.fromkeys(analysis.comparison.failed_rungs, math.nan)
    for dropped in analysis.comparison.screened:  # no better than a free baseline
        if not dropped.work:
            costs.setdefault(dropped.rung, math.nan)
    near_front = ledger.search.result().tuned
    screened = {case: _Screened(analysis, case, near_front, costs) for case in CASES}
    chosen: dict[str, Rung] = {}
    for case, target in targets:
        rungs = tuned.performances(case)
        found = performance.compare(target, rungs).rung
        if found is None or found.is_baseline:
            continue
        below = [r for r in rungs if r.solve_s < found.solve_s and not r.is_baseline]
        next_down = min(below, key=lambda r: (r.nrmse, -r.solve_s), default=None)
        match = ladder.rung(found.name)
        cheaper = ladder.rung(next_down.name) if next_down else None
        name = screened[case].may_undercut(match, target.nrmse)
        may_win = target.solve_s < EFFORT.drift * found.solve_s
        has_gap = cheaper and found.solve_s > FINE_STEP * costs[cheaper.name]
        if not name and cheaper and may_win and has_gap:
            name = screened[case].just_below(match, cheaper)
        proposed = (
            [ladder.rung(name)] if name else ladder.between(cheaper, match, costs)
        )
        chosen |= {rung.name: rung for rung in proposed if rung.name not in costs}
    return _without_near_twins(chosen.values())


def _without_near_twins(rungs: Collection[Rung]) -> list[Rung]:
    """Drop rungs whose work is almost that of a cheaper one, which may well serve."""
    kept = [rung for rung in rungs if not rung.work]
    least = 0.0
    for rung in sorted((r for r in rungs if r.work), key=lambda r: r.work or 0):
        if (rung.work or 0) > EFFORT.saving * least:
            kept.append(rung)
            least = rung.work or 0
    return kept


def _targets(
    ledger: Ledger, analysis: Analysis, aim: float | None = None
) -> Iterator[tuple[Case, Performance]]:
    """What needs a match. An error to aim at is a method that costs next to nothing."""
    errors = [aim]
    if wanted := ledger.setup.study.target_error:  # which must hold on new samples
        rungs = analysis.ladders["tuned"].performances("avg")
        match = performance.choose(rungs, 1, wanted).best
        assured = analysis.assured_error(match, "avg")
        errors = [wanted if assured <= wanted else wanted * match.nrmse / assured]
    if not aim:
        yield from ((case, one) for case in CASES for one in analysis.reported(case))
        errors += [] if analysis.models else EFFORT.usual_errors
    yield from (("avg", Performance("", e, 1e-30)) for e in errors if e)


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
            if self._errors[name] <= EFFORT.slack * error
            and EFFORT.saving * work < (match.work or 0)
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
