"""The paper's own results beside ours.

`paper_results.csv` holds Tables 2 to 8 of arXiv:2605.15399, as printed.
"""

from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import pandas as pd

from jaxbreak.analysis.results import Analysis
from jaxbreak.report import cells, numbers
from jaxbreak.report.tables import Table
from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.manifest import Manifest

CREDIT = (
    "Published values are from arXiv:2605.15399, measured on an NVIDIA L40S, and are "
    "for comparison only."
)

_KS = "kuramoto_sivashinsky"

#: A built-in name and its options, and the paper's name for that problem and variant.
_PROBLEMS: list[tuple[str, dict[str, Any], tuple[str, str]]] = [
    ("navier_stokes", {}, ("navier_stokes", "main")),
    ("ks_1d", {}, (_KS, "1d")),
    ("ks_2d", {}, (_KS, "main")),
    ("ks_3d", {}, (_KS, "3d")),
    ("gray_scott", {}, ("gray_scott", "main")),
    ("gray_scott", {"frames": 25, "horizon": 250}, ("gray_scott", "rollout_25")),
    ("gray_scott", {"frames": 50, "horizon": 500}, ("gray_scott", "rollout_50")),
    ("gray_scott", {"frames": 100, "horizon": 1000}, ("gray_scott", "rollout_100")),
    ("gray_scott", {"frames": 200, "horizon": 2000}, ("gray_scott", "main")),
    ("breakflow", {}, ("breakflow", "main")),
    ("breakflow", {"reynolds": "10-40"}, ("breakflow", "re_10_40")),
    ("breakflow", {"reynolds": "40-90"}, ("breakflow", "re_40_90")),
    ("breakflow", {"reynolds": "90-160"}, ("breakflow", "re_90_160")),
]
_KEY = ["model", "budget_s", "case"]

#: The heading and the format of each column. Published values keep their digits.
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "model": ("Model", str),
    "budget_s": ("Budget", "{:,g} s".format),
    "case": ("Case", str),
    "nrmse": ("nRMSE", numbers.error),
    "nrmse_published": ("nRMSE, published", "{:g}".format),
    "n_star": ("N*, paper ladder", numbers.solves),
    "n_star_published": (
        "N*, published",
        lambda n: f"{n:,.0f}".replace("inf", "never"),
    ),
}


def beside_ours(manifest: Manifest, analysis: Analysis) -> pd.DataFrame | None:
    """Ours on the paper's ladder and the published values, at the budgets of either.

    Returns:
        None if nothing is comparable.
    """
    problem = _problem(manifest, analysis.comparison)
    if manifest.scale != "paper" or problem is None:
        return None
    paper = _published(*problem)
    theirs = {
        label: paper[paper.model == entry["name"]].assign(model=label)
        for label, entry in manifest.declared("models")
        if label in analysis.models
        and _unchanged(entry)
        and entry["name"] in set(paper.model)
    }
    if not theirs:
        return None
    columns = [*_KEY, "nrmse", "n_star"]
    rows = [r for r in analysis.results if r.ladder == "paper" and r.model in theirs]
    ours = pd.DataFrame(map(vars, rows))[columns]
    flags = ours[_KEY].assign(flags=[" ".join(row.flags) for row in rows])
    published = pd.concat(theirs.values())[columns]
    both = ours.merge(published, "outer", _KEY, suffixes=("", "_published"))
    return both.merge(flags, "left", _KEY).fillna({"flags": ""})


def table(label: str, frame: pd.DataFrame) -> Table:
    """The outcome of `beside_ours`, as text."""
    header = [heading for heading, _ in _COLUMNS.values()]
    rows = [
        [_cell(column, row) for column in _COLUMNS] for row in frame.to_dict("records")
    ]
    return Table(f"{label}, beside the published values", header, rows)


def average_error(problem: str, model: str, budget_s: float) -> float:
    """The published error on a built-in problem with its default options."""
    (theirs,) = (row[2] for row in _PROBLEMS if row[:2] == (problem, {}))
    return _published(*theirs).set_index(_KEY).nrmse[model, budget_s, "avg"]


def _cell(column: str, row: Mapping[Any, Any]) -> str:
    _, as_text = _COLUMNS[column]
    if pd.isna(row[column]):
        return "–"
    flags = row["flags"].split() if column in ("nrmse", "n_star") else []
    return cells.marked(as_text(row[column]), flags, column)


def _published(problem: str, variant: str) -> pd.DataFrame:
    with resources.files(__package__).joinpath("paper_results.csv").open("rb") as file:
        paper = pd.read_csv(file, dtype={"budget_s": float})
    return paper[(paper.problem == problem) & (paper.variant == variant)]


def _problem(manifest: Manifest, comparison: Comparison) -> tuple[str, str] | None:
    """The paper's problem and variant, if this is one of them."""
    declared = {
        (label, entry.get("variant", "main")): (entry["name"], entry.get("options", {}))
        for label, entry in manifest.declared("problems")
    }
    ours = declared.get((comparison.problem, comparison.variant))
    for name, options, theirs in _PROBLEMS:
        if (name, options) == ours:
            return theirs
    return None


def _unchanged(model: Mapping[str, Any]) -> bool:
    """Whether this is the paper's architecture and start."""
    options = model.get("options", {})
    allowed = {"pretrained"}
    if model["name"] == "halfwalrus":  # it has no published weights; users bring them
        allowed.add("checkpoint")
    return options.keys() <= allowed and options.get("pretrained") is not False
