"""The scaling law of each sweep: its table, and the paper's Fig. 2."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from jaxbreak.analysis import scaling
from jaxbreak.analysis.scaling import ScalingLaw
from jaxbreak.records import Race
from jaxbreak.report import style

_BEYOND = 4  # the law is drawn to this multiple of the largest budget


@dataclass(frozen=True)
class Landscape:
    race: Race
    model: str
    points: np.ndarray
    law: ScalingLaw

    def __str__(self) -> str:
        law = self.law
        return (
            f"{self.race.label}, {self.model}: error ≈ {law.floor:.2g} + {law.a:.2g} N^−{law.alpha:.2f} + {law.d:.2g} "
            f"C^−{law.beta:.2f} (R² = {law.r_squared:.2f} on {law.points} runs, which scatter by {law.scatter:.2f}×)."
        )


def landscapes(races: Sequence[Race]) -> tuple[list[Landscape], list[str]]:
    """The laws that could be fitted, and why the others could not."""
    fitted, refusals = [], []
    for race in races:
        for model, runs in race.runs.items():
            points = scaling.sweep_points(runs, race.given_frames)
            try:
                fitted.append(Landscape(race, model, points, scaling.fit(*points.T)))
            except scaling.TooFewPoints as reason:
                refusals.append(f"No scaling law for {race.label}, {model}: {reason}.")
    return fitted, refusals


def frame(fitted: Sequence[Landscape]) -> pd.DataFrame:
    """Each law's parameters, with its budget-optimal data and error at the study's budgets."""
    rows = []
    for landscape in fitted:
        race, law = landscape.race, landscape.law
        for budget in sorted({run.budget_s for run in race.runs[landscape.model]}):
            n = law.frontier(budget, race.generation.seconds)
            error = float(law.error(n, budget - n * race.generation.seconds))
            rows.append((race.problem, race.variant, landscape.model, *dataclasses.astuple(law), budget, n, error))
    law_columns = [field.name for field in dataclasses.fields(ScalingLaw)]
    columns = ["problem", "variant", "model", *law_columns, "budget_s", "predicted_n_train", "predicted_nrmse"]
    return pd.DataFrame(rows, columns=columns)


def figure(fitted: Sequence[Landscape]) -> Figure:
    """Predicted error over budget and data, with the sweep's runs on the same colour scale."""
    key = [
        style.entry("budget-optimal frontier (predicted)", color="black", lw=2.2),
        style.entry("runs", color="#21918c", marker="o", ls=""),
    ]
    result, axes = style.panels([f"{each.race.label}, {each.model}" for each in fitted], key, right=1.05)
    for ax, landscape in zip(axes, fitted, strict=True):
        law, generation_s = landscape.law, landscape.race.generation.seconds
        n, train_s, error = landscape.points[np.isfinite(landscape.points[:, 2])].T
        spent = train_s + n * generation_s
        budgets = np.geomspace(spent.min() / 1.5, spent.max() * _BEYOND, 120)
        frontier = [law.frontier(budget, generation_s) for budget in budgets]
        counts = np.geomspace(max(0.8, n.min() / 2), max(n.max() * _BEYOND, 1.5 * frontier[-1]), 120)[:, None]
        left = budgets - counts * generation_s
        surface = np.ma.masked_where(left <= 0.02 * budgets, law.error(counts, np.maximum(left, 1e-9)))
        low, high = min(surface.min(), error.min()), max(np.percentile(surface.compressed(), 97), error.max())
        norm = LogNorm(low, 1.01 * high)
        levels = np.geomspace(low, 1.01 * high, 16)
        ax.contourf(budgets, counts[:, 0], surface, levels, norm=norm, cmap="viridis_r", extend="max")
        ax.plot(budgets, frontier, color="black", lw=2.2)
        runs = ax.scatter(spent, n, 45, error, norm=norm, cmap="viridis_r", edgecolors="white", zorder=3)
        ax.set(xscale="log", yscale="log", xlabel="budget B, seconds", ylabel="training trajectories N")
        ticks = sorted({run.budget_s for run in landscape.race.runs[landscape.model] if run.data_share})
        ax.set_xticks(ticks, [f"{budget:,g}" for budget in ticks])
        ax.set_xticks([], minor=True)
        bar = result.colorbar(runs, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label="validation nRMSE", format="%.2g")
        bar.ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
    return result
