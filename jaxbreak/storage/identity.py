"""Keys for plain data and files, which depend on content and not on names or places."""

import ast
import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

_PLACEHOLDER = "<object>"
# Smaller files are always read: two quick edits can leave the same size and time.
_CACHE_FROM_BYTES = 2**20
_HASHED_BYTES = 2**30  # larger data sets would take too long to read


class Identity(NamedTuple):
    """The identity of a computation.

    Attributes:
        digest: 16 hex characters, the same in every process.
        opaque: Whether it holds something that the digest cannot see into, such as a
            Python callback. Only running it can then show that it has not changed.
    """

    digest: str
    opaque: bool


def digest(*values: Any) -> str:
    """Return 16 hex characters that identify plain data, the same in every process.

    A list equals a tuple, a NumPy scalar equals Python's, and a path equals its text,
    but `1`, `1.0` and `True` all differ. A dataclass or pydantic model equals the
    mapping of its fields that are not at their defaults, so adding an option or
    renaming the class changes no key. Neither does editing a default: where that
    matters, pass a version too.

    Args:
        values: None, numbers, strings, bytes, paths, enums, ranges and arrays, nested
            in lists, tuples, sets, mappings, dataclasses and pydantic models.

    Raises:
        TypeError: If a value holds anything else, such as a function.
    """
    return hashlib.sha256(_encode(values).encode()).hexdigest()[:16]


def is_plain(value: Any) -> bool:
    """Say whether `digest` takes a value.

    Args:
        value: Any object.
    """
    try:
        _encode(value)
    except TypeError:
        return False
    return True


def plain_part(value: Any) -> Any:
    """Replace each object that `digest` would refuse by one fixed placeholder.

    Args:
        value: A user's options, whose functions and classes are identified by tracing.
            Dataclasses and models come back as the mappings that they equal.
    """
    return _map_leaves(lambda leaf: leaf if is_plain(leaf) else _PLACEHOLDER, value)


def with_contents(value: Any) -> Any:
    """Replace each name of an existing file by a digest of what the file holds.

    Renaming or moving the file then keeps the key, and editing it changes the key.
    Comments, docstrings and layout do not count in a `.py` file. A folder may be huge
    or hold the run itself, so only its last name is kept: what is inside is left to
    `study.probe`.

    Args:
        value: Plain data, such as a command line. A name is a string or path, alone or
            as in `--config=name`; `~` is not expanded. Dataclasses and models come back
            as the mappings that they equal.
    """
    return _map_leaves(_leaf_with_contents, value)


def content_digest(path: str | os.PathLike[str]) -> str:
    """Identify a file by its bytes, or a folder by the files directly inside it.

    Large files are streamed, and read again only if their `stamp` has changed.

    Args:
        path: The file or folder. Its own name does not count; names inside it do.
    """
    path = Path(path)
    if not path.is_dir():
        return _file_digest(path)
    files = [entry for entry in path.iterdir() if entry.is_file()]
    return digest({file.name: _file_digest(file) for file in files})


def data_digest(paths: Sequence[Path]) -> str:
    """A digest of what these files and folders hold, as `file_digests` sees it.

    Names count inside a folder, where they say which chunk of an array a file is.
    """
    inside = {path: files_in(path) if path.is_dir() else [path] for path in paths}
    files = [file for path in paths for file in inside[path] if file.is_file()]
    names = [
        [file.relative_to(path).as_posix() for file in inside[path]]
        for path in paths
        if path.is_dir()
    ]
    return digest(file_digests(files), *names)


def file_digests(files: Sequence[Path]) -> list[str]:
    """Identify each file by its bytes or, if they are too many, by its `stamp`."""
    is_large = sum(file.stat().st_size for file in files) > _HASHED_BYTES
    return [
        digest(stamp(file)) if is_large and file.suffix != ".py" else _meaning(file)
        for file in files
    ]


def stamp(file: Path) -> tuple[int, ...]:
    """What tells a file from any other, and from itself after any write.

    Archives and `touch` can set the time of modification, but not that of the last
    change of status. Moving a folder within its file system changes neither.
    """
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def files_in(
    folder: Path, is_left_out: Callable[[Path], bool] = lambda _: False
) -> list[Path]:
    """The files anywhere below a folder, in order, also behind symbolic links."""
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        if (real := here.resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_left_out(here / name))
        files += [here / name for name in names if not is_left_out(here / name)]
    return sorted(file for file in files if file.is_file())


def without_place(text: str) -> str:
    """Cut the folders off a path on this machine, so that a project can be moved."""
    option, equals, name = text.partition("=") if text[:1] == "-" else ("", "", text)
    path = Path(name)
    if not (path.is_absolute() and len(path.parts) > 2):
        return text
    # Its folder may be yet to be made. Other text may only begin with a path.
    folder = Path(*path.parts[:2]) if re.fullmatch(r"[\w./-]+", name) else path.parent
    if not os.path.isdir(folder):  # noqa: PTH112
        return text
    is_project = Path.cwd().is_relative_to(path)
    return option + equals + ("." if is_project else path.name)


