"""A process that waits for jaxbreak to end, and then kills the solvers that it left.

It is a process of its own because nothing can clean up after itself on SIGKILL. Its
arguments are jaxbreak's process ID and the environment variable that marks solvers. A
program may clear its environment, so the IDs of programs also arrive on stdin.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from threading import Thread

import psutil

_POLL_S = 0.25


def keep(owner: psutil.Process, mark: str) -> None:
    programs: list[psutil.Process] = []
    Thread(target=_listen, args=[programs], daemon=True).start()
    print(flush=True)  # it is ready
    while _is_alive(owner):
        time.sleep(_POLL_S)
    time.sleep(_POLL_S)  # for the solvers that tidy up by themselves
    while left := [*filter(_is_alive, programs + _marked(mark))]:
        if not sum(map(_kill, left)):
            return
        time.sleep(_POLL_S)


def _listen(programs: list[psutil.Process]) -> None:
    for line in sys.stdin:
        with suppress(psutil.Error):
            programs[:] = [*filter(_is_alive, programs), psutil.Process(int(line))]


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _marked(mark: str) -> list[psutil.Process]:
    """Those with the mark, except the tracker that frees a pool's semaphores."""
    return [
        process
        for process in psutil.process_iter(["environ", "cmdline"])
        if mark in (process.info["environ"] or ())
        and "resource_tracker" not in " ".join(process.info["cmdline"] or ())
    ]


def _kill(process: psutil.Process) -> bool:
    """Kill a process, its descendants and any group that it leads, if allowed to."""
    with suppress(psutil.Error):
        children = process.children(recursive=True)
        process.kill()
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        if os.name == "posix":
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        return True
    return False


if __name__ == "__main__":
    keep(psutil.Process(int(sys.argv[1])), sys.argv[2])
