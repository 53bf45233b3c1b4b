"""Open a data set's samples, given a path and the user's description of its arrays."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import FIELDS, Split
from jaxbreak.storage.outside import axes, published
from jaxbreak.storage.outside.axes import Axes
from jaxbreak.storage.outside.containers import (
    LISTERS,
    Listing,
    arrays_in,
    describe,
    is_zarr,
)
from jaxbreak.storage.outside.samples import Samples, Shard

_SPLITS: dict[str, Split] = {
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}


@dataclass(frozen=True)
class Wanted:
    """The arrays to read. None leaves the choice to the format.

    Attributes:
        optional: Further inputs, which are read only if they are there.
        usual_axes: The axes to assume if `axes` is not given and the layout is not a
            published one.
    """

    outputs: tuple[str, ...] | None = None
    inputs: tuple[str, ...] | None = None
    mask: str | None = None
    axes: Axes | Mapping[str, Axes] | None = None
    optional: tuple[str, ...] = ()
    usual_axes: Mapping[str, Axes] | None = None


def samples(path: Path, wanted: Wanted) -> Samples:
    """The samples in a file, a Zarr store, a folder, or files that match a pattern."""
    paths = _expanded(path)
    first = arrays_in(paths[0])
    known = None if wanted.axes else published.recognised(paths, first)
    if known is None:
        listings = [first, *map(arrays_in, paths[1:])]
        return _by_named_axes(paths, listings, wanted)
    names = known.variables.keys()
    inputs = known.inputs if wanted.inputs is None else wanted.inputs
    inputs += tuple(name for name in wanted.optional if name in names)
    outputs, mask = wanted.outputs or known.outputs, wanted.mask or known.mask
    for name in {*outputs, *inputs, *filter(None, [mask])} - names:
        raise InputError(unknown("array", name, names))
    return replace(known, outputs=outputs, inputs=inputs, mask=mask)


def _expanded(path: Path) -> list[Path]:
    if not path.exists():
        matches = [Path(name) for name in glob.glob(str(path))]  # noqa: PTH207
        return sorted(matches, key=_by_numbers) or [path]
    if not path.is_dir() or is_zarr(path) or any(path.glob("*.npy")):
        return [path]
    files = [file for file in path.glob("[!.]*") if file.suffix.lower() in LISTERS]
    return published.well_files(path) or sorted(files, key=_by_numbers) or [path]


def _by_numbers(path: Path) -> list[str | int]:
    """A sort key that puts `run_2` before `run_10`."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def _by_named_axes(
    paths: Sequence[Path], listings: Sequence[Listing], wanted: Wanted
) -> Samples:
    first = listings[0]
    inputs = (*(wanted.inputs or ()), *(n for n in wanted.optional if n in first))
    others = [*inputs, *filter(None, [wanted.mask])]
    outputs = wanted.outputs or _only_output(paths[0], first, others)
    shards = []
    for path, arrays, split in zip(paths, listings, _splits(paths), strict=True):
        # The array of a `.npy` file is named after that file.
        if path.suffix == ".npy" and len(outputs) == 1:
            arrays = dict.fromkeys(outputs, *arrays.values())
        for name in {*outputs, *others} - arrays.keys():
            raise InputError(f"{path} has no {name!r}; found {describe(arrays)}")
        chosen = {name: arrays[name] for name in (*outputs, *others)}
        given = wanted.axes or wanted.usual_axes
        shards.append(Shard(axes.named(chosen, outputs, given), split))
    unused = tuple(
        name
        for name, array in first.items()
        if name not in (*outputs, *others) and array.shape[:1] == (len(shards[0]),)
    )
    return Samples(shards, outputs, inputs, wanted.mask, unused=unused)


def _splits(paths: Sequence[Path]) -> list[Split]:
    """The split of each file, from its name or else its folder's.

    All are training data unless that gives both a training and a test set.
    """

    def split_in(name: str) -> Split:
        words = re.findall("[a-z]+", name.lower())
        return next((_SPLITS[word] for word in words if word in _SPLITS), "train")

    for names in ([p.stem for p in paths], [p.parent.name for p in paths]):
        if {"train", "test"} <= set(splits := [split_in(name) for name in names]):
            return splits
    return ["train"] * len(paths)


def _only_output(path: Path, arrays: Listing, others: Sequence[str]) -> tuple[str]:
    rest = [name for name in arrays if name not in others]
    usual = [name for name in rest if name in (FIELDS, "solution")]
    if len(usual or rest) != 1:
        raise InputError(
            f"outputs: say which arrays are the solution; {path} has {describe(arrays)}"
        )
    return ((usual or rest)[0],)
