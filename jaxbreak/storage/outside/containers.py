"""The arrays inside a file: NumPy's, HDF5 and NetCDF-4, Zarr, or PyTorch's."""

import base64
import json
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
import tensorstore as ts

from jaxbreak.core.errors import InputError, cause

_NETCDF_UNWRITTEN = 9.9e36  # NetCDF fills unwritten floats with a larger value
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of two further parts


@dataclass(frozen=True)
class FileArray:
    """An array on disk.

    Attributes:
        opened: A function that opens it as an object that takes NumPy's indices.
        dimensions: The names of its axes, if the format has such.
        coordinates: For each axis, the positions or times that the file states, or
            None. It is empty if the file states none at all.
        is_coordinate: Whether it holds the coordinates of its own dimension.
        sources: The other files that its values are read from, such as by a link.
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

    def __str__(self) -> str:
        return f"{self.name} {self.shape}"

    def decoded(self, stored: Any) -> np.ndarray:
        """Physical values, NaN where they are missing, by the CF conventions."""
        values, notes = np.asarray(stored), self.attributes
        for key in notes.keys() & {"_FillValue", "missing_value"}:
            marks = np.asarray(notes[key]).astype(self.dtype)
            values = np.where(np.isin(stored, marks), np.nan, values)
        if self.dimensions and self.dtype.kind == "f" and self.dtype.itemsize > 2:
            values = np.where(values > _NETCDF_UNWRITTEN, np.nan, values)
        if notes.keys() & {"scale_factor", "add_offset"}:
            scale = np.float64(np.ravel(notes.get("scale_factor", 1))[0])
            values = values * scale + np.ravel(notes.get("add_offset", 0))[0]
        return values


Listing: TypeAlias = dict[str, FileArray]


def arrays_in(path: Path) -> Listing:
    """A file's numeric arrays, by name. A folder of `.npy` files counts as one file."""
    if not path.exists():
        raise InputError(f"there is no {path}")
    lister: Callable[[Path], Iterator[FileArray]]
    if is_zarr(path):
        lister = _zarr
    elif path.is_dir():
        lister = _npy_folder
    elif not (found := LISTERS.get(path.suffix.lower())):
        raise InputError(
            f"{path} is of no known kind; use a Zarr store or {', '.join(LISTERS)}"
        )
    else:
        lister = found
    with readable(path):
        return {one.name: one for one in lister(path) if one.dtype.kind in "biufc"}


def describe(listing: Listing, most: int = 12) -> str:
    shown = ", ".join(map(str, list(listing.values())[:most]))
    return (shown or "no arrays") + ", ..." * (len(listing) > most)


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


