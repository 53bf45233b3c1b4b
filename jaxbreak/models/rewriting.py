"""Replace operations in a traced program, also inside its loops and calls."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

T = TypeVar("T")
#: Gives what takes an operation's place, or None to go on to the operations inside it.
Edit: TypeAlias = Callable[[JaxprEqn], JaxprEqn | None]


def rewritten(edit: Edit, function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, with its operations edited."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    outputs = jaxpr_as_fun(_edited(program, edit))(*jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def replaced(equation: JaxprEqn, function: Callable[..., Any]) -> JaxprEqn:
    """An operation that calls `function` on the operands of another."""
    operands = [variable.aval for variable in equation.invars]
    (call,) = jax.make_jaxpr(jax.jit(function))(*operands).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _edited(part: Any, edit: Edit) -> Any:
    """Edit a jaxpr or an operation's parameter, which may hold a loop's body."""
    if isinstance(part, Jaxpr):
        return part.replace(eqns=[edit(e) or _inside(e, edit) for e in part.eqns])
    if isinstance(part, ClosedJaxpr):
        return part.replace(jaxpr=_edited(part.jaxpr, edit))
    if type(part) is tuple:
        return tuple(_edited(item, edit) for item in part)
    return part


def _inside(equation: JaxprEqn, edit: Edit) -> JaxprEqn:
    params = equation.params.items()
    return equation.replace(params={name: _edited(x, edit) for name, x in params})
