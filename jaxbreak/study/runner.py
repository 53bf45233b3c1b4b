"""Run a study's stages on this machine, one job at a time, so that no two timings share a device."""

import time
from collections.abc import Sequence
from typing import Any

from jaxbreak import clock, devices
from jaxbreak.errors import within
from jaxbreak.folder import Manifest, RunFolder
from jaxbreak.study.arena import Arena
from jaxbreak.study.data import plain
from jaxbreak.study.jobs import Job
from jaxbreak.study.plan import STAGES, Plan
from jaxbreak.study.progress import Progress
from jaxbreak.study.spec import Study


def run(study: Study, arenas: Sequence[Arena], folder: RunFolder, progress: Progress) -> None:
    """Run the jobs that have no record yet, and keep the manifest up to date."""
    manifest = Manifest(
        title=study.title,
        axis=study.axis,
        scale=study.scale,
        study=plain(study.model_dump()),
        hardware=devices.hardware(),
        versions=devices.versions() | {k: v for arena in arenas for k, v in arena.problem.toolchain().items()},
    )
    folder.open_for(manifest)
    plans = [Plan(arena, folder) for arena in arenas]
    skipped = 0
    for i, stage in enumerate(STAGES):
        planned = {job.key: job for plan in plans for job in stage.jobs(plan)}.values()
        pending = [job for job in planned if not job.done]
        skipped += len(planned) - len(pending)
        if pending:
            later_s = sum(later.guess_s(arena) for later in STAGES[i + 1 :] for arena in arenas)
            progress.stage(stage.name, [job.estimate_s() for job in pending], later_s)
        for job in pending:
            with progress.job(f"{job.arena.label}: {job.describe()}"), within(job.arena.label):
                _execute(job)
        if stage.reportable:
            state = {"entries": tuple(plan.entry() for plan in plans), "finished": stage is STAGES[-1]}
            folder.write_manifest(manifest.model_copy(update=state))
    if skipped:
        progress.say(f"Reused {skipped} finished jobs from {folder.path}.")


def _execute(job: Job[Any]) -> None:
    start = time.perf_counter()
    with clock.compilations() as compiled:
        record = job.run()
    overheads = {"wall_s": time.perf_counter() - start, "compile_s": sum(seconds for _, seconds in compiled)}
    job.folder.write(job.key, record.model_copy(update=overheads))
