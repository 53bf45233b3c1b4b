"""Data sets whose layout is known: The Well, PDEBench, and the paper's own files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import h5py

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Boundary, Split
from jaxbreak.storage.outside.axes import CHANNEL, FRAME, SAMPLE, SPACE, Variable
from jaxbreak.storage.outside.containers import (
    Listing,
    arrays_in,
    readable,
)
from jaxbreak.storage.outside.readers.hdf5 import open_hdf5
from jaxbreak.storage.outside.samples import Samples, Shard

_WELL_SPLITS: dict[str, Split] = {
    "train": "train",
    "valid": "validation",
    "test": "test",
}
_COMPRESSIBLE = ("density", "pressure", "Vx", "Vy", "Vz")
_FLOW = ("velocity_x", "velocity_y", "pressure")
# As the paper's periodic generators name their files, and as its BreakFlow loaders do.
_SHARD_FIRST = re.compile(r"data_(?P<shard>\d+|val|test)_(?P<field>\w+)")
_FIELD_FIRST = re.compile(r"data_(?P<field>\w+)_(?P<shard>\d+|val|test)")


def well_files(folder: Path) -> list[Path]:
    """The files of a data set of The Well, given its folder or its `data` folder.

    Any other folder gives an empty list.
    """
    root = folder / "data" if (folder / "data" / "train").is_dir() else folder
    patterns = [
        f"{split}/[!.]*.{end}" for split in _WELL_SPLITS for end in ("h5", "hdf5")
    ]
    return [path for pattern in patterns for path in sorted(root.glob(pattern))]


def recognised(paths: Sequence[Path], first: Listing) -> Samples | None:
    """The samples of these files, if the arrays of the first are of a known layout."""
    if all(_parts(name) for name in first) and first and paths[0].is_dir():
        return _authors(first)
    if paths[0].is_dir() or not h5py.is_hdf5(paths[0]):
        return None
    if any(re.match(r"t\d_fields/", name) for name in first):
        return _well(paths)
    if first.keys() >= {*_FLOW, "mask"}:
        shards = [_flow(arrays_in(path)) for path in paths]
        return Samples(shards, _FLOW, mask="mask")
    if any(re.fullmatch(r"\d+/data", name) for name in first):
        return Samples([s for p in paths for s in _groups(arrays_in(p))], ("data",))
    if "x-coordinate" in first and first.keys() & {"tensor", *_COMPRESSIBLE}:
        return _pdebench(map(arrays_in, paths))
    return None


def _well(paths: Sequence[Path]) -> Samples:
    """Read The Well's files. Time-varying fields are outputs, and constants inputs."""
    has_splits = {path.parent.name for path in paths} >= {"train", "test"}
    shards = []
    for path in paths:
        with readable(path), open_hdf5(path) as file:
            variables, labels = _well_variables(file, arrays_in(path))
            boundary = _well_boundary(file)
        split = _WELL_SPLITS.get(path.parent.name, "train") if has_splits else "train"
        shards.append(Shard(variables, split))
    variables = dict(shards[0].variables)
    outputs = [name for name, x in variables.items() if FRAME in x.axes and x.space]
    inputs = [name for name, x in variables.items() if FRAME not in x.axes]
    return Samples(
        shards,
        tuple(outputs),
        tuple(inputs),
        boundary=boundary,
        is_interleaved=has_splits,
        labels=labels,
    )


def _well_variables(
    file: h5py.File, arrays: Listing
) -> tuple[dict[str, Variable], dict[str, list[str]]]:
    coordinates = list(file["dimensions"].attrs["spatial_dims"])
    space = SPACE[: len(coordinates)]
    variables, labels = {}, {}
    for group, rank in (
        ("t0_fields", 0),
        ("t1_fields", 1),
        ("t2_fields", 2),
        ("scalars", 0),
    ):
        for name in file[group].attrs["field_names"] if group in file else ():
            array = arrays[f"{group}/{name}"]
            varies = {SAMPLE: "sample_varying", FRAME: "time_varying"}
            leading = [axis for axis, key in varies.items() if array.attributes[key]]
            rest = len(array.shape) - len(leading)
            if group == "scalars":
                axes = [*leading, *[CHANNEL] * rest]
            elif rest == len(space) + rank:
                axes = [*leading, *space, *[CHANNEL] * rank]
            else:  # it leaves out the axes along which it is constant
                kept = zip(space, array.attributes["dim_varying"], strict=True)
                axes = [
                    *leading,
                    *(a for a, is_kept in kept if is_kept),
                    *[CHANNEL] * rank,
                ]
            variables[name] = Variable(array, tuple(axes))
            if rank:
                indices = product(coordinates, repeat=rank)
                labels[name] = [f"{name}_{''.join(index)}" for index in indices]
    return variables, labels


