"""Ctrl-C, a scheduler's SIGTERM and a closed terminal end a command at any moment."""

import _thread
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")  # Windows lacks the last
_MESSAGE = "Interrupted. Finished work is kept; the same command continues from here."


@contextmanager
def unwinding() -> Iterator[None]:
    """Turn a signal into an exception, whose clean-up leaves no solver running.

    Python drops an exception that is raised during garbage collection, where JAX has a
    callback. The signal is then delivered again a moment later.
    """
    received: list[int] = []
    usual_hook = sys.unraisablehook

    def interrupt(number: int, _: Any) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def again(dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt and received:
            Timer(0.01, _thread.interrupt_main, received[-1:]).start()
        else:
            usual_hook(dropped)

    sys.unraisablehook = again
    try:
        with _handled_by(interrupt):
            yield
    except KeyboardInterrupt:
        received.append(signal.SIGINT)
    finally:
        sys.unraisablehook = usual_hook
        if received:  # even if a library has turned it into another error
            print(_MESSAGE, file=sys.stderr)
            sys.exit(128 + received[0])


@contextmanager
def exiting_at_once() -> Iterator[None]:
    """Exit on a signal at once, without raising an exception.

    This is for imports, which may swallow an exception and leave nothing to clean up.
    """

    def end(number: int, _: Any) -> None:
        os.write(2, f"{_MESSAGE}\n".encode())
        os._exit(128 + number)

    with _handled_by(end):
        yield


@contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Install a handler for a while. An ignored signal, as under `nohup`, stays so."""
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    earlier = {
        number: signal.signal(number, handler)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, usual in earlier.items():
            signal.signal(number, signal.SIG_DFL if usual is None else usual)
