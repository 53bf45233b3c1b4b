"""What a search found: the cheapest way to solve a problem within an error."""

import math
from dataclasses import dataclass

from jaxbreak.analysis.results import Analysis
from jaxbreak.report import search, terminal
from jaxbreak.report.report import Report
from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder


@dataclass(frozen=True)
class Finding(terminal.Printed):
    """The outcome of `find`. Printing it gives the command's output.

    Attributes:
        outcome: `"surrogate"`, `"solver"` or `"undecided"`.
        minutes: If it is undecided, the minutes in all that would probably decide it.
        method: The winner so far: a surrogate in words, a rung, or a free baseline.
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
    outcome: search.Outcome = "solver"
    minutes: int | None = None

    @property
    def failures(self) -> list[str]:
        return self.report.failures

    def __str__(self) -> str:
        return self._text


def finding(report: Report) -> Finding:
    folder = report.page.parent
    (comparison,) = formats.comparisons(RunFolder(folder))
    (answer,) = search.answers(Analysis(comparison), folder)
    best, result = answer.best, answer.result
    lines = [answer.question, answer.verdict, *answer.reasons]
    if answer.outcome != "surrogate":
        lines += [f"{name}: {said}" for name, said in answer.families.items()]
    lines += answer.cautions
    lines += [f"Load it with: {answer.loading}"] if answer.loading else []
    return Finding(
        outcome=answer.outcome,
        minutes=answer.minutes,
        method=best.swept or best.name,
        nrmse=best.nrmse,
        solve_s=best.solve_s,
        checkpoint=best.checkpoint,
        n_star=result.n_star if result else math.inf,
        speed_up=result.speed_up if result else None,
        report=report,
        _text="\n  ".join(lines) + f"\nReport: {report.page}",
    )
