"""Keys for JAX functions, which depend on what is computed and not on its spelling."""

import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive

from jaxbreak.storage.code import code_digest
from jaxbreak.storage.identity import Identity, digest, is_plain

# Parameters of any operation that only label it, or say where it runs.
_LABELS = {"name", "msg", "debug_info", "context_mesh", "concrete_mesh"}

# Operations of which only these parameters count. The others are labels, placement,
# or rules that leave their mark on the trace once the function is transformed.
_ONLY = {
    "jit": ["jaxpr", "compiler_options_kvs"],
    "remat2": ["jaxpr", "prevent_cse", "differentiated"],
    "custom_jvp_call": ["call_jaxpr"],
    "custom_vjp_call": ["call_jaxpr"],
    "custom_vmap_call": ["call"],
    "reduce": ["jaxpr", "dimensions"],
    "ffi_call": ["attributes"],
    "pure_callback": [],
    "io_callback": [],
    "debug_callback": [],
    "debug_print": [],
}

# Operations that run code outside JAX.
_FOREIGN = {"pure_callback", "io_callback", "buffer_callback", "ffi_call"}

# Lineax's solve, alone and batched. Its parameters are Python objects, but it is
# implemented in JAX, so the implementation is traced in its place.
_WRITTEN_IN_JAX = {"linear_solve", "vprim"}
# JAX's own operations of that kind, such as `searchsorted` in version 0.12.
_HIGH_LEVEL = "call_hi_primitive"


def trace(function: Callable[..., Any], *arguments: Any) -> Identity:
    """Identify a JAX function by its operations and constants, without running it.

    Names, comments and source locations do not count. Inputs and outputs count by
    position among the leaves, and JAX orders a dictionary's leaves by key. A custom
    derivative counts only in the trace of a gradient. JAX remembers the traces of
    inner functions under `jit`, `scan` and the like: call `jax.clear_caches()` first
    if a global that they read may have changed.

    Args:
        function: What to trace. Arrays and keys that it closes over count by value.
        arguments: Pytrees of arrays or `jax.ShapeDtypeStruct`s, of which only shapes
            and dtypes count. Any other leaf reaches `function` as it is.
    """
    return _traced(_Walk(), function, arguments)


def shallow_trace(function: Callable[..., Any], *arguments: Any) -> Identity:
    """The `trace` that models of release 0.1.0 were stored with.

    It does not look into callbacks, or into what JAX has added after 0.10.
    """
    return _traced(_Walk(is_deep=False), function, arguments)


def _traced(walk: "_Walk", function: Any, arguments: Sequence[Any]) -> Identity:
    computation = walk.describe(_jaxpr_of(function, arguments))
    # This setting changes random numbers without showing in any operation.
    random_stream = jax.threefry_partitionable.value
    return Identity(digest(computation, random_stream), walk.opaque)


def _jaxpr_of(function: Callable[..., Any], arguments: Sequence[Any]) -> ClosedJaxpr:
    leaves, structure = jax.tree.flatten(arguments)
    array_types = (jax.Array, jax.ShapeDtypeStruct, np.ndarray, np.generic)
    shapes = {
        index: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
        for index, leaf in enumerate(leaves)
        if isinstance(leaf, array_types)
    }

    # JAX caches traces by function, and has never seen this one.
    def fresh(arrays: dict[int, jax.Array]) -> Any:
        traced = [arrays.get(index, leaf) for index, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, traced))

    return jax.make_jaxpr(fresh)(shapes)


