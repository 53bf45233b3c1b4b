"""The paper's experiments.

Each declares a study, and runs as `python -m jaxbreak.experiments.NAME`.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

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

#: The paper's budgets and trajectory counts. Its optimal data shares range from 1% to
#: 20%.
PAPER = {
    "budgets": [1000, 2000, 4000, 8000],
    "larger_budgets": [16_000, 32_000, 64_000],
    "data_shares": [0.01, 0.03, 0.1, 0.3],
    "test_trajectories": 1000,
    "validation_trajectories": 100,
}
BREAKFLOW: dict[Scale, dict[str, Any]] = {
    "smoke": {
        "budgets": [1],
        "data_shares": [0.2],
        "test_trajectories": 2,
        "validation_trajectories": 1,
    },
    "small": {
        "budgets": [100],
        "data_shares": [0.3, 0.7],
        "test_trajectories": 6,
        "validation_trajectories": 2,
    },
    "paper": {
        "budgets": [160_000, 250_000],
        "larger_budgets": [330_000, 420_000],
        "data_shares": [0.3, 0.6, 0.9],
        "test_trajectories": 50,
        "validation_trajectories": 10,
    },
}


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
