"""The one trainer: any surrogate, for a number of seconds."""

import math
import time
from dataclasses import dataclass

import jax
import numpy as np

from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS
from jaxbreak.models.forecaster import Scales
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates.surrogate import Surrogate
from jaxbreak.timing import clock, devices
from jaxbreak.timing.devices import SHARED
from jaxbreak.training import budget
from jaxbreak.training.batches import Batches
from jaxbreak.training.budget import Spent
from jaxbreak.training.checkpoint import Snapshots
from jaxbreak.training.loop import Loop
from jaxbreak.training.step import TrainingProgress

_SCALE_VALUES = 2**20  # normalisation is estimated from about this many values


@dataclass(frozen=True)
class Trained:
    surrogate: Surrogate
    steps: int
    seconds: float
    devices: int
    resumed_s: float  # what had been spent when this attempt began
    diverged: bool


def train(
    surrogate: Surrogate,
    recipe: Recipe,
    data: Dataset,
    seconds: float,
    *,
    seed: int = 0,
    given_frames: int = 1,
    snapshots: Snapshots | None = None,
    now: clock.Now = time.perf_counter,
) -> Trained:
    """Train for `seconds` of real time, or until the weights are no longer finite.

    The time includes normalisation and feeding, but not compilation or warm-up.

    Args:
        given_frames: How many frames are given at inference, and so never predicted.
        snapshots: Training continues from the latest. They are written while the clock
            stands still.
    """
    with clock.stopwatch(now=now) as watch:
        if recipe.normalise:
            count = math.ceil(_SCALE_VALUES / math.prod(surrogate.layout.shape))
            sample = data.read(FIELDS, slice(0, min(count, len(data))))
            surrogate = surrogate.replace(scales=Scales.of(sample))
        setup_s = watch.read()

    # The seed and the steps taken are the key of all that is random, so a resumed run
    # does not see its batches again.
    saved = snapshots.latest() if snapshots else None
    random = np.random.default_rng([seed, saved or 0])
    batches = Batches(data, surrogate.wrapper, given_frames, random)
    loop = Loop(surrogate, recipe, batches)
    step_s = budget.step_time(loop, loop.start(), loop.most, now)

    progress, spent = loop.start(), Spent(0, setup_s)
    if snapshots and saved:
        progress, spent = snapshots.load(saved, progress)
        progress = devices.place(progress, SHARED, loop.mesh)
    resumed_s = spent.seconds if saved else 0.0

    every = snapshots.every_s if snapshots else math.inf
    diverged = False
    while spent.steps == 0 or seconds - spent.seconds > step_s / 2:
        pause = spent.seconds + every
        progress, spent, step_s = budget.spend(
            loop, progress, seconds, step_s, loop.most, now, start=spent, pause=pause
        )
        if diverged := not _is_finite(progress):
            break
        if snapshots and seconds > every:
            snapshots.save(progress, spent)

    # Training may have used only some of the devices; inference uses all.
    params, state = devices.place(progress[:2], SHARED, devices.mesh())
    trained = surrogate.replace(params=params, state=state)
    return Trained(trained, *spent, loop.mesh.size, resumed_s, diverged)


def step_time(surrogate: Surrogate, recipe: Recipe) -> float:
    """The time of one step, measured on noise."""
    layout = surrogate.layout
    noise = np.random.default_rng(0).standard_normal((1, *layout.shape), np.float32)
    static = dict.fromkeys(layout.static, np.ones((1, *layout.grid), np.float32))
    data = InMemory({FIELDS: noise} | static)
    loop = Loop(surrogate, recipe, Batches(data, surrogate.wrapper))
    return budget.step_time(loop, loop.start(), loop.most)


def _is_finite(progress: TrainingProgress) -> bool:
    leaves = jax.device_get(jax.tree.leaves(progress.params))
    return all(np.isfinite(leaf).all() for leaf in leaves)
