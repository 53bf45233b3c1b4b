"""Run a case in a worker process, in a folder of its own."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from jaxbreak.core.errors import InputError, within
from jaxbreak.solvers.breakflow import worker
from jaxbreak.solvers.breakflow.case import Case
from jaxbreak.solvers.breakflow.toolchain import Toolchain, inherited
from jaxbreak.solvers.breakflow.worker import SolvedCase
from jaxbreak.solvers.programs.processes import POLL_S, supervise


@contextmanager
def launch(
    case: Case,
    tools: Toolchain,
    patience_s: float,
    device: int = 0,
    stop: Event | None = None,
) -> Iterator[tuple[SolvedCase, Path]]:
    """Run a case, and give its result and a folder that lasts as long as the block.

    Args:
        case: What to simulate.
        tools: The backend, and the environment that the worker needs for it.
        patience_s: The worker is killed if this long passes without a new frame.
        device: Which GPU the CUDA backend uses.
        stop: The worker is killed when this is set.
    """
    with tempfile.TemporaryDirectory(prefix="jaxbreak-") as scratch:
        folder = Path(scratch)
        task = (case, tools.backend, device)
        (folder / worker.TASK).write_bytes(pickle.dumps(task))
        (folder / worker.PULSE).touch()
        command = [sys.executable, "-P", "-m", worker.__name__, scratch]
        environment = inherited() | tools.environment | {"TMPDIR": scratch}
        watch = _Watchdog(folder / worker.PULSE, patience_s)
        with within("PyFR"):
            supervise(
                command,
                folder / "log.txt",
                stop or Event(),
                watch,
                env=environment,
                stdin=subprocess.PIPE,
            )
        values = pickle.loads((folder / worker.OUTCOME).read_bytes())
        yield SolvedCase(*values), folder


@dataclass
class _Watchdog:
    """Raises an error when the worker has not touched `pulse` for `patience_s`.

    It counts its calls and reads no clock, so a suspended machine is not taken for a
    hung solver.
    """

    pulse: Path
    patience_s: float
    last_pulse_ns: int = 0
    waited_s: float = 0.0

    def __call__(self) -> None:
        pulse_ns = self.pulse.stat().st_mtime_ns
        if pulse_ns == self.last_pulse_ns:
            self.waited_s += POLL_S
        else:
            self.waited_s = 0
        self.last_pulse_ns = pulse_ns
        if self.waited_s > self.patience_s:
            raise InputError(
                f"gave no frame for {self.patience_s:g} s; raise `patience_s` if it "
                "is slow, not hung"
            )
