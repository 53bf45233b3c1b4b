"""Trajectories on disk: Zarr v3 arrays, written by TensorStore and readable by
xarray.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from jaxbreak.core.layout import Layout
from jaxbreak.storage.files import reading, write_atomically, writing

FORMAT = 1
_FILE_BYTES = 2**20  # small trajectories share a file of about this size
_PART_BYTES = 2**12  # the least that is worth reading alone
_BLOCK_BYTES = 2**26  # how much is held in memory at once
_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


def block_length(row_bytes: int) -> int:
    """How many rows to hold in memory at once."""
    return max(1, _BLOCK_BYTES // row_bytes)


@dataclass(frozen=True)
class Store:
    """An array that grows by whole rows.

    Rows are written before the length is, so every row in it is complete.
    """

    path: Path

    @classmethod
    def create(
        cls,
        path: Path,
        dimensions: Sequence[str],
        row_shape: Sequence[int],
        dtype: np.dtype,
    ) -> "Store":
        """Make an empty array, unless there is one already."""
        store = cls(path)
        if not store.exists():
            metadata = {
                "shape": [0, *row_shape],
                "data_type": dtype.name,
                "dimension_names": list(dimensions),
                "fill_value": {"f": "NaN", "b": False}.get(dtype.kind, 0),
            }
            with writing(path):
                store._open(metadata=metadata | _chunks(row_shape, dtype), create=True)
        return store

    def __len__(self) -> int:
        return self._existing().shape[0]

    def write(self, start: int, rows: np.ndarray) -> None:
        """Put rows at `start`, which is at most the present length.

        Writing the same rows twice does no harm.
        """
        array = self._existing()
        length, *row_shape = array.shape
        # TensorStore would broadcast, or leave a gap.
        if list(rows.shape[1:]) != row_shape or start > length:
            raise ValueError(
                f"{self.path} holds {length} rows of shape {tuple(row_shape)}: no "
                f"{rows.shape} at {start}"
            )
        shape = [start + len(rows), *row_shape]
        metadata = array.spec().to_json()["metadata"] | {
            "shape": [max(shape[0], length), *row_shape]
        }
        if start:
            # New rows may join its file, whose damage is no failure to write.
            self.read(start - 1, start)
        with writing(self.path):
            self._open(metadata=metadata, open=True, assume_metadata=True)[
                start : shape[0]
            ].write(rows).result()
            if shape[0] > length:
                array.resize(exclusive_max=shape, expand_only=True).result()

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.reader()(slice(start, stop))()

    def reader(self) -> Callable[..., Callable[[], np.ndarray]]:
        """A function that starts reading at a NumPy index, and returns the function
        that waits for the values.
        """
        array = self._existing()

        def start(*index: Any) -> Callable[[], np.ndarray]:
            future = array[index].read()

            def wait() -> np.ndarray:
                with self._reading():
                    return future.result()

            return wait

        return start

    def beside(self, name: str) -> "Store":
        """Another array of the same group."""
        return Store(self.path.with_name(name))

    def exists(self) -> bool:
        return (self.path / "zarr.json").exists()

    def blocks(self, count: int) -> Iterator[tuple[slice, np.ndarray]]:
        """The first `count` rows, a few at a time, each block with its position."""
        array = self._existing()
        step = block_length(
            math.prod(array.shape[1:]) * array.dtype.numpy_dtype.itemsize
        )
        for start in range(0, count, step):
            rows = slice(start, min(start + step, count))
            yield rows, self.read(rows.start, rows.stop)

    def _reading(self) -> AbstractContextManager[None]:
        return reading(
            self.path,
            (
                f"move {self.path.parent} away and run again, which solves it afresh "
                "from its seeds"
            ),
        )

    def _existing(self) -> ts.TensorStore:
        with self._reading():
            return self._open()

    def _open(self, **spec: Any) -> ts.TensorStore:
        # By default a lost chunk reads as the fill value, and a chunk that equals it is
        # not stored.
        strict = {
            "fill_missing_data_reads": False,
            "store_data_equal_to_fill_value": True,
        }
        kvstore = {"driver": "file", "path": f"{self.path.resolve()}/"}
        return ts.open(
            {"driver": "zarr3", "kvstore": kvstore, **strict, **spec}
        ).result()


def trajectories(group: Path, layout: Layout, attributes: Mapping[str, Any]) -> Store:
    """The `fields` array of a group, `(trajectory, frame, channel, *space)`, made if it
    is not there.
    """
    if not (group / "zarr.json").exists():
        attributes = {
            "jaxbreak_format": FORMAT,
            "channels": layout.channels,
            **attributes,
        }
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        write_atomically(group / "zarr.json", json.dumps(metadata, indent=1))
    dimensions = ("trajectory", "frame", "channel", *"xyz"[: len(layout.grid)])
    return Store.create(
        group / "fields", dimensions, layout.shape, np.dtype(np.float32)
    )


def lacking(group: Path, count: int) -> int:
    """How many of the first `count` trajectories a group does not hold yet."""
    fields = Store(group / "fields")
    return max(0, count - len(fields)) if fields.exists() else count


def _chunks(row_shape: Sequence[int], dtype: np.dtype) -> dict[str, Any]:
    """A file is a shard of parts that can be read alone: frames, or else whole rows."""
    row_bytes = math.prod(row_shape) * dtype.itemsize
    by_frame = math.prod(row_shape[1:]) * dtype.itemsize >= _PART_BYTES
    part = (
        [1, 1, *row_shape[1:]]
        if by_frame
        else [max(1, _PART_BYTES // row_bytes), *row_shape]
    )
    rows = part[0] * max(1, _FILE_BYTES // (part[0] * row_bytes))
    return {
        "chunk_grid": {
            "name": "regular",
            "configuration": {"chunk_shape": [rows, *row_shape]},
        },
        "codecs": [
            {
                "name": "sharding_indexed",
                "configuration": {"chunk_shape": part, "codecs": _CODECS},
            }
        ],
    }
