"""What is done, running and failed in a run folder, at this moment."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jaxbreak.report import terminal
from jaxbreak.report.tables import Table
from jaxbreak.slurm import Queue
from jaxbreak.storage.folder import RunFolder

STATES = ("done", "running", "queued", "waiting", "failed")


class JobState(NamedTuple):
    stage: str
    job: str
    state: str
    cause: str | None = None  # of a failure


@dataclass(frozen=True)
class Status(terminal.Printed):
    """The state of a run folder. Printing it gives the output of `jaxbreak status`.

    Attributes:
        jobs: Those planned so far, each with its `stage`, `job`, `state` and any
            `cause` of failure.
        summary: Whether the study is under way, stopped or finished, as a sentence.
    """

    jobs: list[JobState]
    summary: str

    def __str__(self) -> str:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for job in self.jobs:
            counts[job.stage][job.state] += 1
        rows = [
            [stage, *(str(count[state]) for state in STATES)]
            for stage, count in counts.items()
        ]
        lines = [f"Running: {job.job}" for job in self.jobs if job.state == "running"]
        lines += [
            f"Failed: {job.job}: {job.cause}"
            for job in self.jobs
            if job.state == "failed"
        ]
        return terminal.Text(
            [Table("Jobs", ["Stage", *STATES], rows)] if rows else [],
            lines,
            [self.summary],
        ).plain()


def status(folder: str | os.PathLike[str]) -> Status:
    """Tell which jobs are done, running and failed in a folder's latest study.

    Args:
        folder: A run folder.
    """
    run = RunFolder(Path(folder))
    agenda, driven = run.agenda(), run.is_locked()
    queued = Queue(run.slurm, {}).queued()

    def state(key: str) -> tuple[str, str | None]:
        if run.has(key):
            return "done", None
        if key in queued:
            return "running" if queued[key].state == "RUNNING" else "queued", None
        if driven and run.is_locked(key):
            return "running", None
        if failure := run.failure(key):
            return "failed", failure.cause
        return "waiting", None

    jobs = [JobState(job.stage, job.job, *state(job.key)) for job in agenda.jobs]
    states = {job.state for job in jobs}
    later = f" Not planned yet: {'; '.join(agenda.later)}." if agenda.later else ""
    if driven:
        return Status(jobs, f"The study is under way.{later}")
    if agenda.later or not jobs or states - {"done", "failed"}:
        return Status(
            jobs, f"No command is driving the study; run it again to continue.{later}"
        )
    ending = "; run it again to retry what failed." if "failed" in states else "."
    return Status(jobs, f"The study has ended{ending}")
