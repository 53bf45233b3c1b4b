"""What a long job is doing, for the progress display to pick up."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Event, Thread


@dataclass
class Activity:
    """A job's latest status message and, if known, the fraction of it that is done."""

    words: str = ""
    share: float | None = None


_watched: ContextVar[Activity | None] = ContextVar("activity", default=None)


def note(words: str, share: float | None = None) -> None:
    if activity := _watched.get():
        activity.words, activity.share = words, share


@contextmanager
def watched() -> Iterator[Activity]:
    token = _watched.set(activity := Activity())
    try:
        yield activity
    finally:
        _watched.reset(token)


@contextmanager
def repeating(
    action: Callable[[], None], wait_s: Callable[[], float]
) -> Iterator[None]:
    """Call `action` from another thread after each wait, until the block ends."""
    over = Event()

    def repeat() -> None:
        while not over.wait(wait_s()):
            action()

    (thread := Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def meanwhile(work: Iterable[Callable[[], object]], threads: int = 1) -> Iterator[None]:
    """Do this work beside the block, and wait for it at the end. Errors are dropped."""
    pool = ThreadPoolExecutor(threads)
    try:
        pending = [pool.submit(one) for one in work]
        yield
        wait(pending)
    finally:
        pool.shutdown(cancel_futures=True)
