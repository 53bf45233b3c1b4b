"""Train any surrogate for a number of seconds."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS, SOLVED
from jaxbreak.core.load import Load
from jaxbreak.core.measurement import CurvePoint
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates import features
from jaxbreak.surrogates.surrogate import Surrogate
from jaxbreak.timing import clock, devices
from jaxbreak.timing.devices import SHARED
from jaxbreak.training import budget
from jaxbreak.training.batches import Batches, frame_chances, trajectory_norms
from jaxbreak.training.budget import Spent
from jaxbreak.training.checkpoint import Snapshots
from jaxbreak.training.loop import Loop

_CURVE_POINTS = 3, 6  # one a second, within these bounds, since each is validated


@dataclass(frozen=True)
class Trained:
    surrogate: Surrogate
    steps: int
    seconds: float
    devices: int
    resumed_s: float  # what had been spent when this attempt began
    diverged: bool
    curve: tuple[CurvePoint, ...]
    is_crowded: bool


def train(
    surrogate: Surrogate,
    recipe: Recipe,
    data: Dataset,
    seconds: float,
    *,
    seed: int = 0,
    given_frames: int = 1,
    step_s: float | None = None,
    snapshots: Snapshots | None = None,
    validate: Callable[[Surrogate], float] | None = None,
    now: clock.Now = time.perf_counter,
) -> Trained:
    """Train for `seconds` of real time, or until the weights are no longer finite.

    The time includes normalisation and feeding, but not compilation, warm-up or the
    choice of a micro-batch.

    Args:
        given_frames: How many frames are given at inference, and so never predicted.
        step_s: What `step_time` gave, which saves its ten steps of warm-up.
        snapshots: Where progress is saved, with the clock stopped. Training continues
            from the latest snapshot.
        validate: Gives the error at each point of the curve, likewise off the clock.
    """
    warm_up = Batches(data, surrogate.wrapper, given_frames)
    surrogate.wrapper.fitted(surrogate.weights, warm_up.sample)
    with clock.stopwatch(now=now) as watch:
        surrogate, batches = prepared(surrogate, recipe, data, given_frames, seed)
        setup_s = watch.read()

    # The batches are seeded by the seed and the number of steps taken, so a resumed run
    # does not see the same ones again.
    saved = snapshots.latest() if snapshots else None
    batches.random = np.random.default_rng([seed, saved or 0])
    micro_batch = snapshots.micro_batch(saved) if snapshots and saved else None
    loop = Loop(surrogate, recipe, batches, micro_batch).at_fastest(seconds)
    step_s = step_s or budget.step_time(loop, loop.start(), loop.most, now)

    progress, spent = loop.start(), Spent(0, setup_s)
    curve: list[CurvePoint] = []
    if snapshots and saved:
        progress, spent, curve = snapshots.load(saved, progress)
        progress = devices.place(progress, SHARED, loop.mesh)
    resumed_s = saved_s = spent.seconds if saved else 0.0

    every_s = snapshots.every_s if snapshots else math.inf
    apart_s = seconds / np.clip(round(seconds), *_CURVE_POINTS)
    trained, diverged, load = loop.surrogate(progress), False, Load()
    while not diverged and (spent.steps == 0 or seconds - spent.seconds > step_s / 2):
        before = spent
        pause = min(spent.seconds + apart_s, saved_s + every_s)
        with load.watching():
            progress, spent, step_s = budget.spend(
                loop,
                progress,
                seconds,
                step_s,
                loop.most,
                now,
                start=spent,
                pause=pause,
            )
        trained = loop.surrogate(progress)
        diverged = not _is_finite(trained)
        loss = float(progress.losses) / (spent.steps - before.steps)
        error = validate(trained) if validate else None
        curve.append(
            CurvePoint(
                train_s=spent.seconds, steps=spent.steps, loss=loss, validation=error
            )
        )
        zero = devices.place(np.float32(0), SHARED, loop.mesh)
        progress = progress._replace(losses=zero)
        is_due = spent.seconds >= saved_s + every_s or seconds - spent.seconds < step_s
        if snapshots and seconds > every_s and is_due and not diverged:
            snapshots.save(progress, spent, curve, loop.micro_batch)
            saved_s = spent.seconds
    return Trained(
        trained,
        *spent,
        loop.mesh.size,
        resumed_s,
        diverged,
        tuple(curve),
        load.is_crowded,
    )


def step_time(surrogate: Surrogate, recipe: Recipe) -> float:
    """The seconds that one training step takes, measured on random data."""
    loop = _on_noise(surrogate, recipe).at_fastest()
    return budget.step_time(loop, loop.start(), loop.most)


def compile_steps(surrogate: Surrogate, recipe: Recipe) -> None:
    _on_noise(surrogate, recipe)


def _on_noise(surrogate: Surrogate, recipe: Recipe) -> Loop:
    layout = surrogate.layout
    noise = np.random.default_rng(0).standard_normal((1, *layout.shape), np.float32)
    known = {n: np.ones((1, *shape), np.float32) for n, shape in layout.known.items()}
    data = InMemory({FIELDS: noise, SOLVED: noise} | known)
    given_frames = int(not layout.is_steady)
    surrogate, batches = prepared(surrogate, recipe, data, given_frames, seed=0)
    return Loop(surrogate, recipe, batches)


def prepared(
    surrogate: Surrogate, recipe: Recipe, data: Dataset, given_frames: int, seed: int
) -> tuple[Surrogate, Batches]:
    """The surrogate and its batches, with all statistics taken from the data."""
    wrapper, layout = surrogate.wrapper, surrogate.layout
    if recipe.normalise:
        surrogate = surrogate.replace(scales=features.scales(layout, data))
    random = np.random.default_rng(seed)
    batches = Batches(data, wrapper, given_frames, random, augment=recipe.augment)
    if recipe.loss == "nrmse":
        batches.norms = trajectory_norms(data, layout, given_frames)
        if not layout.is_steady:
            batches.chances = frame_chances(data, layout, given_frames)
    weights = wrapper.fitted(surrogate.weights, batches.sample)
    return surrogate.replace(**weights._asdict()), batches


def _is_finite(surrogate: Surrogate) -> bool:
    leaves = jax.device_get(jax.tree.leaves(surrogate.weights.params))
    return all(np.isfinite(leaf).all() for leaf in leaves)
