"""Run tasks on Slurm through submitit, each on a node of its own, and each once.

An array's tasks are written down under a fresh job name before it is submitted, and
`squeue` is asked for that name. So a driver may be killed at any moment, and no
accounting database is needed.
"""

import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from jaxbreak.core.errors import InputError, unknown
from jaxbreak.storage.files import write_atomically, writing

ExecutorName: TypeAlias = Literal["local", "slurm"]

_MINUTES = 240
_TIME_OUTS = 100  # a task that runs out of time is requeued this often
_ARRAY_SIZE = 1000  # below Slurm's default MaxArraySize
_POLL_S = (1, 30)  # at first, and at most
_SQUEUE_PATIENCE_S = (5, 20, 60)
_RESERVED = (
    "array",
    "error",
    "job-name",
    "nodes",
    "ntasks",
    "ntasks-per-node",
    "output",
    "signal",
)


def sbatch_options(
    executor: ExecutorName, options: Mapping[str, Any] | None
) -> dict[str, Any] | None:
    """The options for sbatch, or None if the jobs are to run on this machine."""
    if executor not in get_args(ExecutorName):
        raise InputError(unknown("executor", executor, get_args(ExecutorName)))
    if executor == "local" and options:
        raise InputError(
            "options for Slurm were given, but not the executor; add --executor slurm"
        )
    return dict(options or {}) if executor == "slurm" else None


class Queued(NamedTuple):
    state: str  # Slurm's, such as PENDING or RUNNING
    log: str  # a pattern, under the queue's folder


@dataclass(frozen=True)
class Queue:
    """The Slurm queue of one run folder.

    `options` are sbatch's long options, with `time` in minutes. A flag's value is True.
    """

    folder: Path
    options: Mapping[str, Any]

    @property
    def is_exclusive(self) -> bool:
        """Whether each job has its node to itself, with all of its GPUs and memory."""
        return str(self.options.get("exclusive")).lower() != "false"

    def check(self) -> None:
        if not find_spec("submitit"):
            raise InputError(
                'the slurm executor needs submitit: pip install ".[slurm]" in the '
                "clone of jaxbreak"
            )
        if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
            raise InputError(
                "the slurm executor needs sbatch, squeue and srun; start it on a "
                "login node"
            )
        if "%" in str(self.folder.resolve()):
            raise InputError(
                f"Slurm would read the % in {self.folder.resolve()} as a pattern; "
                "choose another folder"
            )
        for name, value in self.options.items():
            if name.replace("_", "-") in _RESERVED:
                raise InputError(
                    f"slurm: {name} is set by jaxbreak, which gives each job one node"
                )
            if (
                not name.replace("_", "").replace("-", "").isalpha()
                or not str(value).isprintable()
            ):
                raise InputError(f"slurm: {name}={value!r} is not an option of sbatch")
        if str(self.options.get("exclusive", True)).lower() not in ("true", "false"):
            raise InputError("slurm: exclusive should be true or false")
        minutes = self.options.get("time", _MINUTES)
        if not str(minutes).isdecimal() or int(minutes) < 5:
            raise InputError(
                "slurm: time should be a whole number of minutes, 5 or more, not "
                f"{minutes!r}"
            )

    def queued(self) -> dict[str, Queued]:
        """The tasks from this folder that are waiting or running, by key."""
        arrays = {
            path.parent.name: json.loads(path.read_bytes())
            for path in self.folder.glob("*/tasks.json")
        }
        names: dict[str, list[str]] = {}
        for name in arrays:
            file = self.folder / name / "clusters"
            names.setdefault(file.read_text() if file.exists() else "", []).append(name)
        found = {}
        for name, index, state in (t for on in names for t in _squeue(names[on], on)):
            position = 0 if index == "N/A" else int(index)
            found[arrays[name][position]] = Queued(
                state, _log(name, position, len(arrays[name]))
            )
        return found

    def run(
        self,
        tasks: Mapping[str, Callable[[], None]],
        before: Callable[[str], None] = lambda _: None,
    ) -> Iterator[tuple[str, Path]]:
        """Yield each task's key and log as it leaves the queue, for whatever reason.

        Tasks that are queued already are only waited for. `before` is called with the
        key of each of the others.
        """
        logs = {
            key: queued.log for key, queued in self.queued().items() if key in tasks
        }
        new = [key for key in tasks if key not in logs]
        for start in range(0, len(new), _ARRAY_SIZE):
            keys = new[start : start + _ARRAY_SIZE]
            for key in keys:
                before(key)
            logs |= self._submit({key: tasks[key] for key in keys})

        since = time.monotonic()
        while logs:
            waited_s = time.monotonic() - since
            time.sleep(min(max(_POLL_S[0], waited_s / 20), _POLL_S[1]))
            queued = self.queued()
            for key in [key for key in logs if key not in queued]:
                pattern = logs.pop(key)
                logs_at = (self.folder / pattern).parent
                yield key, next(self.folder.glob(pattern), logs_at)

    def _submit(self, tasks: Mapping[str, Callable[[], None]]) -> dict[str, str]:
        import submitit

        name, options = f"jaxbreak-{uuid.uuid4().hex[:10]}", dict(self.options)
        options.pop("exclusive", None)
        if self.is_exclusive and not any(key.startswith("mem") for key in options):
            options["mem"] = "0"  # all of it, which `exclusive` alone does not give
        usual = options.get("cluster", os.environ.get("SBATCH_CLUSTERS"))
        if clusters := options.get("clusters", usual):
            write_atomically(self.folder / name / "clusters", str(clusters))
        write_atomically(self.folder / name / "tasks.json", json.dumps(list(tasks)))
        executor = submitit.SlurmExecutor(
            self.folder.resolve() / name, max_num_timeout=_TIME_OUTS
        )
        executor.update_parameters(
            job_name=name,
            time=int(options.pop("time", _MINUTES)),
            exclusive=self.is_exclusive or None,
            srun_args=["--mpi=none"],  # a solver starts its own MPI
            stderr_to_stdout=True,
            array_parallelism=_ARRAY_SIZE,
            wckey=None,
            additional_parameters={"requeue": True} | options,
        )
        try:
            with writing(self.folder), _outside_any_job():
                executor.submit_array([_Restartable(task) for task in tasks.values()])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"sbatch refused the jobs: {' '.join(str(error).split())}"
            ) from None
        return {
            key: _log(name, position, len(tasks)) for position, key in enumerate(tasks)
        }


