"""Time and peak memory at ten times the trajectories, on `ks_2d` at its default scale.

Each piece of work has a process of its own.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.isolated import isolated
from benchmarks.side_by_side import header, row
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.source import Source
from jaxbreak.storage.store import Stored
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates.surrogate import SurrogateMethod

FEW = 2000  # 90 MB, which is more than is ever held at once


def generation(group: Path, count: int) -> float:
    problem = problems.resolve("ks_2d", "small", {})
    source = Source(problem, problem.ladder().reference, 0, "benchmark")
    source.fill(group.with_name(f"{group.name}-warm-up"), "train", 2)
    start = time.perf_counter()
    source.fill(group, "train", count)
    return time.perf_counter() - start


def evaluation(group: Path, count: int) -> float:
    task, data = problems.resolve("ks_2d", "small", {}).task(), Stored(group, count)
    spec = models.resolve("ffno", "small", task.layout, {}, {})
    method = SurrogateMethod(spec.build(0))
    task.score(method, data.first(1))
    start = time.perf_counter()
    task.score(method, data)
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
