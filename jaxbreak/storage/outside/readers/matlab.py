"""MATLAB files, with their own order of axes. A struct's field is `struct/field`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from jaxbreak.storage.outside.readers import conventions, hdf5
from jaxbreak.storage.outside.readers.array import FileArray

_NUMERIC = ("double", "single", "logical", "int", "uint")


def arrays(path: Path) -> Iterator[FileArray]:
    return _version_7_3(path) if h5py.is_hdf5(path) else _older(path)


def _older(path: Path) -> Iterator[FileArray]:
    """These cannot be read in parts, so an array stays in memory once read."""
    import scipy.io

    def loaded(variable: str) -> dict[str, np.ndarray]:
        content = scipy.io.loadmat(path, variable_names=[variable])
        return dict(_fields(variable, content[variable]))

    @cache
    def opened(name: str) -> nullcontext[np.ndarray]:
        return nullcontext(loaded(name.partition("/")[0])[name])

    try:
        variables = scipy.io.whosmat(path)
    except (scipy.io.matlab.MatReadError, IndexError) as error:
        raise ValueError("it is not a MATLAB file") from error
    for variable, _, kind in variables:
        if kind.startswith((*_NUMERIC, "struct")) and not variable.startswith("__"):
            for name, x in loaded(variable).items():
                yield FileArray(path, name, x.shape, x.dtype, partial(opened, name))


def _fields(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if not isinstance(value, np.ndarray) or not value.size:
        return
    if not value.dtype.names:
        yield name, value
    elif value.size == 1:
        for key in value.dtype.names:
            yield from _fields(f"{name}/{key}", value[key].item())


def _version_7_3(path: Path) -> Iterator[FileArray]:
    """It is HDF5, in which MATLAB's axes lie in reverse."""
    for one in hdf5.arrays(path):
        kind = conventions.text(one.attributes.get("MATLAB_class"))
        is_internal = one.name.startswith("#") or "MATLAB_empty" in one.attributes
        if kind.startswith(_NUMERIC) and not is_internal:
            yield replace(one, shape=one.shape[::-1], opened=partial(_reversed, one))


@contextmanager
def _reversed(array: FileArray) -> Iterator["_Transposed"]:
    with array.opened() as stored:
        yield _Transposed(stored)


@dataclass(frozen=True)
class _Transposed:
    stored: h5py.Dataset

    def __getitem__(self, index: Any) -> np.ndarray:
        leading = index if isinstance(index, tuple) else (index,)
        return self.stored[(..., *leading[::-1])].T
