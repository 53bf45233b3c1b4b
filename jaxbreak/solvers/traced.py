"""A user's JAX solver of one case, as a method that solves batches."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
        return throughput.may_vary(self._operations)

    @cached_property
    def largest_untimed(self) -> float:
        """Python may solve a batch case by case, with its padding."""
        is_sequential = any(map(_is_sequential, self._operations))
        return _MOST_IN_SEQUENCE if is_sequential else math.inf

    @cached_property
    def _operations(self) -> list[JaxprEqn]:
        return list(throughput.operations(self.solve, self.case))


@contextmanager
def quiet_callbacks() -> Iterator[None]:
    """Silence JAX's traceback for an error in a callback, which it raises anyway."""
    logger = logging.getLogger("jax._src.callback")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _is_sequential(step: JaxprEqn) -> bool:
    method = step.params.get("vmap_method") or ""
    return step.primitive.name == "io_callback" or method.startswith("sequential")
