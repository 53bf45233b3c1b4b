"""What the benchmarks of models share.

Their speed does not depend on the data, so that is noise.
"""

from typing import Any

import jax
import numpy as np

from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS, FRAMES, Layout, Scale
from jaxbreak.models.recipe import Recipe
from jaxbreak.solvers.registry import resolve
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod
from jaxbreak.training.batches import Batches
from jaxbreak.training.loop import Loop


def layout_of(scale: Scale, problem: str = "navier_stokes") -> Layout:
    return resolve(problem, scale, {}).layout


def noise(layout: Layout, count: int) -> Dataset:
    random = np.random.default_rng(0)
    fields = random.standard_normal((count, *layout.shape), np.float32)
    return InMemory({FIELDS: fields})


def first_frames(data: Dataset) -> np.ndarray:
    return data.read(FIELDS, np.s_[:, :1])


def rollout(surrogate: Surrogate, given: np.ndarray) -> np.ndarray:
    return SurrogateMethod(surrogate)({FRAMES: given})[FIELDS]


class BareSteps:
    """Compiled steps on batches that are on the devices already.

    Attributes:
        count: How many a call takes; by default all that it can.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        recipe: Recipe,
        data: Dataset,
        count: int | None = None,
    ) -> None:
        self.loop = Loop(surrogate, recipe, Batches(data, surrogate.wrapper))
        self.count = count or self.loop.most
        self._progress = self.loop.start()
        self._fed = self.loop.fed, *self.loop.schedule(np.zeros(self.count))

    def __call__(self) -> Any:
        self._progress = self.loop.run(self._progress, *self._fed)
        return self._progress

    def weights(self) -> Any:
        return jax.device_get(self._progress.params)
