"""Pictures of the first test trajectory: true and predicted fields, and vorticity."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage
from matplotlib.tri import Triangulation

from jaxbreak.analysis.results import Analysis
from jaxbreak.report.figures import style
from jaxbreak.report.figures.style import literal
from jaxbreak.storage.comparison import Comparison

_MOMENTS = ("frame 0", "middle frame", "last frame")
_COLUMNS = 6
# In inches.
_TILE = 2.05
_HEADING = 0.35
_CURVES = 2.6


class _Tile(NamedTuple):
    title: str
    picture: np.ndarray
    colours: str
    low: float
    high: float


class _Channel(NamedTuple):
    """The snapshots of one channel of one problem."""

    comparison: Comparison
    title: str
    true: np.ndarray
    predicted: dict[str, np.ndarray]


def figure(analyses: Sequence[Analysis], looks: style.Looks) -> Figure:
    """The true fields, beside each model's rollout at its largest budget."""
    columns = min(_COLUMNS, max(4, 2 + 2 * len(looks)))
    channels = [channel for one in analyses for channel in _channels(one)]
    heights = [_height(channel, columns) for channel in channels]
    result = Figure(figsize=(_TILE * columns, sum(heights)))
    parts = result.subfigures(len(channels), 1, squeeze=False, height_ratios=heights)
    for part, channel, height in zip(parts.flat, channels, heights, strict=True):
        comparison, title, true, predicted = channel
        part.suptitle(literal(title), y=1 - 0.1 / height, size=11.5)
        layout, top = comparison.layout, 1 - _HEADING / height
        moments = ("solution",) if layout.is_steady else _MOMENTS
        if true.ndim == 2 and not layout.mesh:
            _curves(part, true, predicted, moments, looks, top)
        else:
            tiles = _tiles(true, predicted, layout.is_steady)
            _images(part, tiles, columns, top, comparison.mesh)
    return result


def _channels(analysis: Analysis) -> Iterator[_Channel]:
    """Each channel that all snapshots hold. Release 0.1.0 kept only the first."""
    comparison, layout = analysis.comparison, analysis.comparison.layout
    is_solid = layout.mesh.vertices == 4 if layout.mesh else len(layout.grid) == 3
    runs = [analysis.final_runs(model, "avg")[0] for model in analysis.models]
    stacks = [
        one[None] if one.ndim <= 1 + min(2, len(layout.grid)) else one
        for one in (comparison.snapshot, *(run.snapshot for run in runs))
    ]
    for name, true, *others in zip(layout.channels, *stacks, strict=False):
        title = f"{analysis.label}: {name}{', middle slice' * is_solid}"
        predicted = dict(zip(analysis.models, others, strict=True))
        yield _Channel(comparison, title, true, predicted)


def vorticity(comparisons: Sequence[Comparison]) -> Figure | None:
    """The paper's Fig. 8: the first, middle and last frames, obstacles in black."""
    shown = [(one, one.vorticity) for one in comparisons if one.vorticity is not None]
    if not shown:
        return None
    colours = matplotlib.colormaps["RdBu_r"].with_extremes(bad="black")
    result = Figure(figsize=(10.4, 3.2 * len(shown)), layout="constrained")
    rows = result.subplots(len(shown), 3, squeeze=False)
    for axes, (comparison, snapshot) in zip(rows, shown, strict=True):
        # Clip the scale, or the boundary layers would leave no contrast in the wake.
        limit = np.nanpercentile(np.abs(snapshot[-1]), 99) or 1
        last = comparison.layout.frames
        frames = 0, (last + 1) // 2, last
        for ax, picture, frame in zip(axes, snapshot, frames, strict=True):
            image = ax.imshow(
                picture.T, cmap=colours, origin="lower", interpolation="nearest"
            )
            image.set_clim(-limit, limit)
            ax.set(title=f"frame {frame}", xticks=[], yticks=[])
        axes[0].set_ylabel(literal(comparison.label))
        result.colorbar(image, ax=axes, shrink=0.8, extend="both", label="vorticity")
    return result


def _height(channel: _Channel, columns: int) -> float:
    if channel.true.ndim == 2 and not channel.comparison.mesh:
        return _HEADING + _CURVES
    tiles = 2 + 2 * len(channel.predicted) - channel.comparison.layout.is_steady
    return _HEADING + _TILE * math.ceil(tiles / columns)


