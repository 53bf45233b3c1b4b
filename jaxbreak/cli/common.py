"""What all commands share: their options, their output, and their exit status.

JAX is imported only once there is work to do, so that `--help` and the calculator are
quick.
"""

import gc
import io
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

from jaxbreak import slurm
from jaxbreak.cli import signals
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Scale
from jaxbreak.slurm import ExecutorName

if TYPE_CHECKING:
    from jaxbreak.study.spec import Study

# Tracing makes many lasting objects. At Python's default, searching them for garbage
# takes a tenth of the time of compiling.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000

ScaleOption: TypeAlias = Annotated[
    Scale,
    typer.Option(
        help=(
            "smoke checks the plumbing, small takes minutes on a CPU, and paper is "
            "for GPUs."
        )
    ),
]
OutOption: TypeAlias = Annotated[
    Path | None,
    typer.Option(
        help=(
            "The run folder; by default one under runs/. Finished jobs in it are "
            "reused."
        )
    ),
]
DryRunOption: TypeAlias = Annotated[
    bool,
    typer.Option(
        "--dry-run", help="Check the study and print its plan, but run no job."
    ),
]
ExecutorOption: TypeAlias = Annotated[
    ExecutorName, typer.Option(help="Run the jobs here, or submit them to Slurm.")
]
SlurmOption: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE",
        help=(
            "An option of sbatch, such as partition=gpu. Repeat it; time is in minutes."
        ),
    ),
]


def application(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, **options)


@contextmanager
def command() -> Iterator[None]:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy code page has no ∂ or ²
            stream.reconfigure(errors="replace")
    with signals.unwinding(), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            yield
        except InputError as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(2) from None


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    typer.echo(f"warning: {message}", err=True)


def start_jax() -> None:
    with signals.exiting_at_once():
        typer.echo("Starting JAX.", err=True)
        # The libraries' objects last, so the collector need never look at them.
        gc.disable()
        import_module("jaxbreak.study.api")
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        import_module("jaxbreak.timing.devices").use_all_cores()
        import_module("jaxbreak.storage.executables").keep_on_disk()


def sbatch_options(
    executor: ExecutorName, typed: list[str] | None
) -> dict[str, Any] | None:
    pairs = [option.removeprefix("--").partition("=") for option in typed or ()]
    return slurm.sbatch_options(
        executor, {name: value if equals else True for name, equals, value in pairs}
    )


def run(
    study: "Study | Path",
    out: Path,
    dry_run: bool,
    executor: ExecutorName,
    typed: list[str] | None,
) -> None:
    options = sbatch_options(executor, typed)
    start_jax()
    from jaxbreak.study import api

    if dry_run:
        typer.echo(api.dry_run(study))
    else:
        show(api.run_study(study, out, executor=executor, slurm=options))


def show_findings(findings: Iterable[tuple[str, str, str | None]]) -> None:
    """Print each check as it ends, and exit with status 1 if any has a remedy."""
    failed = False
    for subject, detail, remedy in findings:
        if remedy:
            typer.echo(f"FAIL  {subject}: {detail}\n      {remedy}")
        else:
            typer.echo(f"ok    {subject}: {detail}")
        failed |= bool(remedy)
    raise typer.Exit(int(failed))


def show(report: Any) -> None:
    """Print a report, and exit with status 1 if a job of its study failed."""
    from rich.console import Console

    console = Console()
    if console.is_terminal:
        console.print(report, markup=False)
    else:
        typer.echo(str(report))
    if getattr(report, "failures", None):
        raise typer.Exit(1)
