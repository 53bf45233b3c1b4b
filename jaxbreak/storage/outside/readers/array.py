"""An array in a file, which is described at once and read only in parts."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np

from jaxbreak.core.errors import InputError


@dataclass(frozen=True)
class FileArray:
    """An array on disk.

    Attributes:
        opened: A function that opens it as an object that takes NumPy's indices.
        dimensions: The names of its axes, if the format has such.
        coordinates: For each axis, the positions or times that the file states, or
            None. It is empty if the file states none at all. Those with known units
            are in metres or seconds, and dates count from 1970.
        is_coordinate: Whether it holds the coordinates of its own dimension.
        sources: The other files that its values are read from, such as by a link.
        decoded: Turns what was read into physical values, NaN where they are missing.
        labels: The names of the entries of each dimension that has such, as text.
        fault: Why not even its shape can be read. The file's other arrays still can.
    """

    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    opened: Callable[[], AbstractContextManager[Any]]
    dimensions: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    coordinates: tuple[np.ndarray | None, ...] = ()
    is_coordinate: bool = False
    sources: tuple[Path, ...] = ()
    decoded: Callable[[Any], np.ndarray] = np.asarray
    fault: str = ""
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if all(one is None for one in self.coordinates):
            object.__setattr__(self, "coordinates", ())

    def __str__(self) -> str:
        return f"{self.name} {f'({self.fault})' if self.fault else self.shape}"

    def values(self) -> np.ndarray:
        """All of a small array."""
        with self.opened() as opened:
            return self.decoded(opened[(slice(None),) * len(self.shape)])


Listing: TypeAlias = dict[str, FileArray]


def unreadable(file: Path, name: str, fault: str) -> FileArray:
    """An array that is refused only if it is asked for."""

    def refuse() -> NoReturn:
        raise InputError(f"cannot read {name} of {file} ({fault})")

    return FileArray(file, name, (), np.dtype(float), refuse, fault=fault)
