"""The docs' examples work as they are written, and the reference is complete."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import shlex
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import typer

import jaxbreak
from docs import hooks
from docs.measured.tables import tables
from jaxbreak import cli
from jaxbreak.analysis import flags
from jaxbreak.analysis.calculator import Answer
from jaxbreak.analysis.results import Result
from jaxbreak.models import Poseidon, Walrus
from jaxbreak.models.poseidon.config import Config
from jaxbreak.trained.model import TrainedModel
from tests.helpers import peer, python, timing
from tests.study import tiny

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("[a-z]*/README.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
]
COMMANDS = typer.main.get_command(cli.app).commands


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


def write_files(page, folder):
    """Each block that follows its file's name and a colon."""
    pattern = r"`(\S+\.\w+)`:\n\n```\w+\n(.*?)```"
    for name, text in re.findall(pattern, read(page), re.DOTALL):
        (folder / name).write_text(text, encoding="utf-8")


def test_no_example_goes_untested():
    """A new block of Python or TOML needs a test below."""
    counts = {
        kind: {page.name: n for page in PAGES if (n := len(blocks(page, kind)))}
        for kind in ("python", "toml")
    }
    assert counts["python"] == {
        "classes.md": 1,
        "external.md": 2,
        "inverse.md": 1,  # in tests/inverse, with its study file
        "meshes.md": 2,  # in tests/mesh
        "networks.md": 1,
        "pretrained.md": 1,
        "python.md": 1,
        "tutorial.md": 2,
    }
    assert counts["toml"] == {
        "data.md": 1,
        "search.md": 1,
        "inverse.md": 1,
        "networks.md": 2,
        "pretrained.md": 1,
        "problems.md": 1,
        "studies.md": 1,
        "tutorial.md": 1,
    }


@pytest.mark.parametrize(
    ("page", "label"),
    [
        ("studies.md", "ks_2d (biharmonic)"),
        ("problems.md", "allen_cahn"),
        ("search.md", "model auto"),
        ("networks.md", "model hybrid"),
        pytest.param("pretrained.md", "halfwalrus", marks=pytest.mark.slow),
    ],
)
def test_the_study_files_plan(tmp_path, page, label):
    (tmp_path / "study.toml").write_text(blocks(f"docs/{page}", "toml")[-1])
    assert label in jaxbreak.dry_run(tmp_path / "study.toml")


def test_the_study_of_a_data_file_plans_as_it_says(tmp_path):
    for name, points in {"darcy": 16, "coarse": 8}.items():
        fields = np.random.default_rng(0).random((1000, 1, 1)) * np.ones(
            (points, points)
        )
        np.savez(tmp_path / f"{name}.npz", a=fields, u=fields)
    (tmp_path / "study.toml").write_text(*blocks("docs/data.md", "toml"))
    assert "976 train" in jaxbreak.dry_run(tmp_path / "study.toml")


@pytest.mark.slow
def test_a_model_that_is_trained_already(tmp_path):
    out, _ = python("-c", blocks("docs/external.md", "python")[0], cwd=tmp_path)
    assert re.search(r"darcy +linear .* pays off", out)


@pytest.mark.slow
def test_the_tutorial_ends_with_a_surrogate_that_is_accurate(tmp_path):
    """Its speed-up is left to the reader, since no test asserts a speed."""
    page = "docs/tutorial.md"
    write_files(page, tmp_path)
    for block in blocks(page, "console"):
        command = block.partition("\n")[0].removeprefix("$ ")
        out, _ = python("-m", *shlex.split(command), cwd=tmp_path)
    assert "Cheapest: " in out
    out, _ = python("-c", blocks(page, "python")[-1], cwd=tmp_path)
    assert float(out) < 0.05  # repeating frame 0 is off by 0.3


@pytest.mark.slow
def test_an_own_flax_network(tmp_path):
    write_files("docs/networks.md", tmp_path)
    out, _ = python("-m", "jaxbreak", "run", "study.toml", cwd=tmp_path)
    assert re.search(r"ks_1d +Net +2 s .* pays off", out)


