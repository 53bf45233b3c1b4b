"""Error, speed-up and N* against the budget and across problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.report import numbers
from jaxbreak.report.figures import speed_up, style
from jaxbreak.report.figures.axis import LogAxis

_CROWD = 2  # with more models than this, each case has panels of its own
_LABEL_WIDTH = 24  # characters
_SLANT: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}


@dataclass(frozen=True)
class _Line:
    look: dict[str, Any]
    points: Sequence[tuple[float, Result]]  # of both ladders

    def on(self, ladder: str) -> list[tuple[float, Result]]:
        return [(x, result) for x, result in self.points if result.ladder == ladder]


@dataclass(frozen=True)
class _Row:
    name: str
    lines: Sequence[_Line]
    ticks: dict[float, str]


@dataclass(frozen=True)
class Trend:
    """Results along one axis, in rows of panels.

    Attributes:
        label: The label of the horizontal axis.
        ladders: The label of each ladder, by its name.
        spread: The share of the gap between ticks over which lines are nudged apart,
            so that equal values all show.
    """

    rows: Sequence[_Row]
    key: Sequence[Artist]
    label: str
    ladders: dict[str, str]
    spread: float = 0.4

    def of_speed_up(self) -> Figure:
        """The error, and the speed-up on each ladder, which is never infinite."""
        columns = ["error", *(f"speed-up, {name}" for name in self.ladders.values())]
        names = [row.name for row in self.rows]
        key = [*self.key, style.faster_key()]
        figure, grid = style.rows(names, columns, key, below=self._room, height=2.2)
        for row, (error_ax, *axes) in zip(self.rows, grid, strict=True):
            results = [result for line in row.lines for _, result in line.points]
            errors = LogAxis.of_errors([result.nrmse for result in results])
            errors.dress(error_ax, "y", "nRMSE")
            for line, nudge in zip(row.lines, self._nudges(row), strict=True):
                own = line.on("tuned")
                heights = errors([result.nrmse for _, result in own])
                error_ax.plot([x + nudge for x, _ in own], heights, **line.look)
            self._dress(error_ax, row)
            spans = [speed_up.values(result, "speed_up") for result in results]
            up = LogAxis([(1, 1, 1), *spans])
            for ax, ladder in zip(axes, self.ladders, strict=True):
                up.dress(ax, "y", "speed-up at equal accuracy")
                ax.axhspan(1, up.high, color=style.FASTER, lw=0, zorder=0)
                self._plot(ax, row, ladder, "speed_up", up)
                if all(result.is_void for result in results):
                    ax.text(0.5, 0.25, "trivial or diverged", **_centred(ax))
        return figure

    def of_n_star(self) -> Figure | None:
        """N*, in the panels that have a finite one. None if no panel does."""
        panels = [
            (row, ladder)
            for ladder in self.ladders
            for row in self.rows
            if any(_pays(line, ladder) for line in row.lines)
        ]
        if not panels:
            return None
        titles = [f"{row.name}: N*, {self.ladders[ladder]}" for row, ladder in panels]
        figure, axes = style.panels(titles, self.key, below=self._room, height=2.2)
        for ax, (row, ladder) in zip(axes, panels, strict=True):
            paying = [line for line in row.lines if _pays(line, ladder)]
            results = [result for line in paying for _, result in line.on(ladder)]
            up = LogAxis([speed_up.values(result, "n_star") for result in results])
            up.dress(ax, "y", "solves to break even")
            self._plot(ax, _Row(row.name, paying, row.ticks), ladder, "n_star", up)
        return figure

    def _plot(self, ax: Axes, row: _Row, ladder: str, field: str, up: LogAxis) -> None:
        for line, nudge in zip(row.lines, self._nudges(row), strict=True):
            if own := line.on(ladder):
                places = [x + nudge for x, _ in own]
                spans = up([speed_up.values(result, field) for _, result in own])
                value, low, high = spans.T
                colour = line.look["color"]
                ax.vlines(places, low, high, color=colour, alpha=0.3, lw=2.5)
                ax.plot(places, value, **line.look)
        self._dress(ax, row)

    def _nudges(self, row: _Row) -> np.ndarray:
        count = len(row.lines)
        width = _gap(row.ticks) * min(self.spread, 0.07 * count)
        return width * ((np.arange(count) + 0.5) / count - 0.5)

    def _dress(self, ax: Axes, row: _Row) -> None:
        ticks, gap = row.ticks, _gap(row.ticks)
        slant = _SLANT if _slanted(ticks) else {}
        ax.set_xticks(list(ticks), list(ticks.values()), **slant)
        ax.set_xlabel(style.literal(self.label))
        ax.set_xlim(min(ticks) - gap / 2, max(ticks) + gap / 2)

    @property
    def _room(self) -> float:
        return max(_room(row.ticks) for row in self.rows)


def budget(
    analyses: Sequence[Analysis], looks: style.Looks, cases: Sequence[Case]
) -> Trend:
    """The paper's Fig. 3: a row for each problem, and a line for each model."""
    rows = []
    for analysis in analyses:
        points = [(np.log(result.budget_s), result) for result in analysis.results]
        lines = [
            _Line(looks[model].line(case), _of(points, model, case))
            for model in analysis.models
            for case in cases
        ]
        ticks = {
            np.log(seconds): _abbreviated(seconds) for seconds in budgets(analysis)
        }
        rows.append(_Row(analysis.label, lines, ticks))
    key = [*style.model_key(looks), *style.case_key(cases)]
    return Trend(rows, key, "budget B, seconds", _ladders(analyses))


