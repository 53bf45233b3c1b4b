"""The main job from an empty cache of compiled programs, by stage."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.side_by_side import header, row
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.records import Record

COMMAND = (sys.executable, "-m", "jaxbreak.experiments.ks_dimension")


def table() -> Iterator[str]:
    for scale in ("small", "smoke"):
        with tempfile.TemporaryDirectory() as home:
            out = Path(home, "run")
            total_s, verdict_s, peak = run(scale, out, cache=Path(home, "cache"))
            yield (
                f"`--scale {scale}`: {total_s:.0f} s and {peak / 1e9:.1f} GB, with the "
                f"first verdict after {verdict_s:.0f} s.\n"
            )
            yield from by_stage(RunFolder(out), total_s)
            yield ""


def run(scale: str, out: Path, cache: Path) -> tuple[float, float, int]:
    """The seconds in all and to the first verdict, and the most memory between jobs."""
    variables = os.environ | {"XDG_CACHE_HOME": str(cache)}
    variables.pop("JAX_COMPILATION_CACHE_DIR", None)
    start, verdicts, peak = time.perf_counter(), [], 0
    with psutil.Popen(
        [*COMMAND, "--scale", scale, "--out", out],
        env=variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stderr:
            peak = max(peak, process.memory_info().rss)
            if "pays off" in line:
                verdicts.append(time.perf_counter() - start)
        assert process.wait() == 0, f"the {scale} scale failed"
    return time.perf_counter() - start, verdicts[0], peak


def by_stage(folder: RunFolder, total_s: float) -> Iterator[str]:
    stages: dict[str, list[Record]] = defaultdict(list)
    for job in folder.agenda().jobs:
        stages[job.stage].append(folder.read(job.key, Record))
    yield header("Stage", "Jobs", "Seconds", "Of those, compiling")
    for stage, records in stages.items():
        wall_s = sum(record.wall_s for record in records)
        compile_s = sum(record.compile_s for record in records)
        total_s -= wall_s
        yield row(stage, len(records), f"{wall_s:.0f}", f"{compile_s:.0f}")
    yield row("Starting, planning and the report", "", f"{total_s:.0f}", "")
