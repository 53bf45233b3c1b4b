"""Train for a number of steps, so that the result does not depend on the machine."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from jaxbreak.core.dataset import Dataset
from jaxbreak.core.measurement import CurvePoint
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates.surrogate import Surrogate
from jaxbreak.timing import clock, devices
from jaxbreak.timing.devices import SHARED
from jaxbreak.training.budget import NOTHING, Spent
from jaxbreak.training.checkpoint import Snapshots
from jaxbreak.training.loop import Loop
from jaxbreak.training.trainer import prepared


def train(
    surrogate: Surrogate,
    recipe: Recipe,
    data: Dataset,
    steps: int,
    *,
    every: int,
    snapshots: Snapshots,
    validate: Callable[[Surrogate], float],
    log: Callable[[CurvePoint], None],
    seed: int = 0,
    given_frames: int = 1,
) -> tuple[Surrogate, list[CurvePoint]]:
    """Take `steps` steps, with a schedule that follows the share of them taken.

    Args:
        every: The steps between two points of the curve. Each point is validated,
            saved and logged, and training continues from the latest that was saved.
    """
    surrogate, batches = prepared(surrogate, recipe, data, given_frames, seed)
    saved = snapshots.latest()
    batches.random = np.random.default_rng([seed, saved or 0])
    loop = Loop(surrogate, recipe, batches)
    progress, spent = loop.start(), NOTHING
    curve: list[CurvePoint] = []
    if saved:
        progress, spent, curve = snapshots.load(saved, progress)

    for first, last in pairwise([*range(spent.steps, steps, every), steps]):
        progress = progress._replace(losses=np.float32(0))
        progress = devices.place(progress, SHARED, loop.mesh)
        with clock.stopwatch(progress) as watch:
            for start in range(first, last, loop.feed):
                taken = np.arange(start, min(start + loop.feed, last))
                progress = loop(progress, taken / steps)
            spent = Spent(last, spent.seconds + watch.read(progress))
        point = CurvePoint(
            train_s=spent.seconds,
            steps=last,
            loss=float(progress.losses) / (last - first),
            validation=validate(loop.surrogate(progress)),
        )
        curve.append(point)
        snapshots.save(progress, spent, curve, loop.micro_batch)
        log(point)
    return loop.surrogate(progress), curve
