"""What the benchmarks of models share.

Their speed does not depend on the data, so that is noise.
"""

from typing import Any

import jax
import numpy as np

from jaxbreak.core.layout import Layout, Scale, Trajectories
from jaxbreak.models.recipe import Recipe
from jaxbreak.models.surrogate import Surrogate
from jaxbreak.solvers.registry import resolve
from jaxbreak.training.batches import Batches
from jaxbreak.training.loop import Loop


def layout_of(scale: Scale, problem: str = "navier_stokes") -> Layout:
    return resolve(problem, scale, {}).layout


def noise(layout: Layout, count: int) -> Trajectories:
    return Trajectories.of(
        np.random.default_rng(0).standard_normal((count, *layout.shape), np.float32)
    )


class BareSteps:
    """A call takes `count` compiled steps, or all that one call can, on batches that
    are on the devices already.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        recipe: Recipe,
        data: Trajectories,
        count: int | None = None,
    ) -> None:
        self.loop = Loop(surrogate, recipe, Batches.of(data, recipe.history))
        self.count = count or self.loop.most
        self._progress, self._fed = (
            self.loop.start(),
            (self.loop.windows, *self.loop.schedule(np.zeros(self.count))),
        )

    def __call__(self) -> Any:
        self._progress = self.loop.run(self._progress, *self._fed)
        return self._progress

    def weights(self) -> Any:
        return jax.device_get(self._progress.params)
