"""How a user's functions are called. Worker processes import this, so it has no JAX."""

from collections.abc import Callable
from typing import Any


def at_fidelity(function: Callable[..., Any], fidelity: Any, argument: Any) -> Any:
    return function(argument, fidelity)


def with_parameters(solver: Callable[..., Any], fidelity: Any, case: Any) -> Any:
    state, parameters = case
    return solver(state, fidelity, parameters)


def state_and_parameters(
    initial: Callable[[Any], Any],
    parameters: Callable[[Any], Any],
    another: Callable[[Any], Any],
    key: Any,
) -> tuple[Any, Any]:
    """Draw both from separate keys, so that the state does not reveal parameters."""
    return initial(key), parameters(another(key))


def another_seed(seed: int) -> int:
    """Derive a second seed, which cannot be the 31-bit seed of any sample."""
    return seed + 2**31


def unchanged(case: Any) -> Any:
    return case
