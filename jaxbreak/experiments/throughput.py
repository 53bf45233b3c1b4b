"""The paper's Table 1: why costs are seconds and not floating-point operations."""

from functools import partial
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
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Scale
from jaxbreak.experiments.paper import command
from jaxbreak.slurm import Queue
from jaxbreak.storage.files import write_atomically

_TRAINING_S: dict[Scale, float] = {"smoke": 0.5, "small": 5, "paper": 60}
_FILE = "throughput.csv"
_PUBLISHED = (
    "Published, for PyTorch on an L40S (arXiv:2605.15399): 354, 355 and 3.92 GFLOP/s, "
    "or 90×, 91× and 1×."
)

app = common.application()


@app.command()
def experiment(
    scale: ScaleOption = "small",
    out: OutOption = None,
    dry_run: DryRunOption = False,
    executor: ExecutorOption = "local",
    slurm: SlurmOption = None,
) -> None:
    """Operations per second of FFNO and of the spectral solver, on Navier-Stokes."""
    with common.command():
        options = common.sbatch_options(executor, slurm)
        if dry_run:
            typer.echo(
                f"Train FFNO for {_TRAINING_S[scale]:g} s, then time its rollout and "
                "the reference solver."
            )
            return
        folder = command.folder("throughput", scale, out)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        typer.echo("Counting and timing three workloads.", err=True)
        if options is None:
            _measure(scale, folder)
        else:
            _submit(Queue(folder / "slurm", options), scale, folder)
        _show(folder / _FILE)


def _submit(queue: Queue, scale: Scale, folder: Path) -> None:
    def written() -> int | None:
        return (
            (folder / _FILE).stat().st_mtime_ns if (folder / _FILE).exists() else None
        )

    queue.check()
    earlier = written()
    for _, log in queue.run({scale: partial(_measure, scale, folder)}):
        if written() == earlier:
            typer.echo(f"The job ended without a result; see {log}.", err=True)
            raise typer.Exit(1)


def _measure(scale: Scale, folder: Path) -> None:
    common.start_jax()
    import pandas as pd

    from jaxbreak.experiments.paper.flops import workloads
    from jaxbreak.report import tables
    from jaxbreak.timing import devices

    frame = pd.DataFrame(workloads(scale, _TRAINING_S[scale]))
    frame["flop_per_s"] = frame.flop / frame.seconds
    frame["relative"] = frame.flop_per_s / frame.flop_per_s.iloc[-1]
    write_atomically(
        folder / _FILE, tables.csv(frame.assign(hardware=str(devices.hardware())))
    )


def _show(path: Path) -> None:
    import pandas as pd

    from jaxbreak.report import tables, terminal

    frame = pd.read_csv(path)
    rows = [
        [name, f"{rate / 1e9:.3g}", f"{relative:.3g}×"]
        for name, rate, relative in zip(
            frame.workload, frame.flop_per_s, frame.relative, strict=True
        )
    ]
    table = tables.Table(
        f"Throughput on {frame.hardware[0]}",
        ["Workload", "GFLOP/s", "Relative to the solver"],
        rows,
    )
    common.show(terminal.Text([table], [_PUBLISHED], [f"Table: {path}"]).plain())


if __name__ == "__main__":
    app()
