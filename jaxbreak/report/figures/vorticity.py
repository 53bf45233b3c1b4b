"""The paper's Fig. 8: vorticity at the first, middle and last frames, with obstacles in
black.
"""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from jaxbreak.report.figures.style import literal
from jaxbreak.storage.comparison import Comparison


def figure(comparisons: Sequence[Comparison]) -> Figure | None:
    shown = [
        (comparison, comparison.vorticity)
        for comparison in comparisons
        if comparison.vorticity is not None
    ]
    if not shown:
        return None
    colours = matplotlib.colormaps["RdBu_r"].with_extremes(bad="black")
    result = Figure(figsize=(10.4, 3.2 * len(shown)), layout="constrained")
    for axes, (comparison, snapshot) in zip(
        result.subplots(len(shown), 3, squeeze=False), shown, strict=True
    ):
        # The thin layers on the walls would leave no colour for the wake.
        limit = np.nanpercentile(np.abs(snapshot[-1]), 99) or 1
        frames = comparison.layout.frames
        for ax, picture, frame in zip(
            axes, snapshot, (0, (frames + 1) // 2, frames), strict=True
        ):
            image = ax.imshow(
                picture.T,
                origin="lower",
                cmap=colours,
                vmin=-limit,
                vmax=limit,
                interpolation="nearest",
            )
            ax.set(title=f"frame {frame}", xticks=[], yticks=[])
        axes[0].set_ylabel(literal(comparison.label))
        result.colorbar(image, ax=axes, shrink=0.8, extend="both", label="vorticity")
    return result
