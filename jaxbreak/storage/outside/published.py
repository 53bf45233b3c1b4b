"""Data sets whose layout is known: The Well, PDEBench, PDEArena, and the paper's."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import h5py

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Boundary, Split
from jaxbreak.storage.outside import stated, well
from jaxbreak.storage.outside.axes import CHANNEL, FRAME, SAMPLE, SPACE, Variable
from jaxbreak.storage.outside.containers import Listing, arrays_in
from jaxbreak.storage.outside.samples import Samples, Shard

well_files = well.files

_GROUPS: dict[str, Split] = {
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}
_COORDINATES = {FRAME: "t", **{axis: axis for axis in SPACE}}
_SMOKE = ("u", "vx", "vy")
_INCOMPRESSIBLE = ("velocity", "particles")
_COMPRESSIBLE = ("density", "pressure", "Vx", "Vy", "Vz")
_FLOW = ("velocity_x", "velocity_y", "pressure")
# As the paper's periodic generators name their files, and as its BreakFlow loaders do.
_SHARD_FIRST = re.compile(r"data_(?P<shard>\d+|val|test)_(?P<field>\w+)")
_FIELD_FIRST = re.compile(r"data_(?P<field>\w+)_(?P<shard>\d+|val|test)")


def recognised(paths: Sequence[Path], first: Listing) -> Samples | None:
    """The samples of these files, if the arrays of the first are of a known layout."""
    if all(_parts(name) for name in first) and first and paths[0].is_dir():
        return _authors(first)
    if paths[0].is_dir() or not h5py.is_hdf5(paths[0]):
        return None
    if any(re.match(r"t\d_fields/", name) for name in first):
        return well.samples(paths)
    if first.keys() >= {*_FLOW, "mask"}:
        return Samples(
            [_flow(_whole(p, *_FLOW, "mask")) for p in paths], _FLOW, mask="mask"
        )
    if any(re.fullmatch(r"\d+/data", name) for name in first):
        shards, notes = stated.common([s for p in paths for s in _groups(p)])
        return Samples(shards, ("data",), notes=notes)
    if "x-coordinate" in first and first.keys() & {"tensor", *_COMPRESSIBLE}:
        outputs = tuple(name for name in ("tensor", *_COMPRESSIBLE) if name in first)
        return _pdebench([_whole(path, *outputs) for path in paths], outputs)
    if _is_incompressible(first):
        return _incompressible([_whole(p, *_INCOMPRESSIBLE, "force") for p in paths])
    if any(_is_smoke(group) for group in split_groups(first).values()):
        return _pdearena(paths)
    return None


def split_groups(arrays: Listing) -> dict[Split, Listing]:
    """A file's arrays by split, if all lie in groups named after one, as PDEArena's do.

    They are named without that group. Its arrays `t`, `x`, `y` and `z`, with a row for
    each sample, are the coordinates of the fields that they fit.
    """
    groups: defaultdict[Split, Listing] = defaultdict(dict)
    for name, array in arrays.items():
        group, _, rest = name.partition("/")
        if not rest or group not in _GROUPS:
            return {}
        groups[_GROUPS[group]][rest] = array
    return {split: _with_coordinates(group) for split, group in groups.items()}


def _with_coordinates(arrays: Listing) -> Listing:
    rows = {a: arrays[n].shape for a, n in _COORDINATES.items() if n in arrays}
    if len(rows) < 2 or any(len(shape) != 2 for shape in rows.values()):
        return arrays
    known, lengths = stated.places(arrays, _COORDINATES), [n for _, n in rows.values()]
    return arrays | {
        name: stated.variable(array, (SAMPLE, *rows), known).array
        for name, array in arrays.items()
        if list(array.shape[1:]) == lengths
    }


def _whole(path: Path, *needed: str) -> Listing:
    """A file's arrays. It must lack none, since that could drop samples."""
    arrays = arrays_in(path)
    for array in arrays.values():
        if array.fault:
            raise InputError(f"cannot read {path}: {array}")
    for name in set(needed) - arrays.keys():
        raise InputError(f"{path} lacks {name}, which the first file has")
    return arrays


