"""The part of a report that is about inversions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from jaxbreak.analysis import flags
from jaxbreak.analysis.inversions import InverseAnalysis, InverseResult
from jaxbreak.analysis.ladders import reference_error
from jaxbreak.core import metrics
from jaxbreak.report import cells
from jaxbreak.report.numbers import duration, error, ratio, solves
from jaxbreak.report.tables import Table, csv

_LEAST_GAIN = 0.9
_OF_INVERSE = (
    *("problem", "variant", "model", "budget_s", "spent_s", "n_train", "swept"),
    *("ladder", "nrmse", "inference_s", "rung_s", "n_star", "n_star_low"),
    *("n_star_high", "speed_up", "speed_up_low", "speed_up_high", "checkpoint"),
)
_OWN = ("iterations", "rung", "rung_iterations", "gradient_error", "n_star_predicted")
_OF_FORWARD = ("nrmse", "n_star", "speed_up")


class Section(NamedTuple):
    """What a report says of one problem's inversions.

    Attributes:
        races: Each surrogate against both ladders.
        methods: Each rung's and surrogate's best inversion, and its gradient.
        notes: Warnings, and the meaning of each flag that is raised.
    """

    label: str
    facts: dict[str, str]
    verdicts: list[str]
    races: list[Table]
    methods: Table
    notes: list[str]


def section(analysis: InverseAnalysis) -> Section:
    measured, models = analysis.measured, analysis.inverse.models
    reference = analysis.reference_inversion
    outcome = "is not finite"
    if math.isfinite(reference.nrmse):
        cost = duration(reference.solve_s)
        outcome = f"leaves an error of {error(reference.nrmse)} and takes {cost}"
    opening = (
        f"Inverting {analysis.label} through the reference {outcome}; the prior's mean "
        f"has an error of {error(analysis.prior_error)}."
    )
    return Section(
        analysis.label,
        measured.entry.facts | {"modes of the prior": str(measured.posed.modes)},
        [opening, *(_verdict(analysis, model) for model in models)],
        [_races(analysis)] if models else [],
        methods(analysis),
        [*warnings(analysis), *_legend(analysis)],
    )


def files(analyses: Sequence[InverseAnalysis]) -> dict[str, str]:
    if not analyses:
        return {}
    return {
        "inversions.csv": csv(results_frame(analyses)),
        "inversion_ladder.csv": csv(ladder_frame(analyses)),
    }


def results_frame(analyses: Sequence[InverseAnalysis]) -> pd.DataFrame:
    """`inversions.csv`. `report.columns` describes it."""
    rows = [
        [
            *(getattr(result.inverse, name) for name in _OF_INVERSE),
            *(getattr(result, name) for name in _OWN),
            *(getattr(result.forward, name) for name in _OF_FORWARD),
            " ".join(result.flags),
        ]
        for analysis in analyses
        for result in analysis.results
    ]
    forward = [f"forward_{name}" for name in _OF_FORWARD]
    return pd.DataFrame(rows, columns=[*_OF_INVERSE, *_OWN, *forward, "flags"])


def ladder_frame(analyses: Sequence[InverseAnalysis]) -> pd.DataFrame:
    """`inversion_ladder.csv`: every classical inversion that N* may have matched."""
    rows: list[list[Any]] = []
    for analysis in analyses:
        measured = analysis.measured
        problem = measured.comparison.problem, measured.comparison.variant
        for name, ladder in analysis.inverse.ladders.items():
            timings = dict(zip(ladder.rungs, ladder.timings, strict=True))
            for one in sorted(ladder.performances("avg"), key=lambda r: r.solve_s):
                rung, count = measured.stops.get(one.name, (one.name, 0))
                off = analysis.gradient_error(measured.rungs[rung]) if count else None
                is_estimated = bool((own := timings[one.name]) and not own.in_turns)
                measures = one.solve_s, one.nrmse, off, is_estimated
                rows.append([*problem, name, rung, count, *measures])
    columns = ["problem", "variant", "ladder", "rung", "iterations", "cost_s", "nrmse"]
    return pd.DataFrame(rows, columns=[*columns, "gradient_error", "is_estimated"])


def headlines(analysis: InverseAnalysis, model: str) -> list[InverseResult]:
    """A model's most accurate inversion and, if only others pay off, their best."""
    results = analysis.tuned(model)
    paying = [result for result in results if math.isfinite(result.inverse.n_star)]
    return [results[0], *(one for one in paying[:1] if one is not results[0])]


