"""The paper's Table 1: why costs are seconds and not floating-point operations."""

from pathlib import Path

import typer

from jaxbreak import commands
from jaxbreak.commands import DryRunOption, OutOption, ScaleOption
from jaxbreak.errors import InputError
from jaxbreak.files import write_atomically
from jaxbreak.layout import Scale

_TRAINING_S: dict[Scale, float] = {"smoke": 0.5, "small": 5, "paper": 60}
_PUBLISHED = "Published, for PyTorch on an L40S (arXiv:2605.15399): 354, 355 and 3.92 GFLOP/s, or 90×, 91× and 1×."

app = commands.application()


@app.command()
def experiment(scale: ScaleOption = "small", out: OutOption = None, dry_run: DryRunOption = False) -> None:
    """The operations per second of FFNO's training and inference, and of the spectral solver, on Navier-Stokes."""
    with commands.command():
        if dry_run:
            typer.echo(f"Train FFNO for {_TRAINING_S[scale]:g} s, then time its rollout and the reference solver.")
            return
        folder = out or Path("runs", f"throughput-{scale}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        commands.start_jax()
        typer.echo("Counting and timing three workloads.", err=True)
        _measure(scale, folder)


def _measure(scale: Scale, folder: Path) -> None:
    import pandas as pd

    from jaxbreak import devices
    from jaxbreak.report import tables, terminal
    from jaxbreak.study.flops import workloads

    frame = pd.DataFrame(workloads(scale, _TRAINING_S[scale]))
    frame["flop_per_s"] = frame.flop / frame.seconds
    frame["relative"] = frame.flop_per_s / frame.flop_per_s.iloc[-1]
    write_atomically(folder / "throughput.csv", tables.csv(frame.assign(hardware=str(devices.hardware()))))
    rows = [
        [name, f"{rate / 1e9:.3g}", f"{relative:.3g}×"]
        for name, rate, relative in zip(frame.workload, frame.flop_per_s, frame.relative, strict=True)
    ]
    table = tables.Table(f"Throughput on {devices.hardware()}", ["Workload", "GFLOP/s", "Relative to the solver"], rows)
    commands.show(terminal.Text([table], [_PUBLISHED], [f"Table: {folder / 'throughput.csv'}"]).plain())


if __name__ == "__main__":
    app()
