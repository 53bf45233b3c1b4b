"""The docs' examples work as they are written."""

import importlib
import re
import shlex
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest
import typer

import jaxbreak
from docs.measured.tables import tables
from jaxbreak import cli
from jaxbreak.models import Poseidon, Walrus
from jaxbreak.models.poseidon.config import Config
from jaxbreak.surrogates import registry
from tests.helpers import python
from tests.study import tiny

ROOT = Path(__file__).parents[1]
PAGES = [
    *ROOT.glob("README.md"),
    *sorted(ROOT.glob("[a-z]*/README.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
]
COMMANDS = typer.main.get_command(cli.app).commands


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


def test_no_example_goes_untested():
    """A new block of Python or TOML needs a test below."""
    counts = {
        kind: {page.name: n for page in PAGES if (n := len(blocks(page, kind)))}
        for kind in ("python", "toml")
    }
    assert counts["python"] == {
        "README.md": 1,
        "development.md": 1,
        "external.md": 1,
        "own.md": 2,
        "pretrained.md": 1,
        "python.md": 1,
    }
    assert counts["toml"] == {
        "data.md": 1,
        "finding.md": 2,
        "own.md": 1,
        "pretrained.md": 1,
        "problems.md": 1,
        "studies.md": 1,
    }


@pytest.mark.parametrize(
    ("page", "label"),
    [
        ("studies.md", "ks_2d (biharmonic)"),
        ("problems.md", "allen_cahn"),
        ("finding.md", "model "),
        pytest.param("pretrained.md", "halfwalrus", marks=pytest.mark.slow),
    ],
)
def test_the_study_files_plan(tmp_path, page, label):
    for text in blocks(f"docs/{page}", "toml"):
        (tmp_path / "study.toml").write_text(text)
        assert label in jaxbreak.dry_run(tmp_path / "study.toml")


def test_the_study_of_a_data_file_plans_as_it_says(tmp_path):
    for name, points in {"darcy": 16, "coarse": 8}.items():
        fields = np.ones((1000, points, points))
        np.savez(tmp_path / f"{name}.npz", a=fields, u=fields)
    (tmp_path / "study.toml").write_text(*blocks("docs/data.md", "toml"))
    assert "976 train" in jaxbreak.dry_run(tmp_path / "study.toml")


@pytest.mark.slow
def test_a_model_that_is_trained_already(tmp_path):
    out, _ = python("-c", *blocks("docs/external.md", "python"), cwd=tmp_path)
    assert "On darcy, linear" in out


@pytest.mark.slow
def test_an_own_flax_model_on_an_own_pde(tmp_path):
    for name, text in re.findall(
        r"`(\S+)`:\n\n```\w+\n(.*?)```", read("docs/own.md"), re.DOTALL
    ):
        (tmp_path / name).write_text(text)
    assert (
        "On fisher, Net with a budget of 2 s"
        in python("-m", "jaxbreak", "run", "study.toml", cwd=tmp_path)[0]
    )


@pytest.mark.slow
def test_the_readmes_study(tmp_path):
    (tmp_path / "example.py").write_text(*blocks("README.md", "python"))
    out, _ = python("example.py", cwd=tmp_path)
    assert re.search(r"Net +tuned +worst", out) and "Cheapest: " in out


@pytest.mark.slow
def test_the_pieces_alone():
    error, solves = map(
        float,
        re.findall(r"= (\S+)", python("-c", *blocks("docs/python.md", "python"))[0]),
    )
    assert error < 0.3 and solves > 0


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


def test_a_new_kind_of_method_is_one_file_and_one_line(tmp_path, monkeypatch):
    module = types.ModuleType("jaxbreak.surrogates.decay")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(*blocks("docs/development.md", "python"), vars(module))
    monkeypatch.setitem(registry.MODELS, "decay", ("surrogates.decay", ""))
    study = tiny.STUDY.replace('"gain:Gain"', '"decay"').replace("0.1", "0.5")
    results = jaxbreak.run_study(
        tiny.write(tmp_path, study), tmp_path / "out", progress=False
    ).results
    assert results.nrmse.max() < 0.05 * results.nrmse_frame_0.min()
    rates = jaxbreak.load_model(tmp_path / "out", results.checkpoint[0]).network.rates
    assert rates == pytest.approx(0.3, abs=0.02)


def test_the_calculator_prints_what_the_docs_show(tmp_path):
    for name, text in zip(
        ("surrogates.csv", "ladder.csv"), blocks("docs/deciding.md", "csv"), strict=True
    ):
        (tmp_path / name).write_text(text)
    command, _, shown = blocks("docs/deciding.md", "console")[0].partition("\n")
    assert python("-m", *command.split()[1:], cwd=tmp_path)[0] == shown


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


def test_the_reference_has_every_command_option_and_key():
    synopsis = {
        line.split()[1]: line
        for line in blocks("docs/commands.md", "text")[0].splitlines()
    }
    for name, command in COMMANDS.items():
        options = {
            parameter.opts[0]
            for parameter in command.params
            if parameter.opts[0].startswith("-")
        }
        assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", synopsis[name])) == options
    for page, names in {
        "studies.md": jaxbreak.Study.model_fields,
        "python.md": jaxbreak.__all__,
    }.items():
        assert [
            name
            for name in names
            if not re.search(rf"[`.]{name}[`(]", read(f"docs/{page}"))
        ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", read(path), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
        ], anchor
