"""The command line of an experiment."""

from collections.abc import Callable, Mapping
from pathlib import Path

import typer

from jaxbreak.cli import common
from jaxbreak.cli.common import (
    DryRunOption,
    ExecutorOption,
    OutOption,
    ScaleOption,
    SlurmOption,
)
from jaxbreak.core.layout import Scale
from jaxbreak.study.spec import Study


def folder(name: str, scale: Scale, out: Path | None) -> Path:
    return out or Path("runs", f"{name}-{scale}")


def main(
    name: str,
    study: Callable[[Scale], Study],
    notices: Mapping[Scale, str] | None = None,
) -> None:
    """The command of an experiment that has no options of its own.

    It first prints its scale's notice, if any.
    """
    app = common.application()

    @app.command(help=study.__doc__)
    def experiment(
        scale: ScaleOption = "small",
        out: OutOption = None,
        dry_run: DryRunOption = False,
        executor: ExecutorOption = "local",
        slurm: SlurmOption = None,
    ) -> None:
        with common.command():
            if notices and scale in notices:
                typer.echo(notices[scale], err=True)
            common.run(study(scale), folder(name, scale, out), dry_run, executor, slurm)

    app()
