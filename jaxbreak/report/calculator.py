"""The calculator's answers, as sentences or as CSV.

The calculator should start quickly, so nothing here may be slow to import.
"""

import csv
import dataclasses
import io
import itertools
import math
from collections.abc import Sequence

from jaxbreak.analysis.calculator import DERIVED, Answer
from jaxbreak.analysis.sheets import guarded
from jaxbreak.core import task
from jaxbreak.report import numbers
from jaxbreak.storage.manifest import label

_CASES = {"avg": "average", "worst": "worst-case"}
_IN_WORDS = DERIVED | {"coarsest_rung"}


def as_csv(answers: Sequence[Answer]) -> str:
    """`n_star_high` is no end of an interval, and is left out unless it has a bound."""
    columns = [field.name for field in dataclasses.fields(Answer)]
    if all(answer.n_star_high is None for answer in answers):
        columns.remove("n_star_high")
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for answer in answers:
        cells = vars(answer) | {"flags": " ".join(answer.flags)}
        writer.writerow(guarded(cells[column]) for column in columns)
    return text.getvalue()


def as_text(answers: Sequence[Answer], price_ratio: float | None) -> str:
    """A heading for each model and budget, and a line for each ladder and case.

    Args:
        price_ratio: The surrogate's price over the solver's, if costs are in money.
    """
    lines = []
    for heading, group in itertools.groupby(answers, key=_heading):
        lines.append(heading)
        for answer in group:
            error = f"{_CASES[answer.case]} error {numbers.error(answer.nrmse)}"
            ladder = f", {answer.ladder} ladder" if answer.ladder else ""
            outcome = _outcome(answer, price_ratio or 1)
            flags = ", ".join(flag for flag in answer.flags if flag not in _IN_WORDS)
            lines.append(f"  {error}{ladder}: {outcome}" + f" [{flags}]" * bool(flags))
    if price_ratio:
        lines.append("Costs are compared in money.")
    return "\n".join(lines)


def _heading(answer: Answer) -> str:
    place = label(answer.problem, answer.variant or "main").lstrip()
    subject = f"{answer.model} on {place}" if place else answer.model
    return f"{subject}, with a budget of {numbers.duration(answer.budget_s)}"


def _outcome(answer: Answer, price_ratio: float) -> str:
    if answer.rung_s is None:
        return "never pays off"
    if "trivial" in answer.flags:
        # A baseline that costs something repeats a later frame than frame 0.
        baseline = task.describe(None if answer.rung_s else answer.rung)
        return f"never pays off, being no better than {baseline}"
    rung = f"{answer.rung} ({numbers.duration(answer.rung_s)})"
    if answer.n_star is None:
        assert answer.n_star_high is not None
        return _unmatched(rung, answer.n_star_high)
    if math.isinf(answer.n_star):
        times = "no less than"
        if answer.rung_s:
            times = numbers.ratio(answer.inference_s * price_ratio / answer.rung_s)
        reason = f"inference costs {times} the matched rung, {rung}"
        return f"never pays off, because {reason}"
    solves = numbers.solves(answer.n_star)
    if "coarsest_rung" in answer.flags:
        return f"N* is at least {solves}, against {rung}; no cheaper rung was given"
    return f"N* = {solves}, against {rung}"


def _unmatched(best_rung: str, bound: float) -> str:
    if math.isinf(bound):
        return (
            f"no rung is this accurate, and the best, {best_rung}, gives no bound, "
            "since inference costs no less"
        )
    return (
        f"no rung is this accurate; if more accuracy costs more than {best_rung}, N* "
        f"is at most {numbers.solves(bound)}"
    )
