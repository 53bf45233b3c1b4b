"""Run a study's jobs on Slurm.

The driver only plans: each task rebuilds its own job from the study and the records.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.identity import digest
from jaxbreak.storage.records import Failure, Machine, Record
from jaxbreak.study import probe
from jaxbreak.study.attempt import attempt
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.plan import Plan
from jaxbreak.study.progress import Progress
from jaxbreak.study.setup import Setup, resolve
from jaxbreak.study.slurm import Queue
from jaxbreak.study.spec import ModelEntry, ProblemEntry, Study
from jaxbreak.study.stages import STAGES
from jaxbreak.timing import devices

_LAG_S = 10  # a shared file system may show a task's files this much later


class _Survey(Record):
    """What a compute node finds, for each problem."""

    machines: tuple[Machine, ...]
    revisions: tuple[dict[str, str], ...]


@dataclass(frozen=True)
class Cluster:
    """`home` is the folder of the study file, where its modules are looked up."""

    study: Study
    home: Path
    folder: RunFolder
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        _require_plain(self.study, "")
        self._queue.check()

    def place(self, planned: Sequence[Setup], progress: Progress) -> list[Setup]:
        """The setups on a compute node, which a first task describes.

        Every later task must find the same.
        """
        hardware = {k: str(v) for k, v in self.options.items() if k != "time"}
        solvers = [setup.rung_key(setup.ladder.reference) for setup in planned]
        key = f"survey-{digest(hardware, devices.versions(), solvers)}"
        if any(map(probe.is_needed, planned)):
            self.folder.forget(key)
        if not self.folder.has(key):
            progress.say("Waiting for a compute node, to learn its hardware.")
            self._run({key: ("look at a compute node", partial(self._survey, key))})
        if failure := self.folder.failure(key):
            raise InputError(str(failure))
        survey = self.folder.read(key, _Survey)
        found = zip(planned, survey.machines, survey.revisions, strict=True)
        return [replace(s, node=node, revisions=probed) for s, node, probed in found]

    def run(self, stage: int, jobs: Sequence[Job[Any]], progress: Progress) -> None:
        def task(job: Job[Any]) -> Callable[[], None]:
            setup = job.setup
            problem = self.study.problems.index(setup.entry)
            return partial(
                self._work, problem, setup.machine, setup.revisions, stage, job.key
            )

        progress.say(
            f"{STAGES[stage].name}: {len(jobs)} on Slurm. They go on if this command "
            "is stopped."
        )
        self._run({job.key: (job.title, task(job)) for job in jobs}, progress.ended)
        for job in jobs:
            if (failure := self.folder.failure(job.key)) and failure.mistake:
                raise InputError(failure.cause)

    @property
    def _queue(self) -> Queue:
        return Queue(self.folder.slurm, self.options)

    def _run(
        self,
        tasks: Mapping[str, tuple[str, Callable[[], None]]],
        ended: Callable[[str], None] = lambda _: None,
    ) -> None:
        guarded = {
            key: partial(self._guarded, key, *task) for key, task in tasks.items()
        }
        for key, log in self._queue.run(guarded):
            deadline, title = time.monotonic() + _LAG_S, tasks[key][0]
            while not (self.folder.has(key) or self.folder.failure(key)):
                if time.monotonic() > deadline:
                    cause = (
                        "it was killed or cancelled, perhaps for want of memory; see "
                        f"{log}"
                    )
                    self.folder.write_failure(key, Failure(job=title, cause=cause))
                time.sleep(0.5)
            ended(title)

    # What follows runs on a compute node.

    def _guarded(self, key: str, title: str, task: Callable[[], None]) -> None:
        devices.use_all_cores()
        try:
            with plugins.beside(self.home):
                task()
        except InputError as error:
            self.folder.write_failure(
                key, Failure(job=title, cause=str(error), mistake=True)
            )

    def _survey(self, key: str) -> None:
        solvers = resolve(self.study.model_copy(update={"models": ()}))
        survey = _Survey(
            machines=tuple(setup.machine for setup in solvers),
            revisions=tuple(probe.revisions(setup, self.folder) for setup in solvers),
        )
        self.folder.write(key, survey)

    def _work(
        self,
        problem: int,
        planned: Machine,
        revisions: Mapping[str, str],
        stage: int,
        key: str,
    ) -> None:
        alone = self.study.model_copy(
            update={"problems": (self.study.problems[problem],)}
        )
        (setup,) = resolve(alone)
        plan = Plan(replace(setup, node=planned, revisions=revisions), self.folder)
        jobs = {job.key: job for job in STAGES[stage].jobs(plan)}
        if key not in jobs:
            raise InputError(
                "the study's modules or records changed while its jobs were queued; "
                "run it again"
            )
        if setup.machine.identity == planned.identity:
            attempt(jobs[key])
        else:
            cause = (
                f"it landed on {setup.machine}, and the study is on {planned}; narrow "
                "the nodes by `constraint`"
            )
            self.folder.write_failure(key, Failure(job=jobs[key].title, cause=cause))


def _require_plain(value: Any, path: str) -> None:
    """A task is another process, so it can only use what it can import by name."""
    if isinstance(value, list | tuple):
        for i, item in enumerate(value):
            _require_plain(item, f"{path}[{i}]")
    elif isinstance(value, dict | Study | ProblemEntry | ModelEntry):
        for name, item in dict(value).items():
            _require_plain(item, f"{path}.{name}".lstrip("."))
    elif not isinstance(value, str | int | float | range | Path | None):
        raise InputError(
            f"{path}: {plugins.name_of(value)} exists only in this process, and "
            "Slurm's jobs cannot see it; put it in a module, and name it as "
            "'module:object'"
        )
