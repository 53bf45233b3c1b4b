"""Check an accelerator within 20 minutes: `python3 go.py benchmarks.accelerator`.

Each part has a process of its own, and its figures go into one file as it ends.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
_MINUTES = 20
_SPARE_S = 3  # to start, to end the last part and to write
_QUOTED_LINES = 60
_PYTEST = "-m", "pytest", "-q", "--tb", "line", "-m", "slow or not slow", "-k"
_SOLVERS = (
    *_PYTEST,
    "stock_exponax or direct_solve or agree_with_float32 or solved_alike or small-0",
    *(f"tests/solvers/test_{name}.py" for name in ("paths", "darcy", "elasticity")),
    "tests/test_gpu.py",
)
_DEVICES = """
from jaxbreak.timing import devices
devices.use_all_cores()
print(devices.hardware(), devices.versions(), sep="\\n")
if not devices.has_accelerator():
    print("JAX sees none, so all that follows is of the CPU.")
    raise SystemExit(1)
"""
_COSTS = """
from benchmarks import paper_costs
from jaxbreak.timing import devices
devices.use_all_cores()
print(paper_costs.__doc__)
for line in paper_costs.{}():
    print(line)
"""
_STUDY = """
problems = "ks_2d"
models = ["ffno", { name = "learned_solver", rung = "n16_dt0.5_rk2_f1" }]
budgets = 3
data_shares = 0.2
"""


class Part(NamedTuple):
    """`arguments` are Python's, and `weight` sets its share of time.

    A part without a weight may take all the time that is left.
    """

    title: str
    weight: float | None
    arguments: Sequence[str]


def parts(scratch: Path) -> list[Part]:
    (study := scratch / "study.toml").write_text(_STUDY)
    run = "-m", "jaxbreak", "run", str(study), "--out", str(scratch / "run")
    references, breakflow, rollouts = (
        ("-c", _COSTS.format(t)) for t in ("references", "breakflow", "rollouts")
    )
    return [
        Part("The accelerator", None, ("-c", _DEVICES)),
        Part("A short study", 8, run),
        Part("BreakFlow beside the paper's", 3, breakflow),
        Part("The references beside the paper's", 5, references),
        Part("The solvers against their references", 2, _SOLVERS),
        Part("The models beside the paper's", 8, rollouts),
        Part("Parity of the models", 3, (*_PYTEST, "parity", "tests/models")),
    ]


def check(all_parts: Sequence[Part], seconds: float, out: Path) -> bool:
    """Whether every part passed in time. What one leaves goes to the later ones."""
    deadline, has_passed = time.monotonic() + seconds, True
    sections = [f"# jaxbreak on this machine\n\n{date.today()}, in {seconds:.0f} s."]
    out.parent.mkdir(parents=True, exist_ok=True)
    for i, part in enumerate(all_parts):
        began = time.monotonic()
        rest = sum(later.weight or 0 for later in all_parts[i:])
        share = part.weight / rest if part.weight else 1
        verdict, output = _run(part, share * (deadline - began))
        heading = f"{part.title}: {verdict} ({time.monotonic() - began:.0f} s)"
        cause = output.splitlines()[-1:] if verdict == "FAILED" else []
        print(heading, *cause, sep="\n  ", flush=True)
        quoted = "\n".join(output.splitlines()[-_QUOTED_LINES:])
        sections.append(f"## {heading}\n\n```text\n{quoted}\n```")
        out.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
        has_passed &= verdict == "passed"
    return has_passed


def _run(part: Part, seconds: float) -> tuple[str, str]:
    # The tests call networks directly, where a GPU would multiply in TF32.
    settings = {"JAX_DEFAULT_MATMUL_PRECISION": "highest", "PYTHONUTF8": "1"}
    defaults = {"JAX_PLATFORMS": "", "XLA_FLAGS": ""}  # in place of the tests' own
    # Files, since a pipe would wait for whatever the part has started.
    with tempfile.TemporaryFile() as figures, tempfile.TemporaryFile() as log:
        process = psutil.Popen(
            [sys.executable, "-u", *part.arguments],
            cwd=ROOT,
            env=defaults | dict(os.environ) | settings,
            stdout=figures,
            stderr=log,
        )
        try:
            verdict = "FAILED" if process.wait(max(0, seconds)) else "passed"
        except psutil.TimeoutExpired:
            verdict = "ran out of time"
            for one in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    one.kill()
            process.wait()
        output = b""
        for file in (figures,) if verdict == "passed" else (log, figures):
            file.seek(0)
            output += file.read()
    return verdict, output.decode(errors="replace")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("accelerator.md"), help="the file to write"
    )
    parser.add_argument(
        "--minutes", type=float, default=_MINUTES, help="for all parts together"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seconds = 60 * options.minutes - _SPARE_S
        is_sound = check(parts(Path(folder)), seconds, options.out)
    print(f"Figures: {options.out}")
    sys.exit(0 if is_sound else "Not every part passed; --minutes gives them longer.")
