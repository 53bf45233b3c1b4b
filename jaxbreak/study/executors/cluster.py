"""Run a study's jobs on Slurm.

The driver, which is the process that the user started, only plans. Each task rebuilds
its own job from the study and the records.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError
from jaxbreak.inverse.settings import Inverse
from jaxbreak.report.progress import Progress
from jaxbreak.slurm import Queue
from jaxbreak.storage import executables
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.identity import Identity, digest
from jaxbreak.storage.records import Failure, Machine, Record
from jaxbreak.study import probe
from jaxbreak.study.executors.attempt import attempt
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.plan.ledger import Ledger
from jaxbreak.study.plan.stages import job_of
from jaxbreak.study.setup import Setup, resolve
from jaxbreak.study.spec import ModelEntry, ProblemEntry, Study
from jaxbreak.timing import devices

_LAG_S = 75  # NFS remembers for up to a minute that a file was not there


class _Survey(Record):
    """A compute node's description of itself and of the code, for each problem."""

    machines: tuple[Machine, ...]
    revisions: tuple[dict[str, str], ...]
    computations: tuple[dict[str, str], ...]
    has_unused_gpu: bool = False


@dataclass(frozen=True)
class _Placed:
    """What a task needs to arrive at the driver's keys for one problem.

    A constant in a user's code may round differently on a login node and on a compute
    node. So keys are made from the driver's identities, and a task checks its own
    against those of the `_Survey`.
    """

    problem: int
    label: str
    machine: Machine
    revisions: Mapping[str, str]
    identities: dict[str, Identity]
    model_keys: list[tuple[str, str]]
    surveyed: Mapping[str, str]

    def applied_to(self, setup: Setup) -> Setup:
        pairs = zip(setup.configurations, self.model_keys, strict=True)
        return replace(
            setup,
            node=self.machine,
            revisions=self.revisions,
            identities=self.identities,
            configurations=tuple(
                replace(one, key=key, inference_key=inference)
                for one, (key, inference) in pairs
            ),
        )


@dataclass(frozen=True)
class Cluster:
    """The executor that runs jobs on Slurm.

    `home` is the folder of the study file, where its modules are looked up.
    """

    study: Study
    home: Path
    folder: RunFolder
    options: Mapping[str, Any]
    is_serial: bool = False
    _surveyed: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require_plain(self.study, "")
        self._queue.check()

    def place(self, planned: Sequence[Setup], progress: Progress) -> list[Setup]:
        """The setups as they are on a compute node, which a first task surveys.

        Every later task must find the same machine and the same code.
        """
        hardware = {k: str(v) for k, v in self.options.items() if k != "time"}
        code = [setup.computations() for setup in planned]
        key = f"survey-{digest(hardware, devices.versions(), code)}"
        if any(map(probe.is_needed, planned)):
            self.folder.forget(key)
        if not self.folder.has(key):
            progress.say("Waiting for a compute node, to learn its hardware.")
            self._run({key: ("look at a compute node", partial(self._survey, key))})
        if failure := self.folder.failure(key):
            raise InputError(str(failure))
        survey = self.folder.read(key, _Survey)
        if survey.has_unused_gpu:
            self.folder.forget(key)  # the next run looks again
            if any("gpu" in f"{name}={value}" for name, value in self.options.items()):
                raise InputError(f"on the compute node, {devices.UNUSED_GPU}")
        labels = [setup.label for setup in planned]
        self._surveyed.update(zip(labels, survey.computations, strict=True))
        found = zip(planned, survey.machines, survey.revisions, strict=True)
        return [replace(s, node=node, revisions=probed) for s, node, probed in found]

    def run(self, jobs: Sequence[Job[Any]], progress: Progress) -> None:
        def task(job: Job[Any]) -> Callable[[], None]:
            return partial(self._work, self._placed(job.setup), job.key)

        progress.say(f"{len(jobs)} on Slurm. They go on if this command is stopped.")
        self._run({job.key: (job.title, task(job)) for job in jobs}, progress.ended)
        for job in jobs:
            if (failure := self.folder.failure(job.key)) and failure.mistake:
                raise InputError(failure.cause)

    def _placed(self, setup: Setup) -> _Placed:
        return _Placed(
            setup.origin,
            setup.label,
            setup.machine,
            setup.revisions,
            setup.identities,
            [(one.key, one.inference_key) for one in setup.configurations],
            self._surveyed[setup.label],
        )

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
        awaited: dict[str, tuple[Path, float]] = {}
        for key, log in self._queue.run(guarded, before=self.folder.forget_failure):
            if self._has_ended(key):
                ended(tasks[key][0])
            else:
                awaited[key] = log, time.monotonic() + _LAG_S
        for key, (log, deadline) in awaited.items():
            while not self._has_ended(key) and time.monotonic() < deadline:
                time.sleep(0.5)
            title = tasks[key][0]
            if not self._has_ended(key):
                cause = (
                    f"it was killed or cancelled, perhaps for want of memory; see {log}"
                )
                failure = Failure(job=title, cause=cause, presumed=True)
                self.folder.write_failure(key, failure)
            ended(title)

    def _has_ended(self, key: str) -> bool:
        return self.folder.has(key) or self.folder.failure(key) is not None

    # What follows runs on a compute node.

    def _guarded(self, key: str, title: str, task: Callable[[], None]) -> None:
        devices.use_all_cores()
        executables.keep_on_disk()
        if not self._queue.is_exclusive:
            os.environ[devices.SHARED_NODE] = "1"
        try:
            with plugins.beside(self.home):
                task()
        except InputError as error:
            self.folder.write_failure(
                key, Failure(job=title, cause=str(error), mistake=True)
            )

    def _survey(self, key: str) -> None:
        setups = resolve(self.study)
        survey = _Survey(
            machines=tuple(setup.machine for setup in setups),
            revisions=tuple(probe.revisions(setup, self.folder) for setup in setups),
            computations=tuple(setup.computations() for setup in setups),
            has_unused_gpu=devices.has_unused_gpu(),
        )
        self.folder.write(key, survey)

    def _work(self, placed: _Placed, key: str) -> None:
        problems = (self.study.problems[placed.problem],)
        variants = resolve(self.study.model_copy(update={"problems": problems}))
        (setup,) = (one for one in variants if one.label == placed.label)
        job = job_of(Ledger(placed.applied_to(setup), self.folder), key)
        if job and setup.machine.identity != placed.machine.identity:
            cause = (
                f"it landed on {setup.machine}, and the study is on {placed.machine}; "
                "narrow the nodes by `constraint`"
            )
            self.folder.write_failure(key, Failure(job=job.title, cause=cause))
        elif job and setup.computations() == placed.surveyed:
            attempt(job)
        else:
            raise InputError(
                "the study's modules or records changed while its jobs were queued; "
                "run it again"
            )


def _require_plain(value: Any, path: str) -> None:
    """Refuse a Python object in a study, since tasks can only import it by name."""
    if isinstance(value, list | tuple):
        for i, item in enumerate(value):
            _require_plain(item, f"{path}[{i}]")
    elif isinstance(value, dict | Study | ProblemEntry | ModelEntry | Inverse):
        for name, item in dict(value).items():
            _require_plain(item, f"{path}.{name}".lstrip("."))
    elif not isinstance(value, str | int | float | range | Path | None):
        raise InputError(
            f"{path}: {plugins.name_of(value)} exists only in this process, and "
            "Slurm's jobs cannot see it; put it in a module, and name it as "
            "'module:object'"
        )