@pytest.mark.slow
def test_a_pytorch_model_against_data_files(tmp_path):
    peer("torch")
    starts = np.random.default_rng(0).uniform(1, 2, (40, 1, 1)) * np.ones(16)
    fine = starts * 0.5 ** np.arange(3)[:, None]
    np.save(tmp_path / "fine.npy", fine)
    np.save(tmp_path / "coarse.npy", fine[..., ::2] * [[1], [1.1], [1.1]])
    net = "def net(u): return 1.01 * torch.cat([u / 2, u / 4], dim=1)\n"
    example = blocks("docs/external.md", "python")[1]
    out, _ = python("-c", net + example, cwd=tmp_path)
    assert re.search(r" 0\.01 .* pays off", out)


@pytest.mark.slow
def test_the_pieces_alone(capsys, monkeypatch):
    """With costs that are set, since no test asserts a speed."""
    for thing, name, seconds in (
        (jaxbreak, "measure_cost", 3),
        (TrainedModel, "cost", 1),
    ):
        monkeypatch.setattr(thing, name, lambda *_, s=seconds: timing(s))
    exec(*blocks("docs/python.md", "python"), {})
    error, solves = map(float, re.findall(r"= (\S+)", capsys.readouterr().out))
    assert error < 0.05
    assert solves == pytest.approx((32 * 3 + 2) / (3 - 1), rel=0.01)


@pytest.mark.slow
def test_the_pretrained_networks_alone(tmp_path, monkeypatch):
    """A folder of a hub id's name comes before the hub, so small networks can stand in
    for the published ones.
    """
    monkeypatch.chdir(tmp_path)
    size = {
        "width": 8,
        "depths": [1],
        "heads": [1],
        "skips": [0],
        "patch": 4,
        "window": 4,
        "mlp_ratio": 1,
    }
    config, key = (
        Config(**size, in_channels=4, out_channels=4, resolution=16),
        jax.random.key(0),
    )
    Poseidon(config, key=key).save_pretrained("camlab-ethz/Poseidon-T")
    size = {"width": 8, "depth": 1, "heads": 1, "mlp_width": 8, "stem_width": 4}
    Walrus(["velocity_x", "velocity_y"], **size, key=key).save_pretrained(
        "polymathic-ai/walrus"
    )
    exec(*blocks("docs/pretrained.md", "python"), names := {})
    assert (names["later"].shape, names["increments"].shape) == (
        names["x"].shape,
        names["frames"].shape,
    )


def test_a_new_kind_of_method_is_one_file_of_the_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files("docs/classes.md", tmp_path)
    study = tiny.STUDY.replace("gain:Gain", "rates:decay").replace("0.1", "0.5")
    results = jaxbreak.run_study(
        tiny.write(tmp_path, study), tmp_path / "out", progress=False
    ).results
    assert results.nrmse.max() < 0.05 * results.nrmse_frame_0.min()
    model = jaxbreak.load_model(tmp_path / "out", results.checkpoint[0], "rates:decay")
    assert model.network.rates == pytest.approx(0.3, abs=0.02)


def test_the_calculator_prints_what_the_docs_show(tmp_path):
    for name, text in zip(
        ("surrogates.csv", "ladder.csv"), blocks("docs/deciding.md", "csv"), strict=True
    ):
        (tmp_path / name).write_text(text)
    command, _, shown = blocks("docs/deciding.md", "console")[0].partition("\n")
    assert python("-m", *command.split()[1:], cwd=tmp_path)[0] == shown


@pytest.mark.slow
def test_the_findings_are_those_of_the_kept_runs():
    page = read("docs/findings.md")
    assert (
        re.findall(r"^\| Problem .*?(?=\n\n)", page, re.MULTILINE | re.DOTALL)
        == tables()
    )


