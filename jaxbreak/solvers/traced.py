"""A user's JAX solver of one case, as a method that solves batches."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from jax.extend.core import JaxprEqn
from jaxtyping import PyTree

from jaxbreak.timing import throughput
from jaxbreak.timing.compiled import Compiled

_MOST_IN_SEQUENCE = 16  # enough to hide the cost of a call


class TracedSolver(Compiled):
    """Its trace shows how it must be batched and timed.

    Attributes:
        solve: Maps one case to its solution.
        case: An argument of `solve`, or its shapes and types.
    """

    solve: Callable[[Any], Any]
    case: PyTree

    @cached_property
    def adaptive(self) -> bool:
        return throughput.is_adaptive(self.solve, self.case)

    @cached_property
    def largest_untimed(self) -> float:
        """Python may solve a batch case by case, with its padding."""
        steps = throughput.operations(self.solve, self.case) if self.adaptive else ()
        return _MOST_IN_SEQUENCE if any(map(_is_sequential, steps)) else math.inf


def _is_sequential(step: JaxprEqn) -> bool:
    method = step.params.get("vmap_method") or ""
    return step.primitive.name == "io_callback" or method.startswith("sequential")
