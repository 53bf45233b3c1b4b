"""Run a model's matrix products and convolutions at a lower precision.

All else, weights included, stays float32.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from jaxbreak.core.errors import InputError
from jaxbreak.models.rewriting import replaced, rewritten
from jaxbreak.timing import devices

T = TypeVar("T")
Precision: TypeAlias = Literal["float32", "tf32", "bfloat16"]


_UNROUNDED = "jaxbreak_float32"


def unrounded() -> AbstractContextManager[None]:
    """A context whose operations `lowered` leaves in float32, such as a solver's.

    Their derivatives stay in float32 too.
    """
    return jax.named_scope(_UNROUNDED)


def lowered(precision: Precision, function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, with each real product's operands rounded to `precision`.

    Sums stay in float32.

    The traced program is edited, because `jax.default_matmul_precision`'s bfloat16
    algorithm skips convolutions and silently drops the imaginary part of a complex
    product.
    """
    if precision == "float32":
        return function(*args)
    return rewritten(partial(_operation, precision), function, *args)


def require(precision: Precision) -> None:
    """Refuse TF32 on a device that lacks it.

    Such a device would compute in float32, while the record said TF32.
    """
    if precision == "tf32" and not devices.has_tensor_cores():
        raise InputError(
            "precision: tf32 needs an NVIDIA GPU, Ampere or later, and this is "
            f"{jax.local_devices()[0].device_kind}"
        )


def _operation(precision: Precision, equation: JaxprEqn) -> JaxprEqn | None:
    if _UNROUNDED in str(equation.source_info.name_stack):
        return equation
    operands: list[Any] = [variable.aval for variable in equation.invars]
    if equation.primitive.name not in ("dot_general", "conv_general_dilated"):
        return None
    if any(operand.dtype != jnp.float32 for operand in operands):
        return equation

    def product(*arrays: jax.Array) -> jax.Array:
        if precision == "bfloat16" and jax.default_backend() == "cpu":
            # XLA lacks many such products there. In float32 they have the same value.
            arrays = tuple(jax.lax.reduce_precision(array, 8, 7) for array in arrays)
        elif precision == "bfloat16":
            arrays = tuple(array.astype(jnp.bfloat16) for array in arrays)
        fast = {
            "precision": (jax.lax.Precision.DEFAULT,) * 2,
            "preferred_element_type": jnp.dtype(jnp.float32),
        }
        # By default a GPU multiplies in TF32.
        return equation.primitive.bind(*arrays, **equation.params | fast)

    return replaced(equation, product)
