"""The calculator's answers, as sentences or as CSV.

Nothing here may be slow to import.
"""

import csv
import dataclasses
import io
import math
from collections.abc import Sequence

from jaxbreak.analysis.calculator import Answer
from jaxbreak.analysis.sheets import guarded
from jaxbreak.core import task
from jaxbreak.report import numbers
from jaxbreak.storage.manifest import label


def as_csv(answers: Sequence[Answer]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(field.name for field in dataclasses.fields(Answer))
    for answer in answers:
        cells = [*dataclasses.astuple(answer)[:-1], " ".join(answer.flags)]
        writer.writerow(map(guarded, cells))
    return text.getvalue()


def as_text(answers: Sequence[Answer], price_ratio: float | None) -> str:
    """A heading for each model and budget, and a line for each ladder and case.

    Args:
        price_ratio: The surrogate's price over the solver's, if costs are in money.
    """
    lines, heading = [], None
    for answer in answers:
        place = label(answer.problem, answer.variant or "main").lstrip()
        title = (
            f"{answer.model}{place and ' on '}{place}, with a budget of "
            f"{numbers.duration(answer.budget_s)}"
        )
        if title != heading:
            lines.append(heading := title)
        case = {"avg": "average", "worst": "worst-case"}[answer.case]
        ladder = answer.ladder and f", {answer.ladder} ladder"
        lines.append(
            f"  {case} error {numbers.error(answer.nrmse)}{ladder}: "
            f"{_outcome(answer, price_ratio or 1)}"
        )
    return "\n".join(
        [*lines, *(["Costs are compared in money."] if price_ratio else [])]
    )


def _outcome(answer: Answer, price_ratio: float) -> str:
    if answer.rung_s is None:
        return "never pays off"
    if "trivial" in answer.flags:
        return f"never pays off, being no better than {task.describe(answer.rung)}"
    rung, dearer = f"{answer.rung} ({numbers.duration(answer.rung_s)})", ""
    if answer.rung_s:
        factor = answer.inference_s * price_ratio / answer.rung_s
        dearer = f"inference costs {numbers.ratio(factor)}"
    if answer.n_star is None:
        assert answer.n_star_high is not None
        if math.isinf(answer.n_star_high):
            return (
                f"no rung is this accurate, and the best, {rung}, gives no bound, "
                "since inference costs no less"
            )
        bound = numbers.solves(answer.n_star_high)
        return (
            f"no rung is this accurate; if more accuracy costs more than {rung}, N* "
            f"is at most {bound}"
        )
    if math.isinf(answer.n_star):
        return (
            f"never pays off, because {dearer or 'inference costs no less than'} the "
            f"matched rung, {rung}"
        )
    if "coarsest_rung" in answer.flags:
        return (
            f"N* is at least {numbers.solves(answer.n_star)}, against {rung}; no "
            "cheaper rung was given"
        )
    return f"N* = {numbers.solves(answer.n_star)}, against {rung}"