def _well_boundary(file: h5py.File) -> Boundary:
    conditions = file.get("boundary_conditions", {}).values()
    kinds = {str(one.attrs["bc_type"]).lower() for one in conditions}
    if kinds == {"periodic"}:
        return "periodic"
    return "wall" if "wall" in kinds else "open"


def _pdebench(files: Iterable[Listing]) -> Samples:
    """Read PDEBench's files. Its Darcy flow has one frame, and so is steady."""
    shards = []
    for arrays in files:
        outputs = tuple(name for name in ("tensor", *_COMPRESSIBLE) if name in arrays)
        space = SPACE[: len(arrays[outputs[0]].shape) - 2]
        variables = {n: Variable(arrays[n], (SAMPLE, FRAME, *space)) for n in outputs}
        if "nu" in arrays:
            variables["nu"] = Variable(arrays["nu"], (SAMPLE, *space))
        shards.append(Shard(variables))
    is_darcy = "nu" in variables
    boundary: Boundary = "wall" if is_darcy else "open"
    return Samples(shards, outputs, ("nu",) * is_darcy, boundary=boundary)


def _groups(arrays: Listing) -> list[Shard]:
    """The shards of a PDEBench file that has an HDF5 group for each sample."""
    names = [name for name in arrays if re.fullmatch(r"\d+/data", name)]
    shards = []
    for name in sorted(names, key=lambda name: int(name.partition("/")[0])):
        axes = FRAME, *SPACE[: len(arrays[name].shape) - 2], CHANNEL
        shards.append(Shard({"data": Variable(arrays[name], axes)}))
    return shards


def _flow(arrays: Listing) -> Shard:
    """One run of the paper's BreakFlow."""
    fields = [name for name in (*_FLOW, "vorticity") if name in arrays]
    variables = {name: Variable(arrays[name], (FRAME, "y", "x")) for name in fields}
    return Shard(variables | {"mask": Variable(arrays["mask"], ("y", "x"))})


def _parts(name: str) -> re.Match[str] | None:
    return _SHARD_FIRST.fullmatch(name) or _FIELD_FIRST.fullmatch(name)


def _authors(arrays: Listing) -> Samples:
    """Read the paper's own data, which have a file for each field and shard.

    The arrays of its periodic problems have time as their last axis.
    """
    by_shard: defaultdict[str, Listing] = defaultdict(dict)
    for name, array in arrays.items():
        if (parts := _parts(name)) and parts["field"] not in ("u0", "v0"):
            by_shard[parts["shard"]][parts["field"]] = array
    numbered = sorted(filter(str.isdigit, by_shard), key=int)
    if not numbered:
        raise InputError("found the test set alone, and no data_0 files to train on")
    is_flow = "mask" in by_shard[numbered[0]]
    shards = []
    for shard in [*numbered, *[n for n in ("val", "test") if n in by_shard][:1]]:
        variables = {}
        for name, array in by_shard[shard].items():
            axes = SAMPLE, *SPACE[: len(array.shape) - 2], FRAME
            if is_flow:
                axes = SAMPLE, *[FRAME] * (name != "mask"), "y", "x"
            variables[name] = Variable(array, axes)
        shards.append(Shard(variables, "train" if shard.isdigit() else "test"))
    order = [*_FLOW[:2], "u", "v", "p", "pressure"]
    outputs = tuple(name for name in order if name in shards[0].variables)
    if is_flow:
        return Samples(shards, outputs, mask="mask")
    return Samples(shards, outputs, boundary="periodic")
