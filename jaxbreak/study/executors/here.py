"""The executor that runs jobs in this process, one at a time."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from jaxbreak.core import activity
from jaxbreak.core.errors import InputError, within
from jaxbreak.report.progress import Progress
from jaxbreak.slurm import Queue
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.identity import digest
from jaxbreak.study import probe
from jaxbreak.study.executors.attempt import attempt
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.setup import Setup
from jaxbreak.timing import devices

_AHEAD = 16  # jobs that are compiled for at once, and so whose methods are in memory


@dataclass
class Here:
    """No two jobs share a device. But they compile together, on all cores.

    Attributes:
        idle_since: When the study began, and then when its latest job ended.
    """

    folder: RunFolder
    idle_since: float = field(default_factory=time.perf_counter)
    is_serial: bool = True
    _compiled: set[str] = field(default_factory=set)

    def place(self, planned: Sequence[Setup], progress: Progress) -> list[Setup]:
        if queued := Queue(self.folder.slurm, {}).queued():
            raise InputError(
                f"{self.folder.path} has {len(queued)} jobs on Slurm; use --executor "
                "slurm, or cancel them"
            )
        if devices.has_unused_gpu():
            progress.say(f"Note: {devices.UNUSED_GPU}")
        placed = []
        for setup in planned:
            with within(setup.label):
                setup.try_out()
            if probe.is_needed(setup):
                progress.say(
                    f"{setup.label}: solving a sample, to identify the solver."
                )
            placed.append(replace(setup, revisions=probe.revisions(setup, self.folder)))
        return placed

    def run(self, jobs: Sequence[Job[Any]], progress: Progress) -> None:
        for first in range(0, len(jobs), _AHEAD):
            some = jobs[first : first + _AHEAD]
            planning_s = time.perf_counter() - self.idle_since
            with progress.doing("compiling"):
                compile_s = self._compile(some)
            for job in some:
                with progress.job(job.title):
                    attempt(job, compile_s[job.key], planning_s / len(some))
            self.idle_since = time.perf_counter()

    def _compile(self, jobs: Sequence[Job[Any]]) -> dict[str, float]:
        """Compile for these jobs, and share the seconds out among them.

        Any error will recur in its job, which reports it.
        """
        began, work = time.perf_counter(), []
        for job in jobs:
            code = digest(job.setup.context_key, job.kind, job.code_key)
            if code not in self._compiled:
                self._compiled.add(code)
                with suppress(Exception):
                    work += [(job.key, one) for one in job.compilations()]
        # A GPU's compiler times its kernels, and needs the device to itself for that.
        # On a CPU, one thread is usually waiting to trace.
        threads = 1 if devices.has_accelerator() else devices.cores() + 1
        with activity.meanwhile((one for _, one in work), threads):
            pass  # nothing else runs, and the block ends when they have
        keys = [key for key, _ in work]
        each_s = (time.perf_counter() - began) / max(1, len(work))
        return {job.key: each_s * keys.count(job.key) for job in jobs}
