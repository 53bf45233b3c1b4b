"""The one trainer: any surrogate, on trajectories in memory, for a number of seconds."""

import dataclasses
import math
import time
from dataclasses import dataclass

import numpy as np

from jaxbreak import clock, devices
from jaxbreak.devices import SHARED
from jaxbreak.layout import Trajectories
from jaxbreak.models.recipe import Recipe
from jaxbreak.models.surrogate import Scales, Surrogate
from jaxbreak.training import budget
from jaxbreak.training.batches import Batches
from jaxbreak.training.loop import Loop

_SCALE_VALUES = 2**20  # normalisation is estimated from about this many values


@dataclass(frozen=True)
class Trained:
    surrogate: Surrogate
    steps: int
    seconds: float


def train(
    surrogate: Surrogate,
    recipe: Recipe,
    data: Trajectories,
    seconds: float,
    *,
    seed: int = 0,
    given_frames: int = 1,
    now: clock.Now = time.perf_counter,
) -> Trained:
    """Train for `seconds` of real time, which include normalisation and feeding, but not compilation or warm-up."""
    with clock.stopwatch(now=now) as watch:
        if recipe.normalise:
            sample = data.fields[: math.ceil(_SCALE_VALUES / data.fields[0].size)]
            surrogate = dataclasses.replace(surrogate, scales=Scales.of(sample))
        setup_s = watch.read()

    loop = Loop(surrogate, recipe, Batches(data, recipe.history, given_frames, seed))
    step_s = budget.step_time(loop, loop.start(), loop.most, now)
    end, steps, train_s = budget.spend(loop, loop.start(), max(seconds - setup_s, step_s), step_s, loop.most, now)

    # Training may have used only some of the devices; rollout uses all.
    params, state = devices.place((end.params, end.state), SHARED, devices.mesh())
    return Trained(dataclasses.replace(surrogate, params=params, state=state), steps, setup_s + train_s)


def step_time(surrogate: Surrogate, recipe: Recipe) -> float:
    """The time of one step, measured on noise."""
    noise = np.random.default_rng(0).standard_normal((1, *surrogate.layout.shape), np.float32)
    data = Trajectories(noise, np.ones((1, *surrogate.layout.static_shape), np.float32))
    loop = Loop(surrogate, recipe, Batches(data, recipe.history, given_frames=1, seed=0))
    return budget.step_time(loop, loop.start(), loop.most)
