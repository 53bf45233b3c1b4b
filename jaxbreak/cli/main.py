"""The subcommands of `jaxbreak`, with their arguments and options."""

import pkgutil
from importlib import metadata
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import typer

import jaxbreak
from jaxbreak.cli import common
from jaxbreak.cli.common import DryRunOption, ExecutorOption, OutOption, SlurmOption
from jaxbreak.core.layout import Scale, Split

app = common.application(no_args_is_help=True)

ProblemArgument: TypeAlias = Annotated[
    str,
    typer.Argument(
        help="A built-in name, module:object, or a study file whose problem to take."
    ),
]
RunArgument: TypeAlias = Annotated[
    Path, typer.Argument(help="A run folder or a bundle.")
]
ScaleOption: TypeAlias = Annotated[
    Scale | None, typer.Option(help="By default small, or the study file's.")
]
CostOption: TypeAlias = Annotated[
    Literal["throughput", "latency"] | None,
    typer.Option(help="Of a solve on a busy machine, as is usual, or of one alone."),
]


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"jaxbreak {metadata.version('jaxbreak')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Is a neural PDE surrogate worth training? Measure N*."""


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="A TOML study file.")],
    out: OutOption = None,
    dry_run: DryRunOption = False,
    executor: ExecutorOption = "local",
    slurm: SlurmOption = None,
) -> None:
    """Race a study's models against its problems' solvers, and report N*."""
    with common.command():
        common.run(study, out or Path("runs", study.stem), dry_run, executor, slurm)


@app.command()
def find(
    problem: ProblemArgument,
    error: Annotated[
        float, typer.Option(help="The largest nRMSE that you accept, such as 0.02.")
    ],
    solves: Annotated[
        float | None,
        typer.Option(
            help="How many you need. By default, mainly the cost of each counts."
        ),
    ] = None,
    minutes: Annotated[float, typer.Option(help="The most time to take.")] = 10,
    cost: CostOption = None,
    dry_run: Annotated[
        bool, typer.Option(help="Only say what the least useful search would take.")
    ] = False,
    out: OutOption = None,
    scale: ScaleOption = None,
    executor: ExecutorOption = "local",
    slurm: SlurmOption = None,
) -> None:
    """Search solvers and surrogates for the cheapest way to solve within an error."""
    with common.command():
        options = common.sbatch_options(executor, slurm)
        common.start_jax()
        if dry_run:
            from jaxbreak.study.api import Question, preview_search

            typer.echo(preview_search(problem, Question(error, solves, minutes, scale)))
            return
        found = jaxbreak.find(
            problem,
            error,
            out or _folder("find", problem, scale),
            solves=solves,
            minutes=minutes,
            cost=cost,
            scale=scale,
            executor=executor,
            slurm=options,
        )
        typer.echo(found)
        raise typer.Exit(int(bool(found.failures)))


def _folder(command: str, problem: str, scale: Scale | None) -> Path:
    stem = Path(problem.replace(":", "-")).name.removesuffix(".toml")
    return Path("runs", "-".join(filter(None, [command, stem, scale])))


@app.command()
def generate(
    problem: ProblemArgument,
    n: Annotated[int, typer.Option("-n", min=1, help="How many trajectories.")],
    out: Annotated[
        Path, typer.Option(help="The Zarr group to write or extend, or an .npz file.")
    ],
    scale: ScaleOption = None,
    rung: Annotated[
        str | None, typer.Option(help="A rung's name; by default the reference.")
    ] = None,
    split: Annotated[
        Split, typer.Option(help="The splits have disjoint seeds.")
    ] = "train",
) -> None:
    """Write trajectories. An index has the same initial state at every rung."""
    with common.command():
        common.start_jax()
        jaxbreak.generate(problem, n, out, scale=scale, rung=rung, split=split)
        typer.echo(f"Trajectories: {out}")


