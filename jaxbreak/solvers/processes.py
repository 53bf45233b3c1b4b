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

from jaxbreak.core.errors import InputError

POLL_S = 0.25


def supervise(
    command: Sequence[str],
    log: Path,
    stop: Event,
    watch: Callable[[], None],
    **options: Any,
) -> None:
    """Wait for the command, calling `watch` every `POLL_S`.

    If that raises, or `stop` is set, the command is killed.

    A failure is an `InputError` that quotes the end of the output. `options` are those
    of `subprocess.Popen`.
    """
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, start_new_session=True, **options
        ) as process,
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
            # The whole group: it may hold a wrapper's child, or a compiler.
            with suppress(OSError):
                os.killpg(
                    process.pid, signal.SIGKILL
                ) if os.name == "posix" else process.kill()
    if status := process.returncode:
        ending = (
            f"was killed by {signal.Signals(-status).name}"
            if status < 0
            else f"exited with status {status}"
        )
        last_lines = log.read_text(errors="replace").splitlines()[-5:]
        raise InputError("\n".join([ending + ":" * bool(last_lines), *last_lines]))