def _pdebench(files: Sequence[Listing], outputs: tuple[str, ...]) -> Samples:
    """Read PDEBench's files. Its Darcy flow has one frame, and so is steady.

    Its test cases, such as the shock tubes, are single runs without a sample axis.
    """
    shards = []
    for arrays in files:
        names = {axis: f"{name}-coordinate" for axis, name in _COORDINATES.items()}
        known, shape = stated.places(arrays, names), arrays[outputs[0]].shape
        grid = tuple(len(known[a]) for a in SPACE if len(known.get(a, ())) > 1)
        leading = (FRAME,) if shape[1:] == grid else (SAMPLE, FRAME)
        space = SPACE[: len(shape) - len(leading)]
        axes = dict.fromkeys(outputs, (*leading, *space))
        if "nu" in arrays:
            axes["nu"] = (*leading[:-1], *space)
        shards.append(
            Shard({n: stated.variable(arrays[n], axes[n], known) for n in axes})
        )
    shards, notes = stated.common(shards)
    is_darcy = "nu" in files[0]
    boundary: Boundary = "wall" if is_darcy else "open"
    return Samples(shards, outputs, ("nu",) * is_darcy, boundary=boundary, notes=notes)


def _is_incompressible(arrays: Listing) -> bool:
    ranks = {"velocity": 5, "particles": 5, "force": 4}
    return all(
        name in arrays
        and len(arrays[name].shape) == rank
        and arrays[name].shape[-1] < 3
        for name, rank in ranks.items()
    )


def _incompressible(files: Sequence[Listing]) -> Samples:
    """Read PDEBench's incompressible flow in a box, which a steady force drives."""
    axes: dict[str, tuple[str, ...]] = {"force": (SAMPLE, "x", "y", CHANNEL)}
    axes |= dict.fromkeys(_INCOMPRESSIBLE, (SAMPLE, FRAME, "x", "y", CHANNEL))
    shards = []
    for arrays in files:
        known = stated.places(arrays, {FRAME: "t"})
        shards.append(
            Shard({n: stated.variable(arrays[n], axes[n], known) for n in axes})
        )
    shards, notes = stated.common(shards)
    labels = {"velocity": _FLOW[:2]}
    return Samples(
        shards, _INCOMPRESSIBLE, ("force",), boundary="wall", notes=notes, labels=labels
    )


def _groups(path: Path) -> list[Shard]:
    """The shards of a PDEBench file that has an HDF5 group for each sample."""
    arrays = _whole(path)
    groups = [name.split("/")[0] for name in arrays if re.fullmatch(r"\d+/data", name)]
    if not groups:
        raise InputError(f"{path} has no group for each sample, as the first file has")
    groups.sort(key=int)
    known = stated.places(
        arrays, {a: f"{groups[0]}/grid/{name}" for a, name in _COORDINATES.items()}
    )
    shards = []
    for array in (arrays[f"{group}/data"] for group in groups):
        axes = FRAME, *SPACE[: len(array.shape) - 2], CHANNEL
        shards.append(Shard({"data": stated.variable(array, axes, known)}))
    return shards


def _is_smoke(arrays: Listing) -> bool:
    return all(name in arrays and len(arrays[name].shape) == 4 for name in _SMOKE)


def _pdearena(paths: Sequence[Path]) -> Samples:
    """Read PDEArena's smoke in a box. Each file has its own buoyancy."""
    groups: list[tuple[Split, Listing]] = []
    for path in paths:
        own = split_groups(_whole(path))
        if not own or not all(map(_is_smoke, own.values())):
            raise InputError(f"{path} lacks u, vx or vy in a group such as `train`")
        groups += own.items()
    has_splits = {split for split, _ in groups} >= {"train", "test"}
    inputs = ("buo_y",) * all("buo_y" in arrays for _, arrays in groups)
    axes: dict[str, tuple[str, ...]] = dict.fromkeys(inputs, (SAMPLE,))
    axes |= dict.fromkeys(_SMOKE, (SAMPLE, FRAME, "x", "y"))
    shards = []
    for split, arrays in groups:
        variables = {name: Variable(arrays[name], axes[name]) for name in axes}
        shards.append(Shard(variables, split if has_splits else "train"))
    shards, notes = stated.common(shards)
    return Samples(
        shards, _SMOKE, inputs, boundary="wall", notes=notes, is_interleaved=has_splits
    )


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