def _curves(
    part: SubFigure,
    true: np.ndarray,
    predicted: dict[str, np.ndarray],
    moments: Sequence[str],
    looks: style.Looks,
    top: float,
) -> None:
    margins = {"left": 0.07, "right": 0.84, "bottom": 0.05, "top": top - 0.1}
    axes = part.subplots(
        1,
        len(moments),
        sharey=True,
        squeeze=False,
        gridspec_kw=margins | {"wspace": 0.06},
    )[0]
    margin = 0.15 * (np.ptp(true) or 1)
    stride = max(1, true.shape[1] // 4)
    for i, ax in enumerate(axes):
        ax.plot(true[i], color="black", lw=2.5, label="true")
        for k, (model, snapshot) in enumerate(predicted.items()):
            thin = {"lw": 1, "ms": 4, "markevery": (k % stride, stride)}
            ax.plot(snapshot[i], **looks[model].line() | thin, label=literal(model, 14))
        ax.set_title(moments[i], size=9.5, y=1)
        ax.set(xticks=[], ylim=(true.min() - margin, true.max() + margin))
    axes[-1].legend(
        frameon=False,
        fontsize=9,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        handlelength=1.2,
    )


def _tiles(
    true: np.ndarray, predicted: dict[str, np.ndarray], is_steady: bool
) -> list[_Tile]:
    first, last = true[0], true[-1]
    truth = _Tile("true, last frame", last, "viridis", last.min(), last.max())
    tiles = [_Tile("frame 0", first, "viridis", first.min(), first.max()), truth]
    if is_steady:
        tiles = [truth._replace(title="true")]
    for model, snapshot in predicted.items():
        error = snapshot[-1] - last
        limit = np.abs(error[np.isfinite(error)]).max(initial=1e-12)
        tiles.append(truth._replace(title=model, picture=snapshot[-1]))
        tiles.append(_Tile(f"{model} − true", error, "RdBu_r", -limit, limit))
    return tiles


def _images(
    part: SubFigure,
    tiles: Sequence[_Tile],
    columns: int,
    top: float,
    mesh: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """Each tile above its own colour bar."""
    width = 1 / columns
    height = top / math.ceil(len(tiles) / columns)
    ramp = np.linspace(0, 1, 64)[None]
    for i, tile in enumerate(tiles):
        row, column = divmod(i, columns)
        x = (column + 0.16) * width
        y = top - (row + 1) * height
        ax = part.add_axes((x, y + 0.18 * height, 0.68 * width, 0.65 * height))
        ax.set(xticks=[], yticks=[], facecolor="#bbbbbb")
        ax.set_title(literal(tile.title, 24), size=9.5, y=1, pad=4)
        image = (
            _on_mesh(ax, tile.picture, *mesh) if mesh else _on_grid(ax, tile.picture)
        )
        image.set(cmap=tile.colours, clim=(tile.low, tile.high))

        bar = part.add_axes((x, y + 0.12 * height, 0.68 * width, 0.035 * height))
        bar.imshow(ramp, cmap=tile.colours, aspect="auto", interpolation="none")
        bar.set_axis_off()
        for end, side, value in ((0, "left", tile.low), (1, "right", tile.high)):
            text = f"{value:.3g}"
            bar.text(
                end, -0.5, text, transform=bar.transAxes, ha=side, va="top", size=8
            )


def _on_grid(ax: Axes, picture: np.ndarray) -> AxesImage:
    return ax.imshow(picture.T, origin="lower", interpolation="none")


def _on_mesh(
    ax: Axes, values: np.ndarray, points: np.ndarray, cells: np.ndarray
) -> Collection:
    """Only cells are painted, so a hole stays empty. Without cells, nodes are dots."""
    ax.set(aspect="equal", facecolor="none", frame_on=False, xmargin=0, ymargin=0)
    x, y = points.T
    if not len(cells):
        size = min(30, 6000 / len(points))
        return ax.scatter(x, y, size, values, linewidths=0, rasterized=True)
    triangles = Triangulation(x, y, cells.astype(int))
    return ax.tripcolor(triangles, values, shading="gouraud", rasterized=True)
