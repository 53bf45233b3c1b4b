"""Open a data set's samples, given a path and the user's description of its arrays."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import FIELDS, Split
from jaxbreak.storage.outside import (
    axes,
    coordinates,
    orientation,
    published,
    splits,
    units,
)
from jaxbreak.storage.outside.axes import Axes
from jaxbreak.storage.outside.containers import (
    LISTERS,
    Listing,
    arrays_in,
    describe,
    is_zarr,
)
from jaxbreak.storage.outside.samples import Samples, Shard


@dataclass(frozen=True)
class Wanted:
    """The arrays to read. None leaves the choice to the format.

    Attributes:
        optional: Further inputs, which are read only if they are there.
        usual_axes: The axes to assume if `axes` is not given and the layout is not a
            published one.
        dimensions: If the axes are those of another file, the axis of each of its
            dimensions.
        is_reference: Whether models learn from these samples, which must then be alike.
        is_grid: False if an axis of space only lists the nodes of a mesh.
    """

    outputs: tuple[str, ...] | None = None
    inputs: tuple[str, ...] | None = None
    mask: str | None = None
    axes: Axes | Mapping[str, Axes] | None = None
    optional: tuple[str, ...] = ()
    usual_axes: Mapping[str, Axes] | None = None
    dimensions: Mapping[str, str] | None = None
    is_reference: bool = True
    controls: tuple[str, ...] | None = None
    is_grid: bool = True


def samples(path: Path, wanted: Wanted) -> Samples:
    """The samples in a file, a Zarr store, a folder, or files that match a pattern."""
    paths = expanded(path)
    first = arrays_in(paths[0])
    known = None if wanted.axes else published.recognised(paths, first)
    if known is None:
        listings = [first, *map(arrays_in, paths[1:])]
        return _by_named_axes(paths, listings, wanted)
    names = known.variables.keys()
    inputs = known.inputs if wanted.inputs is None else wanted.inputs
    inputs += tuple(name for name in wanted.optional if name in names)
    taken = *inputs, *(wanted.outputs or ())
    offered = tuple(name for name in known.controls if name not in taken)
    controls = offered if wanted.controls is None else wanted.controls
    inputs += controls
    outputs, mask = wanted.outputs or known.outputs, wanted.mask or known.mask
    for name in {*outputs, *inputs, *filter(None, [mask])} - names:
        raise InputError(unknown("array", name, names))
    return replace(known, outputs=outputs, inputs=inputs, mask=mask, controls=controls)


def expanded(path: Path) -> list[Path]:
    if not path.exists():
        root = next(folder for folder in path.parents if folder.is_dir())
        names = glob.glob(str(path.relative_to(root)), root_dir=root)  # noqa: PTH207
        return sorted((root / name for name in names), key=by_numbers) or [path]
    if not path.is_dir() or is_zarr(path):
        return [path]
    if arrays := sorted(path.glob("[!.]*.npy"), key=by_numbers):
        return arrays if splits.are_one_array(arrays) else [path]
    folders = [
        one for one in path.glob("[!.]*") if splits.is_named(one) and one.is_dir()
    ]
    inside = (file for one in sorted(folders) for file in expanded(one))
    return published.well_files(path) or _files(path) or list(inside) or [path]


def _files(folder: Path) -> list[Path]:
    entries = sorted(folder.glob("[!.]*"), key=by_numbers)
    return [one for one in entries if one.suffix.lower() in LISTERS or is_zarr(one)]


def by_numbers(path: Path) -> tuple[list[str | int], str]:
    """A sort key that puts `run_2` before `run_10`, and `0.01` before `0.1`."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], str(path)


def _by_named_axes(
    paths: Sequence[Path], listings: Sequence[Listing], wanted: Wanted
) -> Samples:
    parts = _parts(paths, listings, wanted)
    first = parts[0].arrays
    inputs = (*(wanted.inputs or ()), *(n for n in wanted.optional if n in first))
    inputs += (controls := wanted.controls or ())
    others = [*inputs, *filter(None, [wanted.mask])]
    outputs = wanted.outputs or _only_output(paths[0], first, others)
    shards: list[Shard] = []
    known, given = wanted.dimensions, wanted.axes or wanted.usual_axes
    for path, arrays, split in parts:
        # The array of a `.npy` file is named after that file.
        if path.suffix == ".npy" and len(outputs) == 1:
            arrays = dict.fromkeys(outputs, *arrays.values())
        for name in {*outputs, *others} - arrays.keys():
            raise InputError(f"{path} has no {name!r}; found {describe(arrays)}")
        chosen = {name: arrays[name] for name in (*outputs, *others)}
        for array in (array for array in chosen.values() if array.fault):
            raise InputError(f"cannot read {path}: {array}")
        variables = axes.named(chosen, outputs, given, known, controls)
        if wanted.is_grid:
            variables = coordinates.attached(variables, arrays, known)
        known = {**(known or {}), **axes.axes_by_dimension(variables.values())}
        given = given or {name: one.axes for name, one in variables.items()}
        shards.append(Shard(variables, split))
    unused = tuple(
        name
        for name, array in first.items()
        if name not in (*outputs, *others)
        and array.shape[:1] == (len(shards[0]),)
        and not array.is_coordinate
    )
    are_points_told = {*shards[0].variables[outputs[0]].placed_by} & {*inputs}
    is_strict = wanted.is_reference and not are_points_told
    shards = orientation.alike(shards, outputs[0], bool(inputs), is_strict)
    found = Samples(
        shards, outputs, inputs, wanted.mask, unused=unused, controls=controls
    )
    units.require_alike(found)
    return found


class _Part(NamedTuple):
    path: Path
    arrays: Listing
    split: Split


def _parts(
    paths: Sequence[Path], listings: Sequence[Listing], wanted: Wanted
) -> list[_Part]:
    """Each file with its split, or each of its groups that is named after one."""
    groups = [published.split_groups(arrays) for arrays in listings]
    is_by_path = any(name in listings[0] for name in wanted.outputs or ())
    is_alone = sum(map(len, groups)) == 1 and not wanted.outputs
    if is_by_path or is_alone or not all(groups):
        unnamed: list[Split] = ["train"] * len(paths)
        named = splits.of_files(paths) if wanted.is_reference else unnamed
        return list(map(_Part, paths, listings, named))
    pairs = zip(paths, groups, strict=True)
    found = [
        (path, split, arrays) for path, own in pairs for split, arrays in own.items()
    ]
    kept = splits.usable([split for _, split, _ in found])
    return [
        _Part(path, arrays, split)
        for (path, _, arrays), split in zip(found, kept, strict=True)
    ]


def _only_output(path: Path, arrays: Listing, others: Sequence[str]) -> tuple[str]:
    rest = [n for n, one in arrays.items() if n not in others and not one.is_coordinate]
    usual = [name for name in rest if name in (FIELDS, "solution")]
    if len(usual or rest) != 1:
        raise InputError(
            f"outputs: say which arrays are the solution; {path} has {describe(arrays)}"
        )
    return ((usual or rest)[0],)
