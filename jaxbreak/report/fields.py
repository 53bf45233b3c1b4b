"""A figure of true and predicted fields."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure, SubFigure

from jaxbreak.analysis.allocation import optima
from jaxbreak.records import Race
from jaxbreak.report.style import literal

_MOMENTS = ("frame 0", "middle frame", "last frame")


def fields(races: Sequence[Race], colours: dict[str, str]) -> Figure:
    """The first test trajectory of each problem, beside each model's rollout of it at the largest budget."""
    columns = 2 + 2 * len(colours)
    figure = Figure(figsize=(max(9, 2.1 * columns), 2.5 * len(races)), layout="constrained")
    for row, race in zip(figure.subfigures(len(races), 1, squeeze=False)[:, 0], races, strict=True):
        best = {model: optima(runs, "avg", race.given_frames) for model, runs in race.runs.items()}
        predicted = {model: by_budget[max(by_budget)][0].snapshot for model, by_budget in best.items()}
        sliced = ", middle slice" if len(race.layout.grid) == 3 else ""
        row.suptitle(literal(f"{race.label}: {race.layout.channels[0]}{sliced}"), fontweight="bold", fontsize=11)
        if race.calibration.snapshot.ndim == 2:
            _curves(row, race.calibration.snapshot, predicted, colours)
        else:
            _images(row, race.calibration.snapshot, predicted)
    return figure


def _curves(row: SubFigure, true: np.ndarray, predicted: dict[str, np.ndarray], colours: dict[str, str]) -> None:
    axes = row.subplots(1, len(true), sharey=True)
    margin = 0.15 * (np.ptp(true) or 1)
    for i, ax in enumerate(axes):
        ax.plot(true[i], color="black", label="true")
        for model, snapshot in predicted.items():
            ax.plot(snapshot[i], "--", color=colours[model], label=literal(model))
        ax.set_title(_MOMENTS[i], fontsize=10)
        ax.set(xticks=[], ylim=(true.min() - margin, true.max() + margin))
    axes[0].legend(frameon=False, fontsize=9)


def _images(row: SubFigure, true: np.ndarray, predicted: dict[str, np.ndarray]) -> None:
    pictures = {"frame 0": true[0], "true, last frame": true[-1]}
    for model, snapshot in predicted.items():
        pictures |= {f"{model}, last frame": snapshot[-1], f"{model} − true": snapshot[-1] - true[-1]}
    for i, (ax, (title, picture)) in enumerate(zip(row.subplots(1, len(pictures)), pictures.items(), strict=True)):
        if i >= 2 and i % 2:
            limit = np.abs(picture[np.isfinite(picture)]).max(initial=1e-12)
            image = ax.imshow(picture.T, origin="lower", cmap="RdBu_r", vmin=-limit, vmax=limit)
        else:
            scale = true[-1] if i else true[0]
            image = ax.imshow(picture.T, origin="lower", vmin=scale.min(), vmax=scale.max())
        ax.set_title(literal(title), fontsize=10)
        ax.set(xticks=[], yticks=[])
        row.colorbar(image, ax=ax, shrink=0.8).ax.tick_params(labelsize=8)
