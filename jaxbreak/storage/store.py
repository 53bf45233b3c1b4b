"""Trajectories on disk: Zarr v3 arrays that TensorStore writes and xarray opens."""

import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from jaxbreak.core import ragged
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.layout import FIELDS, START, Arrays, Layout
from jaxbreak.storage.files import reading, write_atomically, writing

FORMAT = 1
_FILE_BYTES = 2**20  # small trajectories share a file of about this size
_PART_BYTES = 2**12  # the least that is worth reading alone
_ENDS = "-ends_at"
_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


@dataclass(frozen=True)
class Store:
    """An array that grows by whole rows.

    Rows are written before the length is updated, so every row within it is complete.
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
            # New rows may share a file with the last one. Read that first, so that a
            # damaged file is not reported as a failure to write.
            self.read(start - 1, start)
        with writing(self.path):
            grown = self._open(metadata=metadata, open=True, assume_metadata=True)
            grown[start : shape[0]].write(rows).result()
            if shape[0] > length:
                array.resize(exclusive_max=shape, expand_only=True).result()

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.reader()(slice(start, stop))()

    def reader(self) -> Callable[..., Callable[[], np.ndarray]]:
        """A function that starts a read at a NumPy index.

        That returns another function, which waits for the values.
        """
        array = self._existing()

        def start(index: Any) -> Callable[[], np.ndarray]:
            future = array[index].read()

            def wait() -> np.ndarray:
                with self._reading():
                    return future.result()

            return wait

        return start

    def exists(self) -> bool:
        return (self.path / "zarr.json").exists()

    def _reading(self) -> AbstractContextManager[None]:
        remedy = "away and run again, which solves it afresh from its seeds"
        return reading(self.path, f"move {self.path.parent} {remedy}")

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


@dataclass(frozen=True)
class RaggedStore:
    """Samples whose last axis differs in length, laid end to end along the first.

    A second array says where each ends, as in the CF conventions. It is written last.
    """

    path: Path

    @classmethod
    def create(
        cls,
        path: Path,
        dimensions: Sequence[str],
        shape: Sequence[int],
        dtype: np.dtype,
    ) -> "RaggedStore":
        """The ragged axis is the first of `dimensions`, and is not in `shape`."""
        store = cls(path)
        Store.create(store.ends.path, ["trajectory"], (), np.dtype(np.int64))
        Store.create(path, dimensions, shape, dtype)
        return store

    @property
    def ends(self) -> Store:
        return Store(self.path.with_name(self.path.name + _ENDS))

    def __len__(self) -> int:
        return len(self.ends)

    def exists(self) -> bool:
        return self.ends.exists() and Store(self.path).exists()

    def write(self, start: int, rows: np.ndarray) -> None:
        first = int(self.ends.read(start - 1, start)[0]) if start else 0
        joined = np.moveaxis(np.concatenate(list(rows), axis=-1), -1, 0)
        Store(self.path).write(first, joined)
        self.ends.write(start, first + np.cumsum(ragged.lengths(rows)))

    def reader(self) -> Callable[..., Callable[[], np.ndarray]]:
        """As for a `Store`, but an index selects only samples."""
        bounds, read = np.r_[0, self.ends.read(0, len(self))], Store(self.path).reader()

        def start(index: Any) -> Callable[[], np.ndarray]:
            rows = np.arange(len(bounds) - 1)[index]
            pending = [read(slice(*bounds[i : i + 2].tolist())) for i in rows.flat]
            return lambda: ragged.of(
                np.moveaxis(wait(), 0, -1) for wait in pending
            ).reshape(rows.shape)[()]

        return start


def opened(path: Path) -> Store | RaggedStore:
    return RaggedStore(path) if RaggedStore(path).exists() else Store(path)


class Stored(Dataset):
    """The first `count` samples of a group. TensorStore's threads do the reading."""

    def __init__(self, group: Path, count: int, price_s: float = 0.0) -> None:
        self.group, self.price_s, self._count = group, price_s, count
        paths = {path.parent.name: path.parent for path in group.glob("*/zarr.json")}
        paths[START] = starts_of(group)
        self._stores = {
            name: opened(path)
            for name, path in paths.items()
            if Store(path).exists() and not name.endswith(_ENDS)
        }
        self._readers: dict[str, Callable[[Any], Callable[[], np.ndarray]]] = {}

    def __len__(self) -> int:
        return self._count

    @property
    def names(self) -> Collection[str]:
        return self._stores.keys()

    def request(self, indices: Mapping[str, Any]) -> Callable[[], Arrays]:
        for name in indices.keys() - self._readers.keys():
            self._readers[name] = self._stores[name].reader()
        pending = {name: self._readers[name](at) for name, at in indices.items()}
        return lambda: {name: wait() for name, wait in pending.items()}

    def first(self, count: int) -> "Stored":
        return Stored(self.group, min(count, len(self)), self.price_s)


def starts_of(group: Path) -> Path:
    """Where the starts of a group's samples are, if they are kept."""
    return group.parent / f"{group.name}-starts"


def attributes_of(group: Path) -> dict[str, Any]:
    """The attributes that a Zarr group was made with, or none if it does not exist."""
    path = group / "zarr.json"
    if not path.exists():
        return {}
    with reading(path, f"move {group} away and run again"):
        return json.loads(path.read_bytes()).get("attributes", {})


def trajectories(
    group: Path, layout: Layout, attributes: Mapping[str, Any]
) -> Store | RaggedStore:
    """The `fields` array of a group, which is made if it is not there."""
    if not (group / "zarr.json").exists():
        attributes = {
            "jaxbreak_format": FORMAT,
            "channels": layout.channels,
            **attributes,
        }
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        write_atomically(group / "zarr.json", json.dumps(metadata, indent=1))
    if layout.mesh:
        axes, dtype = ("node", "frame", "channel"), np.dtype(np.float32)
        return RaggedStore.create(group / FIELDS, axes, layout.shape[:2], dtype)
    dimensions = ("trajectory", "frame", "channel", *"xyz"[: len(layout.grid)])
    return Store.create(group / FIELDS, dimensions, layout.shape, np.dtype(np.float32))


def lacking(group: Path, count: int) -> int:
    """How many of the first `count` trajectories a group does not hold yet."""
    fields = opened(group / FIELDS)
    return max(0, count - len(fields)) if fields.exists() else count


def _chunks(row_shape: Sequence[int], dtype: np.dtype) -> dict[str, Any]:
    """Zarr's settings for an array's chunks.

    Each file is a shard of parts that can be read alone: single frames if they are
    large enough, and otherwise whole rows.
    """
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
