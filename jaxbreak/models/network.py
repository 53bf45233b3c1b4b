"""One form for the modules of every framework: a pure function of their weights."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float, PyTree

from jaxbreak.core.settings import parameters_of


class Network(eqx.Module):
    """A module without its weights, acting on batches."""

    @abstractmethod
    def __call__(
        self,
        params: PyTree,
        state: PyTree,
        history: Float[Array, "batch history in_channel *grid"],
        keys: Array | None,
        **given: Array,
    ) -> tuple[Array, PyTree]:
        """Return the module's output and its new state.

        Args:
            keys: One for each sample in training, and None at inference.
            given: Batches of further arguments, for a module that names them.
        """

    @abstractmethod
    def module(self, params: PyTree, state: PyTree) -> Any:
        """The module with these weights, as its framework knows it."""


def named_by(module: Any, given: dict[str, Array]) -> dict[str, Any]:
    """Those of these arguments that a module's call takes."""
    return {n: x for n, x in given.items() if n in parameters_of(module.__call__)}
