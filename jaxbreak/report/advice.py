"""Advice on a run folder, in words."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from jaxbreak.analysis.advice import Choice, Method, choose, methods
from jaxbreak.analysis.breakeven import PERSISTENCE
from jaxbreak.analysis.ladders import reference_error
from jaxbreak.analysis.results import results
from jaxbreak.core import metrics
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.metrics import Case
from jaxbreak.report import numbers, words
from jaxbreak.report.numbers import duration
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.records import Race


@dataclass(frozen=True)
class Advice:
    """For one problem.

    `method` is a rung or, if `budget_s` is not None, a model. Printing it gives the
    reasoning.
    """

    problem: str
    variant: str
    method: str
    budget_s: float | None
    nrmse: float
    total_s: float
    _text: str

    def __str__(self) -> str:
        return self._text


def advise(
    folder: str | os.PathLike[str], solves: float, error: float, *, case: Case = "avg"
) -> list[Advice]:
    """The cheapest measured way to get `solves` solves of each problem in a run folder,
    at an nRMSE of `error`.
    """
    if not 1 <= solves < math.inf:
        raise InputError(f"solves should be at least 1, not {solves:g}")
    if not 0 <= error < math.inf:
        raise InputError(f"error should be an nRMSE, such as 0.01, not {error:g}")
    if case not in metrics.CASES:
        raise InputError(unknown("case", case, metrics.CASES))
    run = RunFolder(Path(folder))
    if not (races := run.races()):
        raise InputError(
            f"{folder} has no finished ladder to advise on yet; run its study again "
            "to continue"
        )
    advice = []
    for race in races:
        rows = results(race)
        measured = methods(race, rows, case)
        choice = choose(measured, solves, error)
        kind = "an average" if case == "avg" else "a worst-case"
        lines = [
            f"{race.label}: {solves:,.0f} solves at {kind} error of at most {error:g}",
            *_choice(choice, solves),
        ]
        if choice.best.budget_s is None:
            lines += _to_win(race, measured, choice.best, solves, error)
        if error < (floor := reference_error(race, case) or 0):
            lines.append(
                "Errors are against the reference, which is itself "
                f"{numbers.error(floor)} from a finer run."
            )
        if (reference := race.generation.solve).end_to_end_s > reference.seconds:
            extra = duration(reference.end_to_end_s - reference.seconds)
            lines.append(
                "A solver's cost is its stepping alone; at the reference, all else "
                f"adds {extra} a solve."
            )
        lines += words.cautions(
            race, [r for r in rows if (r.ladder, r.case) == ("tuned", case)]
        )
        lines += (
            []
            if run.manifest().finished
            else ["This study is unfinished; run it again to continue."]
        )
        best = choice.best
        totals = best.budget_s, best.nrmse, best.total_s(solves)
        advice.append(
            Advice(race.problem, race.variant, best.name, *totals, "\n  ".join(lines))
        )
    return advice


def _choice(choice: Choice, solves: float) -> list[str]:
    def costs(method: Method) -> str:
        upfront = f"{duration(method.upfront_s)} up front, " if method.budget_s else ""
        each = (
            f"{upfront}{duration(method.solve_s)} a solve, error "
            f"{numbers.error(method.nrmse)}"
        )
        return f"{_name(method)}, {duration(method.total_s(solves))} in all ({each})."

    lines = [f"Cheapest: {costs(choice.best)}"]
    lines.append(
        f"Runner-up: {costs(choice.runner_up)}"
        if choice.runner_up
        else "Nothing else is this accurate."
    )
    switches = [
        (
            f"{side} {numbers.solves(switch.solves)} solves, {_name(switch.method)} "
            "is cheaper."
        )
        for side, switch in (("Below", choice.fewer), ("Above", choice.more))
        if switch
    ]
    return lines + (switches or ["The answer is the same for any number of solves."])


def _to_win(
    race: Race, measured: list[Method], rung: Method, solves: float, error: float
) -> list[str]:
    """What a surrogate must achieve: B + N · C_inference < N · C_rung."""
    if not rung.solve_s:
        return ["No surrogate can be cheaper than that."]
    total_s, generation_s = rung.total_s(solves), race.generation.seconds
    lines = [
        "To win, a surrogate must reach that error, take under "
        f"{duration(rung.solve_s)} a solve, and cost under {duration(total_s)} for "
        "data, training and all solves together."
    ]
    if bought := math.floor(0.9 * total_s / generation_s):
        room = (
            f"leaves a budget of {duration(0.9 * total_s)}, the price of "
            f"{numbers.trajectories(bought, 'training')}"
        )
        lines.append(
            f"Even at {duration(rung.solve_s / 10)} a solve, a tenth of the solver's, "
            f"that {room}."
        )
    else:
        lines.append(
            f"One training trajectory costs {duration(generation_s)}, which leaves "
            "next to nothing for that."
        )
    errors = [method.nrmse for method in measured if method.budget_s]
    if errors and min(errors) > error:
        lines.append(
            "No trained model is this accurate; the best error is "
            f"{numbers.error(min(errors))}."
        )
    return lines


def _name(method: Method) -> str:
    if method.budget_s:
        return f"{method.name} with a budget of {duration(method.budget_s)}"
    return (
        "repeating frame 0"
        if method.name == PERSISTENCE
        else f"the solver at {method.name}"
    )
