"""What a release promises: no change to the API or to a stored job's key is by accident.

`study/test_migration.py` and `study/test_format_2.py` open what earlier releases stored.
"""

import dataclasses
import inspect
from pathlib import Path

import typer

import jaxbreak
from jaxbreak import cli
from jaxbreak.analysis.calculator import Answer
from jaxbreak.analysis.results import Result
from jaxbreak.inverse.settings import Inverse
from jaxbreak.models.recipe import Recipe
from jaxbreak.report.advice import Advice
from jaxbreak.report.finding import Finding
from jaxbreak.report.report import Report
from jaxbreak.report.status import Status
from jaxbreak.solvers.spectral import problem
from jaxbreak.storage.identity import digest
from jaxbreak.study import setup
from jaxbreak.study.spec import ModelEntry, ProblemEntry
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.registry import MODELS, resolve
from jaxbreak.trained.model import TrainedModel
from tests.mesh import rings

DATA = Path(__file__).parent / "data"


def signature(function):
    whole = inspect.signature(function)
    parameters = [
        p.replace(annotation=p.empty)
        for p in whole.parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def surface():
    named = [
        getattr(module, name)
        for module in (jaxbreak, jaxbreak.models)
        for name in module.__all__
    ]
    classes = [thing.__name__ for thing in named if inspect.isclass(thing)]
    yield f"jaxbreak exports {' '.join(classes)}"
    for thing in [*named, ProblemEntry, ModelEntry, Inverse]:
        if hasattr(thing, "model_fields"):
            yield f"{thing.__name__}: {' '.join(sorted(thing.model_fields))}"
        elif inspect.isfunction(thing):
            yield thing.__name__ + signature(thing)
    for kind in (
        jaxbreak.models.FFNO,
        jaxbreak.models.Poseidon,
        jaxbreak.models.Walrus,
        TrainedModel,
    ):
        built = ["__init__"] if kind is jaxbreak.models.FFNO else []
        for name in [
            *built,
            "__call__",
            "from_pretrained",
            "save_pretrained",
            "rollout",
            "step",
            "cost",
            "save",
            "export",
        ]:
            if name in vars(kind):
                yield (
                    f"{kind.__name__}.{name}{signature(inspect.unwrap(getattr(kind, name)))}"
                )
    for kind in (Advice, Answer, Finding, Report, Result, Status, TrainedModel):
        yield (
            f"{kind.__name__}: "
            f"{' '.join(f.name for f in dataclasses.fields(kind) if not f.name.startswith('_'))}"
        )
    for name, command in sorted(typer.main.get_command(cli.app).commands.items()):
        yield " ".join(
            ["jaxbreak", name, *(parameter.opts[0] for parameter in command.params)]
        )


def keys():
    """Of the built-in problems' references and models, and of the defaults that keys omit."""
    names = ["ks_1d", "navier_stokes", "gray_scott", "breakflow"]
    setups = setup.resolve(jaxbreak.Study(problems=names))
    for found in setups:
        yield f"{found.label} {found.rung_key(found.ladder.reference)}"
    for model in MODELS:
        on, form = found.problem, Form()
        if model == "learned_solver":
            on, form = setups[0].problem, Form(rung="n12_dt1_rk2_f1")
        if "on meshes" in MODELS[model][1]:
            on = rings.problem()
        yield f"{model} {resolve(model, 'small', on.layout, {}, {}, form, on).training_key}"
    for name, default in Recipe():
        yield f"recipe.{name} {digest(default)}"


def test_the_public_api_is_the_listed_one():
    """A line may lose or change a part only with an upgrade step in the changelog."""
    assert list(surface()) == (DATA / "api.txt").read_text().splitlines()


def test_completion_offers_the_public_names():
    assert set(dir(jaxbreak)) == set(jaxbreak.__all__) > {"run_study"}


def test_built_in_jobs_keep_their_keys(monkeypatch):
    """A changed key makes users' finished jobs run again, and a changed default may not."""
    monkeypatch.setattr(problem, "version", lambda _: "any")
    assert list(keys()) == (DATA / "keys.txt").read_text().splitlines()
