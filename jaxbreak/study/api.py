"""What the commands do, as functions."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from jaxbreak.core import limits, plugins
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.core.layout import SPLITS, Scale, Split
from jaxbreak.report.report import Report, write_report
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study import arena, dataset, runner, spec
from jaxbreak.study.cluster import Cluster
from jaxbreak.study.preview import preview
from jaxbreak.study.progress import progress as show_progress
from jaxbreak.study.slurm import ExecutorName, sbatch_options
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
    """Run a study, or a study file, into the folder `out`, and report on it.

    Jobs finished there are not run again.

    Jobs that fail are listed in the report's `failures`. `slurm` holds options of
    sbatch, for `executor="slurm"`.
    """
    return _run(study, out, progress, slurm=sbatch_options(executor, slurm))


def dry_run(study: Study | PathLike) -> str:
    """Check a study, or a study file, and describe its plan without computing."""
    with _resolved(study) as (_, arenas):
        return preview(arenas)


def measure_ladder(
    problem: Any,
    out: PathLike,
    *,
    scale: Scale | None = None,
    test_trajectories: int | None = None,
    progress: bool = True,
) -> Report:
    """Measure both ladders of a problem, given as in a study, or of a study file's
    problems.
    """
    return _run(
        _as_study(problem),
        out,
        progress,
        lambda study: _solvers_only(study, scale, test_trajectories),
    )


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
    """Write the first `n` trajectories of a problem to the Zarr group `out`, solved at
    `rung` or by the reference.
    """
    if n < 1:
        raise InputError(f"n should be at least 1, not {n}")
    limits.at_most(limits.TRAINING_TRAJECTORIES, n, "trajectories", "n")
    if split not in SPLITS:
        raise InputError(unknown("split", split, SPLITS))
    with _resolved(
        _as_study(problem), lambda study: _solvers_only(study, scale, None)
    ) as (_, arenas):
        if len(arenas) > 1:
            raise InputError(
                f"this study has {len(arenas)} problems, and a data set holds one"
            )
        with show_progress(progress) as tracker:
            dataset.write(arenas[0], n, Path(out), rung, split, tracker)


def _run(
    study: Study | PathLike,
    out: PathLike,
    progress: bool,
    edit: Callable[[Study], Study] | None = None,
    slurm: Mapping[str, Any] | None = None,
) -> Report:
    folder = RunFolder(Path(out))
    with (
        _resolved(study, edit) as (declared, arenas),
        show_progress(progress) as tracker,
    ):
        executor = (
            runner.Here(folder)
            if slurm is None
            else Cluster(declared, _home(study), folder, slurm)
        )
        runner.run(declared, arenas, folder, executor, tracker)
    return write_report(out)


@contextmanager
def _resolved(
    study: Study | PathLike, edit: Callable[[Study], Study] | None = None
) -> Iterator[tuple[Study, list[arena.Arena]]]:
    path = None if isinstance(study, Study) else Path(study)
    declared = study if isinstance(study, Study) else spec.read(Path(study))
    with plugins.beside(_home(study)), within(str(path)) if path else nullcontext():
        edited = edit(declared) if edit else declared
        yield edited, arena.resolve(edited)


def _home(study: Study | PathLike) -> Path:
    return Path.cwd() if isinstance(study, Study) else Path(study).parent.resolve()


def _as_study(problem: Any) -> Study | PathLike:
    is_file = isinstance(problem, os.PathLike) or (
        isinstance(problem, str) and problem.lower().endswith(".toml")
    )
    return problem if is_file else Study(title="Ladders", problems=problem)


def _solvers_only(
    study: Study, scale: Scale | None, test_trajectories: int | None
) -> Study:
    problems = tuple(
        entry.replace(budgets=None, larger_budgets=None) for entry in study.problems
    )
    if test_trajectories is not None:
        problems = tuple(
            entry.replace(test_trajectories=test_trajectories) for entry in problems
        )
    return study.replace(
        problems=problems,
        scale=scale or study.scale,
        models=(),
        budgets=(),
        larger_budgets=(),
    )
