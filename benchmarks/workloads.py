"""What the benchmarks of models share.

Their speed does not depend on the data, so that is noise.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS, FRAMES, Layout, Scale
from jaxbreak.models.recipe import Recipe
from jaxbreak.solvers.registry import resolve
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod
from jaxbreak.timing import devices, throughput
from jaxbreak.training.batches import Batches
from jaxbreak.training.loop import Loop
from jaxbreak.training.step import TrainingProgress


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


def fastest_rollout(surrogate: Surrogate, given: np.ndarray) -> Callable[[], Any]:
    """The later frames, at the micro-batch that a study's timing would find.

    As there, it is compiled and the weights are on the devices before the call.
    """
    method, mesh = SurrogateMethod(surrogate), devices.mesh()
    inputs = method.arguments({FRAMES: given})
    count = mesh.size * min(
        method.time(inputs).batch_size, math.ceil(len(given) / mesh.size)
    )
    placed = partial(devices.place, spec=devices.SPLIT, devices=mesh)
    first = placed(throughput.take(inputs, np.arange(count)))
    run = throughput.compiled_to_fit(method.function, first)
    return partial(throughput.in_parts, lambda part: run(placed(part)), count, inputs)


class BareSteps:
    """Compiled steps on batches that are on the devices already.

    Attributes:
        count: How many a call takes: as many as in training, or fewer if asked.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        recipe: Recipe,
        data: Dataset,
        count: int | None = None,
        micro_batch: int | None = None,
    ) -> None:
        batches = Batches(data, surrogate.wrapper)
        self.loop = Loop(surrogate, recipe, batches, micro_batch).at_fastest()
        self.count = min(count or self.loop.most, self.loop.most)
        self._progress = self.loop.start()

    def __call__(self) -> Any:
        self._progress = self._run(self._progress, self.count)
        return self._progress

    def weights(self) -> Any:
        """After the first step."""
        return jax.device_get(self._run(self.loop.start(), 1).params)

    def gradient(self) -> Any:
        """Adam's first moment after the first step, which is a multiple of it."""
        moments = self._run(self.loop.start(), 1).moments
        return jax.device_get(optax.tree.get(moments, "mu"))

    def _run(self, progress: TrainingProgress, count: int) -> TrainingProgress:
        schedule = self.loop.schedule(np.zeros(count))
        return self.loop.run(progress, self.loop.fed, *schedule)
