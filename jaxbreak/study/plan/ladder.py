"""The classical side of a plan: a rung is measured only if it may be a match."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxbreak.analysis import performance
from jaxbreak.analysis.ladders import MeasuredLadder
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.solvers import hopeful, search
from jaxbreak.solvers.ladder import FINE_STEP, Rung
from jaxbreak.study import index
from jaxbreak.study.jobs.ladder import ScreenRungs, SearchLadder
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
        at_once: The most rungs that are screened for one target in a round.
        doubt: The factor by which a timing on its own, or work, is usually off.
        drift: The most by which it may be off.
        most_rounds: The most rounds of refinement at a time.
    """

    sparse_step: float = 4
    usual_errors: tuple[float, ...] = (0.1, 0.01, 0.001)
    saving: float = 1.1
    at_once: int = 6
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
        targets = to_match(ledger, analysis, aim)
        targets = may_win(analysis, targets, EFFORT.doubt) if is_raced else targets
        urgent = _urgent(analysis, targets) if ledger.spent_s > until_s else targets
        known = _Known(ledger, analysis)
        if ledger.setup.is_brief:
            yield from ledger.add_rungs(known.to_measure(urgent)[:1])
            return
        while may_add and (unsure := known.to_screen(urgent)):
            ledger.screenings += [ScreenRungs(ledger.setup, ledger.folder, unsure)]
            yield ledger.screenings[-1:]
            known = _Known(ledger, analysis)
        if runs := _roughly_timed_runs(ledger, analysis, targets):
            yield from ledger.time(map(ModelSubject, runs))
        elif may_add and (new := known.to_measure(urgent)):
            yield from ledger.add_rungs(new, is_rough=bool(ledger.setup.study.models))
        elif rough := _roughly_timed(ledger, analysis, targets):
            yield from ledger.time(map(ledger.subject, rough))
        else:
            return


def contests(
    ledger: Ledger, analysis: Analysis, targets: Targets, margin: float = 1
) -> Iterator[Contest]:
    """The contest for each target on each ladder, with all rivals within `margin`.

    Rough timings are credited with the median gain of searching for a batch size.
    """
    gains = [
        first.seconds / last.seconds if first.batch_size != last.batch_size else 1
        for first, last in sizes.searched(ledger)
    ]
    gain = float(np.median(gains or [1]))
    known = ledger.setup.ladder.reference, *ledger.rungs.values()
    work = {rung.name: rung.work for rung in known if rung.work and rung.grid}
    for ladder in analysis.ladders.values():
        rough = _still_rough(ladder)
        timings = zip(ladder.rungs, ladder.timings, strict=True)
        factors = {name: gain if t.is_rough else 1 for name, t in timings if t}
        # An error to aim at has no name, and advice on it rests on the tuned ladder.
        for case, target in (t for t in targets if t[1].name or ladder.name == "tuned"):
            rungs = ladder.performances(case)
            match = performance.compare(target, rungs).rung
            if not match or match.is_baseline:
                continue
            match_s = match.solve_s / factors[match.name]
            error = max(target.nrmse, min(one.nrmse for one in rungs))
            others = {
                one: one.solve_s / factors[one.name] / match_s
                for one in rungs
                if one is not match
                and one.name in factors
                and one.matches_from <= error
            }
            is_near = case == "avg" and target.solve_s < EFFORT.drift * match.solve_s
            doubt = max(margin, EFFORT.doubt if is_near else 1)
            # Clearly less work outweighs a rough timing, which may have drifted.
            most = work.get(match.name, 0) / EFFORT.saving
            light = {name for name in rough if work.get(name, most) < most}
            rivals = [r for r in others if 0 < others[r] < doubt or r.name in light]
            behind = (rung for rung in others if rung not in rivals)
            outsiders = [
                rung for rung in behind if doubt <= others[rung] < EFFORT.drift
            ]
            is_close = is_near and match.solve_s < EFFORT.drift * target.solve_s
            yield Contest(target, match, rivals, outsiders, is_close)


def _still_rough(ladder: MeasuredLadder) -> set[str]:
    timings = zip(ladder.rungs, ladder.timings, strict=True)
    return {name for name, t in timings if t and t.is_rough and not t.in_turns}


def _urgent(analysis: Analysis, targets: Targets) -> Targets:
    """The targets worth more rungs once time is short. Of `auto`, only close wins."""
    return [
        (case, one)
        for case, one in targets
        if one.name not in ("", *analysis.comparison.evidence)
        or 1 < _speed_up(analysis, case, one) < EFFORT.sparse_step
    ]


def may_win(analysis: Analysis, targets: Targets, doubt: float) -> Targets:
    return [one for one in targets if doubt * _speed_up(analysis, *one) > 1]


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


def to_match(ledger: Ledger, analysis: Analysis, aim: float | None = None) -> Targets:
    """What needs a match. An error to aim at is a method that costs next to nothing."""
    errors = [aim]
    if wanted := ledger.setup.study.target_error:  # which must hold on new samples
        rungs = analysis.ladders["tuned"].performances("avg")
        match = performance.choose(rungs, 1, wanted).best
        assured = analysis.assured_error(match, "avg")
        errors = [wanted if assured <= wanted else wanted * match.nrmse / assured]
    if not (aim or analysis.models):
        errors += EFFORT.usual_errors
    shown = [] if aim else [(c, one) for c in CASES for one in analysis.reported(c)]
    return [*shown, *(("avg", Performance("", e, 1e-30)) for e in errors if e)]


