"""A key for Python code that cannot be traced, such as a SciPy solver.

The key covers the bytecode of the user's own functions and the settings that they refer
to, but neither names nor comments. So a solver that gives the same answers faster is
timed again. Any other change is left to `study.probe`, which solves a stored sample
again.
"""

import dis
import inspect
import sys
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from jaxbreak.core import plugins
from jaxbreak.storage.identity import digest, is_plain, with_contents

_STORES = ("STORE_ATTR", "STORE_GLOBAL")
_CHANGES = ("append", "extend", "add", "update", "setdefault", "pop", "clear")


class _Seen(dict[int, Any]):
    """The objects that one traversal of the code has visited, by their ids.

    Attributes:
        written: The names of what the code itself changes, such as a counter or a log.
    """

    def __init__(self, with_lists: bool) -> None:
        self.with_lists = with_lists
        self.written: set[str] = set()

    def settings(self, named: dict[str, Any]) -> dict[str, Any]:
        """These values, with None in place of any data that the code itself changes."""
        return {
            name: None if name in self.written and _is_data(value) else value
            for name, value in named.items()
        }


def code_digest(*functions: Any, with_lists: bool = False) -> str:
    """A digest of these functions' bytecode and of the settings that they use.

    With `with_lists`, the contents of lists, sets and dicts count too. That is for
    functions whose results no probe checks.
    """
    seen = _Seen(with_lists)
    _described(functions, seen)  # to learn what is written
    seen.clear()
    return digest([_described(function, seen) for function in functions])


def _described(thing: Any, seen: _Seen) -> Any:
    """Plain data that describes an object, for its digest.

    Logs and caches keep changing, so without `with_lists` lists and sets are left out,
    and a dict keeps only its simple settings.
    """
    if isinstance(thing, dict):
        if seen.with_lists and is_plain(thing):
            return thing
        return {k: v for k, v in thing.items() if isinstance(k, str) and _is_setting(v)}
    if isinstance(thing, list | set):
        return thing if seen.with_lists and is_plain(thing) else None
    if isinstance(thing, tuple):
        return [_described(item, seen) for item in thing]
    if is_plain(thing) and not callable(thing):
        return with_contents(thing)
    if id(thing) in seen:
        return list(seen).index(id(thing))
    seen[id(thing)] = thing
    if isinstance(thing, partial):
        keywords = tuple(sorted(thing.keywords.items()))
        return _described((thing.func, thing.args, keywords), seen)
    if isinstance(thing, MethodType):
        return _described((thing.__func__, thing.__self__), seen)
    if isinstance(thing, ModuleType):
        return None if plugins.is_users(thing) else thing.__name__
    if hasattr(thing, "__wrapped__"):
        return _described(thing.__wrapped__, seen)
    kind = thing if isinstance(thing, FunctionType | type) else type(thing)
    if not _is_users(kind):
        return plugins.name_of(thing)
    if isinstance(thing, FunctionType):
        return _function(thing, seen)
    methods = tuple(filter(inspect.isfunction, vars(kind).values()))
    attributes = {} if thing is kind else getattr(thing, "__dict__", {})
    return _described((methods, seen.settings(attributes)), seen)


def _is_data(value: Any) -> bool:
    return isinstance(value, list | dict | set) or is_plain(value)


def _written(code: CodeType) -> set[str]:
    """The names that this code assigns to or changes in place, other than locals."""
    steps = list(dis.get_instructions(code))
    changed = {
        _start(step)
        for step in steps
        if step.opname == "STORE_SUBSCR"
        or (step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _CHANGES)
    }
    return {
        step.argval
        for step in steps
        if (step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and _start(step) in changed)
        or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        or (step.opname in _STORES and code.co_name != "__init__")
    }


def _start(step: dis.Instruction) -> tuple[int | None, ...]:
    """Where an instruction's expression begins: the same for `log` and `log.append`."""
    return step.positions[::2] if step.positions else ()


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_setting, value))
    return isinstance(value, int | float | str | None)


def _is_users(kind: Any) -> bool:
    """Whether a function or class is the user's own, and not a library's.

    That includes those of a notebook, whose module has no file, and those of an earlier
    study, whose module is no longer loaded.
    """
    module = sys.modules.get(kind.__module__)
    return module is None or kind.__module__ == "__main__" or plugins.is_users(module)


def _function(function: FunctionType, seen: _Seen) -> Any:
    enclosed = tuple(
        seen.settings(dict(inspect.getclosurevars(function).nonlocals)).values()
    )
    keywords = tuple((function.__kwdefaults__ or {}).values())
    bound = _described((enclosed, function.__defaults__, keywords), seen)
    return _instructions(function.__code__, function.__globals__, seen), bound


def _instructions(code: CodeType, names: dict[str, Any], seen: _Seen) -> Any:
    steps, module = [], None
    seen.written |= _written(code)
    for step in dis.get_instructions(code):
        value = step.arg
        if isinstance(step.argval, CodeType):
            value = _instructions(step.argval, names, seen)
        elif step.opcode in dis.hasconst:
            value = _described(step.argval, seen)
        elif step.opcode in dis.hasname:
            is_global = step.opname == "LOAD_GLOBAL"
            scope = names if is_global else vars(module) if module else {}
            found = scope.get(step.argval, step.argval)
            if step.argval in scope and step.argval in seen.written and _is_data(found):
                found = None
            is_own = isinstance(found, ModuleType) and plugins.is_users(found)
            value, module = _described(found, seen), found if is_own else None
        if step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append((step.opname, value))
    return steps