def open_hdf5(path: Path) -> h5py.File:
    """Open an HDF5 file without a lock, which a shared or read-only disk may refuse."""
    return h5py.File(path, "r", locking=False)


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Name the file in whatever a library raises for a damaged one."""
    faults = OSError, ValueError, KeyError, EOFError, RuntimeError
    try:
        yield
    except InputError:
        raise
    except (*faults, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise InputError(f"cannot read {path} ({cause(error)})") from error


def _npy(path: Path, name: str | None = None, start: int = 0) -> Iterator[FileArray]:
    """The array of a `.npy` file.

    It is mapped afresh for each read, so that what was read does not stay in memory.
    """
    with path.open("rb") as file:
        file.seek(start)
        shape, order, dtype = _npy_header(file)
        mapped = partial(np.memmap, path, dtype, "r", file.tell(), shape, order)
    yield FileArray(
        path, name or path.stem, shape, dtype, lambda: nullcontext(mapped())
    )


def _npy_header(file: Any) -> tuple[tuple[int, ...], Any, np.dtype]:
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    return shape, "F" if is_fortran else "C", dtype


def _npy_folder(folder: Path) -> Iterator[FileArray]:
    for path in sorted(folder.glob("[!.]*.npy")):
        yield from _npy(path)


def _npz(path: Path) -> Iterator[FileArray]:
    """The arrays of an `.npz` file.

    A compressed array cannot be read in parts, so it stays in memory once read.
    """

    @cache
    def unpacked(name: str) -> nullcontext[np.ndarray]:
        with np.load(path) as archive:
            return nullcontext(archive[name])

    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if member.compress_type == zipfile.ZIP_STORED:
                file.seek(member.header_offset)
                lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
                yield from _npy(path, name, file.tell() + sum(lengths))
                continue
            with archive.open(member) as compressed:
                shape, _, dtype = _npy_header(compressed)
            yield FileArray(path, name, shape, dtype, partial(unpacked, name))


def _hdf5(path: Path) -> Iterator[FileArray]:
    @contextmanager
    def opened(name: str) -> Iterator[h5py.Dataset]:
        with open_hdf5(path) as file:
            yield file[name]

    with open_hdf5(path) as file:
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            if isinstance(one := file[name], h5py.Dataset) and not one.is_scale:
                labels = [d[0].name if len(d) else d.label for d in one.dims]
                dimensions = tuple(label.rpartition("/")[2] for label in labels)
                yield FileArray(
                    path,
                    name,
                    one.shape,
                    one.dtype,
                    partial(opened, name),
                    dimensions if all(dimensions) else (),
                    dict(one.attrs),
                )


def _zarr(path: Path, name: str = "") -> Iterator[FileArray]:
    folder = path / name
    is_v3 = (folder / "zarr.json").exists()
    metadata = _json(folder / ("zarr.json" if is_v3 else ".zarray"))
    if "shape" not in metadata:
        for child in filter(is_zarr, sorted(folder.iterdir())):
            yield from _zarr(path, child.relative_to(path).as_posix())
        return
    notes = metadata.get("attributes", {}) if is_v3 else _json(folder / ".zattrs")
    dimensions = metadata.get("dimension_names") or notes.get("_ARRAY_DIMENSIONS", ())
    if list(dimensions) == [name]:  # a coordinate
        return
    # xarray notes the marker of missing values in one of these two places.
    if isinstance(mark := notes.get("_FillValue"), str):
        notes["_FillValue"] = np.frombuffer(base64.b64decode(mark), "<f8")
    elif dimensions and not is_v3 and isinstance(metadata["fill_value"], int | float):
        notes["_FillValue"] = metadata["fill_value"]
    kind = metadata["data_type" if is_v3 else "dtype"]
    if not isinstance(kind, str) or kind == "string" or kind[1] in "OSUMm":
        return
    spec = {
        "driver": "zarr3" if is_v3 else "zarr",
        "kvstore": {"driver": "file", "path": f"{folder}/"},
    }
    array = ts.open(spec, read=True).result()
    yield FileArray(
        path,
        name or path.stem,
        array.shape,
        array.dtype.numpy_dtype,
        lambda: nullcontext(array),
        tuple(dimensions) if all(dimensions) else (),
        notes,
    )


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _pytorch(path: Path) -> Iterator[FileArray]:
    """The tensors of a file that holds one or a dictionary. No code in it is run."""
    try:
        import torch
    except ImportError:
        raise InputError(
            f'reading {path} needs PyTorch: pip install "jaxbreak[torch]"'
        ) from None

    def tensors() -> dict[str, np.ndarray]:
        content = torch.load(path, "cpu", weights_only=True, mmap=True)
        named = content if isinstance(content, dict) else {path.stem: content}
        return {
            name: (x.float() if x.dtype == torch.bfloat16 else x).detach().numpy()
            for name, x in named.items()
            if torch.is_tensor(x)
        }

    def opened(name: str) -> nullcontext[np.ndarray]:
        return nullcontext(tensors()[name])

    for name, x in tensors().items():
        yield FileArray(path, name, x.shape, x.dtype, partial(opened, name))


LISTERS: dict[str, Callable[[Path], Iterator[FileArray]]] = {
    ".npy": _npy,
    ".npz": _npz,
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".nc", ".nc4"], _hdf5),
    **dict.fromkeys([".pt", ".pth"], _pytorch),
}
