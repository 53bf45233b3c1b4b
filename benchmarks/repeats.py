"""One study five times in fresh folders, and then beside a process that takes a core.

That process works for half of the time, in bursts of 0.05 to 2 s. Runs share nothing
but compiled code.
"""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.side_by_side import header, row

QUIET_RUNS, BUSY_RUNS = 5, 2
STUDY = """
problems = { name = "ks_2d", options = { stored_grid = 16 } }
budgets = 3
data_shares = 0.2

[[models]]
name = "ffno"

[[models]]
name = "learned_solver"
rung = "n16_dt2.5_rk3_f1_s2"
"""


def table() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as home:
        quiet = [run(Path(home), f"quiet-{i}") for i in range(QUIET_RUNS)]
        rival = multiprocessing.get_context("spawn").Process(target=compete)
        rival.start()
        try:
            busy = [run(Path(home), f"busy-{i}") for i in range(BUSY_RUNS)]
        finally:
            rival.kill()
    yield header(
        *("Model", "Ladder", "Error", "Speed-up", "Spread", "Interval"),
        *("Spread at one rung", "Pays off", "Spread of N*", "Interval of N*"),
        "Beside the process",
    )
    for key in quiet[0][0].index:
        rows = pd.DataFrame([results.loc[key] for results, _ in quiet])
        rung = rows.rung.mode()[0]
        at_one_rung = [
            costs[rung] / results.inference_s[key]
            for results, costs in quiet
            if rung in costs
        ]
        paying = rows[np.isfinite(rows.n_star)]
        yield row(
            *key,
            f"{rows.nrmse.min():.3g} to {rows.nrmse.max():.3g}",
            f"{rows.speed_up.min():.3g} to {rows.speed_up.max():.3g}",
            spread(rows.speed_up.tolist()),
            width(rows.speed_up_low, rows.speed_up_high),
            spread(at_one_rung),
            f"{len(paying)} of {len(rows)}",
            spread(paying.n_star.tolist()) if len(paying) else "",
            width(paying.n_star_low, paying.n_star_high) if len(paying) else "",
            "; ".join(verdict(results.loc[key]) for results, _ in busy),
        )


def run(home: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    """The average case by model and ladder, and each rung's cost."""
    (home / "study.toml").write_text(STUDY)
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(home / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-m", "jaxbreak", "run", "study.toml", "--out", name]
    subprocess.run(
        command, cwd=home, env=os.environ | cache, check=True, capture_output=True
    )
    results = pd.read_csv(home / name / "results.csv", keep_default_na=False)
    ladder = pd.read_csv(home / name / "ladder.csv").query("ladder == 'tuned'")
    average = results.query("case == 'avg'").set_index(["model", "ladder"])
    return average, ladder.set_index("rung").cost_s


def compete() -> None:
    while True:
        burst_s = 0.05 * 40 ** random.random()
        end = time.perf_counter() + burst_s
        while time.perf_counter() < end:
            pass
        time.sleep(burst_s)


def spread(values: list[float]) -> str:
    """Of the largest over the least."""
    return f"{max(values) / min(values) - 1:.0%}"


def width(low: pd.Series, high: pd.Series) -> str:
    """Of the median interval, in the same terms."""
    return f"{(high / low).median() - 1:.0%}"


def verdict(result: pd.Series) -> str:
    pays = "pays" if np.isfinite(result.n_star) else "never"
    return f"{result.speed_up:.3g}, {pays}{', noisy' * ('noisy' in result['flags'])}"
