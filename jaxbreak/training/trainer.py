"""The one trainer: any surrogate, on trajectories in memory, for a number of seconds."""

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from jaxbreak import clock, devices, throughput
from jaxbreak.devices import AXIS, SHARED
from jaxbreak.layout import Trajectories
from jaxbreak.models.recipe import Recipe
from jaxbreak.models.surrogate import Scales, Surrogate
from jaxbreak.training import budget
from jaxbreak.training.batches import Batches
from jaxbreak.training.step import Progress, Steps

_FEED_BYTES, _FEED_STEPS = 2**20, 32  # small steps are fed several at a time, up to these limits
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

    advance, start, most = _prepare(surrogate, recipe, data, seed, given_frames)
    step_s = budget.step_time(advance, start, most, now)
    end, steps, train_s = budget.spend(advance, start, max(seconds - setup_s, step_s), step_s, most, now)

    # Training may have used only some of the devices; rollout uses all.
    params, state = devices.place((end.params, end.state), SHARED, devices.mesh())
    return Trained(dataclasses.replace(surrogate, params=params, state=state), steps, setup_s + train_s)


def step_time(surrogate: Surrogate, recipe: Recipe) -> float:
    """The time of one step, measured on noise."""
    noise = np.random.default_rng(0).standard_normal((1, *surrogate.layout.shape), np.float32)
    data = Trajectories(noise, np.ones((1, *surrogate.layout.static_shape), np.float32))
    return budget.step_time(*_prepare(surrogate, recipe, data, seed=0, given_frames=1))


def _prepare(
    surrogate: Surrogate, recipe: Recipe, data: Trajectories, seed: int, given_frames: int
) -> tuple[budget.Advance, Progress, int]:
    """Compile the steps. Returns the function that feeds and takes them, the initial state, and the most per call."""
    frame = data.fields[0, 0]

    # The batch is the recipe's whatever the machine, so it is split over as many devices as divide it.
    mesh = devices.mesh(_largest_divisor(recipe.batch_size, jax.local_device_count()))
    per_device = recipe.batch_size // mesh.size
    has_statistics = bool(jax.tree.leaves(surrogate.state))  # batch norm must see the device's whole share
    at_once = per_device if has_statistics else throughput.micro_batch(frame.size)
    micro_batch = _largest_divisor(per_device, min(at_once, recipe.micro_batch or at_once))
    most = int(np.clip(_FEED_BYTES // (recipe.batch_size * (recipe.history + 1) * frame.nbytes), 1, _FEED_STEPS))

    shell = dataclasses.replace(surrogate, params=None, state=None)
    steps = Steps(shell, micro_batch, recipe.replace(learning_rate=1))
    start = devices.place(_start(steps, surrogate), SHARED, mesh)
    batches = Batches(data, recipe.history, given_frames, seed)

    def feed(shares: np.ndarray) -> tuple[Any, ...]:
        used = np.resize(shares, most)
        factors = budget.cosine(used, recipe.warm_up) if recipe.schedule == "cosine" else budget.halving(used)
        rates = recipe.learning_rate * factors
        return batches.draw(most, recipe.batch_size), rates.astype(np.float32), np.array(len(shares), np.int32)

    in_specs = (SHARED, PartitionSpec(None, AXIS), SHARED, SHARED)
    run = devices.compile_on(mesh, steps, start, *feed(np.zeros(1)), in_specs=in_specs, out_specs=SHARED)
    return lambda progress, shares: run(progress, *feed(shares)), start, most


@devices.jit_once
def _start(steps: Steps, surrogate: Surrogate) -> Progress:
    return Progress(surrogate.params, surrogate.state, steps.optimiser().init(surrogate.params))


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, min(number, limit) + 1) if number % divisor == 0)
