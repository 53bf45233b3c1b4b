"""Run a study's stages in order, and keep its manifest and agenda up to date."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from jaxbreak.analysis.results import Analysis
from jaxbreak.core.errors import InputError, within
from jaxbreak.core.plugins import plain
from jaxbreak.report import early
from jaxbreak.storage import comparison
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
    def groups(self, plans: Sequence[Plan]) -> list[Sequence[Plan]]:
        """The problems that go through the stages together, one group after another."""

    def place(self, planned: Sequence[Setup], progress: Progress) -> list[Setup]:
        """The setups on the machine where their jobs will run, with solvers probed."""

    def run(self, stage: int, jobs: Sequence[Job[Any]], progress: Progress) -> None:
        """Leave a record or a failure for each job."""


@dataclass(frozen=True)
class Here:
    """The executor that runs jobs here, one at a time, so no two share a device."""

    folder: RunFolder

    def groups(self, plans: Sequence[Plan]) -> list[Sequence[Plan]]:
        return [[plan] for plan in plans]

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
    """Run the jobs that have no record yet, including those that failed before."""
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
        driver.run_all(manifest)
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
        self._steps: list[tuple[int, Sequence[Plan]]] = []  # stages yet to begin
        self.agenda: dict[str, Planned] = {}
        self.attempted: set[str] = set()

    def run_all(self, manifest: Manifest) -> None:
        """Run every stage, and write the manifest whenever there are new results.

        All problems are costed first, so that too small a budget is refused soon.
        """
        groups = self._executor.groups(self._plans)
        self._steps = [(0, self._plans)]
        self._steps += [(i, group) for group in groups for i in range(1, len(STAGES))]
        while self._steps:
            index, group = self._steps.pop(0)
            stage = STAGES[index]
            ran = self._run_stage(index, group)
            is_last, ends_group = not self._steps, stage is STAGES[-1]
            has_results = any(plan.has_ladders for plan in self._plans)
            if not (is_last or (stage.reportable and has_results)):
                continue
            entries = {plan: plan.entry() for plan in self._plans if plan.has_ladders}
            self._folder.write_manifest(
                self._account(manifest, entries.values(), finished=is_last)
            )
            own = [entries[plan] for plan in group if plan in entries]
            if stage.has_outlook and ran:
                for line in self._told(own, early.outlook):
                    self._progress.say(line)
            elif ends_group and not is_last:
                self._progress.conclude(self._told(own, early.conclusion))

    def _told(
        self, entries: Sequence[Entry], tell: Callable[[Analysis], list[str]]
    ) -> list[str]:
        analyses = [Analysis(comparison.read(self._folder, one)) for one in entries]
        return [line for analysis in analyses for line in tell(analysis)]

    def _run_stage(self, index: int, group: Sequence[Plan]) -> bool:
        """Run a stage until it has no new job, and say whether it had any to run."""
        stage, has_begun = STAGES[index], False
        later_s = sum(
            STAGES[later].guess_s(plan.setup, plan.solve_s())
            for later, plans in self._steps
            for plan in plans
        )
        while pending := self._pending(index, group):
            if not has_begun:
                needs.check(self._plans, self._folder.path)
                has_begun = True
            estimates = [job.estimate_s() for job in pending]
            self._progress.stage(stage.name, estimates, later_s)
            self._executor.run(index, pending, self._progress)
            self.attempted |= {job.key for job in pending}
            self._note_failures(pending)
        return has_begun

    def _note_failures(self, jobs: Sequence[Job[Any]]) -> None:
        """Keep and print these jobs' failures. A shared cause is printed only once."""
        failures = [f for job in jobs if (f := self._folder.failure(job.key))]
        self._failures += failures
        by_cause: dict[str, list[Failure]] = {}
        for failure in failures:
            by_cause.setdefault(failure.cause, []).append(failure)
        for first, *others in by_cause.values():
            self._progress.say(str(first))
            if others:
                jobs_too = "; ".join(failure.job for failure in others)
                self._progress.say(f"For the same reason these failed: {jobs_too}")

    def _account(
        self, manifest: Manifest, entries: Collection[Entry], finished: bool
    ) -> Manifest:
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

    def _pending(self, index: int, group: Sequence[Plan]) -> list[Job[Any]]:
        """The jobs of the stage's next round. All planned jobs go into the agenda."""
        stage = STAGES[index]
        jobs: dict[str, Job[Any]] = {}
        for job in (job for plan in group for job in stage.jobs(plan)):
            jobs.setdefault(job.key, job)
            planned = Planned(key=job.key, stage=stage.name, job=job.title)
            self.agenda.setdefault(job.key, planned)
        later = [STAGES[i].name for i in sorted({i for i, _ in self._steps})]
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
