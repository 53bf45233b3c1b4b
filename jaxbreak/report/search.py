"""What a search concludes, in the words that its command and its page share."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from jaxbreak.analysis import performance
from jaxbreak.analysis.breakeven import n_star
from jaxbreak.analysis.flags import FLAGS
from jaxbreak.analysis.learning import MANY_SOLVES
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core import task
from jaxbreak.report import caveats, cells, numbers, rungs
from jaxbreak.report.loading import load_line
from jaxbreak.report.numbers import duration, ratio
from jaxbreak.storage.manifest import Evidence, Family

Winner: TypeAlias = Literal["surrogate", "solver", "undecided"]

_STANDINGS = {
    "accurate": "within the error",
    "unsuited": "cannot take this problem",
    "too_slow": "too slow",
    "too_dear": "would cost more to train than it can save",
    "stalled": "has stopped improving",
    "out_of_data": "has all the samples that it can take",
    "capped": "needs more than the largest budget",
    "diverged": "diverges",
    "failed": "failed",
    "open": "undecided",
}


@dataclass(frozen=True)
class Conclusion:
    """One search's answer.

    Attributes:
        best: The cheapest method so far.
        result: Its row of the results, if it is a surrogate.
        minutes: The minutes in all that would probably decide an undecided search.
        families: A sentence on each family of surrogates.
        loading: The line that loads a surrogate that has won.
    """

    outcome: Winner
    best: Performance
    result: Result | None
    minutes: int | None
    question: str
    verdict: str
    reasons: list[str]
    families: dict[str, str]
    cautions: list[str]
    loading: str | None


def answers(analysis: Analysis, folder: Path | None = None) -> list[Conclusion]:
    """Without the run's folder, they lack the line that loads a winner."""
    return [
        _answer(analysis, one, folder) for one in analysis.comparison.evidence.values()
    ]


def named(candidate: Performance) -> str:
    """A search's choice begins with its kind. Any other model goes by its label."""
    others = [*filter(None, candidate.swept.split(", "))]
    kind = others.pop(0) if others and "=" not in others[0] else candidate.name
    settings = ", ".join(one for one in others if one != f"points={candidate.n_train}")
    samples = numbers.counted(candidate.n_train, "sample")
    samples = "short windows of " * candidate.is_windowed + samples
    return f"{kind} on {samples}" + f" [{settings}]" * bool(settings)


def _answer(analysis: Analysis, evidence: Evidence, folder: Path | None) -> Conclusion:
    """The winner is the adviser's, for the same error and number of solves."""
    comparison, error, solves = analysis.comparison, evidence.error, evidence.solves
    within, count = analysis.within(error, "avg"), solves or MANY_SOLVES
    best = performance.choose(within, count, error).best
    solver = performance.choose(
        [m for m in within if m.budget_s is None], count, error
    ).best
    surrogate = analysis.cheapest_surrogate(evidence)
    result = analysis.result(surrogate, "tuned", "avg") if surrogate else None

    outcome: Winner = "surrogate" if best is surrogate else "solver"
    verdict, reasons, minutes = (
        f"Cheapest: {_described(analysis, best, evidence)}",
        [],
        None,
    )
    undecided, failed = (
        [family.name for family in evidence.families if family.standing == standing]
        for standing in ("open", "failed")
    )
    if outcome == "solver" and undecided and not best.is_baseline:
        outcome, minutes = "undecided", _rounded_up(evidence.minutes_to_decide)
        reasons.append(f"Cheapest so far: {_described(analysis, best, evidence)}")
        verdict = (
            f"Undecided: run the same command with --minutes {minutes} to go on. That "
            "would probably decide it."
        )
    elif outcome == "solver" and failed and not best.is_baseline:
        reasons.append(f"Cheapest so far: {_described(analysis, best, evidence)}")
        outcome, families = "undecided", numbers.listed(failed)
        verdict = f"Undecided: {families} failed; mend the cause, and run again."
    if surrogate and result:
        other, side = (
            (solver, "solver") if best is surrogate else (surrogate, "surrogate")
        )
        times = other.total_s(count) / best.total_s(count) if best.solve_s else math.inf
        reasons += [
            f"Best {side}: {_described(analysis, other, evidence)} That is "
            f"{ratio(times)} as much.",
            *_breakeven(surrogate, solver, result),
        ]
    if outcome == "surrogate" and undecided and evidence.is_cut_short:
        reasons.append(
            f"With more minutes, {numbers.listed(undecided, 'or')} may prove cheaper."
        )
    cautions = [] if solver.is_baseline else rungs.key(comparison, solver.name)
    if comparison.searched and surrogate:
        cautions += caveats.on_gap(analysis.ladders["tuned"], "avg", surrogate.nrmse)
    cautions += caveats.cautions(
        comparison, {"the surrogate": result.flags} if result else {}
    )
    many = f"{solves:,.0f} solves" if solves else "many solves"
    return Conclusion(
        outcome,
        best,
        result if best is surrogate else None,
        minutes,
        f"{analysis.label}: {many} at an average error of at most {error:g}",
        verdict,
        reasons,
        {family.name: _evidence(family, error) for family in evidence.families},
        cautions,
        load_line(folder, best.checkpoint) if folder and best.checkpoint else None,
    )


