"""The paper's Figs. 3 to 5 and Tables 2 to 5: eight models on four problems."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxbreak.cli import common
from jaxbreak.cli.common import (
    DryRunOption,
    ExecutorOption,
    OutOption,
    ScaleOption,
    SlurmOption,
)
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import Scale
from jaxbreak.experiments.paper.command import folder
from jaxbreak.experiments.paper.sizes import BREAKFLOW, PAPER
from jaxbreak.study.spec import Study

PROBLEMS = ("navier_stokes", "ks_2d", "gray_scott", "breakflow")
MODELS = (
    "ffno",
    "eddyformer",
    "disco",
    "dpot",
    "poseidon_t",
    "poseidon_b",
    "poseidon_l",
    "halfwalrus",
)

# What runs unless more is asked for. Below the paper's scale the three Poseidons are
# one and the same.
_DEFAULTS: dict[Scale, tuple[Sequence[str], Sequence[str]]] = {
    "smoke": (["ks_2d"], ["ffno", "dpot"]),
    "small": (
        ["navier_stokes", "ks_2d"],
        ["ffno", "eddyformer", "disco", "dpot", "poseidon_t", "halfwalrus"],
    ),
    "paper": (PROBLEMS, MODELS),
}
_PERIODIC: dict[Scale, dict[str, Any]] = {
    "smoke": {
        "budgets": [0.3, 0.6],
        "data_shares": [0.2],
        "test_trajectories": 4,
        "validation_trajectories": 2,
    },
    "small": {"budgets": [5, 20], "data_shares": [0.2]},
    "paper": PAPER,
}


def study(
    scale: Scale,
    problems: Sequence[str] = (),
    models: Sequence[str] = (),
    checkpoint: Path | None = None,
) -> Study:
    """`checkpoint` holds HalfWalrus's weights, which are unpublished.

    Without it that model starts from scratch.
    """
    problems, models = problems or _DEFAULTS[scale][0], models or _DEFAULTS[scale][1]
    for kind, names, known in (
        ("problem", problems, PROBLEMS),
        ("model", models, MODELS),
    ):
        for name in set(names) - set(known):
            raise InputError(f"--{kind}: {unknown(kind, name, known)}")
    if checkpoint and "halfwalrus" not in models:
        raise InputError(
            "--halfwalrus-checkpoint: that model is not selected; add --model "
            "halfwalrus"
        )

    # A BreakFlow trajectory costs thousands of periodic ones, so it has budgets and
    # data sets of its own.
    own: dict[str, Any] = {"larger_budgets": []} | BREAKFLOW[scale]
    weights = {"checkpoint": str(checkpoint)} if checkpoint else {"pretrained": False}
    return Study(
        title="Models compared",
        scale=scale,
        problems=[
            {"name": name, **(own if name == "breakflow" else {})}
            for name in dict.fromkeys(problems)
        ],
        models=[
            {"name": name, "options": weights if name == "halfwalrus" else {}}
            for name in dict.fromkeys(models)
        ],
        **_PERIODIC[scale],
    )


app = common.application()


@app.command()
def experiment(
    scale: ScaleOption = "small",
    problem: Annotated[
        list[str] | None,
        typer.Option(help=f"Repeat it to select from {', '.join(PROBLEMS)}."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help=f"Repeat it to select from {', '.join(MODELS)}."),
    ] = None,
    halfwalrus_checkpoint: Annotated[
        Path | None, typer.Option(help="Without it, HalfWalrus starts from scratch.")
    ] = None,
    out: OutOption = None,
    dry_run: DryRunOption = False,
    executor: ExecutorOption = "local",
    slurm: SlurmOption = None,
) -> None:
    """Error and N* of the paper's models on its problems.

    The default is a subset that suits two cores.
    """
    with common.command():
        chosen = study(scale, problem or (), model or (), halfwalrus_checkpoint)
        names = {entry.name for entry in (*chosen.problems, *chosen.models)}
        if left_out := [name for name in (*PROBLEMS, *MODELS) if name not in names]:
            typer.echo(
                f"Left out: {', '.join(left_out)}. --problem and --model select others."
            )
        if scale == "small" and not (problem or model):
            typer.echo(
                (
                    "This takes up to 30 minutes on two cores, and continues if it is "
                    "interrupted."
                ),
                err=True,
            )
        common.run(
            chosen, folder("model_comparison", scale, out), dry_run, executor, slurm
        )


if __name__ == "__main__":
    app()