class _Known:
    """The rungs that were tried, and the others. One that is of no use costs NaN."""

    def __init__(self, ledger: Ledger, analysis: Analysis) -> None:
        assert ledger.search
        self._ladder, self._tuned = ledger.search.ladder(), analysis.ladders["tuned"]
        self._near_front, found = ledger.search.result().tuned, analysis.comparison
        self._rung = cache(self._ladder.rung)
        self._verdicts = [("avg", analysis.spoken_of(m)) for m in analysis.models]
        self._rough = _still_rough(self._tuned)
        self._costs = {s.rung: math.nan for s in found.screened if not s.work}
        rungs = self._tuned.performances("avg")
        self._costs |= {r.name: r.solve_s for r in rungs if not r.is_baseline}
        self._costs |= dict.fromkeys(found.failed_rungs, math.nan)
        done = (job.result() for job in ledger.screenings if job.done)
        most = self._ladder.host_work / ledger.setup.study.test_trajectories
        quick = {s.rung for s in found.screened if (s.work or 0) <= most}
        quick -= {rung.name for job in ledger.screenings for rung in job.rungs}
        self._screenings = hopeful.Screenings(
            tried=self._costs.keys(),
            first={s.rung: s for s in found.screened},
            whole={s.rung: s for record in done for s in record.screened},
            unsure=() if ledger.setup.is_brief else quick,
        )

    def to_screen(self, targets: Targets) -> tuple[Rung, ...]:
        """For each target, the next few hopeful candidates until one is sure."""
        queues = (q for one in self._matches(targets) for q in self._may_undercut(*one))
        return self._screenings.to_settle(queue[: EFFORT.at_once] for queue in queues)

    def to_measure(self, targets: Targets) -> list[Rung]:
        """Unmeasured rungs that may be cheaper than a match, or fill the gap below it.

        For a surrogate that loses, a cheaper match would not change the verdict. So
        there the screening's errors are trusted, and the gap is left unmeasured.
        """
        costs, chosen, further = self._costs, list[Rung](), list[Rung]()
        for case, target, match in self._matches(targets):
            match_s, rungs = costs[match.name], self._tuned.performances(case)
            next_down = performance.next_cheaper(rungs, match_s)
            cheaper = self._rung(next_down) if next_down else None
            own = [queue[0] for queue in self._may_undercut(case, target, match)]
            further += own[1:]
            is_near = target.solve_s < EFFORT.drift * match_s
            if cheaper and is_near and match_s > FINE_STEP * costs[cheaper.name]:
                gap = self._screenings.untried(cheaper.work or 0, match.work or 0)
                own += [self._rung(n) for n in gap if n in self._near_front][-1:]
            chosen += own[:1] or self._ladder.between(cheaper, match, costs)
            edge = performance.least_accurate(rungs, target, EFFORT.drift * match_s)
            if edge and is_near and not match.work:  # it may only seem dearer
                chosen += self._ladder.between(None, self._rung(edge), costs)
        new = {rung.name: rung for rung in chosen if rung.name not in costs}
        return hopeful.without_near_twins(new.values(), EFFORT.saving) + further

    def _matches(self, targets: Targets) -> Iterator[tuple[Case, Performance, Rung]]:
        """Each target that a solver matches, with that rung."""
        for case, target in targets:
            found = performance.compare(target, self._tuned.performances(case)).rung
            if found and not found.is_baseline:
                yield case, target, self._rung(found.name)

    def _may_undercut(
        self, case: Case, target: Performance, match: Rung
    ) -> list[list[Rung]]:
        """The queue of candidates that may be as accurate as `target` for clearly less.

        Once that is empty, a verdict gets a queue for each grid, up to the least work
        of an accurate rung. A close one reaches further, and needs no grids.
        """
        rungs = [r for r in self._tuned.performances(case) if not r.is_baseline]
        errors = {rung.name: rung.nrmse for rung in rungs}

        def queue(most: float) -> list[Rung]:
            names = self._screenings.may_reach(target.nrmse, case, most, errors)
            return [*map(self._rung, names)]

        accurate = [self._rung(r.name) for r in rungs if r.matches_from <= target.nrmse]
        least = min(rung.work or 0 for rung in (match, *accurate))
        share = target.solve_s / self._costs[match.name]
        to_beat = (match.work or 0) if share < EFFORT.drift else least
        # On one grid, work says more than rough timings, which drift.
        rough = [rung for rung in accurate if rung.grid and rung.name in self._rough]
        if cheaper := hopeful.lighter(queue(to_beat / EFFORT.saving), rough):
            return [cheaper]
        is_close = 1 / EFFORT.drift < share < EFFORT.doubt
        if (case, target) not in self._verdicts or not (is_close or match.grid):
            return []
        near = queue(EFFORT.doubt * least if is_close else least)
        return hopeful.by_grid(near, accurate)
