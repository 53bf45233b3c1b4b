"""What a worker process does with a plain Python solver. It imports little."""

import copy
import pickle
import statistics
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

_ENOUGH_S, _MOST_REPEATS = 0.005, 9  # a quicker solve is repeated, to time it well


class Outcome(NamedTuple):
    solution: np.ndarray
    drawing_s: float
    solving_s: float


class Solver:
    """A solver as two functions: `draw` makes inputs from a start, for `solve`."""

    def __init__(self, draw: Callable[[Any], Any], solve: Callable[[Any], Any]) -> None:
        self.draw, self.solve = draw, solve
        self._is_warm = False

    def __call__(self, start: Any) -> Outcome:
        """Draw and solve one sample, and time both steps.

        The very first solve is preceded by an untimed one, which may import or compile.
        """
        if not self._is_warm:
            self.solve(self.draw(copy.deepcopy(start)))
            self._is_warm = True
        began = time.perf_counter()
        inputs = self.draw(start)
        drawing_s = time.perf_counter() - began
        seconds: list[float] = []
        while sum(seconds) < _ENOUGH_S and len(seconds) < _MOST_REPEATS:
            fresh = copy.deepcopy(inputs)  # a solver may work in place
            began = time.perf_counter()
            solution = np.asanyarray(self.solve(fresh))
            seconds.append(time.perf_counter() - began)
        return Outcome(solution.copy(), drawing_s, statistics.median(seconds))


_unpickled = lru_cache(maxsize=4)(pickle.loads)


def run(solver: bytes, start: Any) -> Outcome:
    return _unpickled(solver)(start)
