"""Run a study's stages in order, and keep its folder's account of them up to date."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from jaxbreak.core.errors import InputError
from jaxbreak.core.plugins import plain
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import Manifest, Planned
from jaxbreak.storage.records import Failure
from jaxbreak.study import needs
from jaxbreak.study.arena import Arena
from jaxbreak.study.attempt import attempt
from jaxbreak.study.jobs import Job
from jaxbreak.study.plan import Plan
from jaxbreak.study.progress import Progress
from jaxbreak.study.slurm import Queue
from jaxbreak.study.spec import Study
from jaxbreak.study.stages import STAGES


class Executor(Protocol):
    def place(self, planned: Sequence[Arena], progress: Progress) -> list[Arena]:
        """The arenas, on the machine where their jobs will run."""

    def run(self, stage: int, jobs: Sequence[Job[Any]], progress: Progress) -> None:
        """Leave a record or a failure for each job."""


@dataclass(frozen=True)
class Here:
    """This machine, one job at a time, so that no two timings share a device."""

    folder: RunFolder

    def place(self, planned: Sequence[Arena], progress: Progress) -> list[Arena]:
        if queued := Queue(self.folder.slurm, {}).queued():
            raise InputError(
                f"{self.folder.path} has {len(queued)} jobs on Slurm; use --executor "
                "slurm, or cancel them"
            )
        return list(planned)

    def run(self, stage: int, jobs: Sequence[Job[Any]], progress: Progress) -> None:
        for job in jobs:
            with progress.job(job.title):
                attempt(job)


def run(
    study: Study,
    arenas: Sequence[Arena],
    folder: RunFolder,
    executor: Executor,
    progress: Progress,
) -> None:
    """Run the jobs that have no record yet, among them those that failed before."""
    with folder.claim():
        arenas = executor.place(arenas, progress)
        manifest = _manifest(study, arenas)
        if change := folder.begin(manifest):
            progress.say(change)
        plans, agenda, skipped = [Plan(arena, folder) for arena in arenas], [], 0
        failures: list[Failure] = []
        for i, stage in enumerate(STAGES):
            jobs = {job.key: job for plan in plans for job in stage.jobs(plan)}.values()
            agenda += [
                Planned(key=job.key, stage=stage.name, job=job.title) for job in jobs
            ]
            folder.write_agenda(agenda, later=[later.name for later in STAGES[i + 1 :]])
            pending = [job for job in jobs if not job.done]
            skipped += len(jobs) - len(pending)
            if pending:
                needs.check(plans, folder.path)
                later_s = sum(
                    later.guess_s(arena)
                    for later in STAGES[i + 1 :]
                    for arena in arenas
                )
                progress.stage(
                    stage.name, [job.estimate_s() for job in pending], later_s
                )
                executor.run(i, pending, progress)
            for failure in filter(None, (folder.failure(job.key) for job in pending)):
                progress.say(str(failure))
                failures.append(failure)
            if stage.reportable:
                entries = tuple(plan.entry() for plan in plans if plan.has_ladders)
                if not entries:
                    raise InputError(
                        f"no problem got as far as its ladders. {failures[0]}"
                    )
                state = {
                    "entries": entries,
                    "failures": tuple(map(str, failures)),
                    "finished": stage is STAGES[-1],
                }
                folder.write_manifest(manifest.model_copy(update=state))
    if skipped:
        progress.say(f"Reused {skipped} finished jobs from {folder.path}.")


def _manifest(study: Study, arenas: Sequence[Arena]) -> Manifest:
    machine = arenas[0].machine
    return Manifest(
        title=study.title,
        axis=study.axis,
        scale=study.scale,
        study=plain(study.model_dump()),
        hardware=machine.hardware,
        versions=machine.versions
        | {k: v for arena in arenas for k, v in arena.machine.toolchain.items()},
    )
