"""A surrogate's compiled training steps, fed with batches and learning rates."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxbreak.core.layout import FIELDS
from jaxbreak.models import precision
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates.surrogate import Surrogate
from jaxbreak.timing import devices, throughput
from jaxbreak.timing.devices import SHARED
from jaxbreak.training import budget, optimiser
from jaxbreak.training.batches import Batches
from jaxbreak.training.micro_batch import TrialSteps, fastest
from jaxbreak.training.step import BATCHES, Steps, TrainingProgress

# A call's overhead is milliseconds, so one call takes many small steps. It takes many
# steps of a large model too, since every call has to page in a work space of several
# times the size of the weights.
_FEED_BYTES, _FEED_STEPS, _CALL_S = (2**20, 2**25), 256, 5


class Division(NamedTuple):
    """A batch's number of devices, the micro-batch to try first, and all others."""

    devices: int
    micro_batch: int
    sizes: tuple[int, ...]


def division(
    recipe: Recipe, values: int, available: int, has_statistics: bool
) -> Division:
    """Split the recipe's batch over as many devices as divide it.

    Args:
        values: The size of one sample's state.
        has_statistics: Whether the model keeps batch statistics, as batch norm does. It
            must then see a device's whole share at once. Other models start with a
            micro-batch that fits the cache.
    """
    count = _divisors(recipe.batch_size, available)[-1]
    share = recipe.batch_size // count
    sizes = _divisors(share, recipe.micro_batch or share)
    if has_statistics:
        return Division(count, sizes[-1], sizes[-1:])
    in_cache = throughput.micro_batch(values)
    return Division(count, max(size for size in sizes if size <= in_cache), sizes)


class Loop:
    """Optimiser steps on the devices, while the host reads the next batches.

    A call takes one step for each share of the budget that it is given, which sets that
    step's learning rate. It overwrites the progress that it starts from.

    Args:
        micro_batch: A micro-batch size that was chosen before. If it suits these
            devices, `at_fastest` keeps it.

    Attributes:
        most: The most steps that one call should take.
        feed: The most that it can take.
        fed: The batches that are on the devices, one for each of those steps.
        run: The compiled steps, which take the rates and bounds that `schedule` gives.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        recipe: Recipe,
        batches: Batches,
        micro_batch: int | None = None,
    ) -> None:
        precision.require(surrogate.precision)
        self._recipe, self._batches = recipe, batches
        has_statistics = bool(jax.tree.leaves(surrogate.weights.state))
        count, usual, sizes = division(
            recipe, surrogate.wrapper.values, jax.local_device_count(), has_statistics
        )
        self.mesh = devices.mesh(count)
        params, frozen = optimiser.split(surrogate.weights.params, recipe)
        optimiser.require_descent(recipe, params)
        self._first = params, surrogate.weights.state
        # Adam's learning rate is passed in with the batches. A user's optimiser has its
        # own, which the schedule only scales.
        self._rate = 1 if recipe.optimizer else recipe.learning_rate
        self._steps = Steps(
            surrogate.replace(params=frozen, state=None),
            usual,
            recipe if recipe.optimizer else recipe.replace(learning_rate=1),
            is_single=devices.has_accelerator(),
        )

        example = jax.eval_shape(lambda: surrogate.wrapper.example_batch(1))
        batch_bytes = 4 * recipe.batch_size * example.arrays[FIELDS].size
        weight_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(params))

        def steps_in(fed_bytes: int) -> int:
            batches_fed = np.clip(fed_bytes, *_FEED_BYTES) // batch_bytes
            return int(np.clip(batches_fed, 1, _FEED_STEPS))

        fewest, self.feed = steps_in(0), steps_in(weight_bytes)
        self._next = batches.request(self.feed, recipe.batch_size)
        self._draw()

        trials = TrialSteps(self._steps, self.mesh, self.start(), self.fed)
        if micro_batch in sizes and trials.has_room(micro_batch):
            usual, sizes = micro_batch, (micro_batch,)
        trials.require_memory(usual)
        self.micro_batch, self.run, self.most = usual, trials.compiled(usual), fewest
        self._trials: TrialSteps | None = trials
        self._sizes = sizes

    def at_fastest(self, training_s: float = math.inf) -> Self:
        """Time its steps, and go on with the fastest micro-batch for so long."""
        trials, self._trials = self._trials, None
        assert trials
        self.micro_batch, step_s = fastest(
            trials.take,
            trials.has_room,
            self._sizes,
            self.micro_batch,
            training_s=training_s,
        )
        self.run = trials.compiled(self.micro_batch)
        self.most = int(np.clip(_CALL_S / step_s, self.most, self.feed))
        return self

    def __call__(
        self, progress: TrainingProgress, shares: np.ndarray
    ) -> TrainingProgress:
        if self._taken + len(shares) > self.feed:
            self._draw()
        progress = self.run(progress, self.fed, *self.schedule(shares))
        self._taken += len(shares)
        if self._taken + len(shares) > self.feed:
            self._draw()  # for the next call, while the devices work
        return progress

    def start(self) -> TrainingProgress:
        """The surrogate's weights, copied, and an optimiser that has taken no step."""
        return devices.place(_start(self._steps, self._first), SHARED, self.mesh)

    def surrogate(self, progress: TrainingProgress) -> Surrogate:
        """A copy of the surrogate so far, on the host, safe from later steps."""
        weights = jax.tree.map(np.array, (progress.params, progress.state))
        return self._steps.assembled(*weights)

    def schedule(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The learning rates at these budget shares, and their range in `fed`."""
        recipe = self._recipe
        used = np.roll(np.resize(shares, self.feed), self._taken)
        if recipe.schedule == "cosine":
            factors = budget.cosine(used, recipe.warm_up)
        elif recipe.schedule == "halving":
            factors = budget.halving(used)
        else:
            factors = np.ones_like(used)
        bounds = np.array([self._taken, self._taken + len(shares)], np.int32)
        return (self._rate * factors).astype(np.float32), bounds

    def _draw(self) -> None:
        self.fed = devices.place(self._next(), BATCHES, self.mesh)
        self._next = self._batches.request(self.feed, self._recipe.batch_size)
        self._taken = 0


@devices.jit_once
def _start(steps: Steps, weights: tuple[Any, Any]) -> TrainingProgress:
    params, state = jax.tree.map(jnp.copy, weights)
    moments = optimiser.of(steps.recipe, params).init(params)
    return TrainingProgress(params, state, moments, jnp.zeros((), jnp.float32))


def _divisors(number: int, limit: int) -> tuple[int, ...]:
    return tuple(n for n in range(1, min(number, limit) + 1) if number % n == 0)
