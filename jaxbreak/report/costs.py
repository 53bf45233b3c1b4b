"""Figures of cost: the work-precision diagram, the crossing cost lines, and N* from problem to problem."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbreak.analysis.ladders import ladders, reference_error
from jaxbreak.analysis.results import Result
from jaxbreak.records import Race
from jaxbreak.report import style, words
from jaxbreak.report.style import LADDER_COLOURS, literal

Scored = Sequence[tuple[Race, Sequence[Result]]]

_MARKERS = "osD^v<>"


def work_precision(scored: Scored, colours: dict[str, str]) -> Figure:
    """Cost against error. Each staircase is the cost of the matched rung; a surrogate below it breaks even."""
    figure, axes = style.panels([race.label for race, _ in scored])
    for ax, (race, results) in zip(axes, scored, strict=True):
        ax.set(xscale="log", yscale="log", xlabel="average nRMSE", ylabel="seconds per trajectory")
        surrogates = [r for r in results if (r.case, r.ladder) == ("avg", "tuned") and 0 < r.nrmse < math.inf]
        paper, tuned = ladders(race)
        trivial, errors = tuned.errors[0].mean(), tuned.errors.mean(axis=1)
        shown = [e for e in [*errors[errors <= trivial], *(r.nrmse for r in surrogates)] if e > 0] or [1.0]
        left, right = min(shown) / 3, max(shown) * 2
        ax.set_xlim(left, right)
        for ladder, marker in ((paper, "s"), (tuned, "o")):
            x, y, colour = ladder.errors.mean(axis=1).clip(left), ladder.costs, LADDER_COLOURS[ladder.name]
            front = [i for i in reversed(ladder.front("avg")) if y[i] > 0 and x[i] < right]
            end = right if ladder is paper else max(trivial, x[front[-1]])
            ax.step([*x[front], end], y[[*front, front[-1]]], where="post", color=colour, lw=1.3)
            own = [i for i, name in enumerate(ladder.rungs) if y[i] and (ladder is paper or name not in paper.rungs)]
            ax.plot(x[own], y[own], marker, color=colour, ms=4, label=f"{ladder.name} ladder")
        if trivial > 0:
            ax.axvline(trivial, color="black", lw=0.8, ls=":", label="repeating frame 0")
        if left < (floor := reference_error(race, "avg") or 0) < math.inf:
            ax.axvspan(left, floor, color="#f2f2f2", zorder=0, label="below the reference's own error")
        for model, colour in colours.items():
            own_results = [r for r in surrogates if r.model == model]
            if own_results:
                x, y = np.array([(r.nrmse, r.inference_s) for r in own_results]).T
                sizes = 70 * np.linspace(1, 0.3, len(x))[::-1]
                ax.scatter(x, y, sizes, colour, marker="D", edgecolors="white", zorder=3, label=literal(model))
    style.legend(figure)
    return figure


def crossing(scored: Scored) -> Figure:
    """The paper's Fig. 1: total cost against the number of solves, for each model at its largest budget."""
    cases = [(race, *pair) for race, results in scored for pair in words.headline(results)]
    figure, axes = style.panels([f"{race.label}, {paper.model}" for race, paper, _ in cases])
    for ax, (_, *pair) in zip(axes, cases, strict=True):
        first = pair[0]
        finite = [result.n_star for result in pair if math.isfinite(result.n_star)]
        knee = first.spent_s / first.inference_s
        solves = np.geomspace(min([knee, *finite]) / 30, max([knee, *finite]) * 30)
        ax.loglog(solves, first.spent_s + first.inference_s * solves, color="black", lw=2, label="surrogate")
        ax.set(xlabel="number of solves N", ylabel="total seconds")
        notes = []
        for result in pair:
            colour = LADDER_COLOURS[result.ladder]
            if result.rung_s:
                ax.loglog(solves, result.rung_s * solves, color=colour, label=f"matched solver, {result.ladder} ladder")
            if result.rung_s and math.isfinite(result.n_star):
                ax.plot(result.n_star, result.rung_s * result.n_star, "o", color=colour, mec="white", ms=8, zorder=3)
            notes.append(f"N*, {result.ladder}: {words.solves(result.n_star)}")
        ax.text(0.03, 0.97, "\n".join([f"nRMSE: {words.error(first.nrmse)}", *notes]), transform=ax.transAxes, va="top")
    style.legend(figure)
    return figure


def difficulty(scored: Scored, colours: dict[str, str], axis: str) -> Figure:
    """The paper's Fig. 7: average error and N* from one problem to the next, with a line for each budget."""
    figure, axes = style.panels(["Error", "N*, paper ladder", "N*, tuned ladder"])
    rows = [(x, r) for x, (_, results) in enumerate(scored) for r in results if r.case == "avg"]
    budgets = sorted({r.budget_s for _, r in rows})
    bounds = [n for _, r in rows for n in (r.n_star, r.n_star_low, r.n_star_high) if math.isfinite(n)] or [1e3]
    never = 10 ** math.ceil(math.log10(max(bounds)) + 0.5)
    lines = [(model, budget) for model in colours for budget in budgets]
    for i, (model, budget) in enumerate(lines):
        rank = len(budgets) - 1 - budgets.index(budget)
        look: dict[str, Any] = {"color": colours[model], "alpha": 1 - 0.7 * rank / len(budgets), "ms": 5}
        look["marker"] = _MARKERS[rank % len(_MARKERS)]
        for ax, ladder in zip(axes[1:], ("paper", "tuned"), strict=True):
            line = [(x, r) for x, r in rows if (r.model, r.budget_s, r.ladder) == (model, budget, ladder)]
            x = np.array([x for x, _ in line]) + 0.2 * ((i + 0.5) / len(lines) - 0.5)
            values = np.array([(r.n_star, r.n_star_low, r.n_star_high) for _, r in line]).reshape(-1, 3)
            n, low, high = values.clip(max=never).T
            ax.plot(x, n, **look, lw=1)
            ax.vlines(x, low, high, color=colours[model], alpha=0.35, lw=3)
        axes[0].plot(x, [r.nrmse for _, r in line], **look, label=literal(f"{model}, B = {words.duration(budget)}"))
    axes[0].set(yscale="log", ylabel="average nRMSE")
    for ax in axes[1:]:
        _solves_axis(ax, min(bounds), never)
    labels = [race.variant if len({r.problem for r, _ in scored}) == 1 else race.label for race, _ in scored]
    for ax in axes:
        ax.set_xticks(
            range(len(scored)), [literal(label) for label in labels], rotation=20 * (len("".join(labels)) > 32)
        )
        ax.set(xlabel=literal(axis), xlim=(-0.4, len(scored) - 0.6))
    style.legend(figure)
    return figure


def _solves_axis(ax: Axes, least: float, never: float) -> None:
    """A logarithmic axis whose top tick stands for an infinite N*."""
    ticks = 10.0 ** np.arange(math.floor(math.log10(least)), round(math.log10(never)) + 1)
    ax.set(yscale="log", ylabel="solves to break even", ylim=(ticks[0] / 1.3, never * 1.5))
    ax.set_yticks(ticks, [*(f"{tick:,.10g}" for tick in ticks[:-1]), "never"])
    ax.set_yticks([], minor=True)
    ax.axhspan(never / 1.5, never * 1.5, color="#f2f2f2", zorder=0)
