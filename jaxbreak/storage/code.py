"""A key for Python code that cannot be traced, such as a SciPy solver.

It covers the instructions of the user's own functions and every value that they can
reach, except what they write themselves. Comments and the names of variables do not
count.
"""

import ctypes
import dis
import inspect
import os
import re
import sys
import uuid
from array import array
from collections import deque
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import cached_property, partial
from importlib.machinery import EXTENSION_SUFFIXES
from numbers import Number
from operator import attrgetter, itemgetter
from pathlib import Path, PurePath
from string import Template
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

from jaxbreak.core import plugins
from jaxbreak.storage.identity import data_digest, digest, is_plain, without_place
from jaxbreak.storage.sources import Sources
from jaxbreak.storage.state import State, contents

# Objects of these packages are tools, such as loggers and locks, that hold no setting.
_TOOLS = tuple(
    f"{name}."
    for name in {*sys.stdlib_module_names, "jax", "jaxlib", "numpy.random"}
    | {"flax.ids", "loguru", "rich", "tqdm"}
    if name not in ("argparse", "functools", "types")
)
_OF_A_MEMBER = ("LOAD_ATTR", "LOAD_METHOD")
_OF_A_VIEW = ("name", "shape", "offset")  # which part of its file an array is


def code_digest(*functions: Any, with_files: bool = False) -> str:
    """A digest of these functions' instructions and of the values that they use.

    The files that they name count only `with_files`, which is for functions that no
    probe checks. A probe can tell the files that are read from those that are written.
    """
    walk = _Walk(functions, Sources(with_files=with_files))
    files = [file for root in walk.sources.roots.values() for file in root]
    more = [data_digest(files)] if files else []
    if versions := walk.sources.versions():
        more.append(digest(versions))
    return digest(walk.described, *more)


def sources_of(*functions: Any) -> Sources:
    """The files and packages that these functions, or plain values, lead to."""
    return _Walk(functions, Sources()).sources


