"""Time and peak memory on a data file of ten times the usual size, 1.8 GB for 180 MB.

Each piece of work has a process of its own.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

import jaxbreak
from benchmarks.isolated import isolated
from benchmarks.side_by_side import header, row
from jaxbreak.core.task import ZERO

FEW, SAMPLE = 1000, (11, 64, 64)
AXES = "sample frame x y"


def write(path: Path, count: int) -> None:
    block = np.random.default_rng(0).random((FEW // 10, *SAMPLE), np.float32)
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        hdf5 = file.create_dataset("u", (count, *SAMPLE), np.float32)
        npy = np.lib.format.open_memmap(
            path.with_suffix(".npy"), "w+", np.float32, (count, *SAMPLE)
        )
        for start in range(0, count, len(block)):
            hdf5[start : start + len(block)] = npy[start : start + len(block)] = block
        npy.flush()


def scoring_every_sample(path: Path) -> float:
    problem_type = jaxbreak.DataProblem  # imported off the clock
    start = time.perf_counter()
    problem = problem_type(path=path, axes=AXES, cost_s=1)
    task, data = problem.task(), problem.existing("train")
    task.score(task.baselines(data.first(1))[ZERO], data)
    return time.perf_counter() - start


def a_study_that_streams(path: Path) -> float:
    """It trains on all samples for five seconds."""
    problem = jaxbreak.DataProblem(path=path, axes=AXES, cost_s=1)
    study = jaxbreak.Study(
        problems=problem,
        models="unet",
        budgets=(problem.holding_out(16, 8).available or 0) + 5,
        data_shares=1,
        data_memory_gb=0.1,
    )
    start = time.perf_counter()
    jaxbreak.run_study(study, f"{path}-run", progress=False)
    return time.perf_counter() - start


def table() -> Iterator[str]:
    yield header("Work", "File", "Time", "Peak memory")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(count)) for count in (FEW, 10 * FEW)]
        for path in paths:
            write(path, int(path.name))
        for work in (scoring_every_sample, a_study_that_streams):
            for suffix in (".h5", ".npy"):
                few, many = (isolated(work, path.with_suffix(suffix)) for path in paths)
                ratios = f"{many[0] / few[0]:.1f}×", f"{many[1] / few[1]:.2f}×"
                yield row(work.__name__.replace("_", " ").capitalize(), suffix, *ratios)