def test_the_commands_in_the_docs_parse():
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.splitlines()
    ] + [
        block.partition("\n")[0].removeprefix("$ ")
        for block in blocks("README.md", "console")
    ]
    calls = [
        call
        for line in lines
        if (call := re.match(r"(?:python3 go.py |python -m )?(jaxbreak\S*)(.*)", line))
    ]
    assert len(calls) > 10
    for module, rest in (call.groups() for call in calls):
        arguments = shlex.split(rest, comments=True)
        if module == "jaxbreak":
            COMMANDS[arguments[0]].make_context(module, arguments[1:])
        else:
            assert importlib.import_module(module).__doc__
            assert {word for word in arguments if word.startswith("-")} <= {
                "--scale",
                "--out",
                "--dry-run",
            }


def in_the_reference():
    """The paths of the objects whose docstrings the site shows."""
    pattern = r"^::: (\S+)(?:\n +options:\n +members: \[(.*)\])?"
    for page in PAGES:
        for path, members in re.findall(pattern, read(page), re.MULTILINE):
            yield path
            yield from (f"{path}.{name}" for name in re.findall(r"\w+", members))


def described(thing):
    text = inspect.getdoc(thing).partition("\nRaises:")[0]
    return set(re.findall(r"^    (\w+): \S", text, re.MULTILINE))


def arguments(thing):
    if hasattr(thing, "model_fields"):
        return set(thing.model_fields)
    if isinstance(thing, property):
        return set()
    if dataclasses.is_dataclass(thing) and not issubclass(thing, eqx.Module):
        names = [field.name for field in dataclasses.fields(thing)]
    else:
        function = thing.__init__ if inspect.isclass(thing) else thing
        names = inspect.signature(inspect.unwrap(function)).parameters
    return {name for name in names if name != "self" and not name.startswith("_")}


def test_the_reference_has_the_whole_public_api():
    paths = list(in_the_reference())
    for line in read("tests/data/api.txt").splitlines():
        name = re.match(r"[\w.]+", line)[0].removesuffix(".__init__")
        if name not in ("jaxbreak", "Result"):  # commands, and a row of results.csv
            assert any(path.endswith(f".{name}") for path in paths), name


def test_the_reference_describes_every_argument_and_no_other():
    shown = [pkgutil.resolve_name(path) for path in in_the_reference()]
    for thing in shown:
        if thing is not Answer:  # its fields are columns of results.csv
            bases = [one for one in getattr(thing, "__mro__", [thing]) if one in shown]
            assert set().union(*map(described, bases)) == arguments(thing), thing


@pytest.mark.parametrize(
    "name",
    [
        "FunctionProblem",
        "SteadyProblem",
        "CommandProblem",
        "DataProblem",
        "ExternalModel",
    ],
)
def test_help_lists_each_argument_once_and_names_no_base_class(name):
    kind = getattr(jaxbreak, name)
    text = inspect.getdoc(kind)
    listed = re.findall(r"^    (\w+): \S", text, re.MULTILINE)
    assert sorted(listed) == sorted(kind.model_fields)
    assert not any(f"`{base.__name__}`" in text for base in kind.__mro__[1:])


@pytest.mark.parametrize(
    ("page", "defined"), [("results.md", flags.FORWARD), ("inverse.md", flags.INVERSE)]
)
def test_the_flags_are_described_as_they_are_defined(page, defined):
    rows = [
        f"| `{name}` | {flag.meaning} | {flag.effect.value} |\n"
        for name, flag in defined.items()
    ]
    assert f"|---|\n{''.join(rows)}\n" in read(f"docs/{page}")


def test_the_calculators_columns_are_those_of_the_results():
    assert arguments(Answer) <= arguments(Result)


def test_the_reference_describes_every_command_and_option():
    page = hooks.on_page_markdown(read("docs/commands.md"))
    for name, command in COMMANDS.items():
        assert command.help and f"`jaxbreak {name}" in page
        for parameter in command.params:
            assert parameter.help and f"`: {parameter.help}" in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", read(path), re.MULTILINE) if anchor else []
        anchors = [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
        ]
        anchors += re.findall(r"^::: (\S+)", read(path), re.MULTILINE) if anchor else []
        assert not anchor or anchor in anchors, anchor
