"""The data sets of The Well."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from jaxbreak.core.layout import Boundary, Split
from jaxbreak.storage.outside import stated
from jaxbreak.storage.outside.axes import CHANNEL, FRAME, SAMPLE, SPACE, Axes, Variable
from jaxbreak.storage.outside.containers import FileArray, Listing, arrays_in, readable
from jaxbreak.storage.outside.readers.conventions import text
from jaxbreak.storage.outside.readers.hdf5 import open_hdf5
from jaxbreak.storage.outside.samples import Samples, Shard

_SPLITS: dict[str, Split] = {"train": "train", "valid": "validation", "test": "test"}
_RANKS = {"t0_fields": 0, "t1_fields": 1, "t2_fields": 2, "scalars": 0}


def files(folder: Path) -> list[Path]:
    """The files of a data set of The Well, given its folder or its `data` folder.

    Any other folder gives an empty list.
    """
    root = folder / "data" if (folder / "data" / "train").is_dir() else folder
    patterns = [f"{split}/[!.]*.{end}" for split in _SPLITS for end in ("h5", "hdf5")]
    return [path for pattern in patterns for path in sorted(root.glob(pattern))]


def samples(paths: Sequence[Path]) -> Samples:
    """Read The Well's files. Time-varying fields are outputs, and constants inputs.

    Time-varying scalars are offered as controls.
    """
    has_splits = {path.parent.name for path in paths} >= {"train", "test"}
    shards = []
    for path in paths:
        with readable(path), open_hdf5(path) as file:
            names = _words(file["dimensions"].attrs["spatial_dims"])
            variables, labels = _variables(file, arrays_in(path), names)
            boundaries = _boundaries(file, names)
        split = _SPLITS.get(path.parent.name, "train") if has_splits else "train"
        shards.append(Shard(variables, split))
    shards, on_frames = _with_equal_frames(shards)
    shards, on_coordinates = stated.common(shards)
    outputs = [name for name, x in variables.items() if FRAME in x.axes and x.space]
    inputs = [name for name, x in variables.items() if FRAME not in x.axes]
    return Samples(
        shards,
        tuple(outputs),
        tuple(inputs),
        boundary=_joint(set(boundaries.values())),
        boundaries=boundaries,
        notes=on_frames + on_coordinates,
        is_interleaved=has_splits,
        labels=labels,
        controls=tuple(name for name in variables if name not in outputs + inputs),
    )


def _variables(
    file: h5py.File, arrays: Listing, names: Sequence[str]
) -> tuple[dict[str, Variable], dict[str, list[str]]]:
    space = SPACE[: len(names)]
    called = {FRAME: "time", **dict(zip(space, names, strict=True))}
    places = stated.places(arrays, {a: f"dimensions/{n}" for a, n in called.items()})
    variables, labels = {}, {}
    for group, rank in _RANKS.items():
        for name in _words(file[group].attrs["field_names"]) if group in file else ():
            array = arrays[f"{group}/{name}"]
            axes = _axes(array, () if group == "scalars" else space, rank)
            variables[name] = stated.variable(array, axes, places, called)
            if rank:
                indices = product(names, repeat=rank)
                labels[name] = [f"{name}_{''.join(index)}" for index in indices]
    return variables, labels


def _axes(array: FileArray, space: Axes, rank: int) -> Axes:
    varies = {SAMPLE: "sample_varying", FRAME: "time_varying"}
    leading = [axis for axis, key in varies.items() if array.attributes[key]]
    rest = len(array.shape) - len(leading)
    if not space:
        return *leading, *[CHANNEL] * rest
    if rest != len(space) + rank:  # it leaves out the axes along which it is constant
        kept = zip(space, array.attributes["dim_varying"], strict=True)
        space = tuple(axis for axis, is_kept in kept if is_kept)
    return *leading, *space, *[CHANNEL] * rank


def _boundaries(file: h5py.File, names: Sequence[str]) -> dict[str, Boundary]:
    conditions = [one.attrs for one in file.get("boundary_conditions", {}).values()]
    return {
        axis: _joint(
            {
                text(one["bc_type"]).lower()
                for one in conditions
                if name in _words(one.get("associated_dims", names))
            }
        )
        for axis, name in zip(SPACE, names, strict=False)
    }


def _joint(kinds: set[str]) -> Boundary:
    if kinds == {"periodic"}:
        return "periodic"
    return "wall" if "wall" in kinds else "open"


def _words(attribute: Any) -> list[str]:
    return [text(word) for word in np.ravel(attribute)]


def _with_equal_frames(shards: list[Shard]) -> tuple[list[Shard], tuple[str, ...]]:
    """End all trajectories where the shortest does, and note if that cuts any."""
    counts = {max(one.size(FRAME) for one in s.variables.values()) for s in shards}
    if len(counts) == 1:
        return shards, ()
    least = min(counts)
    cut = [
        replace(s, variables={n: _cut(one, least) for n, one in s.variables.items()})
        for s in shards
    ]
    note = f"the files have {least} to {max(counts)} frames; the first {least} are used"
    return cut, (note,)


def _cut(variable: Variable, frames: int) -> Variable:
    array, axes = variable.array, variable.axes
    shape = (
        frames if a == FRAME else n for a, n in zip(axes, array.shape, strict=True)
    )
    coordinates = (
        places[:frames] if axis == FRAME and places is not None else places
        for axis, places in zip(axes, array.coordinates, strict=False)
    )
    array = replace(array, shape=tuple(shape), coordinates=tuple(coordinates))
    return replace(variable, array=array)
