"""What the commands do, as functions."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from jaxbreak.core import limits, plugins
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.core.layout import SPLITS, Scale, Split
from jaxbreak.core.measurement import CostKind
from jaxbreak.report.finding import Finding, finding
from jaxbreak.report.progress import progress as show_progress
from jaxbreak.report.report import Report, write_report
from jaxbreak.slurm import ExecutorName, sbatch_options
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study import generating, migration, spec
from jaxbreak.study.executors.cluster import Cluster
from jaxbreak.study.executors.here import Here
from jaxbreak.study.plan import driver
from jaxbreak.study.preview import preview
from jaxbreak.study.question import Question
from jaxbreak.study.setup import Setup, resolve
from jaxbreak.study.spec import Study

PathLike: TypeAlias = str | os.PathLike[str]


def run_study(
    study: Study | PathLike,
    out: PathLike,
    *,
    progress: bool = True,
    executor: ExecutorName = "local",
    slurm: Mapping[str, Any] | None = None,
) -> Report:
    """Run a study, and report on it. Jobs that fail are in the report's `failures`.

    Args:
        study: A `Study`, or the path of a study file.
        out: The run folder. Jobs that are finished there are not run again.
        progress: Whether to show progress on stderr.
        executor: `"local"` or `"slurm"`.
        slurm: Options of sbatch, for `executor="slurm"`.
    """
    return _run(study, out, progress, slurm=sbatch_options(executor, slurm))


def find(
    problem: Any,
    error: float,
    out: PathLike,
    *,
    solves: float | None = None,
    minutes: float = 10,
    cost: CostKind | None = None,
    scale: Scale | None = None,
    progress: bool = True,
    executor: ExecutorName = "local",
    slurm: Mapping[str, Any] | None = None,
) -> Finding:
    """Search solvers and surrogates for the cheapest way to solve a problem.

    Args:
        problem: A name, an object, or the path of a study file with one problem.
        error: The largest average nRMSE that is acceptable.
        out: The run folder. A search continues there, also with more minutes.
        solves: How many are needed. By default 10¹⁰, so that mainly each one's cost
            counts.
        minutes: The most time to take, with that of earlier searches in the folder.
        cost: `"throughput"` or `"latency"`; by default the first, or the study file's.
        scale: By default `small`, or the study file's.
        progress: Whether to show progress on stderr.
        executor: `"local"` or `"slurm"`. On Slurm, the minutes are those of all jobs.
        slurm: Options of sbatch, for `executor="slurm"`.
    """
    question = Question(error, solves, minutes, scale, cost)
    options = sbatch_options(executor, slurm)
    study = _as_study(problem, title="The cheapest way")
    return finding(_run(study, out, progress, question.posed, options, question))


def preview_search(problem: Any, question: Question) -> str:
    """What the least useful search would take, from the time of one solve."""
    with _resolved(_as_study(problem), question.posed) as (_, setups):
        return question.preview(setups[0])


def dry_run(study: Study | PathLike) -> str:
    """Check a study, and describe its plan and its needs without running it.

    Args:
        study: A `Study`, or the path of a study file.
    """
    with _resolved(study) as (_, setups):
        return preview(setups)


def measure_ladder(
    problem: Any,
    out: PathLike,
    *,
    scale: Scale | None = None,
    test_trajectories: int | None = None,
    cost: CostKind | None = None,
    progress: bool = True,
) -> Report:
    """Measure the cost and error of a solver's rungs, with no training.

    Args:
        problem: A name, an object, or the path of a study file.
        out: The run folder.
        scale: By default `small`, or the study file's.
        test_trajectories: By default 16, or the study file's.
        cost: As in `find`.
        progress: Whether to show progress on stderr.
    """
    edit = partial(_solvers_only, cost=cost, scale=scale, tests=test_trajectories)
    return _run(_as_study(problem), out, progress, edit)


def generate(
    problem: Any,
    n: int,
    out: PathLike,
    *,
    scale: Scale | None = None,
    rung: str | None = None,
    split: Split = "train",
    progress: bool = True,
) -> None:
    """Write trajectories. An index has the same initial state at every rung.

    Args:
        problem: A name, an object, or the path of a study file with one problem.
        n: How many trajectories the set should hold.
        out: The Zarr group to write or to extend; or a new `.npz` file, which holds
            what an `ExternalModel` is given, each `solution` and its `cost_s`.
        scale: By default `small`, or the study file's.
        rung: The name of the rung that solves them; by default the reference.
        split: `"train"`, `"validation"` or `"test"`, which have disjoint seeds.
        progress: Whether to show progress on stderr.
    """
    if n < 1:
        raise InputError(f"n should be at least 1, not {n}")
    limits.at_most(limits.TRAINING_TRAJECTORIES, n, "trajectories", "n")
    if split not in SPLITS:
        raise InputError(unknown("split", split, SPLITS))
    # A data set's test samples are its last, so which they are depends on their number.
    is_test_set = split == "test" and n <= limits.SCORED_TRAJECTORIES
    sizes = {"test_trajectories": n} if is_test_set else {}
    with _resolved(
        _as_study(problem, "Data", **sizes), lambda study: _without_models(study, scale)
    ) as (declared, setups):
        if (count := len(declared.problems)) > 1:
            raise InputError(
                f"this study has {count} problems, and a data set holds one"
            )
        with show_progress(progress) as tracker:
            is_npz = Path(out).suffix.lower() == ".npz"
            write = generating.write_npz if is_npz else generating.write
            write(setups[0], n, Path(out), rung, split, tracker)


def _run(
    source: Study | PathLike,
    out: PathLike,
    progress: bool,
    edit: Callable[[Study], Study] | None = None,
    slurm: Mapping[str, Any] | None = None,
    question: Question | None = None,
) -> Report:
    began, folder = time.perf_counter(), RunFolder(Path(out))
    with _resolved(source, edit) as (study, setups), show_progress(progress) as tracker:
        if question:
            study, setups = question.sized(study, setups, folder, slurm is None)
        study, setups = migration.with_stored_error(study, setups, folder, tracker.say)
        if slurm is None:
            executor: driver.Executor = Here(folder, began)
        else:
            executor = Cluster(study, _home(source), folder, slurm)
        driver.run(study, setups, folder, executor, tracker)
    return write_report(out)


@contextmanager
def _resolved(
    study: Study | PathLike, edit: Callable[[Study], Study] | None = None
) -> Iterator[tuple[Study, list[Setup]]]:
    path = None if isinstance(study, Study) else Path(study)
    declared = study if isinstance(study, Study) else spec.read(Path(study))
    with plugins.beside(_home(study)), within(str(path)) if path else nullcontext():
        edited = edit(declared) if edit else declared
        yield edited, resolve(edited)


def _home(study: Study | PathLike) -> Path:
    return Path.cwd() if isinstance(study, Study) else Path(study).parent.resolve()


def _as_study(problem: Any, title: str = "Ladders", **keys: Any) -> Study | PathLike:
    is_file = isinstance(problem, os.PathLike) or (
        isinstance(problem, str) and problem.lower().endswith(".toml")
    )
    return problem if is_file else Study(title=title, problems=problem, **keys)


def _solvers_only(
    study: Study, cost: CostKind | None, scale: Scale | None, tests: int | None
) -> Study:
    """The study without its models, for measuring only the ladders.

    Validation data then serve only one baseline, so they never outnumber the test data.
    """
    problems = []
    for entry in study.problems:
        own, validation = study.of(entry).held_out
        count = own if tests is None else tests
        validation = min(count, validation)
        sizes = {"test_trajectories": count, "validation_trajectories": validation}
        problems.append(entry.replace(**sizes))
    return _without_models(study.replace(problems=problems).at_cost(cost), scale)


def _without_models(study: Study, scale: Scale | None) -> Study:
    return study.everywhere(
        scale=scale or study.scale,
        models=(),
        budgets=(),
        larger_budgets=(),
        inverse=None,
    )
