"""A surrogate's compiled training steps, with the batches and learning rates that they
are fed.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.models import precision
from jaxbreak.models.recipe import Recipe
from jaxbreak.models.surrogate import Surrogate
from jaxbreak.timing import devices, throughput
from jaxbreak.timing.devices import AXIS, SHARED
from jaxbreak.training import budget
from jaxbreak.training.batches import Batches
from jaxbreak.training.step import Steps, TrainingProgress

# A call costs milliseconds, so small steps are fed many at a time.
_FEED_BYTES, _FEED_STEPS = 2**20, 256
_BATCHES = PartitionSpec(None, AXIS)


class Division(NamedTuple):
    devices: int
    micro_batch: int


def division(
    recipe: Recipe, layout: Layout, available: int, has_statistics: bool
) -> Division:
    """The batch is the recipe's whatever the machine, so it is split over as many
    devices as divide it.

    Batch norm must see a device's whole share. Other models take it a cache-sized part
    at a time.
    """
    count = _largest_divisor(recipe.batch_size, available)
    share = recipe.batch_size // count
    at_once = (
        share
        if has_statistics
        else throughput.micro_batch(math.prod(layout.frame_shape))
    )
    return Division(
        count, _largest_divisor(share, min(at_once, recipe.micro_batch or at_once))
    )


class Loop:
    """Calling it takes up to `most` steps, as a `budget.Advance`.

    The progress that it is given is used up.
    """

    def __init__(self, surrogate: Surrogate, recipe: Recipe, batches: Batches) -> None:
        precision.require(surrogate.precision)
        self._surrogate, self._recipe, self._batches = surrogate, recipe, batches
        has_statistics = bool(jax.tree.leaves(surrogate.state))
        count, micro_batch = division(
            recipe, surrogate.layout, jax.local_device_count(), has_statistics
        )
        batch_bytes = (
            4
            * recipe.batch_size
            * (recipe.history + 1)
            * math.prod(surrogate.layout.frame_shape)
        )
        self.mesh, self.most = (
            devices.mesh(count),
            int(np.clip(_FEED_BYTES // batch_bytes, 1, _FEED_STEPS)),
        )

        shell = dataclasses.replace(surrogate, params=None, state=None)
        self._steps = Steps(shell, micro_batch, recipe.replace(learning_rate=1))
        self._next = batches.request(self.most, recipe.batch_size)
        self._draw()
        example = self.start(), self.windows, *self.schedule(np.zeros(1))
        specs = SHARED, _BATCHES, SHARED, SHARED
        self.run = devices.compile_on(
            self.mesh,
            self._steps,
            *example,
            in_specs=specs,
            out_specs=SHARED,
            consumes_first=True,
        )
        self._check_memory(self.run.func)

    def __call__(
        self, progress: TrainingProgress, shares: np.ndarray
    ) -> TrainingProgress:
        if self._taken + len(shares) > self.most:
            self._draw()
        progress = self.run(progress, self.windows, *self.schedule(shares))
        self._taken += len(shares)
        if self._taken + len(shares) > self.most:
            self._draw()  # for the next call, while the devices work
        return progress

    def start(self) -> TrainingProgress:
        """The surrogate's weights, copied, and an optimiser that has taken no step."""
        return devices.place(_start(self._steps, self._surrogate), SHARED, self.mesh)

    def schedule(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The learning rates at these shares of the budget, and the range of `windows`
        that they go with.
        """
        recipe, used = self._recipe, np.roll(np.resize(shares, self.most), self._taken)
        factors = (
            budget.cosine(used, recipe.warm_up)
            if recipe.schedule == "cosine"
            else budget.halving(used)
        )
        return (recipe.learning_rate * factors).astype(np.float32), np.array(
            [0, len(shares)], np.int32
        ) + self._taken

    def _check_memory(self, executable: Any) -> None:
        """On a CPU, the alternative is for the kernel to kill the whole study."""
        sizes = executable.memory_analysis()
        needed, most = (
            sizes.argument_size_in_bytes + sizes.temp_size_in_bytes,
            devices.memory(self.mesh.size).device,
        )
        if needed > most:
            raise InputError(
                f"a training step needs {needed / 1e9:,.1f} GB on each device, and a "
                f"device has {most / 1e9:,.1f} GB; lower the recipe's micro_batch "
                f"(now {self._steps.micro_batch}) or batch_size, or the model's size"
            )

    def _draw(self) -> None:
        self.windows = devices.place(self._next(), _BATCHES, self.mesh)
        self._next, self._taken = (
            self._batches.request(self.most, self._recipe.batch_size),
            0,
        )


@devices.jit_once
def _start(steps: Steps, surrogate: Surrogate) -> TrainingProgress:
    params, state = jax.tree.map(jnp.copy, (surrogate.params, surrogate.state))
    return TrainingProgress(params, state, steps.optimiser().init(params))


def _largest_divisor(number: int, limit: int) -> int:
    return max(
        divisor for divisor in range(1, min(number, limit) + 1) if number % divisor == 0
    )
