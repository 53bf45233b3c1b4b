"""The one trainer: any surrogate, for a number of seconds."""

import dataclasses
import math
import time
from dataclasses import dataclass

import jax
import numpy as np

from jaxbreak.core.layout import Trajectories
from jaxbreak.models.recipe import Recipe
from jaxbreak.models.surrogate import Scales, Surrogate
from jaxbreak.timing import clock, devices
from jaxbreak.timing.devices import SHARED
from jaxbreak.training import budget
from jaxbreak.training.batches import Batches, Data, InMemory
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


def train(
    surrogate: Surrogate,
    recipe: Recipe,
    data: Data | Trajectories,
    seconds: float,
    *,
    seed: int = 0,
    given_frames: int = 1,
    snapshots: Snapshots | None = None,
    now: clock.Now = time.perf_counter,
) -> Trained:
    """Train for `seconds` of real time, which include normalisation and feeding, but
    not compilation or warm-up.

    Training continues from the latest of the `snapshots`. They are written while the
    clock stands still.
    """
    data, layout = (
        InMemory(data) if isinstance(data, Trajectories) else data,
        surrogate.layout,
    )
    with clock.stopwatch(now=now) as watch:
        if recipe.normalise:
            sample = data.first(math.ceil(_SCALE_VALUES / math.prod(layout.shape)))
            surrogate = dataclasses.replace(surrogate, scales=Scales.of(sample))
        setup_s = watch.read()

    # The seed and the steps taken are the key of all that is random, so a resumed run
    # does not see its batches again.
    saved = snapshots.latest() if snapshots else None
    random = np.random.default_rng([seed, saved or 0])
    loop = Loop(
        surrogate,
        recipe,
        Batches(data, recipe.history, range(given_frames, layout.frames + 1), random),
    )
    step_s = budget.step_time(loop, loop.start(), loop.most, now)

    progress, spent = loop.start(), Spent(0, setup_s)
    if snapshots and saved:
        progress, spent = snapshots.load(saved, progress)
        progress = devices.place(progress, SHARED, loop.mesh)
    resumed_s = spent.seconds if saved else 0.0

    every = snapshots.every_s if snapshots else math.inf
    while spent.steps == 0 or seconds - spent.seconds > step_s / 2:
        stint = budget.spend(
            loop,
            progress,
            seconds,
            step_s,
            loop.most,
            now,
            start=spent,
            pause=spent.seconds + every,
        )
        progress, spent, step_s = stint
        _require_finite(progress, spent)
        if snapshots and seconds > every:
            snapshots.save(progress, spent)

    # Training may have used only some of the devices; rollout uses all.
    params, state = devices.place(
        (progress.params, progress.state), SHARED, devices.mesh()
    )
    return Trained(
        dataclasses.replace(surrogate, params=params, state=state),
        *spent,
        loop.mesh.size,
        resumed_s,
    )


def step_time(surrogate: Surrogate, recipe: Recipe) -> float:
    """The time of one step, measured on noise."""
    noise = np.random.default_rng(0).standard_normal(
        (1, *surrogate.layout.shape), np.float32
    )
    data = Trajectories(noise, np.ones((1, *surrogate.layout.static_shape), np.float32))
    loop = Loop(surrogate, recipe, Batches.of(data, recipe.history))
    return budget.step_time(loop, loop.start(), loop.most)


def _require_finite(progress: TrainingProgress, spent: Spent) -> None:
    if not all(
        np.isfinite(leaf).all()
        for leaf in jax.device_get(jax.tree.leaves(progress.params))
    ):
        raise FloatingPointError(
            f"the loss became NaN or infinite within {spent.steps:,} steps; lower "
            "learning_rate"
        )
