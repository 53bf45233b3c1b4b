"""Zarr stores of versions 2 and 3, with xarray's names for their dimensions."""

import base64
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from jaxbreak.core.errors import cause
from jaxbreak.storage.outside.readers import conventions
from jaxbreak.storage.outside.readers.array import FileArray, Listing, unreadable


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


def arrays(path: Path) -> Iterator[FileArray]:
    found = {one.name: one for one in _arrays(path, path)}
    for one in found.values():
        pairs = zip(one.dimensions, one.shape, strict=False)
        scales = [_scale(found, one.name, *pair) for pair in pairs]
        coordinates = (
            conventions.positions(x.values(), x.attributes) if x else None
            for x in scales
        )
        labels = {
            x.dimensions[0]: conventions.labels(x.values().tolist())
            for x in scales
            if x and x.dtype.kind in "OSTU"
        }
        yield replace(one, coordinates=tuple(coordinates), labels=labels)


def _arrays(path: Path, folder: Path) -> Iterator[FileArray]:
    """The arrays below a folder. Each is opened alone, so that none blocks another."""
    import zarr

    name = path.stem if folder == path else folder.relative_to(path).as_posix()
    try:
        node = zarr.open(zarr.storage.LocalStore(folder, read_only=True), mode="r")
    except (ValueError, TypeError, KeyError) as error:
        if folder == path:
            raise
        yield unreadable(path, name, cause(error))
        return
    if isinstance(node, zarr.Array):
        yield _array(path, name, node)
        return
    for child in filter(is_zarr, sorted(folder.iterdir())):
        yield from _arrays(path, child)


def _array(path: Path, name: str, array: Any) -> FileArray:
    notes = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None)
    dimensions = tuple(names or notes.get("_ARRAY_DIMENSIONS", ()))
    if (mark := _mark(array, notes)) is not None:
        notes["_FillValue"] = mark
    return FileArray(
        path,
        name,
        array.shape,
        array.dtype,
        lambda: nullcontext(array.oindex if array.ndim else array),
        dimensions if all(dimensions) else (),
        notes,
        is_coordinate=dimensions == (PurePosixPath(name).name,),
        decoded=partial(conventions.decoded, notes),
    )


def _mark(array: Any, notes: dict[str, Any]) -> Any:
    """The value by which xarray marked what is missing.

    In version 2 that is the array's fill value. But Zarr's own default is 0, which
    counts only in a packed array.
    """
    mark = notes.pop("_FillValue", None)
    if array.dtype.kind not in "iuf":
        return None
    if isinstance(mark, str) and mark.endswith("="):
        return np.frombuffer(base64.b64decode(mark), "<f8")[0]
    if mark is None and "_ARRAY_DIMENSIONS" in notes:
        fill = array.metadata.fill_value
        return fill if fill != 0 or "scale_factor" in notes else None
    return mark


def _scale(found: Listing, name: str, dimension: str, length: int) -> FileArray | None:
    """The coordinates of a dimension, from the array's group or one above it."""
    for group in PurePosixPath(name).parents:
        one = found.get(str(group / dimension))
        if one and one.is_coordinate and one.shape == (length,):
            return one
    return None
