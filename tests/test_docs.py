"""The docs' examples work as they are written."""

import re
from pathlib import Path

import pytest

import jaxbreak
from tests.test_commands import python

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "label"),
    [
        ("studies.md", "ks_2d (biharmonic)"),
        ("problems.md", "allen_cahn"),
        pytest.param("pretrained.md", "halfwalrus", marks=pytest.mark.slow),
    ],
)
def test_the_study_files_plan(tmp_path, page, label):
    (tmp_path / "study.toml").write_text(*blocks(page, "toml"))
    assert label in jaxbreak.dry_run(tmp_path / "study.toml")


@pytest.mark.slow
def test_an_own_flax_model_on_an_own_pde(tmp_path):
    for name, text in re.findall(
        r"`(\S+)`:\n\n```\w+\n(.*?)```", (DOCS / "own.md").read_text(encoding="utf-8"), re.DOTALL
    ):
        (tmp_path / name).write_text(text)
    assert "On fisher, Net with a budget of 2 s" in python("-m", "jaxbreak", "run", "study.toml", cwd=tmp_path)[0]


@pytest.mark.slow
def test_the_python_example(tmp_path):
    assert "On ks_1d, ffno" in python("-c", *blocks("studies.md", "python"), cwd=tmp_path)[0]


def test_the_calculator_prints_what_the_docs_show(tmp_path):
    for name, text in zip(("surrogates.csv", "ladder.csv"), blocks("deciding.md", "csv"), strict=True):
        (tmp_path / name).write_text(text)
    command, _, shown = blocks("deciding.md", "console")[0].partition("\n")
    assert python("-m", *command.split()[1:], cwd=tmp_path)[0] == shown
