"""Run a solver's process, and leave nothing of it running."""

import atexit
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Event
from typing import IO, Any

from jaxbreak.core.errors import InputError, SolverFailed
from jaxbreak.solvers.programs import keeper

POLL_S = 0.25
_QUOTED = 2000  # characters of a failed run's output
_MARK = f"JAXBREAK_SOLVER_{uuid.uuid4().hex.upper()}"


@contextmanager
def owned() -> Iterator[None]:
    """Let no process that is started in this block outlive this one, however it ends.

    Such processes, and their own children, inherit a mark that `keeper` looks for.
    """
    _keeper()
    os.environ[_MARK] = "1"
    try:
        yield
    finally:
        os.environ.pop(_MARK, None)


@cache
def _keeper() -> IO[bytes]:
    """Start the keeper, and return the pipe that tells it of programs."""
    process = subprocess.Popen(
        [sys.executable, "-P", keeper.__file__, str(os.getpid()), _MARK],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    with process.stdout:
        process.stdout.readline()  # or its start would slow the first timed run
    process.returncode = 0  # it outlives this process, so nothing waits for it
    atexit.register(process.stdin.close)
    return process.stdin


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
            with suppress(BrokenPipeError):
                _keeper().write(b"%d\n" % process.pid)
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
