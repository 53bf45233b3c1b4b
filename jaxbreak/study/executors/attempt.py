"""One attempt at a job, which ends in a record, in a failure, or by a kill."""

import shutil
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxbreak.core import activity
from jaxbreak.core.errors import InputError, cause, is_mistake, within
from jaxbreak.solvers.traced import quiet_callbacks
from jaxbreak.storage.files import write_atomically
from jaxbreak.storage.records import Failure
from jaxbreak.study.jobs.job import Job
from jaxbreak.timing import clock

_HEARTBEAT_S = 10


def attempt(job: Job[Any], ahead_s: float = 0.0, planning_s: float = 0.0) -> None:
    """Run a job unless it is done, and write its record or its failure.

    A mistake that the user must mend is raised. Any other error is recorded, so that
    the other jobs can go on.

    Args:
        ahead_s: The seconds that were spent compiling for it beforehand.
        planning_s: The seconds between the previous job and that compilation.
    """
    folder = job.folder
    with within(job.setup.label), folder.lock(job.key):
        if job.done:  # a requeued task may have finished just before it was stopped
            return
        try:
            with (
                _wall_clock(job.scratch / "seconds") as wall_s,
                clock.compilations() as compiled,
                quiet_callbacks(),
            ):
                record = job.run()
        except Exception as error:
            if is_mistake(error):
                raise
            details = traceback.format_exc()
            failure = Failure(job=job.title, cause=cause(error), details=details)
            folder.write_failure(job.key, failure)
            return
        elapsed_s = wall_s()  # two threads may have compiled at once
        compile_s = min(elapsed_s, sum(seconds for _, seconds in compiled))
        record = record.replace(
            wall_s=elapsed_s + ahead_s,
            compile_s=compile_s + ahead_s,
            planning_s=planning_s,
            variant=job.setup.variant,
        )
        folder.write(job.key, record)
        shutil.rmtree(job.scratch, ignore_errors=True)


@contextmanager
def _wall_clock(path: Path) -> Iterator[Callable[[], float]]:
    """Yield a function that gives the seconds spent on a job in all its attempts.

    They are written to `path` now and then, so that a killed attempt counts too.
    """
    earlier_s = float(path.read_text()) if path.exists() else 0
    start = time.perf_counter() - earlier_s

    def elapsed() -> float:
        return time.perf_counter() - start

    def note() -> None:
        with suppress(InputError):  # if the disk is full, the job itself will say so
            write_atomically(path, repr(elapsed()))

    with activity.repeating(note, lambda: _HEARTBEAT_S):
        yield elapsed