def _verdict(analysis: InverseAnalysis, model: str) -> str:
    outcomes = map(_outcome, headlines(analysis, model))
    return " A less accurate inversion does pay off. ".join(outcomes)


def _outcome(result: InverseResult) -> str:
    own = result.inverse
    opening = f"Through {own.model} with a budget of {duration(own.budget_s)}"
    if "diverged" in result.flags:
        return f"{opening}, an inversion is not finite, so it never pays off."
    opening += f", {result.iterations} iterations leave an error of {error(own.nrmse)}"
    if "trivial" in result.flags:
        outcome = "That is no better than the prior's mean, so it never pays off"
    elif not own.speed_up:
        return f"{opening}. No rung beats the prior's mean, so there is no race."
    elif math.isfinite(own.n_star):
        count, interval = cells.n_star_and_interval(own)
        outcome = f"It pays off after {count} inversions"
        outcome += f" (90%: {interval})" if interval else ""
    else:
        outcome = (
            f"It never pays off, because it costs {ratio(1 / own.speed_up)} as much as "
            "the matched solver's inversion"
        )
        if math.isfinite(low := own.n_star_low):
            outcome += f" (within the noise, it might after {solves(low)} inversions)"
    predicted = result.n_star_predicted
    forecast = solves(predicted) if math.isfinite(predicted) else "that it never does"
    raised = ", ".join(flag for flag in result.flags if flag != "trivial")
    caution = f" Mind its flags: {raised}." if raised else ""
    return f"{opening}. {outcome}; the forward N* predicts {forecast}.{caution}"


def _races(analysis: InverseAnalysis) -> Table:
    paper, tuned = (
        [result for result in analysis.results if result.inverse.ladder == ladder]
        for ladder in ("paper", "tuned")
    )
    rows = []
    for pair in zip(paper, tuned, strict=True):
        own = pair[0].inverse
        name = f"{own.model}, {duration(own.budget_s)}\n{pair[0].forward.swept}".strip()
        errors = f"{error(own.nrmse)}\ngradient {error(pair[0].gradient_error)}"
        cost = f"{pair[0].iterations}\n{duration(own.inference_s)}"
        rows.append([name, cost, errors, *map(_n_star, pair)])
    header = ["Model", "Iterations", "Error", "N*, paper ladder", "N*, tuned ladder"]
    return Table(f"{analysis.label}, N* in inversions", header, rows)


def _n_star(result: InverseResult) -> str:
    own = result.inverse
    if "trivial" in result.flags:
        lines = ["no better than the prior"]
    elif "no_race" in result.flags:
        lines = ["no race"]
    elif own.rung_s == 0:
        lines = ["no rung beats the prior"]
    else:
        lines = [cells.n_star(own), f"speed-up {cells.speed_up(own)}"]
    predicted = f"predicted: {solves(result.n_star_predicted)}"
    return "\n".join([*lines, predicted, *result.flags])


def methods(analysis: InverseAnalysis) -> Table:
    rows = [
        [
            name,
            str(one.pictured),
            error(metrics.overall(one.test[one.pictured], "avg", 0)),
            error(analysis.gradient_error(one)),
            error(one.slope_error),
        ]
        for name, one in analysis.methods.items()
    ]
    header = ["Through", "Iterations", "Error", "Gradient error", "Finite differences"]
    title = "each method's best inversion on validation data, from its first seed"
    return Table(f"{analysis.label}, {title}", header, rows)


def warnings(analysis: InverseAnalysis) -> Iterator[str]:
    label, noise = analysis.label, analysis.measured.entry.noise
    if not analysis.has_sound_reference:
        yield (
            f"On {label}, the reference's gradient is far from its finite differences, "
            "so no result on inversions can be trusted. Look for stop_gradient, "
            "rounding or a branch in the solver, or shorten a chaotic horizon."
        )
    if not analysis.reference_inversion.nrmse < _LEAST_GAIN * analysis.prior_error:
        yield (
            f"On {label}, even the reference's inversion gains little on the prior's "
            "mean, so the race means little. Try more sensors, modes or iterations, "
            "less noise, or bounds that keep the solver finite."
        )
    if (floor := reference_error(analysis.forward.comparison, "avg") or 0) > noise:
        yield (
            f"On {label}, the noise of {noise:g} is below the reference's own error of "
            f"{error(floor)}. The observations come from the reference, so this "
            "flatters whatever shares its error; raise `noise`, or refine it."
        )


def _legend(analysis: InverseAnalysis) -> list[str]:
    raised = dict.fromkeys(flag for one in analysis.results for flag in one.flags)
    return [f"{flag}: {flags.FLAGS[flag]}." for flag in raised]
