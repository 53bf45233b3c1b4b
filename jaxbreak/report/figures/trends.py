"""Error and N* side by side, against the budget and across problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.report import numbers
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_CROWD = 2  # with more models than this, each case has panels of its own
_LABEL_WIDTH = 24  # characters
_SLANT: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}


@dataclass(frozen=True)
class _Line:
    look: dict[str, Any]
    points: Sequence[tuple[float, Result]]  # of both ladders


def budget(
    analyses: Sequence[Analysis], looks: style.Looks, cases: Sequence[Case]
) -> Figure:
    """The paper's Fig. 3: a row for each problem, and a line for each model."""
    names = [analysis.label for analysis in analyses]
    key = [*style.model_key(looks), *style.case_key(cases)]
    figure, rows = style.rows(names, _columns(analyses), key)
    for row, analysis in zip(rows, analyses, strict=True):
        points = [(np.log(result.budget_s), result) for result in analysis.results]
        lines = [
            _Line(looks[model].line(case), _of(points, model, case))
            for model in analysis.models
            for case in cases
        ]
        budgets = sorted({result.budget_s for result in analysis.results})
        ticks = {np.log(seconds): _abbreviated(seconds) for seconds in budgets}
        _draw(row, lines, ticks, "budget B, seconds")
    return figure


def problems(analyses: Sequence[Analysis], looks: style.Looks, axis: str) -> Figure:
    """The paper's Fig. 4: each model at its largest budget."""
    groups = case_groups(looks)
    names = [" and ".join(map(style.CASE_NAMES.__getitem__, one)) for one in groups]
    key = [*style.model_key(looks, ls=""), *style.case_key(CASES, ls="")]
    ticks = _problem_ticks(analyses)
    figure, rows = style.rows(names, _columns(analyses), key, below=_room(ticks))
    points = [
        (x, analysis.final(model, ladder, case))
        for x, analysis in enumerate(analyses)
        for model in analysis.models
        for ladder in analysis.ladders
        for case in CASES
    ]
    for row, cases in zip(rows, groups, strict=True):
        lines = [
            _Line(look.line(case) | {"ls": ""}, _of(points, model, case))
            for model, look in looks.items()
            for case in cases
        ]
        _draw(row, lines, ticks, axis, spread=0.7)
    return figure


def difficulty(analyses: Sequence[Analysis], looks: style.Looks, axis: str) -> Figure:
    """The paper's Fig. 7: a row for each model, and a line for each budget."""
    points = [(x, result) for x, one in enumerate(analyses) for result in one.results]
    shades = _shades(sorted({result.budget_s for _, result in points}))
    grey = style.Look("#333333", "o").line()
    key = [
        style.entry(f"B = {numbers.duration(budget_s)}", **grey | shade)
        for budget_s, shade in shades.items()
    ]
    ticks = _problem_ticks(analyses)
    figure, rows = style.rows(
        list(looks), _columns(analyses), key, below=_room(ticks), height=2.1
    )
    for row, (model, look) in zip(rows, looks.items(), strict=True):
        own = _of(points, model, "avg")
        lines = []
        for budget_s, shade in shades.items():
            at_budget = [
                (x, result) for x, result in own if result.budget_s == budget_s
            ]
            lines.append(_Line(look.line() | shade, at_budget))
        _draw(row, lines, ticks, axis)
    return figure


def case_groups(looks: style.Looks) -> list[Sequence[Case]]:
    """The cases that share a panel."""
    return [[case] for case in CASES] if len(looks) > _CROWD else [CASES]


def _columns(analyses: Sequence[Analysis]) -> list[str]:
    ladders = [style.ladder_name(name, analyses) for name in style.LADDERS]
    return ["error", *(f"N*, {ladder}" for ladder in ladders)]


def _of(
    points: Sequence[tuple[float, Result]], model: str, case: Case
) -> list[tuple[float, Result]]:
    return [(x, r) for x, r in points if (r.model, r.case) == (model, case)]


def _abbreviated(value: float) -> str:
    return f"{value / 1000:g}k" if value >= 1000 else f"{value:g}"


def _shades(budgets: Sequence[float]) -> dict[float, dict[str, float]]:
    """The larger the budget, the bolder its line."""
    weights = np.linspace(1, 0, len(budgets))[::-1]
    return {
        budget_s: {"alpha": 0.35 + 0.65 * bold, "ms": 3 + 4 * bold, "lw": 0.7 + bold}
        for budget_s, bold in zip(budgets, weights, strict=True)
    }


def _problem_ticks(analyses: Sequence[Analysis]) -> dict[float, str]:
    """The variants of a single problem go by their own names."""
    comparisons = [analysis.comparison for analysis in analyses]
    single = len({comparison.problem for comparison in comparisons}) == 1
    names = [one.variant if single else one.label for one in comparisons]
    return {x: style.literal(name, _LABEL_WIDTH) for x, name in enumerate(names)}


def _slanted(ticks: dict[float, str]) -> bool:
    return len(ticks) * max(map(len, ticks.values())) > 36


def _room(ticks: dict[float, str]) -> float:
    """The inches that the ticks and the axis label need."""
    longest = min(_LABEL_WIDTH, max(map(len, ticks.values())))
    return 0.6 + 0.037 * longest if _slanted(ticks) else 0.55


def _draw(
    row: Sequence[Axes],
    lines: Sequence[_Line],
    ticks: dict[float, str],
    label: str,
    spread: float = 0.4,
) -> None:
    """The error, and N* on each ladder.

    Args:
        spread: The share of the gap between ticks over which lines are nudged apart,
            so that equal values all show.
    """
    error_ax, *ladder_axes = row
    results = [result for line in lines for _, result in line.points]
    errors = LogAxis.of_errors([result.nrmse for result in results])
    solves = LogAxis([(r.n_star, r.n_star_low, r.n_star_high) for r in results])
    errors.dress(error_ax, "y", "nRMSE")
    for ax in ladder_axes:
        solves.dress(ax, "y", "solves to break even")

    gap = min(np.diff(list(ticks)), default=1.0)
    width = gap * min(spread, 0.07 * len(lines))
    for i, line in enumerate(lines):
        nudge = width * ((i + 0.5) / len(lines) - 0.5)
        for ax, ladder in zip(ladder_axes, style.LADDERS, strict=True):
            x = [place + nudge for place, r in line.points if r.ladder == ladder]
            own = [result for _, result in line.points if result.ladder == ladder]
            low = solves([result.n_star_low for result in own])
            high = solves([result.n_star_high for result in own])
            ax.vlines(x, low, high, color=line.look["color"], alpha=0.3, lw=2.5)
            ax.plot(x, solves([result.n_star for result in own]), **line.look)
        error_ax.plot(x, errors([result.nrmse for result in own]), **line.look)

    slant = _SLANT if _slanted(ticks) else {}
    for ax in row:
        ax.set_xticks(list(ticks), list(ticks.values()), **slant)
        ax.set_xlabel(style.literal(label))
        ax.set_xlim(min(ticks) - gap / 2, max(ticks) + gap / 2)
