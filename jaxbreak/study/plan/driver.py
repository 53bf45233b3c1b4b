"""Drive the plans of a study's problems through an executor, round by round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from jaxbreak.analysis.results import Analysis
from jaxbreak.core.errors import InputError
from jaxbreak.core.plugins import plain
from jaxbreak.report import early
from jaxbreak.report.progress import Progress
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import FORMAT, Entry, Manifest, Planned
from jaxbreak.storage.records import Failure
from jaxbreak.study import index, migration, needs
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.plan.ledger import Ledger
from jaxbreak.study.plan.stages import Stage, rounds
from jaxbreak.study.setup import Setup
from jaxbreak.study.spec import Study

_STAGES = list(Stage)


class Executor(Protocol):
    @property
    def is_serial(self) -> bool:
        """Whether it runs one job at a time, so that problems can end one by one."""

    def place(self, planned: Sequence[Setup], progress: Progress) -> list[Setup]:
        """The setups on the machine where their jobs will run, with solvers probed."""

    def run(self, jobs: Sequence[Job[Any]], progress: Progress) -> None:
        """Leave a record or a failure for each job."""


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
        if kept := migration.carry_over(setups, manifest, folder):
            progress.say(f"Kept the weights of {kept} training runs from format 1.")
        recorded = folder.recorded()
        plans = [_Plan(setup, folder) for setup in setups]
        driver = _Driver(plans, manifest, folder, executor, progress)
        driver.run()
    if reused := len((driver.agenda.keys() - driver.attempted) & recorded):
        progress.say(f"Reused {reused} finished jobs from {folder.path}.")


class _Plan:
    """One problem's plan, and the round that it waits for."""

    stage: Stage | None
    jobs: Sequence[Job[Any]]

    def __init__(self, setup: Setup, folder: RunFolder) -> None:
        self.ledger = Ledger(setup, folder)
        self._rounds = rounds(self.ledger)
        self.advance()

    def advance(self) -> None:
        self.stage, self.jobs = next(self._rounds, (None, ()))


@dataclass
class _Driver:
    _plans: list[_Plan]
    _manifest: Manifest
    _folder: RunFolder
    _executor: Executor
    _progress: Progress
    _failures: list[Failure] = field(default_factory=list)
    agenda: dict[str, Planned] = field(default_factory=dict)
    attempted: set[str] = field(default_factory=set)

    def run(self) -> None:
        """Run every stage, and write the manifest whenever there are new results.

        All problems are costed first, so that too small a budget is refused soon. Brief
        ones stay in step, and so compile side by side.
        """
        is_brief = self._plans[0].ledger.setup.is_brief
        is_serial = self._executor.is_serial and not is_brief
        while waiting := [plan for plan in self._plans if plan.stage]:
            if is_serial and waiting[0].stage is not Stage.COSTING:
                waiting = waiting[:1]
            stage = next(s for s in _STAGES if any(p.stage is s for p in waiting))
            group = [plan for plan in waiting if plan.stage is stage]
            has_run = self._run_stage(stage, group)
            if not any(plan.stage for plan in self._plans):
                break
            if has_run and any(plan.ledger.rungs or plan.ledger.runs for plan in group):
                self._write_manifest(finished=False)
            if has_run and stage is Stage.SWEEP:
                self._tell(group, early.outlook)
            self._tell([plan for plan in group if not plan.stage], early.conclusion)
        self._folder.write_agenda(list(self.agenda.values()), [])
        self._write_manifest(finished=True)

    def _run_stage(self, stage: Stage, group: Sequence[_Plan]) -> bool:
        """Run these plans' rounds of one stage, and say whether any job ran."""
        has_run = False
        while group := [plan for plan in group if plan.stage is stage]:
            if pending := self._pending(stage, group):
                ledgers = [plan.ledger for plan in self._plans]
                if not has_run:
                    runs = needs.check(ledgers, self._folder.path)
                    foreseen = {run.key: run.estimate_s() for run in runs}
                if not self.attempted and any(one.search for one in ledgers):
                    self._write_manifest(finished=False)  # in place of a finished one
                self.attempted |= {job.key for job in pending}
                labels = ", ".join(plan.ledger.setup.label for plan in group)
                self._progress.stage(
                    stage.value,
                    [job.estimate_s() for job in pending],
                    sum(foreseen[key] for key in foreseen.keys() - self.attempted),
                    labels,
                )
                self._executor.run(pending, self._progress)
                self._note_failures(pending)
                has_run = True
            for plan in group:
                plan.advance()
        return has_run

    def _pending(self, stage: Stage, group: Sequence[_Plan]) -> list[Job[Any]]:
        """The jobs of a round that are yet to run. All go into the agenda."""
        jobs: dict[str, Job[Any]] = {}
        for job in (job for plan in group for job in plan.jobs):
            jobs.setdefault(job.key, job)
            planned = Planned(key=job.key, stage=stage.value, job=job.title)
            self.agenda.setdefault(job.key, planned)
        pending = [j for k, j in jobs.items() if k not in self.attempted and not j.done]
        if pending:
            later = _STAGES[_STAGES.index(stage) + 1 :] or [stage]
            self._folder.write_agenda([*self.agenda.values()], [s.value for s in later])
        return pending

    def _tell(
        self, group: Sequence[_Plan], tell: Callable[[Analysis], list[str]]
    ) -> None:
        for plan in (plan for plan in group if plan.ledger.search):
            for line in tell(index.analysis(plan.ledger)):
                self._progress.say(line)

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

    def _write_manifest(self, finished: bool) -> None:
        entries = [index.entry(p.ledger) for p in self._plans if p.ledger.search]
        if not entries:
            raise InputError(
                f"no problem got as far as its ladders. {self._failures[0]}"
            )
        manifest = self._manifest.replace(
            entries=tuple(entry.model_dump(mode="json") for entry in entries),
            failures=tuple(map(str, self._failures)),
            finished=finished,
        )
        self._folder.write_manifest(manifest)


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
        entries = map(Entry.model_validate, old.entries)
        earlier = {entry.label: entry.identities for entry in entries}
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