@dataclass(frozen=True)
class _Restartable:
    """A task that submitit requeues at its time limit, since it has `checkpoint`.

    The task itself resumes from its own files.
    """

    task: Callable[[], None]

    def __call__(self) -> None:
        self.task()

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide the variables of a job that the driver runs in, but not the user's own."""
    from submitit.helpers import clean_env

    is_in_job = "SLURM_JOB_ID" in os.environ
    own = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS") if is_in_job else ""
    kept = {name: value for name, value in os.environ.items() if name.startswith(own)}
    with clean_env():
        os.environ.update(kept)
        yield


def _log(name: str, position: int, size: int) -> str:
    return f"{name}/*_{position}_0_log.out" if size > 1 else f"{name}/*_0_log.out"


def _squeue(names: list[str], clusters: str) -> list[list[str]]:
    """The name, array index and state of each task.

    A busy controller is given a minute or two.
    """
    command = ["squeue", "--noheader", "--all", "--array", "--format=%j %K %T"]
    command.append(f"--name={','.join(names)}")
    command += [f"--clusters={clusters}"] if clusters else []
    if not shutil.which("squeue"):
        return []  # the folder was copied off its cluster
    for wait_s in (0, *_SQUEUE_PATIENCE_S):
        time.sleep(wait_s)
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.returncode:
            lines = done.stdout.splitlines()  # among them, each cluster's heading
            return [line.split() for line in lines if line.startswith(tuple(names))]
    raise InputError(
        f"squeue failed: {done.stderr.strip()}. Submitted jobs go on; run again to "
        "wait for them"
    )
