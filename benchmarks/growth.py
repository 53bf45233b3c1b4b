"""Time and peak memory at ten times the trajectories, each in a process of its own, on
`ks_2d` at its default scale.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.isolated import isolated
from benchmarks.side_by_side import header, row
from jaxbreak.core import metrics
from jaxbreak.core.layout import Trajectories
from jaxbreak.models import registry as models
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.storage.store import Store
from jaxbreak.study.source import Source, time_generation
from jaxbreak.training.rollout import rollout

FEW = 2000  # 90 MB, which is more than is ever held at once


def generation(group: Path, count: int) -> float:
    problem = problems.resolve("ks_2d", "small", {})
    costed = time_generation(problem, problem.reference, seeds(0, "train", range(2)))
    start = time.perf_counter()
    Source(problem, problem.reference, 0, "benchmark", costed).fill(
        group, "train", count
    )
    return time.perf_counter() - start


def evaluation(group: Path, count: int) -> float:
    layout, fields = (
        problems.resolve("ks_2d", "small", {}).layout,
        Store(group / "fields"),
    )
    surrogate = models.resolve("ffno", "small", layout, {}, {}).build(0)
    rollout(surrogate, Trajectories.of(fields.read(0, 1)).first(1))
    start = time.perf_counter()
    metrics.compare(
        (rollout(surrogate, Trajectories.of(true).first(1)), true)
        for _, true in fields.blocks(count)
    )
    return time.perf_counter() - start


def table() -> Iterator[str]:
    yield header("Work", "Trajectories", "Time", "Peak memory")
    with tempfile.TemporaryDirectory() as folder:
        for work in (generation, evaluation):
            few, many = (
                isolated(work, Path(folder, str(n)), n) for n in (FEW, 10 * FEW)
            )
            ratios = f"{many[0] / few[0]:.1f}×", f"{many[1] / few[1]:.2f}×"
            yield row(work.__name__.capitalize(), f"{FEW:,} to {10 * FEW:,}", *ratios)
