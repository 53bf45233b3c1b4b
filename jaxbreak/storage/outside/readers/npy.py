"""NumPy's files."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxbreak.storage.outside.readers.array import FileArray

_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of two further parts


def npy(path: Path, name: str | None = None, start: int = 0) -> Iterator[FileArray]:
    """The array of a `.npy` file.

    It is mapped afresh for each read, so that what was read does not stay in memory.
    """
    with path.open("rb") as file:
        file.seek(start)
        shape, order, dtype = _header(file)
        mapped = partial(np.memmap, path, dtype, "r", file.tell(), shape, order)
    yield FileArray(
        path, name or path.stem, shape, dtype, lambda: nullcontext(mapped())
    )


def _header(file: Any) -> tuple[tuple[int, ...], Any, np.dtype]:
    form = np.lib.format
    is_first_version = form.read_magic(file) == (1, 0)
    read = (
        form.read_array_header_1_0 if is_first_version else form.read_array_header_2_0
    )
    shape, is_fortran, dtype = read(file)
    return shape, "F" if is_fortran else "C", dtype


def npy_folder(folder: Path) -> Iterator[FileArray]:
    for path in sorted(folder.glob("[!.]*.npy")):
        yield from npy(path)


def npz(path: Path) -> Iterator[FileArray]:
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
                yield from npy(path, name, file.tell() + sum(lengths))
                continue
            with archive.open(member) as compressed:
                shape, _, dtype = _header(compressed)
            yield FileArray(path, name, shape, dtype, partial(unpacked, name))
