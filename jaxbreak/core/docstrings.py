"""Let `help` show all the arguments of a class, including those that it inherits."""

import inspect
import re
from typing import TypeVar

C = TypeVar("C", bound=type)

_POINTER = re.compile(r"It also takes the arguments of [^.]*\.\n\n")
_ARGUMENT = re.compile(r"^    (\w+): .*(?:\n        .*)*", re.MULTILINE)


def with_inherited_arguments(cls: C) -> C:
    """Append the base classes' `Args` to a docstring that ends with its own.

    They replace the sentence that names those classes. The manual is built from the
    source text, so it keeps that sentence and lists each shared argument once.
    """
    if not cls.__doc__:  # under `python -OO`
        return cls
    entries: dict[str, str] = {}
    for base in cls.__mro__:
        if base is cls or base.__module__.startswith("jaxbreak."):
            section = inspect.cleandoc(base.__doc__ or "").partition("\nArgs:\n")[2]
            for entry in _ARGUMENT.finditer(section):
                entries.setdefault(entry[1], entry[0])
    introduction = inspect.cleandoc(cls.__doc__).partition("Args:\n")[0]
    introduction = _POINTER.sub("", introduction)
    cls.__doc__ = "\n".join([f"{introduction}Args:", *entries.values()])
    return cls
