"""The 1D column of the paper's Table 6, by training for as many steps as it did."""

from typing import Annotated

import typer

from jaxbreak.cli import common
from jaxbreak.cli.common import OutOption, ScaleOption
from jaxbreak.core.layout import Scale
from jaxbreak.experiments.paper import command

# 1,000 s at an estimated 25 ms a step. The paper gives no step time in 1D, where eager
# PyTorch is bound by launching its kernels and not by the L40S.
_STEPS: dict[Scale, int] = {"smoke": 8, "small": 2_000, "paper": 40_000}

app = common.application()


@app.command()
def experiment(
    scale: ScaleOption = "paper",
    out: OutOption = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, help="The optimiser steps; 40,000 at paper scale."),
    ] = None,
    every: Annotated[
        int, typer.Option(min=1, help="The steps between validations and snapshots.")
    ] = 400,
    seed: Annotated[
        int, typer.Option(min=0, help="Draws the initial weights and the batches.")
    ] = 0,
) -> None:
    """Train FFNO on 1D Kuramoto-Sivashinsky as the authors do, and compare the errors.

    The same command continues a run that was stopped.
    """
    with common.command():
        common.start_jax()
        from jaxbreak.experiments.paper.table_6 import Replication

        folder = command.folder("published_error", scale, out)
        replication = Replication(folder, scale, steps or _STEPS[scale], seed)
        common.show(replication.run(every, lambda line: typer.echo(line, err=True)))


if __name__ == "__main__":
    app()