class _Walk:
    """Turns objects into plain data, and notes the files that they name on the way."""

    def __init__(self, functions: tuple[Any, ...], sources: Sources) -> None:
        self.sources = sources
        self._state = State(functions, _is_users)
        # Holding each object keeps its id from being used again.
        self._seen: dict[int, tuple[int, Any]] = {}
        self.described = [self._describe(function) for function in functions]

    def _describe(self, thing: Any) -> Any:
        if self._state.holds(thing):
            return None
        if isinstance(thing, str | PurePath):
            self.sources.add_text(str(thing))
            return without_place(str(thing))
        is_scalar = isinstance(thing, Number | np.generic | bytes | range | None)
        if is_scalar and is_plain(thing):
            return thing
        if type(thing) is tuple:
            return digest(*map(self._describe, thing))
        if id(thing) in self._seen:
            return "again", self._seen[id(thing)][0]
        self._seen[id(thing)] = len(self._seen), thing
        try:
            return digest(self._object(thing))
        except Exception:  # what cannot be read may have changed
            return uuid.uuid4().hex

    def _object(self, thing: Any) -> Any:
        match thing:
            case FunctionType():
                return self._function(thing)
            case MethodType():
                return self._describe((thing.__func__, thing.__self__))
            case partial():
                return self._describe((thing.func, thing.args, thing.keywords))
            case staticmethod() | classmethod():
                return self._describe(thing.__func__)
            case property():
                return self._describe(thing.fget)
            case cached_property():
                return self._describe(thing.func)
            case ModuleType():
                return self._module(thing)
            case type():
                return self._class(thing)
            case Enum():
                return self._describe((thing.name, thing.value))
            case slice() | re.Pattern() | itemgetter() | attrgetter():
                return repr(thing)
            case date() | timedelta():
                return str(thing)
            case Template():
                return self._describe(thing.template)
        held = self._held(thing)
        if _is_users(type(thing)):
            return held, self._describe(type(thing)), self._attributes(thing)
        return self._class(type(thing)), self._foreign(thing) if held is None else held

    def _held(self, thing: Any) -> Any:
        """The items of a container or an array, or None if this is neither."""
        if file := _file_behind(thing):
            self.sources.add_name(file)
            return [str(getattr(thing, name, None)) for name in _OF_A_VIEW]
        if isinstance(thing, np.ndarray) and thing.dtype.hasobject:
            return self._describe(thing.tolist())
        if hasattr(type(thing), "__array__") and not _is_users(type(thing)):
            return self._array(thing)
        if isinstance(thing, Mapping) and thing is not os.environ:
            return self._entries(thing, thing)
        if isinstance(thing, list | tuple | deque | bytearray | array):
            return [*map(self._describe, thing)]
        if isinstance(thing, Set):
            return sorted(digest(self._describe(x)) for x in sorted(thing, key=repr))
        return None

    def _array(self, thing: Any) -> Any:
        if hasattr(thing, "detach"):  # PyTorch's, which may be on a GPU or in bfloat16
            values = thing.detach().cpu().to_dense().resolve_conj()
            is_narrow = values.is_floating_point() and values.element_size() < 4
            return str(thing.dtype), digest(values.float() if is_narrow else values)
        try:
            return digest(np.asarray(thing)), str(getattr(thing, "columns", ""))
        except (TypeError, ValueError):  # such as a random key, or a set of arrays
            return str(thing)

    def _entries(self, holder: Any, entries: Mapping[Any, Any]) -> list[Any]:
        return [
            (self._describe(key) if holder is entries else key, self._describe(value))
            for key, value in list(entries.items())
            if not self._state.holds(holder, key)
        ]

    def _attributes(self, thing: Any) -> list[Any]:
        """An object's attributes, without those that are only caches of the others."""
        found = dict(getattr(thing, "__dict__", {}))
        for kind in type(thing).__mro__:
            for name, member in vars(kind).items():
                if isinstance(member, cached_property):
                    found.pop(name, None)
                elif isinstance(member, MemberDescriptorType) and name[:2] != "__":
                    found[name] = getattr(thing, name, None)
        return self._entries(thing, dict(sorted(found.items())))

    def _foreign(self, thing: Any) -> Any:
        """What an object of a library holds, such as weights or the user's function."""
        if isinstance(thing, ctypes._CFuncPtr):  # type: ignore[attr-defined]
            return getattr(thing, "__name__", None), self._describe(thing._objects)
        if wrapped := inspect.getattr_static(thing, "__wrapped__", None):
            wrapped = getattr(thing, "__wrapped__", wrapped)
            return self._describe((wrapped, getattr(thing, "targetoptions", None)))
        if hasattr(type(thing), "tocoo"):  # SciPy tidies a sparse matrix in place
            matrix = thing.tocoo(copy=True)
            matrix.sum_duplicates()
            return matrix.shape, digest(matrix.coords, matrix.data)
        kind = type(thing)
        if kind.__name__ == "SuperLU":
            return self._describe((thing.L, thing.U, thing.perm_r, thing.perm_c))
        self._note_compiled(thing)
        name = str(getattr(thing, "__name__", None)) if callable(thing) else None
        if inspect.isbuiltin(thing):
            return name, self._describe(thing.__self__)
        if f"{kind.__module__}.".startswith(_TOOLS):
            return name
        hidden = None
        if callable(getattr(kind, "state_dict", None)):
            hidden = dict(thing.state_dict()), getattr(thing, "code", None)
        elif not kind.__dictoffset__:  # it is compiled, or has slots
            with suppress(TypeError, RuntimeError):
                hidden = thing.__getstate__()
        return name, self._describe(hidden), self._attributes(thing)

    @cached_property
    def _compiled(self) -> list[ModuleType]:
        modules = [m for m in list(sys.modules.values()) if isinstance(m, ModuleType)]
        return [m for m in modules if _is_compiled(m) and plugins.is_users(m)]

    def _note_compiled(self, thing: Any) -> None:
        """Note any compiled module of the user's that this came from."""
        for module in self._compiled:
            if any(thing is one or type(thing) is one for one in vars(module).values()):
                self._module(module)

    def _module(self, module: ModuleType) -> Any:
        if not plugins.is_users(module):
            self.sources.libraries.add(module.__name__.partition(".")[0])
            return module.__name__
        if _is_compiled(module):
            return self.sources.add_file(Path(str(module.__file__)))
        public = {k: v for k, v in vars(module).items() if not k.startswith("__")}
        return self._entries(vars(module), public)

    def _class(self, kind: type) -> Any:
        if not _is_users(kind):
            self.sources.libraries.add(kind.__module__.partition(".")[0])
            return kind.__module__.partition(".")[0], kind.__qualname__
        self._note_compiled(kind)
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if not name.startswith("__") or name == "__call__" or callable(member)
        }
        if issubclass(kind, BaseModel):
            fields = kind.model_fields.items()
            members |= {
                name: (one.default, one.default_factory) for name, one in fields
            }
        return self._entries(kind, members), self._describe(kind.__bases__)

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        if not _is_users(function):
            self.sources.libraries.add(str(function.__module__).partition(".")[0])
            # A library's decorator or factory may hold the user's function.
            held = [contents(cell) for cell in function.__closure__ or ()]
            held += [vars(function).get("__wrapped__")]
            own = tuple(x for x in held if isinstance(x, Number) or _leads_home(x))
            return function.__qualname__, self._describe(own)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        enclosed = tuple(
            None if self._state.holds(cell, name) else contents(cell)
            for name, cell in cells
        )
        bound = enclosed, function.__defaults__, function.__kwdefaults__
        file = function.__globals__.get("__file__")
        self.sources.add_code(
            code, Path(file).absolute().parent if file else Path.cwd()
        )
        steps = self._instructions(code, function.__globals__)
        return steps, self._describe(bound), self._entries(function, vars(function))

    def _instructions(self, code: CodeType, names: dict[str, Any]) -> list[Any]:
        """The steps of some code. Of a module, only the members that it uses count."""
        steps: list[Any] = []
        listed = [
            step
            for step in dis.get_instructions(code)
            if step.opname not in ("NOP", "EXTENDED_ARG")
        ]
        scope: dict[str, Any] = {}
        for step, following in zip(listed, [*listed[1:], listed[0]], strict=True):
            scope = names if step.opname == "LOAD_GLOBAL" else scope
            value: Any = step.arg
            inner: dict[str, Any] = {}
            if step.opcode in dis.hasconst:
                constant = code.co_consts[step.arg or 0]
                is_code = isinstance(constant, CodeType)
                value = (
                    self._instructions(constant, names)
                    if is_code
                    else self._describe(constant)
                )
            elif step.opcode in dis.hasname:
                name = step.argval
                is_setting = name in scope and not (
                    name == "__file__" or self._state.holds(scope, name)
                )
                found = scope[name] if is_setting else None
                if _is_source(found) and following.opname in _OF_A_MEMBER:
                    value, inner = None, vars(found)
                else:
                    value = self._describe(found) if is_setting else name
            steps.append((step.opname, value))
            scope = inner
        return steps


