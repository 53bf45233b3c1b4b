"""A surrogate's compiled training steps, with the batches and learning rates that they are fed."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxbreak import devices, throughput
from jaxbreak.devices import AXIS, SHARED
from jaxbreak.models import precision
from jaxbreak.models.recipe import Recipe
from jaxbreak.models.surrogate import Surrogate
from jaxbreak.training import budget
from jaxbreak.training.batches import Batches
from jaxbreak.training.step import Progress, Steps

_FEED_BYTES, _FEED_STEPS = 2**20, 32  # small steps are fed several at a time, up to these limits
_BATCHES = PartitionSpec(None, AXIS)


class Loop:
    """Calling it takes up to `most` steps, as a `budget.Advance`. The progress that it is given is used up."""

    def __init__(self, surrogate: Surrogate, recipe: Recipe, batches: Batches) -> None:
        precision.require(surrogate.precision)
        self._surrogate, self._recipe, self._batches = surrogate, recipe, batches
        values = math.prod(surrogate.layout.frame_shape)

        # The batch is the recipe's whatever the machine, so it is split over as many devices as divide it.
        self.mesh = devices.mesh(_largest_divisor(recipe.batch_size, jax.local_device_count()))
        per_device = recipe.batch_size // self.mesh.size
        has_statistics = bool(jax.tree.leaves(surrogate.state))  # batch norm must see the device's whole share
        at_once = per_device if has_statistics else throughput.micro_batch(values)
        micro_batch = _largest_divisor(per_device, min(at_once, recipe.micro_batch or at_once))
        self.most = int(np.clip(_FEED_BYTES // (4 * values * recipe.batch_size * (recipe.history + 1)), 1, _FEED_STEPS))

        shell = dataclasses.replace(surrogate, params=None, state=None)
        self._steps = Steps(shell, micro_batch, recipe.replace(learning_rate=1))
        self._draw()
        example = self.start(), self.windows, *self.schedule(np.zeros(1))
        specs = SHARED, _BATCHES, SHARED, SHARED
        self.run = devices.compile_on(
            self.mesh, self._steps, *example, in_specs=specs, out_specs=SHARED, consumes_first=True
        )

    def __call__(self, progress: Progress, shares: np.ndarray) -> Progress:
        if self._taken + len(shares) > self.most:
            self._draw()
        progress = self.run(progress, self.windows, *self.schedule(shares))
        self._taken += len(shares)
        if self._taken + len(shares) > self.most:
            self._draw()  # for the next call, while the devices work
        return progress

    def start(self) -> Progress:
        """The surrogate's weights, copied, and an optimiser that has taken no step."""
        return devices.place(_start(self._steps, self._surrogate), SHARED, self.mesh)

    def schedule(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The learning rates at these shares of the budget, and the range of `windows` that they go with."""
        recipe, used = self._recipe, np.roll(np.resize(shares, self.most), self._taken)
        factors = budget.cosine(used, recipe.warm_up) if recipe.schedule == "cosine" else budget.halving(used)
        return (recipe.learning_rate * factors).astype(np.float32), np.array([0, len(shares)], np.int32) + self._taken

    def _draw(self) -> None:
        self.windows = devices.place(self._batches.draw(self.most, self._recipe.batch_size), _BATCHES, self.mesh)
        self._taken = 0


@devices.jit_once
def _start(steps: Steps, surrogate: Surrogate) -> Progress:
    params, state = jax.tree.map(jnp.copy, (surrogate.params, surrogate.state))
    return Progress(params, state, steps.optimiser().init(params))


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, min(number, limit) + 1) if number % divisor == 0)