def problems(analyses: Sequence[Analysis], looks: style.Looks, axis: str) -> Trend:
    """The paper's Fig. 4: each model at its largest budget."""
    points = [
        (x, analysis.final(model, ladder, case))
        for x, analysis in enumerate(analyses)
        for model in analysis.models
        for ladder in analysis.ladders
        for case in CASES
    ]
    rows = []
    for cases in case_groups(looks):
        lines = [
            _Line(look.line(case) | {"ls": ""}, _of(points, model, case))
            for model, look in looks.items()
            for case in cases
        ]
        name = " and ".join(style.CASE_NAMES[case] for case in cases)
        rows.append(_Row(name, lines, _problem_ticks(analyses)))
    key = [*style.model_key(looks, ls=""), *style.case_key(CASES, ls="")]
    return Trend(rows, key, axis, _ladders(analyses), spread=0.7)


def difficulty(analyses: Sequence[Analysis], looks: style.Looks, axis: str) -> Trend:
    """The paper's Fig. 7: a row for each model, and a line for each budget."""
    points = [(x, result) for x, one in enumerate(analyses) for result in one.results]
    shades = _shades(sorted({result.budget_s for _, result in points}))
    rows = []
    for model, look in looks.items():
        own = _of(points, model, "avg")
        lines = [
            _Line(look.line() | shade, [(x, r) for x, r in own if r.budget_s == budget])
            for budget, shade in shades.items()
        ]
        rows.append(_Row(model, lines, _problem_ticks(analyses)))
    grey = style.Look("#333333", "o").line()
    key = [
        style.entry(f"B = {numbers.duration(budget_s)}", **grey | shade)
        for budget_s, shade in shades.items()
    ]
    return Trend(rows, key, axis, _ladders(analyses))


def budgets(analysis: Analysis) -> list[float]:
    return sorted({result.budget_s for result in analysis.results})


def case_groups(looks: style.Looks) -> list[Sequence[Case]]:
    """The cases that share a panel."""
    return [[case] for case in CASES] if len(looks) > _CROWD else [CASES]


def _ladders(analyses: Sequence[Analysis]) -> dict[str, str]:
    return {name: style.ladder_name(name, analyses) for name in style.LADDERS}


def _pays(line: _Line, ladder: str) -> bool:
    return any(r.n_star < np.inf and not r.is_void for _, r in line.on(ladder))


def _centred(ax: Axes) -> dict[str, Any]:
    return {"transform": ax.transAxes, "ha": "center", "color": style.GREY}


def _gap(ticks: dict[float, str]) -> float:
    return min(np.diff(list(ticks)), default=1.0)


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
    """Label each problem's tick, by its variant alone if all share one problem."""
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