def _is_users(kind: Any) -> bool:
    """Whether a function or class is the user's own, and not a library's.

    That includes those of a notebook, whose module has no file, and those of an earlier
    study, whose module is no longer loaded. A decorator counts by where it was written,
    not by the name that it borrows.
    """
    is_function = isinstance(kind, FunctionType)
    name = kind.__globals__.get("__name__") if is_function else kind.__module__
    module = sys.modules.get(name or "")
    return module is None or name == "__main__" or plugins.is_users(module)


def _leads_home(thing: Any) -> bool:
    is_code = isinstance(thing, FunctionType | type)
    return _is_users(thing if is_code else type(thing)) or isinstance(thing, MethodType)


def _is_compiled(module: ModuleType) -> bool:
    return str(vars(module).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))


def _is_source(thing: Any) -> bool:
    is_own = isinstance(thing, ModuleType) and plugins.is_users(thing)
    return is_own and not _is_compiled(thing)


def _file_behind(thing: Any) -> str | None:
    """The file of a shared library, or of an array or a stream that stays on disk."""
    match type(thing).__module__.partition(".")[0]:
        case "ctypes" if isinstance(thing, ctypes.CDLL):
            return thing._name
        case "cffi" if library := re.fullmatch("FFILibrary_(.+)", type(thing).__name__):
            return library[1]
        case "h5py" if thing and hasattr(thing, "file"):
            return thing.file.filename
        case "zarr" if hasattr(thing, "store"):
            return str(getattr(thing.store, "root", ""))
        case "numpy" if isinstance(thing, np.memmap):
            return str(thing.filename or "")
    return None
