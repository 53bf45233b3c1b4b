"""Run a case in a worker process, and leave nothing of it behind."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

from jaxbreak.errors import InputError
from jaxbreak.solvers.breakflow import worker
from jaxbreak.solvers.breakflow.case import Case
from jaxbreak.solvers.breakflow.toolchain import Toolchain
from jaxbreak.solvers.breakflow.worker import Outcome

_POLL_S = 0.25
_LOG = "log.txt"


@contextmanager
def launch(
    case: Case, tools: Toolchain, patience_s: float, device: int = 0, stop: Event | None = None
) -> Iterator[tuple[Outcome, Path]]:
    """The outcome, and the run's folder, which lasts as long as the block.

    The worker is killed if `patience_s` pass without a new frame, or when `stop` is set.
    """
    with tempfile.TemporaryDirectory(prefix="jaxbreak-") as scratch:
        folder = Path(scratch)
        (folder / worker.TASK).write_bytes(pickle.dumps((case, tools.backend, device)))
        (folder / worker.PULSE).touch()
        command = [sys.executable, "-P", "-m", worker.__name__, scratch]
        environment = os.environ | tools.environment | {"TMPDIR": scratch}
        with (
            (folder / _LOG).open("wb") as log,
            subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            ) as process,
        ):
            try:
                _wait(process, folder, patience_s, stop or Event())
            finally:
                with suppress(ProcessLookupError):  # the group also holds PyFR's helper, and perhaps a compiler
                    os.killpg(process.pid, signal.SIGKILL)
        yield Outcome(*pickle.loads((folder / worker.OUTCOME).read_bytes())), folder


def _wait(process: subprocess.Popen[bytes], folder: Path, patience_s: float, stop: Event) -> None:
    pulse, waited_s = 0, 0.0  # counted, not read from a clock, so that a suspended machine is not taken for a hang
    while not stop.is_set():
        with suppress(subprocess.TimeoutExpired):
            if status := process.wait(_POLL_S):
                ending = (
                    f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
                )
                last_lines = (folder / _LOG).read_text(errors="replace").splitlines()[-5:]
                raise InputError("\n".join([f"PyFR {ending}; `jaxbreak doctor` checks the installation", *last_lines]))
            return
        before, pulse = pulse, (folder / worker.PULSE).stat().st_mtime_ns
        waited_s = waited_s + _POLL_S if pulse == before else 0
        if waited_s > patience_s:
            raise InputError(f"PyFR gave no frame for {patience_s:g} s; raise `patience_s` if it is slow, not hung")
    raise InterruptedError
