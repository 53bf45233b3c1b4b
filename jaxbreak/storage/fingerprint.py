"""A short hash of whatever determines a job: settings, arrays, and the user's own
code.
"""

import dataclasses
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np
from pydantic import BaseModel

from jaxbreak.core.plugins import is_users, name_of

_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_INCIDENTAL = ("__firstlineno__", "__doc__")  # a generated docstring can hold addresses


def fingerprint(*things: Any) -> str:
    """The same in every process for the same things.

    Installed code counts by name, the user's by content.
    """
    digest = hashlib.sha256()
    for token in _Walk().tokens(things):
        digest.update(token.encode() + b"\0")
    return digest.hexdigest()[:16]


class _Walk:
    def __init__(self) -> None:
        self._seen: set[Any] = set()

    def tokens(self, thing: Any) -> Iterator[str]:
        if isinstance(thing, _PLAIN):
            yield repr(thing)
        elif isinstance(thing, np.ndarray | np.generic | jax.Array):
            if isinstance(thing, jax.Array) and jax.dtypes.issubdtype(
                thing.dtype, jax.dtypes.prng_key
            ):
                thing = jax.random.key_data(thing)
            array = np.asarray(thing)
            yield (
                f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
            )
        elif isinstance(thing, ModuleType | type | FunctionType):
            yield thing.__name__ if isinstance(thing, ModuleType) else name_of(thing)
            if thing not in self._seen:
                self._seen.add(thing)
                yield from self.tokens(_definition(thing))
        else:
            parts = _parts(thing)
            yield f"[{len(parts)}"
            for part in parts:
                yield from self.tokens(part)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(thing, key=repr)
    if isinstance(thing, Mapping):
        return sorted(thing.items(), key=lambda item: str(item[0]))
    if isinstance(thing, BaseModel):
        return [type(thing), dict(thing)]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if dataclasses.is_dataclass(thing):
        # Linen's back link.
        fields = [
            field.name for field in dataclasses.fields(thing) if field.name != "parent"
        ]
        return [type(thing), {name: getattr(thing, name, None) for name in fields}]
    if hasattr(thing, "__wrapped__"):  # such as a jitted function
        return [thing.__wrapped__]
    leaves, structure = jax.tree.flatten(thing)
    if not jax.tree_util.all_leaves([thing]):
        return [type(thing), _without_addresses(structure), leaves]
    if is_users(sys.modules.get(type(thing).__module__)):
        return [type(thing), getattr(thing, "__dict__", None)]
    return [type(thing), _without_addresses(thing)]


def _definition(thing: ModuleType | type | FunctionType) -> list[Any]:
    """The source of the user's modules, and the code as loaded, which is all there is
    in a script or notebook.
    """
    module = (
        thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    )
    if not is_users(module):
        return []
    if isinstance(thing, ModuleType):
        # A script also holds the study, whose edits should not rerun the model.
        if thing.__name__ == "__main__":
            return []
        used = [
            v if isinstance(v, ModuleType) else inspect.getmodule(v)
            for v in vars(thing).values()
        ]
        file = getattr(thing, "__file__", None)
        imports = sorted(
            {m for m in used if m is not None and is_users(m)}, key=lambda m: m.__name__
        )
        loaded = [v for v in vars(thing).values() if isinstance(v, type | FunctionType)]
        return [Path(file).read_bytes() if file else None, imports, loaded]
    if isinstance(thing, type):
        members = {
            k: getattr(v, "__func__", v)
            for k, v in vars(thing).items()
            if not k.startswith("_abc")
        }
        own = {
            k: v
            for k, v in members.items()
            if isinstance(v, (*_PLAIN, FunctionType)) and k not in _INCIDENTAL
        }
        return [module, thing.__bases__, own]
    function = inspect.unwrap(thing)
    names = {
        name: function.__globals__[name]
        for name in _names(function.__code__)
        if name in function.__globals__
    }
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [
        module,
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        names,
        cells,
    ]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def _without_addresses(thing: Any) -> str:
    return re.sub(r"0x[0-9a-f]+", "", repr(thing))
