"""What a worker process does with a plain Python solver. It imports little."""

import copy
import pickle
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxbreak.core.load import Load


class TimedSolve(NamedTuple):
    solution: np.ndarray
    drawing_s: float
    solving_s: float


class Solver:
    """A solver as two functions: `draw` makes inputs from a start, for `solve`."""

    def __init__(self, draw: Callable[[Any], Any], solve: Callable[[Any], Any]) -> None:
        self.draw, self.solve = draw, solve
        self._is_warm = False

    def __call__(self, start: Any) -> TimedSolve:
        """Draw and solve one sample, and time both steps."""
        began = time.perf_counter()
        inputs = self.draw(start)
        drawing_s = time.perf_counter() - began
        inputs = copy.deepcopy(inputs)  # a solver may work in place
        began = time.perf_counter()
        solution = np.asanyarray(self.solve(inputs))
        solving_s = time.perf_counter() - began
        self._is_warm = True
        return TimedSolve(solution.copy(), drawing_s, solving_s)

    def time(self, starts: Sequence[Any]) -> tuple[list[float], Load]:
        """The seconds of a solve from each start but the first.

        That one is for a solver's very first solve, which may import or compile.
        """
        spare, *timed = starts
        if not self._is_warm:
            self(spare)
        with (load := Load()).watching():
            seconds = [self(start).solving_s for start in timed]
        return seconds, load


_unpickled = lru_cache(maxsize=4)(pickle.loads)


def run(solver: bytes, method: Callable[[Solver, Any], Any], argument: Any) -> Any:
    return method(_unpickled(solver), argument)


def cached(function: Callable[..., Any], settings: dict[str, Any]) -> Any:
    return lru_cache(**settings)(function)
