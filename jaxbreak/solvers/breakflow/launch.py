"""Run a case in a worker process, in a folder of its own."""

import os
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
from jaxbreak.solvers.breakflow.toolchain import Toolchain
from jaxbreak.solvers.breakflow.worker import Outcome
from jaxbreak.timing.processes import POLL_S, supervise


@contextmanager
def launch(
    case: Case,
    tools: Toolchain,
    patience_s: float,
    device: int = 0,
    stop: Event | None = None,
) -> Iterator[tuple[Outcome, Path]]:
    """The outcome, and the run's folder, which lasts as long as the block.

    The worker is killed if `patience_s` pass without a new frame, or when `stop` is
    set.
    """
    with tempfile.TemporaryDirectory(prefix="jaxbreak-") as scratch:
        folder = Path(scratch)
        (folder / worker.TASK).write_bytes(pickle.dumps((case, tools.backend, device)))
        (folder / worker.PULSE).touch()
        command = [sys.executable, "-P", "-m", worker.__name__, scratch]
        environment = os.environ | tools.environment | {"TMPDIR": scratch}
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
        yield Outcome(*pickle.loads((folder / worker.OUTCOME).read_bytes())), folder


@dataclass
class _Watchdog:
    """It counts its calls and reads no clock, so a suspended machine is not taken for a
    hung solver.
    """

    pulse: Path
    patience_s: float
    seen: int = 0
    waited_s: float = 0.0

    def __call__(self) -> None:
        before, self.seen = self.seen, self.pulse.stat().st_mtime_ns
        self.waited_s = self.waited_s + POLL_S if self.seen == before else 0
        if self.waited_s > self.patience_s:
            raise InputError(
                f"gave no frame for {self.patience_s:g} s; raise `patience_s` if it "
                "is slow, not hung"
            )
