"""A data set on its own, at any rung."""

import json
import math
from pathlib import Path

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Split
from jaxbreak.solvers.problem import seeds
from jaxbreak.study.arena import Arena
from jaxbreak.study.progress import Progress
from jaxbreak.study.source import Source, time_generation

_PIECES = 20  # the progress bar's steps, at most
_PIECE_S = 5


def write(
    arena: Arena,
    count: int,
    group: Path,
    rung_name: str | None,
    split: Split,
    progress: Progress,
) -> None:
    """Write trajectories 0..`count` − 1, or those of them that the group still
    lacks.
    """
    problem, data_seed = arena.problem, arena.study.data_seed
    rung = problem.rung(rung_name) if rung_name else problem.reference
    _check_target(group, {"key": arena.key, "rung": rung.name, "split": split})

    progress.stage("Costing", [8])
    with progress.job(f"{arena.label}: time rung {rung.name}"):
        first = range(min(count, max(2, problem.at_once())))
        generation = time_generation(problem, rung, seeds(data_seed, split, first))
    source = Source(problem, rung, data_seed, arena.key, generation)

    # A piece is whole rounds, or cores would idle at its end.
    rounds = math.ceil(count / problem.at_once())
    pieces = max(1, min(_PIECES, rounds, int(count * generation.seconds / _PIECE_S)))
    progress.stage("Generating", [count * generation.seconds / pieces] * pieces)
    for piece in range(1, pieces + 1):
        end = min(count, rounds * piece // pieces * problem.at_once())
        with progress.job(f"{arena.label}: up to trajectory {end:,}"):
            source.fill(group, split, end)


def _check_target(group: Path, expected: dict[str, str]) -> None:
    """An existing group is extended only if its trajectories are the very ones asked
    for.
    """
    try:
        group.mkdir(parents=True, exist_ok=True)
        if not any(not file.name.startswith(".") for file in group.iterdir()):
            return
        metadata = group / "zarr.json"
        found = (
            json.loads(metadata.read_bytes()).get("attributes", {})
            if metadata.exists()
            else {}
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write trajectories to {group}: {error}") from None
    if any(found.get(name) != value for name, value in expected.items()):
        raise InputError(
            f"{group} holds other files, or another problem, rung or split; choose a "
            "new path"
        )
