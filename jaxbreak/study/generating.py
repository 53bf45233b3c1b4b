"""Write a data set outside a study, solved at any rung."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxbreak.core.dataset import COST
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FIELDS, START, Split
from jaxbreak.report import numbers
from jaxbreak.report.progress import Progress
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.recognition import can_extend
from jaxbreak.solvers.source import Source
from jaxbreak.storage import store
from jaxbreak.storage.files import atomically, writing
from jaxbreak.storage.identity import digest
from jaxbreak.storage.records import Generation
from jaxbreak.study.setup import Setup
from jaxbreak.timing import devices

_PIECES = 20  # the progress bar's steps, at most
_PIECE_S = 5


def write(
    setup: Setup,
    count: int,
    group: Path,
    rung_name: str | None,
    split: Split,
    progress: Progress,
) -> float:
    """Write those of the first `count` trajectories that the group still lacks.

    Returns:
        The cost of one trajectory, in seconds.
    """
    rung = setup.ladder.rung(rung_name) if rung_name else setup.ladder.reference
    held_out = setup.study.held_out if setup.problem.available else ()
    key = digest(setup.rung_key(rung), setup.study.data_seed, *held_out)
    source = Source(setup.problem, rung, setup.study.data_seed, key)
    if found := store.attributes_of(group):
        source = replace(source, is_format_1="keyed_by" not in found)
    if not can_extend(group, source, split, setup.identity(rung).opaque):
        raise InputError(
            f"{group} holds other files, or another problem, rung or split; choose a "
            "new path"
        )

    if held_out and split == "train":
        progress.say(
            f"{sum(held_out)} samples are left for testing and validation. A study "
            "that holds out more than that may test on some of these."
        )
    progress.stage("Costing", [8])
    with progress.job(f"{setup.label}: time rung {rung.name}"):
        at_once = source.method.at_once
        few = source.method.samples_to_time(min(count, max(2, at_once)))
        first = seeds(source.data_seed, split, range(few))
        solve = source.method.time({START: source.sampler(first)})
        price_s = Generation(solve=solve, draw=source.sampler.time(first)).seconds
    source = replace(source, price_s=price_s)

    # Each piece is a multiple of `at_once` trajectories, or cores would idle at its
    # end.
    rounds = math.ceil(count / at_once)
    pieces = max(1, min(_PIECES, rounds, int(count * price_s / _PIECE_S)))
    progress.stage("Generating", [count * price_s / pieces] * pieces)
    for piece in range(1, pieces + 1):
        end = min(count, rounds * piece // pieces * at_once)
        with progress.job(f"{setup.label}: up to trajectory {end:,}"):
            source.fill(group, split, end)
    return price_s


def write_npz(
    setup: Setup,
    count: int,
    path: Path,
    rung_name: str | None,
    split: Split,
    progress: Progress,
) -> None:
    """Write an `.npz` file of the inputs of `predict`, `solution` and `cost_s`."""
    if path.exists():
        raise InputError(f"{path} exists already; choose a new path")
    if setup.problem.layout.mesh:
        raise InputError(
            "meshes are written to a Zarr group; leave out the ending .npz"
        )
    if (size := count * setup.task.sample_bytes) > devices.memory().host / 4:
        raise InputError(
            f"{numbers.size(size)} are too many for an .npz file; leave out that "
            "ending, and a Zarr group is written"
        )
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=path.parent, prefix=f".{path.name}"
    ) as scratch:
        group = Path(scratch, "samples")
        price_s = write(setup, count, group, rung_name, split, progress)
        data, task = store.Stored(group, count, price_s), setup.task
        arrays: dict[str, Any] = task.shown(task.inputs(data, slice(0, count)))
        arrays["solution"] = data.read(FIELDS).reshape(-1, *task.layout.solution_shape)
        arrays[COST] = np.diff(data.costs(), prepend=0)
    with writing(path), atomically(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
