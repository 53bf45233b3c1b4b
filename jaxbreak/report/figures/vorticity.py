"""The paper's Fig. 8: vorticity at the first, middle and last frames, with obstacles in
black.
"""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from jaxbreak.report.figures.style import literal
from jaxbreak.storage.records import Race


def figure(races: Sequence[Race]) -> Figure | None:
    shown = [
        (race, race.calibration.vorticity)
        for race in races
        if race.calibration.vorticity is not None
    ]
    if not shown:
        return None
    colours = matplotlib.colormaps["RdBu_r"].with_extremes(bad="black")
    result = Figure(figsize=(10.4, 3.2 * len(shown)), layout="constrained")
    for axes, (race, snapshot) in zip(
        result.subplots(len(shown), 3, squeeze=False), shown, strict=True
    ):
        # The thin layers on the walls would leave no colour for the wake.
        limit = np.nanpercentile(np.abs(snapshot[-1]), 99) or 1
        frames = race.layout.frames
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
        axes[0].set_ylabel(literal(race.label))
        result.colorbar(image, ax=axes, shrink=0.8, extend="both", label="vorticity")
    return result