class _Walk:
    """Turns a jaxpr into plain data, and notes whether any of it is opaque."""

    def __init__(self, is_deep: bool = True) -> None:
        self.opaque, self._is_deep = False, is_deep
        self._known = _library_primitives()
        # Layers share jaxprs and arrays. Holding each keeps its id from being reused.
        self._seen: dict[int, tuple[Any, str]] = {}

    def describe(self, value: Any) -> Any:
        """Return plain data for a jaxpr, a constant or an operation's parameter."""
        match value:
            case ClosedJaxpr() | Jaxpr() | jax.Ref() | jax.Array() | np.ndarray():
                if id(value) not in self._seen:
                    self._seen[id(value)] = (value, self._digest(value))
                return self._seen[id(value)][1]
            case list() | tuple():
                return [self.describe(item) for item in value]
            case Mapping():
                return {key: self.describe(item) for key, item in value.items()}
            case Enum():
                return value.name
            case Primitive() if value in self._known:
                return value.name
            case np.dtype():
                return str(value)
            case type() if issubclass(value, np.generic) or hasattr(value, "dtype"):
                return str(np.dtype(value))
            case slice():
                return {"slice": self.describe([value.start, value.stop, value.step])}
            case jax.core.ShapedArray():
                return f"{value.dtype}{value.shape}"
            case jax.sharding.Sharding() | jax.Device():
                return None
            case jax.sharding.Mesh() | jax.sharding.AbstractMesh():
                return value.shape_tuple
            case jax.sharding.PartitionSpec():
                return str(value)
            case jax.tree_util.PyTreeDef() if _is_bare(value):
                return str(value)
        if value is Ellipsis:
            return "..."
        if is_plain(value) and not callable(value):
            return value
        if self._is_deep and _prints_in_full(value):
            return str(value)
        self.opaque = True
        return "<opaque>"

    def _digest(self, value: Any) -> str:
        if isinstance(value, ClosedJaxpr):
            return digest(self._jaxpr(value.jaxpr), self.describe(value.consts))
        if isinstance(value, Jaxpr):
            return digest(self._jaxpr(value))
        if isinstance(value, jax.Ref):
            value = value[...]
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        return digest(value)

    def _jaxpr(self, jaxpr: Jaxpr) -> list[Any]:
        """List the steps of a jaxpr, with variables numbered as they are defined."""
        numbers: dict[Any, tuple[int, int]] = {}
        steps: list[Any] = []

        def define(operation: Any, variables: Sequence[Any]) -> None:
            for position, variable in enumerate(variables):
                numbers[variable] = (len(steps), position)
            steps.append([operation, [_type(variable) for variable in variables]])

        def read(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return [_type(atom), self.describe(atom.val)]
            return numbers[atom]

        define("constants", jaxpr.constvars)
        define("inputs", jaxpr.invars)
        for equation in jaxpr.eqns:
            operands = [read(atom) for atom in equation.invars]
            define([self._operation(equation), operands], equation.outvars)
        return [steps, [read(atom) for atom in jaxpr.outvars]]

    def _operation(self, equation: JaxprEqn) -> list[Any]:
        primitive = equation.primitive
        name = primitive.name
        if name in _WRITTEN_IN_JAX and primitive in self._known:
            return [name, self.describe(_unfolded(primitive.impl, equation))]
        if name == _HIGH_LEVEL and self._is_deep:
            return [name, self.describe(_unfolded(primitive.to_lojax, equation))]
        outside = []
        if primitive not in self._known:
            name, outside = "<opaque>", [code_digest(primitive.impl)]
        elif name in _FOREIGN and not _only_raises(equation):
            outside = [code_digest(_callback(equation))]
        self.opaque |= bool(outside)
        everything = equation.params.keys() - _LABELS
        counted = set(_ONLY.get(name, everything))
        if not counted <= everything:  # this JAX has renamed them
            counted = everything
        if name in ("random_seed", "random_wrap"):
            counted.discard("impl")  # the generator shows in the dtype of the key
        parameters = {key: equation.params[key] for key in counted}
        return [name, self.describe(parameters), *outside * self._is_deep]


def _type(atom: Any) -> str:
    """Write the dtype and shape of a variable; a token has neither."""
    return f"{getattr(atom.aval, 'dtype', '')}{getattr(atom.aval, 'shape', '')}"


def _is_bare(structure: Any) -> bool:
    """Say whether a pytree is made of tuples and lists, and so hides no settings."""
    node = structure.node_data()
    is_sequence = node is None or node[0] in (tuple, list, type(None))
    return is_sequence and all(map(_is_bare, structure.children()))


def _unfolded(rule: Callable[..., Any], equation: JaxprEqn) -> ClosedJaxpr:
    def run(*operands: jax.Array) -> Any:
        return rule(*operands, **equation.params)

    return jax.make_jaxpr(run)(*(atom.aval for atom in equation.invars))


def _only_raises(equation: JaxprEqn) -> bool:
    """Say whether a callback belongs to `equinox.error_if`, which changes no result."""
    return getattr(_callback(equation), "__module__", None) == "equinox._errors"


def _callback(equation: JaxprEqn) -> Any:
    callback = equation.params.get("callback")
    return getattr(callback, "callback_func", callback)


def _prints_in_full(value: Any) -> bool:
    """Say whether this is one of JAX's own settings, whose text tells all about it.

    New versions bring new kinds, such as the trees that lay out a `scan`'s operands.
    """
    is_of_jax = type(value).__module__.partition(".")[0] in ("jax", "jaxlib")
    if not is_of_jax or callable(value) or isinstance(value, jax.tree_util.PyTreeDef):
        return False
    return not any(sign in str(value) for sign in (" at 0x", "..."))


def _library_primitives() -> set[Primitive]:
    """Find the operations whose meaning is fixed, unlike one that a user defines."""
    return {
        value
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in ("jax", "equinox", "lineax")
        for value in vars(module).values()
        if issubclass(type(value), Primitive)
    }
