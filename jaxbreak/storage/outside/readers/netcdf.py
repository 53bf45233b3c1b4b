"""NetCDF files of every version, which netCDF4 unpacks and masks."""

import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from jaxbreak.storage.outside.readers import conventions, hdf5
from jaxbreak.storage.outside.readers.array import FileArray

SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
# Deflate, shuffle, Fletcher-32, Szip, bzip2, Blosc and Zstandard, by HDF5's numbers.
_FILTERS = {1, 2, 3, 4, 307, 32001, 32015}
_BLOCK = 4096
_LIBRARY = threading.RLock()  # netCDF's C library serves one thread at a time


def is_netcdf(path: Path) -> bool:
    """Whether netCDF4 is the library for this file.

    NetCDF-4 is HDF5, and h5netcdf can write it with filters that only h5py has.
    """
    if not h5py.is_hdf5(path):
        return path.suffix.lower() in SUFFIXES
    with hdf5.open_hdf5(path) as file:
        is_marked = path.suffix.lower() in SUFFIXES or "_NCProperties" in file.attrs
        return is_marked and all(_is_plain(one, file) for _, one in hdf5.members(file))


def arrays(path: Path) -> list[FileArray]:
    with _dataset(path) as file:
        return list(_arrays(path, file))


def _is_plain(one: Any, file: h5py.File) -> bool:
    if not isinstance(one, h5py.Dataset) or one.is_virtual or one.file != file:
        return False
    return set(one.filter_ids) <= _FILTERS


@contextmanager
def _dataset(path: Path) -> Iterator[Any]:
    """Open a file through a memory map.

    So it needs no lock, shares nothing with a notebook that has it open, and its name
    is not taken for a URL. A file that was cut short raises, and does not give zeros.
    """
    import netCDF4

    opened: Any = partial(netCDF4.Dataset, "data", auto_complex=True)
    with _LIBRARY, path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            dataset = opened(memory=mapped)
        except PermissionError:  # a tiny NetCDF-3 file ends within its header's block
            dataset = opened(memory=mapped[:] + bytes(_BLOCK))
        with dataset:
            yield dataset


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Any]:
    with _dataset(path) as file:
        yield file[name]


def _arrays(path: Path, group: Any) -> Iterator[FileArray]:
    for key, variable in group.variables.items():
        if not _is_numeric(variable):
            continue
        name = f"{group.path}/{key}".lstrip("/")
        # That is what the library calls the axes of a plain HDF5 file.
        is_named = not any(d.startswith("phony_dim_") for d in variable.dimensions)
        yield FileArray(
            path,
            name,
            variable.shape,
            variable.dtype,
            partial(_opened, path, name),
            variable.dimensions if is_named else (),
            variable.__dict__,
            tuple(_positions(group, dimension) for dimension in variable.dimensions),
            variable.dimensions == (key,),
            decoded=_filled,
            labels=dict(_labels(variable)),
        )
    for child in group.groups.values():
        yield from _arrays(path, child)


def _is_numeric(variable: Any) -> bool:
    import netCDF4

    is_ragged = isinstance(variable.datatype, netCDF4.VLType)
    return not is_ragged and variable.dtype.kind in "biufc"


def _positions(group: Any, dimension: str) -> np.ndarray | None:
    """The coordinates of a dimension, from this group or one above it."""
    variable = group.variables.get(dimension)
    if variable is not None and variable.dimensions == (dimension,):
        if not _is_numeric(variable):
            return None
        variable.set_auto_mask(False)  # longitudes are often outside their valid_range
        values = conventions.decoded({}, variable[:])
        return conventions.positions(values, variable.__dict__)
    return (
        None if dimension in group.dimensions else _positions(group.parent, dimension)
    )


def _labels(variable: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    for dimension in variable.get_dims():
        names = dimension.group().variables.get(dimension.name)
        if names is not None and np.dtype(names.dtype).kind in "SU":
            names.set_auto_mask(False)
            yield dimension.name, conventions.labels(np.atleast_1d(names[:]))


def _filled(values: Any) -> np.ndarray:
    if not np.ma.is_masked(values):
        return np.asarray(values)
    return np.where(values.mask, np.nan, values.data)
