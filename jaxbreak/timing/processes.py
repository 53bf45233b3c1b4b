"""Run a solver's process, and leave nothing of it running."""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any

from jaxbreak.core.errors import InputError, SolverFailed

POLL_S = 0.25
_QUOTED = 2000  # characters of a failed run's output


def supervise(
    command: Sequence[str],
    log: Path,
    stop: Event,
    watch: Callable[[], None],
    **options: Any,
) -> None:
    """Run a command and wait for it, calling `watch` every `POLL_S` seconds.

    If that raises, or `stop` is set, the command is killed.

    A failure is a `SolverFailed` that quotes the end of the output. `options` are those
    of `subprocess.Popen`.
    """
    with (
        log.open("wb") as output,
        _started(command, stdout=output, stderr=output, **options) as process,
        # `Popen.wait` with a timeout would notice the end up to 50 ms late.
        ThreadPoolExecutor(1) as waiter,
    ):
        try:
            ended = waiter.submit(process.wait)
            while not wait([ended], POLL_S).done:
                if stop.is_set():
                    raise InterruptedError
                watch()
        finally:
            # Kill the whole process group, which may hold a wrapper script's child or a
            # compiler.
            with suppress(OSError):
                if os.name == "posix":
                    os.killpg(process.pid, signal.SIGKILL)
                else:
                    process.kill()
    if status := process.returncode:
        ending = f"exited with status {status}"
        if status < 0:
            ending = f"was killed by {signal.Signals(-status).name}"
        last_lines = log.read_text(errors="replace")[-_QUOTED:].splitlines()[-5:]
        raise SolverFailed("\n".join([ending + ":" * bool(last_lines), *last_lines]))


def _started(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, start_new_session=True, **options)
    except OSError as error:
        raise InputError(
            f"cannot start {command[0]} ({error.strerror}); a script needs a #! line, "
            "or its interpreter before it in the command"
        ) from None
