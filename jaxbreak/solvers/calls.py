"""How a user's functions are called. Worker processes import this, so it has no JAX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbreak.core import ragged
from jaxbreak.core.errors import InputError, cause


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


def parameters_and_controls(
    parameters: Callable[[Any], Any] | None,
    controls: Callable[[Any], Any],
    another: Callable[[Any], Any],
    key: Any,
) -> tuple[Any, Any]:
    return parameters(key) if parameters else {}, controls(another(key))


def with_controls(solver: Callable[..., Any], fidelity: Any, case: Any) -> Any:
    state, (parameters, controls) = case
    return solver(state, fidelity, {**parameters, **controls})


def a_third_seed(seed: int) -> int:
    """From the result of `another_seed`, a seed of 32 bits that differs from it."""
    return seed ^ 2**30


def another_seed(seed: int) -> int:
    """Derive a second seed, which cannot be the 31-bit seed of any sample."""
    return seed + 2**31


def unchanged(case: Any) -> Any:
    return case


def on_mesh(
    mesh: Callable[..., Any],
    solver: Callable[..., Any] | None,
    fidelity: Any,
    case: Any,
) -> np.ndarray:
    """Mesh a case and solve it. The result holds the points, the cells and any values.

    If either function raises, it holds only the cause, so that other samples go on.
    """
    step = "mesh"
    try:
        made = mesh(case, fidelity)
        if not isinstance(made, tuple | list) or len(made) < 2:
            raise InputError(
                f"should return (points, cells), not {type(made).__name__}"
            )
        parts = [np.array(made[0]), np.array(made[1])]
        if solver:
            step = "solver"
            parts.append(np.ma.array(solver(case, made, fidelity), copy=True))
    except Exception as error:
        return np.array([f"{step}: {cause(error)}"], object)
    return ragged.of(parts)
