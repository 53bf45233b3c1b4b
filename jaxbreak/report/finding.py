"""What a search found: the cheapest way to solve a problem within an error."""

import math
from dataclasses import dataclass

from jaxbreak.analysis.breakeven import n_star
from jaxbreak.analysis.flags import FLAGS
from jaxbreak.analysis.performance import Performance, is_trivial
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core import task
from jaxbreak.report import caveats, cells, numbers, rungs, terminal
from jaxbreak.report.loading import load_line
from jaxbreak.report.numbers import duration, ratio
from jaxbreak.report.report import Report
from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder


@dataclass(frozen=True)
class Finding(terminal.Printed):
    """The outcome of `find`. Printing it gives the command's output.

    Attributes:
        method: The winner: a surrogate in words, a rung, or a free baseline.
        nrmse: Its average test error.
        solve_s: The seconds that it takes for one solve.
        checkpoint: Its weights, for `load_model`. None unless it is a surrogate.
        n_star: Its N* at equal accuracy. Infinite unless it is a surrogate.
        speed_up: Its speed-up at equal accuracy. None unless it is a surrogate.
        report: The report on the whole run folder.
    """

    method: str
    nrmse: float
    solve_s: float
    checkpoint: str | None
    n_star: float
    speed_up: float | None
    report: Report
    _text: str

    @property
    def failures(self) -> list[str]:
        return self.report.failures

    def __str__(self) -> str:
        return self._text


def finding(report: Report, error: float, solves: float | None) -> Finding:
    """Pick the cheapest method that is within the error, and describe it.

    A surrogate must be within the error on both validation and test data.

    Args:
        solves: The number of solves, or None if there are so many that only the cost of
            each counts.
    """
    folder = report.page.parent
    (comparison,) = formats.comparisons(RunFolder(folder))
    analysis = Analysis(comparison)

    def cost(method: Performance) -> tuple[float, float]:
        return method.total_s(solves) if solves else method.solve_s, method.upfront_s

    def reached(method: Performance) -> float:
        return max(method.nrmse, analysis.trained.validation_error(method, "avg"))

    ladder = analysis.ladders["tuned"].performances("avg")
    solver = min((rung for rung in ladder if rung.nrmse <= error), key=cost)
    trained = analysis.surrogates("avg")
    accurate = min((s for s in trained if reached(s) <= error), key=cost, default=None)
    best = min(solver, accurate or solver, key=cost)
    result = analysis.result(accurate, "tuned", "avg") if accurate else None

    many = f"{solves:,.0f} solves" if solves else "many solves"
    lines = [
        f"{analysis.label}: {many} at an average error of at most {error:g}",
        f"Cheapest: {_described(analysis, best, solves)}",
    ]
    if accurate and result:
        other = solver if best is accurate else accurate
        times = cost(other)[0] / cost(best)[0] if cost(best)[0] else math.inf
        lines += [
            f"{'Best solver' if best is accurate else 'Best surrogate'}: "
            f"{_described(analysis, other, solves)} That is {ratio(times)} as much.",
            *_breakeven(accurate, solver, result),
        ]
    faster = [s for s in trained if s.solve_s < best.solve_s and reached(s) > error]
    if best is solver and (nearest := min(faster, key=reached, default=None)):
        lines.append(
            f"Nearest miss: {_described(analysis, nearest, None)} It is "
            f"{ratio(solver.solve_s / nearest.solve_s)} as fast as the solver, but its "
            f"error reaches {numbers.error(reached(nearest))}."
        )
        if is_trivial(nearest, ladder):
            lines[-1] += " That is no better than a free baseline."
    elif not accurate and (nearest := min(trained, key=reached, default=None)):
        lines.append(
            f"Most accurate surrogate: {_described(analysis, nearest, None)} It is "
            "neither faster than the solver nor within your error."
        )
    if not solver.is_baseline:
        lines += rungs.key(comparison, solver.name)
    lines += _untrained(analysis, solver)
    lines += caveats.cautions(
        comparison, {"the surrogate": result.flags} if result else {}
    )
    if best.checkpoint:
        lines.append(f"Load it with: {load_line(folder, best.checkpoint)}")
    won = result if best is accurate else None
    return Finding(
        method=best.swept or best.name,
        nrmse=best.nrmse,
        solve_s=best.solve_s,
        checkpoint=best.checkpoint,
        n_star=won.n_star if won else math.inf,
        speed_up=won.speed_up if won else None,
        report=report,
        _text="\n  ".join(lines) + f"\nReport: {report.page}",
    )


def _described(analysis: Analysis, method: Performance, solves: float | None) -> str:
    name = method.swept or f"the solver at rung {method.name}"
    if method.is_baseline:
        name = task.describe(method.name, analysis.comparison.given_frames)
    parts = [f"error {numbers.error(method.nrmse)}"]
    parts += [f"{duration(method.upfront_s)} up front"] if method.upfront_s else []
    parts += [f"{duration(method.solve_s)} a solve"]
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
            "Against the best solver within your error, which is less accurate, it "
            f"pays off after {numbers.solves(crossing)} solves."
        )
    return lines


def _untrained(analysis: Analysis, solver: Performance) -> list[str]:
    comparison = analysis.comparison
    timed = {c: s for one in comparison.untrained.values() for c, s in one.items()}
    tried = {run.choice for runs in comparison.runs.values() for run in runs}
    ending = "The search ended when none was left that seemed able to win."
    if comparison.is_cut_short:
        ending = "The time ran out, so more minutes may find a cheaper way."
    lines = [f"Candidates: {len(timed)} timed, {len(tried)} trained. {ending}"]
    if timed and not tried and solver.solve_s:
        fastest = min(timed, key=timed.__getitem__)
        lines.append(
            f"The fastest, {fastest}, costs {ratio(timed[fastest] / solver.solve_s)} "
            "as much as the solver."
        )
    return lines
