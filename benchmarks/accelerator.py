"""Check an accelerator within eight minutes: `python3 go.py benchmarks.accelerator`.

Each part has a process of its own, and its figures go into one file as it ends.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
_MINUTES = 8
_QUOTED_LINES = 60
_PYTEST = ("-m", "pytest", "-n", "0", "-q", "--tb", "line", "-m", "slow or not slow")
_DEVICES = """
from jaxbreak.timing import devices
print(devices.hardware(), devices.versions(), sep="\\n")
if not devices.has_accelerator():
    raise SystemExit("JAX sees none, so all that follows is of the CPU.")
"""
_STUDY = """
problems = "ks_2d"
models = ["ffno", { name = "learned_solver", rung = "n16_dt0.5_rk2_f1" }]
budgets = 3
data_shares = 0.2
"""


class Part(NamedTuple):
    """`arguments` are Python's, and `weight` sets its share of the time left."""

    title: str
    weight: float
    arguments: Sequence[str]


def parts(scratch: Path) -> list[Part]:
    (study := scratch / "study.toml").write_text(_STUDY)
    run = "-m", "jaxbreak", "run", str(study), "--out", str(scratch / "run")
    solvers = "tests/solvers/test_paths.py", "tests/solvers/test_darcy.py"
    agreement = *_PYTEST, *solvers, "-k", "stock_exponax or direct_solve"
    return [
        Part("The accelerator", 1, ("-c", _DEVICES)),
        Part("Parity of the models", 4, (*_PYTEST, "tests/models", "-k", "parity")),
        Part("The solvers against Exponax and SciPy", 2, agreement),
        Part("A short study", 4, run),
        Part("Speed", 4, ("-m", "benchmarks", "solvers", "ffno")),
    ]


def check(all_parts: Sequence[Part], seconds: float, out: Path) -> bool:
    """Whether every part passed in time. What one leaves goes to the later ones."""
    deadline, has_passed = time.monotonic() + seconds, True
    sections = ["# jaxbreak on this machine"]
    for i, part in enumerate(all_parts):
        began = time.monotonic()
        share = part.weight / sum(later.weight for later in all_parts[i:])
        verdict, output = _run(part.arguments, share * (deadline - began))
        heading = f"{part.title}: {verdict} ({time.monotonic() - began:.0f} s)"
        print(heading, flush=True)
        quoted = "\n".join(output.splitlines()[-_QUOTED_LINES:])
        sections.append(f"## {heading}\n\n```text\n{quoted}\n```")
        out.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
        has_passed &= verdict == "passed"
    return has_passed


def _run(arguments: Sequence[str], seconds: float) -> tuple[str, str]:
    # The tests call networks directly, where a GPU would multiply in TF32.
    settings = {"JAX_DEFAULT_MATMUL_PRECISION": "highest", "PYTHONUTF8": "1"}
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    )
    try:
        figures, log = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        process.terminate()
        figures, log = process.communicate()
        return "ran out of time", log + figures
    return ("FAILED", log + figures) if process.returncode else ("passed", figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("accelerator.md"))
    parser.add_argument("--minutes", type=float, default=_MINUTES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        is_sound = check(parts(Path(folder)), 60 * options.minutes, options.out)
    print(f"Figures: {options.out}")
    sys.exit(not is_sound)
