"""A surrogate's compiled training steps, fed with batches and learning rates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FIELDS
from jaxbreak.models import precision
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates.surrogate import Batch, Surrogate
from jaxbreak.timing import devices, throughput
from jaxbreak.timing.devices import AXIS, SHARED
from jaxbreak.training import budget, optimiser
from jaxbreak.training.batches import Batches
from jaxbreak.training.step import Steps, TrainingProgress

# A call costs milliseconds, so small steps are fed many at a time.
_FEED_BYTES, _FEED_STEPS = 2**20, 256
_BATCHES = PartitionSpec(None, AXIS)


class Division(NamedTuple):
    devices: int
    micro_batch: int


def division(
    recipe: Recipe, values: int, available: int, has_statistics: bool
) -> Division:
    """Split the recipe's batch over as many devices as divide it.

    Args:
        values: The size of one sample's state.
        has_statistics: Batch norm must see a device's whole share. Other models take it
            a cache-sized part at a time.
    """
    count = _largest_divisor(recipe.batch_size, available)
    share = recipe.batch_size // count
    in_cache = throughput.micro_batch(values)
    most = share if has_statistics else in_cache
    most = min(most, recipe.micro_batch or most)
    return Division(count, _largest_divisor(share, most))


class Loop:
    """Optimiser steps on the devices, while the host reads the next batches.

    A call takes one step for each share of the budget that it is given, which sets that
    step's learning rate. It overwrites the progress that it starts from.

    Attributes:
        most: The most steps that one call can take.
        fed: A batch for each of those steps, on the devices.
    """

    def __init__(self, surrogate: Surrogate, recipe: Recipe, batches: Batches) -> None:
        precision.require(surrogate.precision)
        self._recipe, self._batches = recipe, batches
        has_statistics = bool(jax.tree.leaves(surrogate.weights.state))
        count, micro_batch = division(
            recipe, surrogate.wrapper.values, jax.local_device_count(), has_statistics
        )
        self.mesh = devices.mesh(count)
        example = jax.eval_shape(lambda: surrogate.wrapper.example_batch(1))
        batch_bytes = 4 * recipe.batch_size * example.arrays[FIELDS].size
        self.most = int(np.clip(_FEED_BYTES // batch_bytes, 1, _FEED_STEPS))

        params, frozen = optimiser.split(surrogate.weights.params, recipe)
        optimiser.require_descent(recipe, params)
        self._first = params, surrogate.weights.state
        # Adam's rate comes with the batches. Another optimiser holds its own.
        self._rate = 1 if recipe.optimizer else recipe.learning_rate
        self._steps = Steps(
            surrogate.replace(params=frozen, state=None),
            micro_batch,
            recipe if recipe.optimizer else recipe.replace(learning_rate=1),
            is_single=devices.has_accelerator(),
        )
        self._next = batches.request(self.most, recipe.batch_size)
        self._draw()
        self._compiled = devices.compile_on(
            self.mesh,
            self._steps,
            self.start(),
            self.fed,
            *self.schedule(np.zeros(1)),
            in_specs=(SHARED, _BATCHES, SHARED, SHARED),
            out_specs=SHARED,
            consumes_first=True,
        )
        self._check_memory()

    def __call__(
        self, progress: TrainingProgress, shares: np.ndarray
    ) -> TrainingProgress:
        if self._taken + len(shares) > self.most:
            self._draw()
        progress = self.run(progress, self.fed, *self.schedule(shares))
        self._taken += len(shares)
        if self._taken + len(shares) > self.most:
            self._draw()  # for the next call, while the devices work
        return progress

    def run(
        self, progress: TrainingProgress, fed: Batch, rates: Any, bounds: np.ndarray
    ) -> TrainingProgress:
        """The steps of a `schedule`.

        On an accelerator, a loop whose length is an argument would wait for the host
        after every step. So there the steps are queued one by one.
        """
        if not self._steps.is_single:
            return self._compiled(progress, fed, rates, bounds)
        rates = devices.place(rates, SHARED, self.mesh)
        for i in range(*bounds):
            one = np.array([i, i + 1], np.int32)
            progress = self._compiled(progress, fed, rates, one)
        return progress

    def start(self) -> TrainingProgress:
        """The surrogate's weights, copied, and an optimiser that has taken no step."""
        return devices.place(_start(self._steps, self._first), SHARED, self.mesh)

    def surrogate(self, progress: TrainingProgress) -> Surrogate:
        """As trained so far, on the host, where later steps leave it alone."""
        weights = jax.tree.map(np.array, (progress.params, progress.state))
        return self._steps.assembled(*weights)

    def schedule(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The learning rates at these shares of the budget, and where in `fed`."""
        recipe = self._recipe
        used = np.roll(np.resize(shares, self.most), self._taken)
        if recipe.schedule == "cosine":
            factors = budget.cosine(used, recipe.warm_up)
        elif recipe.schedule == "halving":
            factors = budget.halving(used)
        else:
            factors = np.ones_like(used)
        bounds = np.array([self._taken, self._taken + len(shares)], np.int32)
        return (self._rate * factors).astype(np.float32), bounds

    def _check_memory(self) -> None:
        """On a CPU, the alternative is for the kernel to kill the whole study."""
        needed = devices.bytes_needed(self._compiled)
        most = devices.memory(self.mesh.size).device
        if needed > most:
            raise InputError(
                f"a training step needs {needed / 1e9:,.1f} GB on each device, and a "
                f"device has {most / 1e9:,.1f} GB; lower the recipe's micro_batch "
                f"(now {self._steps.micro_batch}) or batch_size, or the model's size"
            )

    def _draw(self) -> None:
        self.fed = devices.place(self._next(), _BATCHES, self.mesh)
        self._next = self._batches.request(self.most, self._recipe.batch_size)
        self._taken = 0


@devices.jit_once
def _start(steps: Steps, weights: tuple[Any, Any]) -> TrainingProgress:
    params, state = jax.tree.map(jnp.copy, weights)
    moments = optimiser.of(steps.recipe).init(params)
    return TrainingProgress(params, state, moments, jnp.zeros((), jnp.float32))


def _largest_divisor(number: int, limit: int) -> int:
    return max(
        divisor for divisor in range(1, min(number, limit) + 1) if number % divisor == 0
    )
