"""Find what a function itself changes as it runs, such as a cache, counter or log.

Its instructions are followed on the objects that it would meet, without running any.
What cannot be followed is taken to be a setting, so a mistake here costs a job that is
done again.
"""

import dis
import inspect
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

_CONTAINERS = list, dict, set, deque, bytearray, np.ndarray
_CHANGES = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "fill"),
}
_IMPLICIT = ("__enter__", "__exit__", "__getitem__", "__setitem__", "__next__")
_LEAVE_THE_REST = ("LOAD_", "PUSH_", "POP_", "JUMP", "STORE_", "DELETE_", "NOP")
_WHOLE, _UNKNOWN = object(), object()


class _Change(NamedTuple):
    """A container's method that changes it."""

    container: Any
    name: str


class State:
    """The places that these functions write to.

    Args:
        is_users: Says whether a function or class is one whose code should be read.
    """

    def __init__(
        self, functions: Sequence[Any], is_users: Callable[[Any], bool]
    ) -> None:
        self._is_users = is_users
        # Both hold the objects, so that their ids are not used again.
        self._written: dict[tuple[int, Any], Any] = {}
        self._followed: dict[tuple[Any, ...], Any] = {}
        for function in functions:
            self._call(function, [], {})

    def holds(self, holder: Any, key: Any = _WHOLE) -> bool:
        """Whether an entry or attribute is written to, or else the whole object."""
        return (id(holder), key) in self._written

    def _write(self, holder: Any, key: Any = _WHOLE) -> None:
        if isinstance(holder, ModuleType):
            holder = vars(holder)
        is_sequence = isinstance(holder, _CONTAINERS) and not isinstance(holder, dict)
        if is_sequence or not isinstance(key, str | int):
            key = _WHOLE
        if key is not _WHOLE or isinstance(holder, _CONTAINERS):
            self._written[id(holder), key] = holder

    def _call(self, thing: Any, given: list[Any], named: Mapping[str, Any]) -> None:
        mark = tuple(map(_mark, [thing, *given, *named.values()]))
        if thing is _UNKNOWN or mark in self._followed:
            return
        self._followed[mark] = thing, given, named
        match thing:
            case _Change(container, "update") if not given:
                for key in named:
                    self._write(container, key)
            case _Change(dict() as container, "setdefault" | "pop") if given:
                self._write(container, given[0])
            case _Change(container):
                self._write(container)
            case BuiltinMethodType() if isinstance(thing.__self__, _CONTAINERS):
                if thing.__name__ in _CHANGES:
                    self._call(_Change(thing.__self__, thing.__name__), given, named)
            case MethodType():
                self._call(thing.__func__, [thing.__self__, *given], named)
            case partial():
                self._call(
                    thing.func, [*thing.args, *given], thing.keywords | {**named}
                )
            case FunctionType() if self._is_users(thing):
                self._enter(thing, given, named)
            case _:
                self._call_object(thing, given, named)

    def _call_object(
        self, thing: Any, given: list[Any], named: Mapping[str, Any]
    ) -> None:
        self._write(named.get("out"))
        self._call(self._attribute(thing, "__wrapped__"), given, named)
        is_class = isinstance(thing, type)
        for kind in filter(
            self._is_users, (thing if is_class else type(thing)).__mro__
        ):
            for name, method in vars(kind).items():
                if is_class and isinstance(method, FunctionType):
                    self._call(method, [], {})
                elif name in ("__call__", "forward") and not is_class:
                    self._call(method, [thing, *given], named)
                elif name in _IMPLICIT:
                    self._call(method, [thing], {})

    def _enter(
        self, function: FunctionType, given: list[Any], named: Mapping[str, Any]
    ) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        parameters = code.co_varnames[: code.co_argcount]
        defaults = zip(
            parameters[::-1], (function.__defaults__ or ())[::-1], strict=False
        )
        local = dict(defaults) | (function.__kwdefaults__ or {})
        local |= dict(zip(parameters, given, strict=False)) | dict(named)
        self._follow(code, function.__globals__, cells, local)

    def _follow(
        self,
        code: CodeType,
        names: dict[str, Any],
        cells: dict[str, Any],
        local: dict[str, Any],
    ) -> None:
        """Go through the instructions once, with what is known of the stack's top."""
        stack: list[Any] = []
        keywords: Any = ()
        inner = []

        def take(count: int) -> list[Any]:
            return [stack.pop() if stack else _UNKNOWN for _ in range(count)][::-1]

        for step in dis.get_instructions(code):
            op, name = step.opname, step.argval
            effect = dis.stack_effect(step.opcode, step.arg, jump=False)
            both = name if isinstance(name, tuple) else (name,)
            if op in ("PRECALL", "EXTENDED_ARG"):
                continue
            if op == "KW_NAMES":
                keywords = code.co_consts[step.arg or 0]
            elif op in ("LOAD_CONST", "LOAD_SMALL_INT"):
                stack.append(name)
                inner += [name] * isinstance(name, CodeType)
            elif op == "LOAD_GLOBAL":
                stack += [
                    names.get(name, type if name == "type" else _UNKNOWN)
                ] * effect
            elif op == "LOAD_DEREF" and name in cells:
                stack.append(contents(cells[name]))
            elif op.startswith(("LOAD_FAST", "LOAD_DEREF")):
                stack += [local.get(one, _UNKNOWN) for one in both]
            elif op in ("LOAD_ATTR", "LOAD_METHOD"):
                stack += [self._attribute(take(1)[0], name)] * (effect + 1)
            elif op == "BINARY_SUBSCR" or (op, step.argrepr) == ("BINARY_OP", "[]"):
                stack.append(self._item(*take(2)))
            elif op == "BINARY_OP" and step.argrepr.endswith("="):
                stack.append(take(2)[0])
                self._write(stack[-1])
                stack[-1] = stack[-1] if self.holds(stack[-1]) else _UNKNOWN
            elif op == "COPY":
                stack += [*(top := take(name)), top[0]]
            elif op == "SWAP":
                first, *middle, last = take(name)
                stack += [last, *middle, first]
            elif op in ("CALL", "CALL_KW"):
                keywords = take(1)[0] if op == "CALL_KW" else keywords
                stack.append(self._result(take(name + 2), keywords))
                keywords = ()
            elif op == "STORE_GLOBAL":
                self._write(names, name)
                take(1)
            elif op == "STORE_DEREF" and name in cells:
                self._write(cells[name], name)
                take(1)
            elif op == "STORE_FAST_LOAD_FAST":
                local[name[0]] = take(1)[0]
                stack.append(local.get(name[1], _UNKNOWN))
            elif op.startswith(("STORE_FAST", "STORE_DEREF")):
                local |= {one: take(1)[0] for one in both}
            elif op == "STORE_ATTR":
                self._write(take(2)[1], name)
            elif op == "STORE_SUBSCR":
                self._write(*take(3)[1:])
            elif op == "STORE_SLICE":
                self._write(take(4)[1])
            elif op.startswith(_LEAVE_THE_REST):
                take(max(0, -effect))
                stack += [_UNKNOWN] * effect
            else:
                for value in take(max(0, -effect) + (effect <= 0)):
                    self._may_call(value)
                stack += [_UNKNOWN] * max(1, effect)
        for one in inner:
            outer = {name: local[name] for name in one.co_freevars if name in local}
            own_cells = {name: cells[name] for name in one.co_freevars if name in cells}
            self._follow(one, names, own_cells, outer)

    def _result(self, operands: list[Any], keywords: Sequence[str]) -> Any:
        """Follow a call. One of its first two operands is what is called."""
        first, second, *given = operands
        called = second if first is _UNKNOWN else first
        if called is type and len(given) == 1 and given[0] is not _UNKNOWN:
            return type(given[0])
        count = len(given) - len(keywords)
        self._call(
            called, given[:count], dict(zip(keywords, given[count:], strict=True))
        )
        for argument in given:
            self._may_call(argument)
        return _UNKNOWN

    def _may_call(self, thing: Any) -> None:
        if isinstance(thing, _Change) or callable(thing) or self._is_users(type(thing)):
            self._call(thing, [], {})

    def _item(self, container: Any, key: Any) -> Any:
        if not isinstance(container, dict | list | tuple):
            return _UNKNOWN
        items = container if isinstance(container, dict) else dict(enumerate(container))
        if isinstance(key, str | int):
            return dict.get(items, key, _UNKNOWN)
        for item in list(items.values()):  # it may be a table of schemes
            self._may_call(item)
        return _UNKNOWN

    def _attribute(self, holder: Any, name: str) -> Any:
        if holder is _UNKNOWN:
            return holder
        if isinstance(holder, _CONTAINERS) and name in _CHANGES:
            return _Change(holder, name)
        if name == "__class__":
            return type(holder)
        found = inspect.getattr_static(holder, name, _UNKNOWN)
        if isinstance(found, property):
            self._call(found.fget, [holder], {})
        elif isinstance(found, MemberDescriptorType):
            return getattr(holder, name, _UNKNOWN)
        elif isinstance(found, staticmethod | classmethod):
            return getattr(holder, name)
        elif isinstance(found, FunctionType):
            is_method = found is inspect.getattr_static(type(holder), name, None)
            return MethodType(found, holder) if is_method else found
        return found


def _mark(thing: Any) -> Any:
    """What identifies an object. A bound method is a new one at each look-up."""
    if isinstance(thing, MethodType):
        return id(thing.__self__), id(thing.__func__)
    return (id(thing.container), thing.name) if type(thing) is _Change else id(thing)


def contents(cell: Any) -> Any:
    """What a closure's cell holds, which may be nothing yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return None
