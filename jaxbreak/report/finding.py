"""What a search found: the cheapest way to solve a problem within an error."""

import math
from dataclasses import dataclass, field, replace

from jaxbreak.analysis.results import Analysis
from jaxbreak.report import search, terminal
from jaxbreak.report.report import Report
from jaxbreak.storage import formats
from jaxbreak.storage.comparison import Comparison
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
        variants: On a mesh, the finding for each of the problem's `quantities`.
    """

    method: str
    nrmse: float
    solve_s: float
    checkpoint: str | None
    n_star: float
    speed_up: float | None
    report: Report
    _text: str
    outcome: search.Winner = "solver"
    minutes: int | None = None
    variants: dict[str, "Finding"] = field(default_factory=dict)

    @property
    def failures(self) -> list[str]:
        return self.report.failures

    def __str__(self) -> str:
        texts = [one._text for one in (self, *self.variants.values())]
        return "\n".join([*texts, f"Report: {self.report.page}"])


def finding(report: Report) -> Finding:
    first, *others = formats.comparisons(RunFolder(report.page.parent))
    variants = {one.variant: _finding(one, report) for one in others}
    return replace(_finding(first, report), variants=variants)


def _finding(comparison: Comparison, report: Report) -> Finding:
    (answer,) = search.answers(Analysis(comparison), report.page.parent)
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
        _text="\n  ".join(lines),
    )
