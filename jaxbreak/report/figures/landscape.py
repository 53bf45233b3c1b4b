"""The paper's Fig. 2: a fitted scaling law over budget and data."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from jaxbreak.report.figures import style
from jaxbreak.report.laws import Landscape

_BEYOND = 4  # the law is drawn to this multiple of the largest budget


def figure(fitted: Sequence[Landscape]) -> Figure:
    """Predicted error over budget and data, with the sweep's runs on the same colour
    scale.
    """
    key = [
        style.entry("budget-optimal frontier (predicted)", color="black", lw=2.2),
        style.entry("runs", color="#21918c", marker="o", ls=""),
    ]
    result, axes = style.panels(
        [f"{each.comparison.label}, {each.model}" for each in fitted], key, right=1.05
    )
    for ax, landscape in zip(axes, fitted, strict=True):
        law, generation_s = landscape.law, landscape.comparison.generation.seconds
        n, train_s, error = landscape.points[np.isfinite(landscape.points[:, 2])].T
        spent = train_s + n * generation_s
        budgets = np.geomspace(spent.min() / 1.5, spent.max() * _BEYOND, 120)
        frontier = [law.frontier(budget, generation_s) for budget in budgets]
        counts = np.geomspace(
            max(0.8, n.min() / 2), max(n.max() * _BEYOND, 1.5 * frontier[-1]), 120
        )[:, None]
        left = budgets - counts * generation_s
        surface = np.ma.masked_where(
            left <= 0.02 * budgets, law.error(counts, np.maximum(left, 1e-9))
        )
        low, high = (
            min(surface.min(), error.min()),
            max(np.percentile(surface.compressed(), 97), error.max()),
        )
        norm = LogNorm(low, 1.01 * high)
        levels = np.geomspace(low, 1.01 * high, 16)
        ax.contourf(
            budgets,
            counts[:, 0],
            surface,
            levels,
            norm=norm,
            cmap="viridis_r",
            extend="max",
        )
        ax.plot(budgets, frontier, color="black", lw=2.2)
        runs = ax.scatter(
            spent,
            n,
            45,
            error,
            norm=norm,
            cmap="viridis_r",
            edgecolors="white",
            zorder=3,
        )
        ax.set(
            xscale="log",
            yscale="log",
            xlabel="budget B, seconds",
            ylabel="training trajectories N",
        )
        ticks = sorted(
            {
                run.training.budget_s
                for run in landscape.comparison.runs[landscape.model]
                if run.training.data_share
            }
        )
        ax.set_xticks(ticks, [f"{budget:,g}" for budget in ticks])
        ax.set_xticks([], minor=True)
        bar = result.colorbar(
            runs,
            cax=ax.inset_axes((1.03, 0, 0.04, 1)),
            label="validation nRMSE",
            format="%.2g",
        )
        bar.ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
    return result
