"""Error and N* side by side: against the budget (the paper's Fig. 3), and across
problems (its Figs. 4 and 7).
"""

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

_COLUMNS = ("error", "N*, paper ladder", "N*, tuned ladder")
_CROWD = 2  # with more models than this, each case has panels of its own


@dataclass(frozen=True)
class _Line:
    look: dict[str, Any]
    points: Sequence[tuple[float, Result]]  # of both ladders


def budget(
    analyses: Sequence[Analysis], looks: style.Looks, cases: Sequence[Case]
) -> Figure:
    figure, axes = _rows(
        [analysis.label for analysis in analyses],
        [*style.model_key(looks), *style.case_key(cases)],
    )
    for row, analysis in zip(axes, analyses, strict=True):
        lines = [
            _Line(
                looks[m].line(case),
                [
                    (np.log(r.budget_s), r)
                    for r in analysis.results
                    if (r.model, r.case) == (m, case)
                ],
            )
            for m in analysis.models
            for case in cases
        ]
        ticks = {
            np.log(b): f"{b / 1000:g}k" if b >= 1000 else f"{b:g}"
            for b in sorted(r.budget_s for r in analysis.results)
        }
        _draw(row, lines, ticks, "budget B, seconds")
    return figure


def problems(analyses: Sequence[Analysis], looks: style.Looks, axis: str) -> Figure:
    """Each model at its largest budget."""
    rows, (ticks, below) = case_groups(looks), _problem_ticks(analyses)
    key = [*style.model_key(looks, ls=""), *style.case_key(CASES, ls="")]
    figure, axes = _rows(
        [" and ".join(style.CASE_NAMES[case] for case in cases) for cases in rows],
        key,
        below=below,
    )
    for row, cases in zip(axes, rows, strict=True):
        lines = [
            _Line(
                look.line(case) | {"ls": ""},
                [
                    (x, analysis.final(m, ladder, case))
                    for x, analysis in enumerate(analyses)
                    if m in analysis.models
                    for ladder in style.LADDERS
                ],
            )
            for m, look in looks.items()
            for case in cases
        ]
        _draw(row, lines, ticks, axis, spread=0.7)
    return figure


def difficulty(analyses: Sequence[Analysis], looks: style.Looks, axis: str) -> Figure:
    """The average case, with a row for each model and a line for each budget."""
    points = [
        (x, r)
        for x, analysis in enumerate(analyses)
        for r in analysis.results
        if r.case == "avg"
    ]
    budgets = sorted({r.budget_s for _, r in points})
    weights = np.linspace(1, 0, len(budgets))[::-1]
    shades = {
        b: {"alpha": 0.35 + 0.65 * w, "ms": 3 + 4 * w, "lw": 0.7 + w}
        for b, w in zip(budgets, weights, strict=True)
    }
    grey = style.Look("#333333", "o").line()
    key = [
        style.entry(f"B = {numbers.duration(b)}", **grey | shade)
        for b, shade in shades.items()
    ]
    ticks, below = _problem_ticks(analyses)
    figure, axes = _rows(list(looks), key, below=below, height=2.1)
    for row, (model, look) in zip(axes, looks.items(), strict=True):
        lines = [
            _Line(
                look.line() | shade,
                [(x, r) for x, r in points if (r.model, r.budget_s) == (model, b)],
            )
            for b, shade in shades.items()
        ]
        _draw(row, lines, ticks, axis)
    return figure


def case_groups(looks: style.Looks) -> list[Sequence[Case]]:
    """The cases that share a panel."""
    return [[case] for case in CASES] if len(looks) > _CROWD else [CASES]


def _problem_ticks(analyses: Sequence[Analysis]) -> tuple[dict[float, str], float]:
    """The problems' names, and the inches that they and the axis label need."""
    variants = len({analysis.comparison.problem for analysis in analyses}) == 1
    labels = [
        style.literal(analysis.comparison.variant if variants else analysis.label, 24)
        for analysis in analyses
    ]
    return dict(enumerate(labels)), 0.6 + 0.037 * min(
        24, max(map(len, labels))
    ) if _slanted(labels) else 0.55


def _slanted(labels: Sequence[str]) -> bool:
    return len(labels) * max(map(len, labels)) > 36


def _rows(
    names: Sequence[str], key: Sequence[Any], **sizes: Any
) -> tuple[Figure, list[list[Axes]]]:
    figure, axes = style.panels(
        [f"{name}: {column}" for name in names for column in _COLUMNS],
        key,
        columns=3,
        **sizes,
    )
    return figure, [axes[i : i + 3] for i in range(0, len(axes), 3)]


def _draw(
    row: Sequence[Axes],
    lines: Sequence[_Line],
    ticks: dict[float, str],
    label: str,
    spread: float = 0.4,
) -> None:
    """Lines are nudged apart, over `spread` of the gap between ticks, so that equal
    values all show.
    """
    results = [r for line in lines for _, r in line.points]
    errors = LogAxis.of_errors([r.nrmse for r in results])
    solves = LogAxis([(r.n_star, r.n_star_low, r.n_star_high) for r in results])
    gap = min(np.diff(list(ticks)), default=1.0)
    errors.dress(row[0], "y", "nRMSE")
    for ax in row[1:]:
        solves.dress(ax, "y", "solves to break even")
    for i, line in enumerate(lines):
        nudge = gap * min(spread, 0.07 * len(lines)) * ((i + 0.5) / len(lines) - 0.5)
        for ax, ladder in zip(row[1:], style.LADDERS, strict=True):
            own = [
                (x + nudge, r.nrmse, r.n_star, r.n_star_low, r.n_star_high)
                for x, r in line.points
                if r.ladder == ladder
            ]
            x, error, n_star, low, high = np.reshape(own, (-1, 5)).T
            ax.vlines(
                x,
                solves(low),
                solves(high),
                color=line.look["color"],
                alpha=0.3,
                lw=2.5,
            )
            ax.plot(x, solves(n_star), **line.look)
        row[0].plot(x, errors(error), **line.look)
    slant: dict[str, Any] = (
        {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
        if _slanted(list(ticks.values()))
        else {}
    )
    for ax in row:
        ax.set_xticks(list(ticks), list(ticks.values()), **slant)
        ax.set(
            xlabel=style.literal(label),
            xlim=(min(ticks) - gap / 2, max(ticks) + gap / 2),
        )
