"""HDF5 files, with their links, virtual arrays and dimension scales."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.storage.outside.readers import conventions
from jaxbreak.storage.outside.readers.array import FileArray, unreadable

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def open_hdf5(path: Path) -> h5py.File:
    """Open a file as a notebook that has it open did, or else without a lock.

    A shared or read-only disk may refuse locks.
    """
    import hdf5plugin  # noqa: F401 (it registers the compression filters)

    try:
        return h5py.File(path, "r")
    except OSError:
        return h5py.File(path, "r", locking=False)


def arrays(path: Path) -> Iterator[FileArray]:
    with open_hdf5(path) as file:
        for name, one in members(file):
            if isinstance(one, h5py.ExternalLink):
                fault = f"it links to {one.path} in {one.filename}, which is missing"
                yield unreadable(path, name, fault)
            elif one.shape is not None and not _is_bare_dimension(one):
                yield _array(path, name, one)


def members(
    group: h5py.Group, prefix: str = "", above: tuple[h5py.Group, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Each data set that a name leads to, and each link to a file that is missing."""
    for key in sorted(group):
        one = group.get(key)
        if isinstance(one, h5py.Dataset):
            yield prefix + key, one
        elif isinstance(one, h5py.Group) and one not in (*above, group):
            yield from members(one, f"{prefix}{key}/", (*above, group))
        elif one is None:
            link = group.get(key, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                yield prefix + key, link


def _array(path: Path, name: str, one: h5py.Dataset) -> FileArray:
    parts = dict(_parts(one))
    missing = [fault for fault in parts.values() if fault]

    @contextmanager
    def opened() -> Iterator[h5py.Dataset]:
        if missing:  # HDF5 would give zeros there
            raise InputError(
                f"{name} of {path} is a virtual array, and {missing[0]}; put all its "
                "parts beside it"
            )
        with open_hdf5(path) as file:
            yield file[name]

    axes = [_axis(one, i) for i in range(one.ndim)]
    dimensions = tuple(dimension for dimension, _ in axes)
    attributes = dict(one.attrs)
    is_pair = one.dtype.names == ("real", "imag")
    return FileArray(
        path,
        name,
        one.shape,
        np.result_type(one.dtype[0], np.complex64) if is_pair else one.dtype,
        opened,
        dimensions if all(dimensions) else (),
        attributes,
        tuple(positions for _, positions in axes),
        one.is_scale,
        tuple(part for part in parts if part != path.absolute()),
        _complex if is_pair else partial(conventions.decoded, attributes),
        labels={
            dimension: conventions.labels(scale[()])
            for dimension, scales in zip(dimensions, one.dims, strict=True)
            for scale in scales.values()
            if scale.ndim and h5py.check_string_dtype(scale.dtype)
        },
    )


def _complex(pairs: np.ndarray) -> np.ndarray:
    return pairs["real"] + 1j * pairs["imag"]


def _is_bare_dimension(one: h5py.Dataset) -> bool:
    return conventions.text(one.attrs.get("NAME")).startswith(_BARE_DIMENSION)


def _axis(one: h5py.Dataset, axis: int) -> tuple[str, np.ndarray | None]:
    """The name of an axis, and the positions on the first scale attached to it."""
    dimension = one.dims[axis]
    scales = [one] if one.is_scale and one.ndim == 1 else dimension.values()
    if not scales:
        return dimension.label, None
    scale = scales[0]
    name = dimension.label or PurePosixPath(scale.name).name
    is_numeric = scale.dtype.kind in "iuf" and not _is_bare_dimension(scale)
    if not is_numeric or scale.shape != (one.shape[axis],):
        return name, None
    notes = dict(scale.attrs)
    return name, conventions.positions(conventions.decoded(notes, scale[()]), notes)


def _parts(one: h5py.Dataset) -> Iterator[tuple[Path, str]]:
    """The files that hold a data set, each with what it lacks, if anything."""
    home = Path(one.file.filename).absolute()
    yield home, ""
    for name, *_ in one.external or ():
        yield Path(name).absolute(), ""
    for file_name, name in _virtual_sources(one) if one.is_virtual else ():
        for part in [home] if file_name == "." else _located(file_name, home.parent):
            if not part.is_file():
                yield part, f"its part {part.name} is missing"
                continue
            with open_hdf5(part) as file:
                if (source := file.get(name)) is not None:
                    yield from _parts(source)
                elif "%b" not in name:
                    yield part / name.lstrip("/"), f"its part {part.name} lacks {name}"


def _virtual_sources(one: h5py.Dataset) -> dict[tuple[str, str], None]:
    layout = one.id.get_create_plist()
    return dict.fromkeys(
        (layout.get_virtual_filename(i), layout.get_virtual_dsetname(i))
        for i in range(layout.get_virtual_count())
    )


def _located(name: str, folder: Path) -> list[Path]:
    """The files that a virtual array means by a name, in the places where HDF5 looks.

    In a name, `%b` stands for consecutive numbers.
    """
    given = Path(name.replace("%%", "%"))
    relative = given.name if given.is_absolute() else given
    prefix = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(folder))
    folders = [*map(Path, filter(None, prefix.split(os.pathsep))), folder, Path.cwd()]
    for place in [*[given] * given.is_absolute(), *(f / relative for f in folders)]:
        pattern = glob.escape(str(place)).replace("%b", "[0-9]*")
        if found := sorted(glob.glob(pattern)):  # noqa: PTH207
            return [Path(one).absolute() for one in found]
    return [folder / relative]
