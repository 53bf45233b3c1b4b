"""The `jaxbreak` command."""

import pkgutil
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

import jaxbreak
from jaxbreak import commands
from jaxbreak.commands import DryRunOption, OutOption
from jaxbreak.layout import Scale
from jaxbreak.solvers.problem import Split

app = commands.application(help="Is a neural PDE surrogate worth training? Measure N*.", no_args_is_help=True)

ProblemArgument: TypeAlias = Annotated[
    str, typer.Argument(help="A built-in name, module:object, or a study file whose problem to take.")
]
ScaleOption: TypeAlias = Annotated[Scale | None, typer.Option(help="By default small, or the study file's.")]


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="A TOML study file.")],
    out: OutOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Race a study's models against its problems' solvers, and report N*."""
    with commands.command():
        commands.run(study, out or Path("runs", study.stem), dry_run)


@app.command()
def generate(
    problem: ProblemArgument,
    n: Annotated[int, typer.Option("-n", min=1, help="How many trajectories.")],
    out: Annotated[Path, typer.Option(help="The Zarr group to write, or to extend.")],
    scale: ScaleOption = None,
    rung: Annotated[str | None, typer.Option(help="A rung's name; by default the reference.")] = None,
    split: Annotated[Split, typer.Option(help="The splits have disjoint seeds.")] = "train",
) -> None:
    """Write trajectories. An index has the same initial state at every rung."""
    with commands.command():
        commands.start_jax()
        jaxbreak.generate(problem, n, out, scale=scale, rung=rung, split=split)
        typer.echo(f"Trajectories: {out}")


@app.command()
def ladder(
    problem: ProblemArgument,
    scale: ScaleOption = None,
    test_trajectories: Annotated[int | None, typer.Option(min=1, help="By default 16, or the study file's.")] = None,
    out: OutOption = None,
) -> None:
    """Measure the cost and error of a solver's rungs, with no training."""
    with commands.command():
        commands.start_jax()
        name = "-".join(filter(None, ["ladder", Path(problem.replace(":", "-")).name.removesuffix(".toml"), scale]))
        folder = out or Path("runs", name)
        commands.show(jaxbreak.measure_ladder(problem, folder, scale=scale, test_trajectories=test_trajectories))


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A run folder.")]) -> None:
    """Write a run folder's tables, figures and page afresh from its records."""
    with commands.command():
        commands.show(jaxbreak.write_report(folder))


@app.command()
def doctor() -> None:
    """Check the devices and all that BreakFlow needs, and say how to mend what is missing."""
    with commands.command():
        commands.start_jax()
        from jaxbreak.doctor import installation

        commands.show_findings(installation())


@app.command()
def validate() -> None:
    """Check PyFR against the known vortex shedding of a square cylinder. It takes a few minutes."""
    with commands.command():
        commands.start_jax()
        from jaxbreak.doctor import square_cylinder

        typer.echo("Simulating a square cylinder, which takes a few minutes.", err=True)
        commands.show_findings(square_cylinder())


@app.command("list")
def list_() -> None:
    """List the built-in problems, models, experiments and steppers."""
    from jaxbreak import experiments
    from jaxbreak.models.registry import MODELS
    from jaxbreak.solvers.registry import PROBLEMS
    from jaxbreak.solvers.spectral.steppers import catalogue

    names = [module.name for module in pkgutil.iter_modules(experiments.__path__)]
    sections = {
        "Problems": PROBLEMS,
        "Models": {name: description for name, (_, description) in MODELS.items()},
        "Experiments (python -m jaxbreak.experiments.NAME)": {
            name: pkgutil.resolve_name(f"{experiments.__name__}.{name}").__doc__ for name in names
        },
        "Steppers of the problem `exponax`": dict.fromkeys(sorted(catalogue()), ""),
    }
    with commands.command():
        blocks = [[title, *(f"  {k:<18} {v}".rstrip() for k, v in rows.items())] for title, rows in sections.items()]
        typer.echo("\n\n".join(map("\n".join, blocks)))