def _described(analysis: Analysis, method: Performance, asked: Evidence) -> str:
    solves, limit = asked.solves, asked.error
    name, parts = f"the solver at rung {method.name}", []
    if method.is_baseline:
        name = task.describe(method.name, analysis.comparison.given_frames)
    if method.budget_s is not None:
        name, validation = named(method), analysis.trained.held_out(method).mean()
        parts.append(f"validation error {numbers.error_beside(validation, limit)}")
    parts += [f"test error {numbers.error_beside(method.nrmse, limit)}"]
    parts += [f"{duration(method.upfront_s)} up front"] if method.upfront_s else []
    parts += [f"{duration(method.solve_s)} a solve"]
    parts += [f"99% within {duration(method.p99_s)}"] if method.p99_s else []
    parts += [f"{duration(method.total_s(solves))} in all"] if solves else []
    return f"{name} ({', '.join(parts)})."


def _breakeven(
    surrogate: Performance, solver: Performance, result: Result
) -> list[str]:
    lines = [
        f"At equal accuracy the surrogate's speed-up is {cells.speed_up(result)}, "
        f"and N* is {cells.n_star(result)}."
    ]
    if "coarsest_rung" in result.flags:
        lines[0] += f" But {FLAGS['coarsest_rung']}."
    if math.isfinite(with_search := result.n_star_with_search or math.inf):
        lines[0] += f" With the whole search, N* is {numbers.solves(with_search)}."
    crossing = float(n_star(surrogate.upfront_s, surrogate.solve_s, solver.solve_s))
    if result.rung != solver.name and math.isfinite(crossing):
        lines.append(
            "Against the best solver within your error, it pays off after "
            f"{numbers.solves(crossing)} solves."
        )
    return lines


def _evidence(family: Family, limit: float) -> str:
    facts = []
    if family.curve:
        samples, upfront_s, error = family.curve[-1]
        reached = f"validation error {numbers.error_beside(error, limit)}"
        facts.append(
            f"{reached if math.isfinite(error) else 'no finite error'} from "
            f"{numbers.counted(samples, 'sample')} and {duration(upfront_s)}"
        )
    if family.solve_s and family.standing != "accurate":
        facts.append(f"{duration(family.solve_s)} a solve")
    standing = _STANDINGS[family.standing]
    if family.standing == "open" and not family.curve:
        standing = "not trained"
    return f"{standing} ({'; '.join(facts)})" if facts else standing


def _rounded_up(minutes: float) -> int:
    """To two figures, with a fifth to spare."""
    unit = 10 ** max(0, math.floor(math.log10(1.2 * minutes)) - 1)
    return math.ceil(1.2 * minutes / unit) * unit
