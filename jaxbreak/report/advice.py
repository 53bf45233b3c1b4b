"""Advice on a run folder, in words."""

import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from jaxbreak.analysis import flags, performance
from jaxbreak.analysis.ladders import reference_error
from jaxbreak.analysis.performance import Choice, Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.core import metrics, task
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.metrics import Case
from jaxbreak.report import notes, numbers, terminal
from jaxbreak.report.numbers import duration
from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder


@dataclass(frozen=True)
class Advice(terminal.Printed):
    """The cheapest way to solve one problem. Printing it gives the reasoning.

    Attributes:
        method: A rung or, if `budget_s` is not None, a model.
        checkpoint: The model's weights, for `load_model`.
    """

    problem: str
    variant: str
    method: str
    budget_s: float | None
    nrmse: float
    total_s: float
    _text: str
    checkpoint: str | None = None

    def __str__(self) -> str:
        return self._text


def advise(
    folder: str | os.PathLike[str], solves: float, error: float, *, case: Case = "avg"
) -> list[Advice]:
    """The cheapest measured way to solve each problem of a run folder.

    It weighs the tuned ladder and every configuration that was trained.

    Args:
        folder: From a study, or from `measure_ladder`.
        solves: How many are needed.
        error: The largest nRMSE that is acceptable.
        case: Whether that bounds the average or the worst test trajectory.
    """
    if not 1 <= solves < math.inf:
        raise InputError(f"solves should be at least 1, not {solves:g}")
    if not 0 <= error < math.inf:
        raise InputError(f"error should be an nRMSE, such as 0.01, not {error:g}")
    if case not in metrics.CASES:
        raise InputError(unknown("case", case, metrics.CASES))
    run = RunFolder(Path(folder))
    if not (comparisons := formats.comparisons(run)):
        raise InputError(
            f"{folder} has no finished ladder to advise on yet; run its study again "
            "to continue"
        )
    finished = run.manifest().finished
    return [
        _advice(Analysis(one), solves, error, case, finished) for one in comparisons
    ]


def _advice(
    analysis: Analysis, solves: float, error: float, case: Case, finished: bool
) -> Advice:
    comparison = analysis.comparison
    choice = performance.choose(analysis.methods(case), solves, error)
    best = choice.best
    kind = "an average" if case == "avg" else "a worst-case"
    lines = [
        f"{analysis.label}: {solves:,.0f} solves at {kind} error of at most {error:g}",
        *_choice(analysis, choice, solves, case),
    ]
    if best.checkpoint:
        lines.append(f"Its weights are in {best.checkpoint}.")
    elif best.budget_s is None:
        lines += _to_win(analysis, best, solves, error, case)
    if error < (floor := reference_error(comparison, case) or 0):
        lines.append(
            f"Errors are against the reference, which is itself {numbers.error(floor)} "
            "from a finer run."
        )
    if (reference := comparison.generation.solve).end_to_end_s > reference.seconds:
        extra = duration(reference.end_to_end_s - reference.seconds)
        lines.append(
            "A solver's cost is its stepping alone; at the reference, all else adds "
            f"{extra} a solve."
        )
    lines += notes.cautions(comparison, _flags(analysis, choice, case))
    if not finished:
        lines.append(notes.UNFINISHED)
    return Advice(
        problem=comparison.problem,
        variant=comparison.variant,
        method=best.name,
        budget_s=best.budget_s,
        nrmse=best.nrmse,
        total_s=best.total_s(solves),
        checkpoint=best.checkpoint,
        _text="\n  ".join(lines),
    )


def _flags(analysis: Analysis, choice: Choice, case: Case) -> dict[str, set[str]]:
    """Those of every model, and of the rungs that the advice names."""
    raised: dict[str, set[str]] = defaultdict(set)
    for surrogate in analysis.surrogates(case):
        seeds = analysis.trained.seeds(surrogate)
        raised[surrogate.name] |= flags.of_seeds(analysis.comparison, seeds)
    switches = [switch.method for switch in (choice.fewer, choice.more) if switch]
    for method in filter(None, [choice.best, choice.runner_up, *switches]):
        if method.budget_s is not None:
            if performance.is_trivial(method, analysis.methods(case)):
                raised[f"{method.name} at {duration(method.budget_s)}"].add("trivial")
        elif analysis.ladders["tuned"].is_noisy(method.name):
            raised[f"the solver at {method.name}"].add("noisy")
    return raised


def _choice(analysis: Analysis, choice: Choice, solves: float, case: Case) -> list[str]:
    alike = Counter((m.name, m.budget_s, m.swept) for m in analysis.surrogates(case))

    def name(method: Performance) -> str:
        if method.budget_s:
            settings = f" ({method.swept})" if method.swept else ""
            budget = duration(method.budget_s)
            if alike[method.name, method.budget_s, method.swept] > 1:
                budget += f" and {numbers.trajectories(method.n_train)}"
            return f"{method.name}{settings} with a budget of {budget}"
        if method.is_baseline:
            return task.describe(method.name, analysis.comparison.given_frames)
        return f"the solver at {method.name}"

    def costs(method: Performance) -> str:
        upfront = f"{duration(method.upfront_s)} up front, " if method.budget_s else ""
        each = (
            f"{duration(method.solve_s)} a solve, error {numbers.error(method.nrmse)}"
        )
        total = duration(method.total_s(solves))
        return f"{name(method)}, {total} in all ({upfront}{each})."

    lines = [f"Cheapest: {costs(choice.best)}"]
    if choice.runner_up:
        lines.append(f"Runner-up: {costs(choice.runner_up)}")
    else:
        lines.append("Nothing else is this accurate.")
    switches = [
        f"{side} {numbers.solves(at.solves)} solves, {name(at.method)} is cheaper."
        for side, at in (("Below", choice.fewer), ("Above", choice.more))
        if at and at.solves > 1
    ]
    return lines + (switches or ["The answer is the same for any number of solves."])


def _to_win(
    analysis: Analysis, rung: Performance, solves: float, error: float, case: Case
) -> list[str]:
    """What a surrogate must achieve: B + N · C_inference < N · C_rung."""
    if rung.is_baseline:
        return ["No surrogate can be cheaper than that."]
    total_s = rung.total_s(solves)
    generation_s = analysis.comparison.generation.seconds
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
    errors = [method.nrmse for method in analysis.surrogates(case)]
    if errors and min(errors) > error:
        lines.append(
            "No trained model is this accurate; the best error is "
            f"{numbers.error(min(errors))}."
        )
    return lines
