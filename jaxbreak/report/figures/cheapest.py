"""The map of the cheapest method over the number of solves and the error that is
acceptable.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from jaxbreak.analysis import performance
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.report import numbers
from jaxbreak.report.figures import style
from jaxbreak.report.figures.axis import LogAxis

_RUNG, _FREE = "#d9d9d9", "#f4f4f4"
_POINTS = 8  # the size of a region's label


class Cell(NamedTuple):
    """A rectangle in which one method is the cheapest."""

    fewest: float
    most: float
    tightest: float
    loosest: float


def regions(methods: Sequence[Performance]) -> dict[Performance, list[Cell]]:
    """Where each method wins, from one solve up.

    Its cells narrow as the error loosens and admits more rivals.
    """
    cells = defaultdict(list)
    for tightest, loosest in itertools.pairwise(
        sorted({m.nrmse for m in methods} | {math.inf})
    ):
        fewest = 1.0
        while fewest < math.inf:
            choice = performance.choose(methods, fewest * (1 + 1e-9), tightest)
            most = (
                max(choice.more.solves, fewest * (1 + 1e-9))
                if choice.more
                else math.inf
            )
            cells[choice.best].append(Cell(fewest, most, tightest, loosest))
            fewest = most
    return dict(cells)


def figure(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    maps = [
        regions(performance.front(analysis.methods("avg"))) for analysis in analyses
    ]
    winners = {
        method.name for won in maps for method in won if method.budget_s is not None
    }
    key = [style.entry("classical solver", color=_RUNG, lw=8)]
    key += style.model_key(
        {model: look for model, look in looks.items() if model in winners},
        lw=8,
        mec="white",
    )
    result, axes = style.panels(
        [analysis.label for analysis in analyses], key, height=3.1
    )
    for ax, won in zip(axes, maps, strict=True):
        most = max(
            1e6, 100 * max(cell.fewest for cells in won.values() for cell in cells)
        )
        accuracies = [method.nrmse for method in won if method.nrmse > 0] or [1.0]
        errors = LogAxis([min(accuracies) / 2, max(accuracies) * 1.5])
        LogAxis([1, most]).dress(ax, "x", "number of solves N")
        errors.dress(ax, "y", "acceptable average nRMSE")
        ax.set_xlim(1, most)
        ax.grid(False)
        for method, cells in won.items():
            rung = _FREE if method.is_baseline else _RUNG
            colour = rung if method.budget_s is None else looks[method.name].colour
            _region(
                ax,
                np.clip(
                    cells,
                    [1, 1, errors.low, errors.low],
                    [most, most, *[errors.high] * 2],
                ),
                method,
                colour,
            )
    return result


def _region(ax: Axes, cells: np.ndarray, method: Performance, colour: str) -> None:
    """Fill a method's cells, and name it in the largest rectangle that the name
    fits.
    """
    x, y = cells[:, :2].repeat(2, axis=0), cells[:, 2:].ravel()
    ax.fill(
        [*x[:, 0], *x[::-1, 1]],
        [*y, *y[::-1]],
        facecolor=colour,
        edgecolor="white",
        lw=0.9,
    )
    boxes = np.array(
        [[(fewest, y[0]), (most, loosest)] for fewest, most, _, loosest in cells]
    )
    sizes = (
        np.array([np.diff(ax.transData.transform(box), axis=0)[0] for box in boxes])
        * 72
        / ax.figure.dpi
    )
    if method.budget_s is None:
        names = [method.name]
    else:
        budget = numbers.duration(method.budget_s)
        names = [f"{method.name}, {budget}", f"{method.name}\n{budget}", budget]
    for name in names:
        lines = name.split("\n")
        fits = (
            sizes >= (0.62 * _POINTS * max(map(len, lines)), 1.1 * _POINTS * len(lines))
        ).all(axis=1)
        if fits.any():
            across, up = np.sqrt(
                boxes[np.argmax(fits * sizes.prod(axis=1))].prod(axis=0)
            )
            ink = "black" if np.dot(to_rgb(colour), (0.3, 0.6, 0.1)) > 0.47 else "white"
            ax.text(
                across,
                up,
                style.literal(name),
                ha="center",
                va="center",
                size=_POINTS,
                color=ink,
            )
            return
