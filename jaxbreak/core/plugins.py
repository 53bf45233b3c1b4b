"""Find a user's own object by its name, `module:object`."""

import glob
import importlib
import json
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from jaxbreak.core.errors import InputError, unknown

_INSTALLED = tuple(
    Path(sysconfig.get_path(name)).resolve()
    for name in ("stdlib", "purelib", "platlib")
)
_COMMON_NAMES = {
    *("predict", "forward", "solve", "solver", "__call__", "<lambda>"),
    *("partial", "Partial", "functools", "__main__", ""),
}
_imported: set[str] = set()
_homes: list[Path] = []


@contextmanager
def beside(folder: Path) -> Iterator[None]:
    """Import modules afresh, from `folder` or else from the working directory."""
    for name in _imported:
        sys.modules.pop(name, None)
    _imported.clear()
    importlib.invalidate_caches()
    path = sys.path.copy()
    sys.path[:0] = [str(folder.resolve()), str(Path.cwd())]
    _homes.append(folder.resolve())
    before = set(sys.modules)
    try:
        yield
    finally:
        sys.path[:] = path
        _homes.pop()
        _imported.update(  # a solver may import its helpers only once it runs
            name
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] not in before and is_users(module)
        )


def located(path: str | os.PathLike[str]) -> Path:
    """Resolve a path beside the study file, or else in the working directory."""
    path = Path(path).expanduser()
    home = _homes[-1] if _homes else Path()
    is_there = (home / path).exists() or glob.glob(str(path), root_dir=home)  # noqa: PTH207
    return (home / path if is_there else path).absolute()


#: A setting that holds a path, which `located` makes absolute.
Located: TypeAlias = Annotated[Path, AfterValidator(located)]


def load(name: str) -> Any:
    module_name, _, attribute = name.partition(":")
    if not (module_name and attribute):
        meant = f", as in {':'.join(name.rsplit('.', 1))!r}" if "." in name else ""
        raise InputError(f"{name!r} should have the form module:object{meant}")
    if module_name.endswith(".py") or "/" in module_name:
        dotted = module_name.removesuffix(".py").replace("/", ".").lstrip(".")
        raise InputError(
            f"name the module as `import` would: '{dotted}:{attribute}', not {name!r}"
        )
    before = set(sys.modules)
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise InputError(
                f"no module {module_name!r} beside the study file or in the working "
                "directory"
            ) from None
        raise InputError(
            f"importing {module_name!r} raised {type(error).__name__}: {error}"
        ) from error
    finally:
        _imported.update(
            name for name in set(sys.modules) - before if is_users(sys.modules[name])
        )
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        public = [name for name in vars(module) if not name.startswith("_")]
        raise InputError(
            f"in module {module_name!r}: {unknown('object', attribute, public)}"
        ) from None


def is_users(module: ModuleType) -> bool:
    """Whether a module is neither jaxbreak's, Python's nor an installed package's."""
    attributes = getattr(module, "__dict__", {})
    places = [attributes.get("__file__"), *attributes.get("__path__", ())]
    place = next(filter(None, places), None)
    if place is None or attributes["__name__"].partition(".")[0] == "jaxbreak":
        return False
    path = Path(place).resolve()
    installed = any(path.is_relative_to(root) for root in _INSTALLED)
    return not installed and "site-packages" not in path.parts


def name_of(thing: Any) -> str:
    """The `module:name` of a function, a class or an object's class.

    A string is taken to be such a name already.
    """
    if isinstance(thing, str):
        return thing
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def label_of(function: Any, otherwise: str) -> str:
    """A function's name or, if that is a common one, its class's or its module's."""
    module, _, name = name_of(function).rpartition(":")
    *owners, own = name.rpartition("<locals>.")[2].split(".")
    names = [own, *reversed(owners), module.rpartition(".")[2]]
    return next((one for one in names if one not in _COMMON_NAMES), otherwise)


def plain(value: Any) -> Any:
    """A value as JSON holds it, with functions and other objects by name."""
    return json.loads(json.dumps(value, default=_plain_object))


def _plain_object(value: Any) -> Any:
    if isinstance(value, Path | range):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else name_of(value)


#: A setting that holds an object, which a study file gives as `module:object`.
Plugin: TypeAlias = Annotated[
    Any,
    BeforeValidator(lambda value: load(value) if isinstance(value, str) else value),
    PlainSerializer(lambda value: None if value is None else name_of(value)),
]
