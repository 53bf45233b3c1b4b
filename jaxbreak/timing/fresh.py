"""New inputs for every timed call, so that no cache in a user's code can answer it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

_EDGES = 4  # cells of a mask that change, for each of its axes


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
    factorised once. Labels and other inputs whose values recur stay too, unless nothing
    else varies. A mask that most samples have to themselves gets slightly other edges.

    Args:
        samples: A pytree whose first axis is the sample.
    """

    def __init__(self, samples: PyTree) -> None:
        leaves, self._structure = jax.tree.flatten(samples)
        self._leaves = [np.asarray(leaf) for leaf in leaves]
        self._count, self._taken = len(leaves[0]), 0
        counts = [len({sample.tobytes() for sample in leaf}) for leaf in self._leaves]
        own = {i for i, count in enumerate(counts) if count > self._count / 2}
        labelled = {i for i in own if np.isin(leaves[i], range(10)).all()}
        distinct = {
            i: count
            for i, count in enumerate(counts)
            if self._leaves[i].dtype.kind in "fc"
        }
        continuous = own - labelled
        varying = {i for i, count in distinct.items() if count > 1}
        self._are_alike = not varying
        self._moved = continuous & varying or varying or set(distinct)
        self._masks = {i for i in labelled - self._moved if counts[i] > 1}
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
        for mask in (x for i in self._masks if batch[i].ndim > 1 for x in batch[i]):
            self._move_edges(mask)
        return jax.tree.unflatten(self._structure, batch)

    def _move_edges(self, mask: np.ndarray) -> None:
        """Move a few edges by one cell, where both sides are two cells wide or more."""
        for axis in range(mask.ndim):
            lines = np.moveaxis(mask, axis, 0)
            a, b, c, d = lines[:-3], lines[1:-2], lines[2:-1], lines[3:]
            edges = np.argwhere((a == b) & (b != c) & (c == d))
            at = tuple(self._random.permutation(edges)[:_EDGES].T)
            c[at] = b[at]