def _encode(value: Any) -> str:
    """Write plain data as text that no other data shares."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if _has_fields(value):
        value = _changed_fields(value)
    match value:
        case Enum():
            return f"enum{_encode([value.name, plain_part(value.value)])}"
        case None | bool() | range() | Fraction() | Decimal():
            return repr(value)
        case int():
            return f"int({value:x})"
        case float():
            return f"float({value.hex()})"
        case complex():
            return f"complex{_encode([value.real, value.imag])}"
        case str() | PurePath():
            return ascii(str(value))
        case bytes() | bytearray():
            return f"bytes({value.hex()})"
        case list() | tuple():
            return f"[{','.join(map(_encode, value))}]"
        case Mapping():
            return f"mapping[{','.join(sorted(map(_encode, value.items())))}]"
        case Set():
            return f"set[{','.join(sorted(map(_encode, value)))}]"
    if hasattr(type(value), "__array__"):
        return _encode_array(np.asarray(value))
    raise TypeError(f"An object of type {type(value).__name__} is not plain data.")


def _encode_array(array: np.ndarray) -> str:
    if array.dtype.hasobject:  # its bytes are addresses
        content = _encode(array.tolist())
    else:
        content = hashlib.sha256(array.tobytes()).hexdigest()
    return f"array({array.dtype},{array.shape},{content})"


def _has_fields(value: Any) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def _changed_fields(record: Any) -> dict[str, Any]:
    """Return the fields of a dataclass or model that are not at their defaults."""
    if isinstance(record, BaseModel):
        values = dict(record)
    else:
        names = [field.name for field in dataclasses.fields(record)]
        values = {name: getattr(record, name, None) for name in names}
    for name, default in _defaults(record):
        if name in values and _same(values[name], default):
            del values[name]
    return values


def _defaults(record: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(record, BaseModel):
        values = dict(record)
        for name, info in type(record).model_fields.items():
            if not info.is_required():
                default = info.get_default(
                    call_default_factory=True, validated_data=values
                )
                yield name, default
        return
    for field in dataclasses.fields(record):
        if field.default is not dataclasses.MISSING:
            yield field.name, field.default
        elif field.default_factory is not dataclasses.MISSING:
            yield field.name, field.default_factory()


def _same(value: Any, default: Any) -> bool:
    if value is default:
        return True
    # Another class with its fields at their defaults encodes alike, but is a choice.
    if _has_fields(value) and type(value) is not type(default):
        return False
    try:
        return _encode(value) == _encode(default)
    except TypeError:
        return False


def _map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to everything in `value` that is not a container."""
    inside = functools.partial(_map_leaves, change)
    if _has_fields(value):
        return {name: inside(item) for name, item in _changed_fields(value).items()}
    if isinstance(value, list):
        return [inside(item) for item in value]
    if isinstance(value, tuple):
        return tuple(inside(item) for item in value)
    if isinstance(value, Mapping):
        pairs = [(inside(key), inside(item)) for key, item in value.items()]
        return _collect(dict, pairs)
    if isinstance(value, Set):
        return _collect(frozenset, [inside(item) for item in value])
    return change(value)


def _collect(container: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    """Build a dict or set, or a sorted list if that would lose or refuse an item."""
    try:
        collected = container(items)
    except TypeError:  # a frozen dataclass has become a dict, which cannot be a key
        collected = ()
    return collected if len(collected) == len(items) else sorted(items, key=_encode)


def _leaf_with_contents(leaf: Any) -> Any:
    if not isinstance(leaf, str | PurePath):
        return leaf
    text = str(leaf)
    option, equals, argument = text.partition("=")
    for prefix, name in [("", text), (option + equals, argument)]:
        # Unlike pathlib, os.path answers False for text too long to be a name.
        if os.path.isfile(name):  # noqa: PTH113
            return prefix + file_digests([Path(name)])[0]
        if os.path.isdir(name):  # noqa: PTH112
            return prefix + (Path(name).name or name)
    return leaf


def _meaning(file: Path) -> str:
    """A digest of a file's bytes, or of a Python file's code."""
    if file.suffix != ".py":
        return _file_digest(file)
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return _file_digest(file)
    documented = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    for node in ast.walk(tree):
        if isinstance(node, documented) and ast.get_docstring(node) is not None:
            del node.body[0]
    return digest(ast.dump(tree))


def _file_digest(file: Path) -> str:
    if file.stat().st_size < _CACHE_FROM_BYTES:
        return _hash_bytes(file)
    return _cached_hash(file.resolve(), stamp(file))


@functools.cache
def _cached_hash(file: Path, stamp: tuple[int, ...]) -> str:
    return _hash_bytes(file)


def _hash_bytes(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
