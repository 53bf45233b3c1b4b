"""Check what users type, and answer a mistake with its key and a remedy."""

import inspect
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Self, TypeAlias, TypeVar, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from jaxbreak.core import limits
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.core.layout import Boundary

T = TypeVar("T")


def _without_repeats(values: tuple[T, ...]) -> tuple[T, ...]:
    if all(isinstance(value, numbers.Real | str) for value in values):
        return tuple(dict.fromkeys(values))
    # Lists and tables cannot be hashed.
    return tuple(value for i, value in enumerate(values) if value not in values[:i])


def _listed(value: Any) -> Any:
    """Convert a NumPy or JAX array to a list, or a scalar one to a number."""
    is_array = hasattr(value, "__array__") and not isinstance(value, type)
    if isinstance(value, range) or is_array:
        count = len(value) if isinstance(value, range) else np.size(value)
        limits.at_most(limits.RANGE_VALUES, count, "values", "its length")
    return np.asarray(value).tolist() if is_array else value


def _several(value: Any) -> Any:
    value = _listed(value)
    return value if isinstance(value, list | tuple | range) else [value]


#: A list without repeats, which may be typed as a single value.
Several: TypeAlias = Annotated[
    tuple[T, ...], BeforeValidator(_several), AfterValidator(_without_repeats)
]


def _boundaries(value: Any) -> Any:
    kinds = value if isinstance(value, list | tuple) else [value]
    for kind in (kind for kind in kinds if kind not in get_args(Boundary)):
        raise InputError(unknown("boundary", str(kind), get_args(Boundary)))
    return value


#: One kind of boundary for all axes, or one for each.
Boundaries: TypeAlias = Annotated[
    Boundary | tuple[Boundary, ...], BeforeValidator(_boundaries)
]


class Settings(BaseModel):
    """Immutable, typed settings.

    Building them from wrong values raises `InputError`.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    # Nested settings must not come through this `__init__`, or an error would lose its
    # path.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        plain = {}
        for key, value in values.items():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
            kind = cls.model_fields[key].annotation
            with within(key):
                plain[key] = value if kind is Any else _listed(value)
            _refuse_stray_boolean(key, plain[key], kind)
        return plain

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(dict(self) | changes))


def explain(error: ValidationError) -> str:
    """The first of pydantic's complaints, as `path.to[0].key: what is wrong`."""
    first = error.errors()[0]
    path = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]
    ).lstrip(".")
    if first["type"] == "value_error":
        message = str(first["ctx"]["error"])
    elif first["type"] == "missing":
        message = "this key is required"
    else:
        message = (
            f"{first['msg'].replace('Input ', '').replace('valid tuple', 'list')}, "
            f"not {first['input']!r}"
        )
    return f"{path}: {message}" if path else message


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters of a function, or of a class's `__init__`.

    Asking for the class's own signature would give that of Flax's metaclass.
    """
    if isinstance(function, type):
        return dict(list(inspect.signature(function.__init__).parameters.items())[1:])  # type: ignore[misc]
    return dict(inspect.signature(function).parameters)


def arguments(
    function: Callable[..., Any], values: Mapping[str, Any], reserved: Collection[str]
) -> dict[str, Any]:
    """Check values against a signature, and convert each to its parameter's type.

    The parameters in `reserved` are filled in by jaxbreak, so `values` may not name
    them.
    """
    parameters = {
        name: p for name, p in parameters_of(function).items() if name not in reserved
    }
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    parameters = {
        name: p
        for name, p in parameters.items()
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }
    for name in values:
        if name in reserved:
            raise InputError(
                f"{name!r} is filled in by jaxbreak and cannot be set here"
            )
        if name not in parameters and not takes_any:
            raise InputError(unknown("key", name, parameters))
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in values:
            raise InputError(f"{name}: this key is required")
    return {
        name: _typed(name, value, parameters.get(name))
        for name, value in values.items()
    }


def _typed(name: str, value: Any, parameter: inspect.Parameter | None) -> Any:
    if parameter and isinstance(parameter.default, tuple | numbers.Real):
        value = _listed(value)
    if isinstance(value, list):
        value = tuple(value)
    if parameter is None:
        return value
    kind = (
        parameter.annotation
        if parameter.annotation in (bool, int, float, str)
        else type(parameter.default)
    )
    if kind is tuple and not isinstance(value, tuple):
        raise InputError(f"{name}: should be a list, not {value!r}")
    if kind not in (bool, int, float, str) or (
        isinstance(value, tuple) and parameter.annotation is not kind
    ):
        return value
    if (
        kind is int
        and parameter.annotation is not int
        and isinstance(value, numbers.Real)
    ):
        return value  # an unannotated default of 1 may well stand for 1.0
    try:
        _refuse_stray_boolean(name, value, kind)
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{name}: {explain(error)}") from None


def _refuse_stray_boolean(key: str, value: Any, annotation: Any) -> None:
    """Pydantic would read `true` as the number 1."""
    items = value if isinstance(value, list | tuple) else [value]
    if annotation not in (bool, bool | None) and any(
        isinstance(item, bool) for item in items
    ):
        raise InputError(f"{key}: does not take true or false")
