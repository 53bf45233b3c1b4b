"""Run a study's stages in order, and keep its folder's account of them up to date."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from jaxbreak.core.errors import InputError, within
from jaxbreak.core.plugins import plain
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import FORMAT, Entry, Manifest, Planned
from jaxbreak.storage.records import Failure
from jaxbreak.study import migration, needs, probe
from jaxbreak.study.attempt import attempt
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.plan import Plan
from jaxbreak.study.progress import Progress
from jaxbreak.study.setup import Setup
from jaxbreak.study.slurm import Queue
from jaxbreak.study.spec import Study
from jaxbreak.study.stages import STAGES
from jaxbreak.timing import devices


class Executor(Protocol):
    def place(self, planned: Sequence[Setup], progress: Progress) -> list[Setup]:
        """The setups on the machine where their jobs will run, with solvers probed."""

    def run(self, stage: int, jobs: Sequence[Job[Any]], progress: Progress) -> None:
        """Leave a record or a failure for each job."""


@dataclass(frozen=True)
class Here:
    """This machine, one job at a time, so that no two timings share a device."""

    folder: RunFolder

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
                setup.problem.try_out()
            if probe.is_needed(setup):
                progress.say(
                    f"{setup.label}: solving a sample, to identify the solver."
                )
            placed.append(replace(setup, revisions=probe.revisions(setup, self.folder)))
        return placed

    def run(self, stage: int, jobs: Sequence[Job[Any]], progress: Progress) -> None:
        for job in jobs:
            with progress.job(job.title):
                attempt(job)


def run(
    study: Study,
    setups: Sequence[Setup],
    folder: RunFolder,
    executor: Executor,
    progress: Progress,
) -> None:
    """Run the jobs that have no record yet, among them those that failed before."""
    with folder.claim():
        folder.forget_failures()
        setups = executor.place(setups, progress)
        manifest = _manifest(study, setups)
        progress.say(f"Measuring on {manifest.hardware}.")
        if earlier := folder.begin(manifest):
            _announce_changes(earlier, manifest, setups, folder, progress)
        plans = [Plan(setup, folder) for setup in setups]
        if kept := migration.carry_over(plans, manifest, folder):
            progress.say(f"Kept the weights of {kept} training runs from format 1.")
        recorded = folder.recorded()
        driver = _Driver(plans, folder, executor, progress)
        for index, stage in enumerate(STAGES):
            driver.run_stage(index)
            if stage.reportable:
                folder.write_manifest(driver.account(manifest, stage is STAGES[-1]))
    if reused := len((driver.agenda.keys() - driver.attempted) & recorded):
        progress.say(f"Reused {reused} finished jobs from {folder.path}.")


class _Driver:
    """The state of one run through the stages."""

    def __init__(
        self,
        plans: Sequence[Plan],
        folder: RunFolder,
        executor: Executor,
        progress: Progress,
    ) -> None:
        self._plans, self._folder = plans, folder
        self._executor, self._progress = executor, progress
        self._failures: list[Failure] = []
        self.agenda: dict[str, Planned] = {}
        self.attempted: set[str] = set()

    def run_stage(self, index: int) -> None:
        stage, later = STAGES[index], STAGES[index + 1 :]
        later_s = sum(one.guess_s(plan.setup) for one in later for plan in self._plans)
        while pending := self._pending(index):
            needs.check(self._plans, self._folder.path)
            estimates = [job.estimate_s() for job in pending]
            self._progress.stage(stage.name, estimates, later_s)
            self._executor.run(index, pending, self._progress)
            for job in pending:
                self.attempted.add(job.key)
                if failure := self._folder.failure(job.key):
                    self._progress.say(str(failure))
                    self._failures.append(failure)

    def account(self, manifest: Manifest, finished: bool) -> Manifest:
        entries = [plan.entry() for plan in self._plans if plan.has_ladders]
        if not entries:
            raise InputError(
                f"no problem got as far as its ladders. {self._failures[0]}"
            )
        state = {
            "entries": tuple(entry.model_dump(mode="json") for entry in entries),
            "failures": tuple(map(str, self._failures)),
            "finished": finished,
        }
        return manifest.model_copy(update=state)

    def _pending(self, index: int) -> list[Job[Any]]:
        """The stage's next round. All that it has planned goes into the agenda."""
        stage = STAGES[index]
        jobs: dict[str, Job[Any]] = {}
        for job in (job for plan in self._plans for job in stage.jobs(plan)):
            jobs.setdefault(job.key, job)
            planned = Planned(key=job.key, stage=stage.name, job=job.title)
            self.agenda.setdefault(job.key, planned)
        later = [one.name for one in STAGES[index + 1 :]]
        self._folder.write_agenda(list(self.agenda.values()), later)
        return [
            j for key, j in jobs.items() if key not in self.attempted and not j.done
        ]


def _manifest(study: Study, setups: Sequence[Setup]) -> Manifest:
    machine = setups[0].machine
    versions = dict(machine.versions)
    for setup in setups:
        versions |= setup.machine.toolchain
    return Manifest(
        title=study.title,
        axis=study.axis,
        scale=study.scale,
        study=plain(study.model_dump()),
        hardware=machine.hardware,
        versions=versions,
    )


def _announce_changes(
    old: Manifest,
    new: Manifest,
    setups: Sequence[Setup],
    folder: RunFolder,
    progress: Progress,
) -> None:
    """Say why work will be done again, and keep the manifest of the earlier results."""
    before, after = old.study | old.versions, new.study | new.versions
    changed = [key for key in before if before[key] != after.get(key)]
    if old.format < FORMAT:
        changed.append("the folder's format")
    else:
        earlier = {
            e.label: e.identities for e in map(Entry.model_validate, old.entries)
        }
        changed += [
            f"what {name} computes on {setup.label}"
            for setup in setups
            for name, key in setup.computations().items()
            if earlier.get(setup.label, {}).get(name, key) != key
        ]
    if changed:
        progress.say(
            f"Changed since the last run in this folder: {', '.join(changed)}. Jobs "
            "that still apply are reused. No record is deleted, and the earlier "
            f"manifest is now {folder.keep_manifest()}."
        )
