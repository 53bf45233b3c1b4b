"""Trajectories on disk: Zarr v3 arrays, written by TensorStore and readable by xarray."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from jaxbreak.files import write_atomically
from jaxbreak.layout import Layout

FORMAT = 1
_FILE_BYTES = 2**20  # small trajectories share a file of about this size
_FRAME_BYTES = 2**12  # a frame this large can be read without the rest of its trajectory
_BLOCK_BYTES = 2**26  # how much is held in memory at once
_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


def block_length(row_bytes: int) -> int:
    """How many rows to hold in memory at once."""
    return max(1, _BLOCK_BYTES // row_bytes)


@dataclass(frozen=True)
class Store:
    """An array that grows by whole rows. Rows are written before the length is, so every row in it is complete."""

    path: Path

    @classmethod
    def create(cls, path: Path, dimensions: Sequence[str], row_shape: Sequence[int], dtype: np.dtype) -> "Store":
        """Make an empty array, unless there is one already."""
        store = cls(path)
        if not store.exists():
            metadata = {
                "shape": [0, *row_shape],
                "data_type": dtype.name,
                "dimension_names": list(dimensions),
                "fill_value": {"f": "NaN", "b": False}.get(dtype.kind, 0),
            }
            store._open(metadata=metadata | _chunks(row_shape, dtype), create=True)
        return store

    def __len__(self) -> int:
        return self._open().shape[0]

    def write(self, start: int, rows: np.ndarray) -> None:
        """Put rows at `start`, which is at most the present length. Writing the same rows twice does no harm."""
        array = self._open()
        length, *row_shape = array.shape
        if list(rows.shape[1:]) != row_shape or start > length:  # TensorStore would broadcast, or leave a gap
            raise ValueError(f"{self.path} holds {length} rows of shape {tuple(row_shape)}: no {rows.shape} at {start}")
        shape = [start + len(rows), *row_shape]
        metadata = array.spec().to_json()["metadata"] | {"shape": [max(shape[0], length), *row_shape]}
        self._open(metadata=metadata, open=True, assume_metadata=True)[start : shape[0]].write(rows).result()
        if shape[0] > length:
            array.resize(exclusive_max=shape, expand_only=True).result()

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._open()[start:stop].read().result()

    def beside(self, name: str) -> "Store":
        """Another array of the same group."""
        return Store(self.path.with_name(name))

    def exists(self) -> bool:
        return (self.path / "zarr.json").exists()

    def blocks(self, count: int) -> Iterator[tuple[slice, np.ndarray]]:
        """The first `count` rows, a few at a time, each block with its position."""
        array = self._open()
        step = block_length(math.prod(array.shape[1:]) * array.dtype.numpy_dtype.itemsize)
        for start in range(0, count, step):
            rows = slice(start, min(start + step, count))
            yield rows, self.read(rows.start, rows.stop)

    def _open(self, **spec: Any) -> ts.TensorStore:
        # By default a lost chunk reads as the fill value, and a chunk that equals it is not stored.
        strict = {"fill_missing_data_reads": False, "store_data_equal_to_fill_value": True}
        kvstore = {"driver": "file", "path": f"{self.path.resolve()}/"}
        return ts.open({"driver": "zarr3", "kvstore": kvstore, **strict, **spec}).result()


def trajectories(group: Path, layout: Layout, attributes: Mapping[str, Any]) -> Store:
    """The `fields` array of a group, `(trajectory, frame, channel, *space)`, made if it is not there."""
    if not (group / "zarr.json").exists():
        attributes = {"jaxbreak_format": FORMAT, "channels": layout.channels, **attributes}
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        write_atomically(group / "zarr.json", json.dumps(metadata, indent=1))
    dimensions = ("trajectory", "frame", "channel", *"xyz"[: len(layout.grid)])
    return Store.create(group / "fields", dimensions, layout.shape, np.dtype(np.float32))


def _chunks(row_shape: Sequence[int], dtype: np.dtype) -> dict[str, Any]:
    row_bytes = math.prod(row_shape) * dtype.itemsize
    grid = {"name": "regular", "configuration": {"chunk_shape": [max(1, _FILE_BYTES // row_bytes), *row_shape]}}
    if math.prod(row_shape[1:]) * dtype.itemsize < _FRAME_BYTES:
        return {"chunk_grid": grid, "codecs": _CODECS}
    by_frame = {"chunk_shape": [1, 1, *row_shape[1:]], "codecs": _CODECS}
    return {"chunk_grid": grid, "codecs": [{"name": "sharding_indexed", "configuration": by_frame}]}
