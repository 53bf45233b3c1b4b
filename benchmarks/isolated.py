"""Work in a process of its own, whose peak memory is therefore that of the work."""

import multiprocessing
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from jaxbreak.timing import devices


def isolated(work: Callable[..., float], *args: Any) -> tuple[float, int]:
    """The result of `work(*args)`, and the peak in bytes."""
    # A process that is forked from this one, even to start another program, inherits
    # its peak.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("forkserver"), devices.use_all_cores
    ) as pool:
        return pool.submit(work, *args).result(), pool.submit(_peak).result()


def _peak() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
