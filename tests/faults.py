"""Kill a smoke study, with its searches, at seeded moments, and check that it loses nothing.

Run it as `python -m tests.faults`.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.store import Store
from tests.study.tiny import comparison, entry, records

STUDY = """
scale = "smoke"
problems = { name = "ks_2d", options = { grid = 12, stored_grid = 12, dt = 0.001 } }
models = ["ffno"]
target_error = 0.05
budgets = 3
data_shares = 0.3
test_trajectories = 4
validation_trajectories = 2
checkpoint_every_s = 0.4
"""

SEARCHES = ', "learned_solver", { name = "auto", options = { minutes = 0.3 } }'

# Blocks of generation normally last 20 s. Here they are short, so that kills land
# between and within them. Each job is logged as it begins.
COMMAND = """
from jaxbreak.cli import app
from jaxbreak.solvers import source
from jaxbreak.report.progress import Progress

def logged(self, description, job=Progress.job):
    self.say(f"begun: {self._bars[-1].name}")
    return job(self, description)

source._BLOCK_S, Progress.job = 0.1, logged
app()
"""


def run(home, out, jobs=None, delay_s=0.0, at_snapshot=False):
    """Run to the end, or kill it `delay_s` after it has begun `jobs` jobs.

    With `at_snapshot`, a new snapshot of training also kills it. Returns the stage that
    was killed.
    """
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(home / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-c", COMMAND, "run", home / "study.toml", "--out", out]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=log, env=os.environ | cache
        )
    saved = snapshots(out)
    while jobs and process.poll() is None and len(begun(home)) < jobs:
        if at_snapshot and snapshots(out).items() - saved.items():
            delay_s = 0
            break
        time.sleep(0.02)
    try:
        assert process.wait(delay_s if jobs else None) == 0, (home / "log").read_text()
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return begun(home)[-1]


def begun(home):
    lines = (home / "log").read_text().splitlines()
    return [
        line.removeprefix("begun: ") for line in lines if line.startswith("begun: ")
    ]


def snapshots(out):
    """The steps that each unfinished run has saved."""
    saved = [
        path for path in out.glob("unfinished/*/snapshots/*") if path.name.isdecimal()
    ]
    return {
        path.parts[-3]: int(path.name)
        for path in sorted(saved, key=lambda path: int(path.name))
    }


def check(out, clean, saved):
    """Returns how many runs were resumed from a snapshot."""
    index = entry(out)
    runs = comparison(out).runs
    for split in ("train", "validation", "test"):
        ours, theirs = (
            Store(folder / index.trajectories / split / "fields")
            for folder in (out, clean)
        )
        # How many a budget buys depends on a timing.
        count = min(len(ours), len(theirs))
        assert count
        np.testing.assert_allclose(
            ours.read(0, count), theirs.read(0, count), atol=1e-4
        )
    assert len(runs["ffno"]) == 1 and runs["learned_solver"]
    assert runs["ffno"][0].timing.in_turns and not RunFolder(out).manifest().failures
    resumed = 0
    for model, measured in runs.items():
        for keys, one in zip(index.runs[model], measured, strict=True):
            key, run = keys.weights, one.training
            if not run.steps:  # a fit in closed form has no snapshots, and ends early
                continue
            assert run.diverged or abs(run.spent_s - run.budget_s) < 0.05 * max(
                3, run.budget_s
            ), f"{run.spent_s} s of {run.budget_s}"
            assert (run.resumed_s > 0) == (key in saved)
            assert run.steps >= saved.get(key, 1)
            resumed += run.resumed_s > 0
    return resumed


def survive(home, kills, seed=0, most_jobs=8):
    """Returns the kills in each stage, and how many runs resumed from a snapshot."""
    # The clean run is only there for its trajectories.
    (home / "study.toml").write_text(STUDY)
    run(home, clean := home / "clean")
    (home / "study.toml").write_text(STUDY.replace('"ffno"', f'"ffno"{SEARCHES}'))
    moments, stages, resumed = random.Random(seed), Counter(), 0
    while stages.total() < kills:  # a study that ends too soon is followed by another
        out, saved, killed = Path(tempfile.mkdtemp(dir=home)), {}, True
        while killed:
            before, jobs = (
                records(out),
                moments.randint(1, most_jobs) if stages.total() < kills else None,
            )
            if killed := run(
                home, out, jobs, moments.uniform(0, 2), moments.random() < 0.7
            ):
                stages[killed] += 1
            assert records(out).items() >= before.items(), (
                "a finished job was lost or run again"
            )
            assert all(
                steps >= saved.get(key, 0) for key, steps in snapshots(out).items()
            ), "training began again"
            saved |= snapshots(out)
        resumed += check(out, clean, saved)
    return stages, resumed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as home:
        stages, resumed = survive(Path(home), **vars(parser.parse_args()))
    print(
        f"Survived {stages.total()} kills: "
        f"{', '.join(f'{n} in {stage!r}' for stage, n in stages.items())}."
    )
    print(f"{resumed} training runs continued from a snapshot.")