@app.command()
def ladder(
    problem: ProblemArgument,
    scale: ScaleOption = None,
    test_trajectories: Annotated[
        int | None, typer.Option(min=1, help="By default 16, or the study file's.")
    ] = None,
    cost: CostOption = None,
    out: OutOption = None,
) -> None:
    """Measure the cost and error of a solver's rungs, with no training."""
    with common.command():
        common.start_jax()
        folder = out or _folder("ladder", problem, scale)
        ladders = jaxbreak.measure_ladder(
            problem, folder, scale=scale, test_trajectories=test_trajectories, cost=cost
        )
        common.show(ladders)


@app.command()
def compute(
    surrogates: Annotated[
        Path,
        typer.Argument(
            help="CSV with model, budget_s, inference_s and nrmse_avg; or a run's own."
        ),
    ],
    ladder: Annotated[
        Path | None,
        typer.Argument(
            help="CSV with rung, cost_s and nrmse_avg; by default ladder.csv beside it."
        ),
    ] = None,
    csv: Annotated[
        bool, typer.Option("--csv", help="Print the columns of results.csv that apply.")
    ] = False,
    surrogate_price: Annotated[
        float | None, typer.Option(help="Per second, to compare costs in money.")
    ] = None,
    solver_price: Annotated[
        float | None, typer.Option(help="Per second, in the same currency.")
    ] = None,
) -> None:
    """Compute N* from costs and errors that were measured with any tool."""
    from jaxbreak.report.calculator import as_csv, as_text

    with common.command():
        answers = jaxbreak.compute(
            surrogates,
            ladder,
            surrogate_price=surrogate_price,
            solver_price=solver_price,
        )
        ratio = (
            surrogate_price / solver_price if surrogate_price and solver_price else None
        )
        typer.echo(as_csv(answers) if csv else as_text(answers, ratio), nl=not csv)


@app.command()
def advise(
    folder: RunArgument,
    solves: Annotated[
        float, typer.Option(help="How many solves you need, such as 1e6.")
    ],
    error: Annotated[
        float, typer.Option(help="The largest nRMSE that you accept, such as 0.01.")
    ],
    case: Annotated[
        Literal["avg", "worst"], typer.Option(help="Which error must stay within it.")
    ] = "avg",
    up_to: Annotated[
        float | None,
        typer.Option(help="The most solves that you may need; --solves is the fewest."),
    ] = None,
    surrogate_price: Annotated[
        float | None,
        typer.Option(help="Per second of training or inference, to compare in money."),
    ] = None,
    solver_price: Annotated[
        float | None,
        typer.Option(help="Per second of solving or making data, in that currency."),
    ] = None,
    deadline: Annotated[
        float | None,
        typer.Option(help="The seconds within which 99% of solves must end."),
    ] = None,
) -> None:
    """Name the cheapest measured way to get a number of solves at an accuracy."""
    with common.command():
        advice = jaxbreak.advise(
            folder,
            solves if up_to is None else (solves, up_to),
            error,
            case=case,
            deadline_s=deadline,
            surrogate_price=surrogate_price,
            solver_price=solver_price,
        )
        typer.echo("\n\n".join(map(str, advice)))


@app.command()
def report(
    folder: RunArgument,
    out: Annotated[
        Path | None,
        typer.Option(help="By default the run folder, or NAME-report for NAME.zip."),
    ] = None,
) -> None:
    """Write a run's tables, figures and page afresh from its records."""
    with common.command():
        common.show(jaxbreak.write_report(folder, out))


