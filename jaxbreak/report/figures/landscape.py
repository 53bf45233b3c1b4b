"""The paper's Fig. 2: a fitted scaling law over budget and data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from jaxbreak.report.figures import style
from jaxbreak.report.laws import Landscape

_BEYOND = 4  # the law is drawn to this multiple of the largest budget
_SAMPLES = 120  # along each axis
_FRONTIER: dict[str, Any] = {"color": "black", "lw": 2.2}


def figure(fitted: Sequence[Landscape]) -> Figure:
    """Predicted errors, with the sweep's runs on the same colour scale."""
    key = [
        style.entry("budget-optimal frontier (predicted)", **_FRONTIER),
        style.entry("runs", color="#21918c", marker="o", ls=""),
    ]
    titles = [f"{each.comparison.label}, {each.model}" for each in fitted]
    result, axes = style.panels(titles, key, right=1.05)
    for ax, landscape in zip(axes, fitted, strict=True):
        runs = _draw(ax, landscape)
        _dress(ax, landscape)
        beside = ax.inset_axes((1.03, 0, 0.04, 1))
        result.colorbar(runs, cax=beside, label="validation nRMSE", format="%.2g")
        beside.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
        beside.yaxis.set_minor_formatter(NullFormatter())
    return result


def _draw(ax: Axes, landscape: Landscape) -> PathCollection:
    law = landscape.law
    generation_s = landscape.comparison.generation.seconds
    finite = np.isfinite(landscape.points[:, 2])
    n_train, train_s, error = landscape.points[finite].T
    spent_s = train_s + n_train * generation_s

    budgets = np.geomspace(spent_s.min() / 1.5, spent_s.max() * _BEYOND, _SAMPLES)
    frontier = [law.frontier(budget, generation_s) for budget in budgets]
    fewest = max(0.8, n_train.min() / 2)
    most = max(n_train.max() * _BEYOND, 1.5 * frontier[-1])
    counts = np.geomspace(fewest, most, _SAMPLES)
    left_s = budgets - counts[:, None] * generation_s
    predicted = law.error(counts[:, None], np.maximum(left_s, 1e-9))
    surface = np.ma.masked_where(left_s <= 0.02 * budgets, predicted)

    low = min(surface.min(), error.min())
    high = 1.01 * max(np.percentile(surface.compressed(), 97), error.max())
    colours: dict[str, Any] = {"norm": LogNorm(low, high), "cmap": "viridis_r"}
    levels = np.geomspace(low, high, 16)
    ax.contourf(budgets, counts, surface, levels, extend="max", **colours)
    ax.plot(budgets, frontier, **_FRONTIER)
    return ax.scatter(
        spent_s, n_train, s=45, c=error, edgecolors="white", zorder=3, **colours
    )


def _dress(ax: Axes, landscape: Landscape) -> None:
    trainings = [run.training for run in landscape.comparison.runs[landscape.model]]
    swept = sorted({one.budget_s for one in trainings if one.data_share})
    ax.set(xscale="log", xlabel="budget B, seconds")
    ax.set(yscale="log", ylabel="training trajectories N")
    ax.set_xticks(swept, [f"{budget:,g}" for budget in swept])
    ax.set_xticks([], minor=True)
