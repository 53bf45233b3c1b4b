"""New inputs for every timed call, so that no cache in a user's code can answer it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree


@dataclass(frozen=True)
class Fresh:
    """A call of `function` on what `make` returns. The clock leaves `make` out."""

    function: Callable[[Any], Any]
    make: Callable[[], Any]

    def __call__(self) -> Any:
        return self.function(self.make())


@dataclass(frozen=True)
class Alone:
    """Calls of `function` on one sample at a time, whose median time counts.

    Attributes:
        function: It returns only once its answer is on the host.
        make: Gives the arguments of a number of calls.
        group: The calls that a median must span, if work depends on the input.
    """

    function: Callable[[Any], Any]
    make: Callable[[int], list[Any]]
    group: int = 1

    def __call__(self) -> Any:
        return self.function(*self.make(1))


class Variants:
    """Endless samples that are new, but take as much work as some given ones.

    Each is one of those, moved up to 5% of the way to another. So it stays within their
    range, and what they share stays as it is: a matrix that does not vary may still be
    factorised once. Labels, masks and other inputs whose values recur stay too, unless
    nothing else varies.

    Args:
        samples: A pytree whose first axis is the sample.
    """

    def __init__(self, samples: PyTree) -> None:
        leaves, self._structure = jax.tree.flatten(samples)
        self._leaves = [np.asarray(leaf) for leaf in leaves]
        self._count, self._taken = len(leaves[0]), 0
        distinct = {
            i: len({sample.tobytes() for sample in leaf})
            for i, leaf in enumerate(self._leaves)
            if leaf.dtype.kind in "fc"
        }
        continuous = {
            i
            for i, count in distinct.items()
            if count > self._count / 2 and not np.isin(leaves[i], range(10)).all()
        }
        varying = {i for i, count in distinct.items() if count > 1}
        self._are_alike = not varying
        self._moved = continuous & varying or varying or set(distinct)
        # Not seeded, since a cache may outlast this object or this process.
        self._random = np.random.default_rng()

    def take(self, count: int) -> PyTree:
        """A batch of new samples. It goes through the given ones in their order."""
        rows = (self._taken + np.arange(count)) % self._count
        self._taken += count
        others = rows + self._random.integers(1, max(2, self._count), count)
        shares = self._random.uniform(0, 0.05, count)
        batch = [leaf[rows] for leaf in self._leaves]
        for i in self._moved:
            goals = 0 if self._are_alike else self._leaves[i][others % self._count]
            steps = np.nan_to_num(goals - batch[i], copy=False, posinf=0, neginf=0)
            batch[i] += (steps.T * shares.astype(steps.dtype)).T
        return jax.tree.unflatten(self._structure, batch)