@app.command()
def bundle(
    folder: Annotated[Path, typer.Argument(help="A run folder.")],
    out: Annotated[Path, typer.Option(help="The .zip file to write.")],
) -> None:
    """Write a run as one small file that others can check, without private paths."""
    from jaxbreak.report.numbers import size

    with common.command():
        written = jaxbreak.bundle(folder, out)
        typer.echo(f"Bundle: {written} ({size(written.stat().st_size)})")


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(help="Run folders or bundles.")],
    case: Annotated[
        Literal["avg", "worst"], typer.Option(help="Which error to match on.")
    ] = "avg",
    ladder: Annotated[
        Literal["tuned", "paper"], typer.Option(help="Which solvers to race against.")
    ] = "tuned",
    csv: Annotated[
        bool, typer.Option("--csv", help="Print the rows of every results.csv.")
    ] = False,
) -> None:
    """Set runs side by side, from any machines, and say how their problems differ."""
    from jaxbreak.report import tables

    with common.command():
        both = jaxbreak.compare(*runs, case=case, ladder=ladder)
        if not csv:
            common.show(both)
            return
        typer.echo(tables.csv(both.results), nl=False)
        for difference in both.differences:
            typer.echo(f"warning: {difference}", err=True)


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(help="A run folder, or a saved model.")],
    out: Annotated[Path, typer.Option(help="A .stablehlo or a .vmfb file.")],
    checkpoint: Annotated[
        str | None, typer.Option(help="From a CSV file; by default the verdict's.")
    ] = None,
    frames: Annotated[
        int | None, typer.Option(help="How many; by default as many as in training.")
    ] = None,
    step: Annotated[
        bool, typer.Option("--step", help="Export one step instead of a rollout.")
    ] = False,
    model: Annotated[
        str | None, typer.Option(help="Your own network, as module:object.")
    ] = None,
    problem: Annotated[
        str | None, typer.Option(help="A hybrid's own solver, as module:object.")
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(min=1, help="The most nodes of a mesh.")
    ] = None,
) -> None:
    """Write a trained model as a file that runs without jaxbreak."""
    from jaxbreak.report import winner
    from jaxbreak.storage import saved

    with common.command():
        if not (checkpoint or saved.is_in(folder)):
            label, checkpoint = winner.of_verdict(folder)
            typer.echo(f"The winner on {label}: {checkpoint}")
        common.start_jax()
        loaded = jaxbreak.load_model(folder, checkpoint, model, problem=problem)
        loaded.export(out, frames=frames, step=step, nodes=nodes)
        typer.echo(f"Model: {out}\nIts inputs, error and origin: {out}.json")


@app.command()
def status(folder: Annotated[Path, typer.Argument(help="A run folder.")]) -> None:
    """Show which of a study's jobs are done, running and failed."""
    with common.command():
        typer.echo(jaxbreak.status(folder))


@app.command()
def doctor() -> None:
    """Check the devices and all that BreakFlow needs, and name any remedy."""
    with common.command():
        common.start_jax()
        from jaxbreak.cli.doctor import installation

        common.show_findings(installation())


@app.command()
def validate() -> None:
    """Check PyFR against the known vortex shedding of a square cylinder.

    It takes a few minutes.
    """
    with common.command():
        common.start_jax()
        from jaxbreak.cli.doctor import square_cylinder

        typer.echo("Simulating a square cylinder, which takes a few minutes.", err=True)
        common.show_findings(square_cylinder())


@app.command("list")
def list_() -> None:
    """List the built-in problems, models, experiments and steppers."""

    from jaxbreak.solvers.registry import PROBLEMS
    from jaxbreak.solvers.spectral.steppers import catalogue
    from jaxbreak.surrogates.registry import MODELS

    experiments = pkgutil.resolve_name("jaxbreak.experiments")
    modules = pkgutil.iter_modules(experiments.__path__)
    names = [module.name for module in modules if not module.ispkg]
    sections = {
        "Problems": PROBLEMS,
        "Models": {name: description for name, (_, description) in MODELS.items()}
        | {"auto": "A search among these, for a target error"}
        | {"external": "A function or a file of predictions, named in the options"},
        "Experiments (python -m jaxbreak.experiments.NAME)": {
            name: pkgutil.resolve_name(f"{experiments.__name__}.{name}").__doc__
            for name in names
        },
        "Steppers of the problem `exponax`": dict.fromkeys(sorted(catalogue()), ""),
    }
    with common.command():
        blocks = [
            [title, *(f"  {k:<18} {v}".rstrip() for k, v in rows.items())]
            for title, rows in sections.items()
        ]
        typer.echo("\n\n".join(map("\n".join, blocks)))
