"""An inversion as a `Method`: the MAP estimate, through a solver or a surrogate."""

import copy
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbreak.core.layout import ROW, Arrays
from jaxbreak.inverse import lbfgs
from jaxbreak.inverse.differentiable import Differentiable
from jaxbreak.inverse.prior import Prior
from jaxbreak.inverse.sensors import Reading
from jaxbreak.inverse.task import OBSERVED, RECOVERED, SPREAD, InverseTask
from jaxbreak.solvers.ladder import FINE_STEP
from jaxbreak.timing import throughput
from jaxbreak.timing.compiled import Compiled
from jaxbreak.timing.throughput import Batched

_GUESS = "first guess"
_TIMED_SAMPLES = 8


def iteration_counts(most: int) -> tuple[int, ...]:
    """The numbers of iterations to search, growing by about `FINE_STEP` each time."""
    counts = [2]
    while counts[-1] < most:
        counts.append(max(counts[-1] + 1, math.floor(FINE_STEP * counts[-1])))
    return (*counts[:-1], most)


class Posterior(eqx.Module):
    """Minimises ½‖(predicted − observed) / spread‖² + ½‖coefficients‖²."""

    solver: Batched
    prior: Prior
    reading: Reading
    iterations: Int[np.ndarray, ""]
    unknown: str = eqx.field(static=True)
    counts: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, batch: dict[str, Array]) -> lbfgs.Minimum:
        def objective(coefficients: Array) -> tuple[Array, Array]:
            misfit, pull_back = jax.vjp(lambda z: self.misfit(z, batch), coefficients)
            (gradient,) = pull_back(jnp.ones_like(misfit))
            penalty = jnp.square(coefficients).sum(axis=1) / 2
            return misfit + penalty, gradient + coefficients

        iterations = jnp.asarray(self.iterations)
        return lbfgs.minimise(objective, batch[_GUESS], iterations, self.counts)

    def misfit(
        self, coefficients: Float[Array, "batch mode"], batch: dict[str, Array]
    ) -> Float[Array, " batch"]:
        known = {n: x for n, x in batch.items() if n not in (OBSERVED, SPREAD, _GUESS)}
        solved = self.solver(known | {self.unknown: self.prior(coefficients)})
        residuals = (self.reading(solved) - batch[OBSERVED]) / batch[SPREAD]
        return jnp.square(residuals).reshape(len(residuals), -1).sum(axis=1) / 2


class Inversion(Compiled):
    """Recovers the unknown from observations, by L-BFGS on the prior's coefficients.

    All iterations are timed, from the observations to the final coefficients.

    Args:
        method: The rung or the surrogate that stands for the PDE.
        example: Some inputs of the task.
        counts: The numbers of iterations that it can stop at. It takes the last.
    """

    function: Posterior

    def __init__(
        self,
        method: Differentiable,
        task: InverseTask,
        prior: Prior,
        example: Arrays,
        counts: Sequence[int],
    ) -> None:
        self._method, self._prior, self.task = method, prior, task
        own = prior.restricted(method.restrict)
        inputs = {name: x[:1] for name, x in method.known(example).items()}
        self._example = inputs | {task.unknown: own.basis[:1]}
        shape = eqx.filter_eval_shape(method.function, self._example).shape[1:]
        reading = task.sensors.reading(method.prolong, shape)
        iterations = np.array(counts[-1], np.int32)
        self.function = Posterior(
            method.function, own, reading, iterations, task.unknown, tuple(counts)
        )
        # A power of two, so that a batch fills whole vector registers.
        self.values = 2 ** math.ceil(math.log2(method.values + prior.modes))

    @cached_property
    def adaptive(self) -> bool:
        return throughput.is_adaptive(self._method.function, self._example)

    def stopping_at(self, count: int) -> Self:
        """The same compiled inversion, with another number of iterations."""
        other, iterations = copy.copy(self), np.array(count, np.int32)
        other.function = eqx.tree_at(lambda f: f.iterations, self.function, iterations)
        return other

    def arguments(self, inputs: Arrays) -> Arrays:
        guess = np.zeros((len(inputs[ROW]), self._prior.modes), np.float32)
        data = {name: inputs[name] for name in (OBSERVED, SPREAD)}
        return self._method.known(inputs) | data | {_GUESS: guess}

    def __call__(self, inputs: Arrays) -> Arrays:
        count = self.function.counts.index(int(self.function.iterations))
        return self.recovered(self.coefficients([inputs])[0][:, count])

    def coefficients(
        self, blocks: Iterable[Arrays]
    ) -> list[Float[np.ndarray, "sample count mode"]]:
        """For each block of inputs, the answers after each number of iterations.

        The blocks are solved together, since a batch that is mostly padding takes just
        as long as a full one.
        """
        parts = [self.arguments(inputs) for inputs in blocks]
        joined = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
        ends = np.cumsum([len(part[_GUESS]) for part in parts])
        return np.split(self.apply(joined).points, ends[:-1])

    def recovered(self, coefficients: Float[np.ndarray, "sample mode"]) -> Arrays:
        return {RECOVERED: self._prior.on_host(coefficients)}

    def misfit(
        self, inputs: Arrays, coefficients: Float[np.ndarray, "sample mode"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The misfit and its gradient at these coefficients, as L-BFGS sees them."""
        arguments = self.arguments(inputs) | {_GUESS: coefficients}
        found = self.stopping_at(1).apply(arguments)
        penalty = np.square(coefficients, dtype=np.float64).sum(axis=1) / 2
        return found.value - penalty, found.gradient - coefficients

    def samples_to_time(self, available: int) -> int:
        """Time only a few samples.

        Each inversion is many solves, which averages out an adaptive solver's cost.
        """
        return min(super().samples_to_time(available), _TIMED_SAMPLES)
