"""The paper's own results beside ours.

`paper_results.csv` holds Tables 2 to 8 of arXiv:2605.15399, as printed.
"""

from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import pandas as pd

from jaxbreak.analysis.results import Analysis
from jaxbreak.report import numbers
from jaxbreak.report.tables import Table
from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.manifest import Manifest

CREDIT = (
    "Published values are from arXiv:2605.15399, measured on an NVIDIA L40S, and are "
    "for comparison only."
)

#: A built-in name and its options, and the paper's name for that problem and variant.
_PROBLEMS: list[tuple[str, dict[str, Any], tuple[str, str]]] = [
    *(
        (name, {}, (name, "main"))
        for name in ("navier_stokes", "gray_scott", "breakflow")
    ),
    ("ks_1d", {}, ("kuramoto_sivashinsky", "1d")),
    ("ks_2d", {}, ("kuramoto_sivashinsky", "main")),
    ("ks_3d", {}, ("kuramoto_sivashinsky", "3d")),
    ("gray_scott", {"frames": 200, "horizon": 2000}, ("gray_scott", "main")),
    *(
        ("gray_scott", {"frames": n, "horizon": 10 * n}, ("gray_scott", f"rollout_{n}"))
        for n in (25, 50, 100)
    ),
    *(
        ("breakflow", {"reynolds": f"{a}-{b}"}, ("breakflow", f"re_{a}_{b}"))
        for a, b in ((10, 40), (40, 90), (90, 160))
    ),
]
_KEY = ["model", "budget_s", "case"]


def beside_ours(manifest: Manifest, analysis: Analysis) -> pd.DataFrame | None:
    """Ours on the paper's ladder and the published values, at the budgets of either.

    Returns:
        None if nothing is comparable.
    """
    if manifest.scale != "paper" or not (
        problem := _problem(manifest, analysis.comparison)
    ):
        return None
    with resources.files(__package__).joinpath("paper_results.csv").open("rb") as file:
        paper = pd.read_csv(file, dtype={"budget_s": float})
    paper = paper[(paper.problem == problem[0]) & (paper.variant == problem[1])]
    theirs = {
        label: paper[paper.model == entry["name"]].assign(model=label)
        for label, entry in manifest.declared("models")
        if label in analysis.models
        and _unchanged(entry)
        and (paper.model == entry["name"]).any()
    }
    if not theirs:
        return None
    columns = [*_KEY, "nrmse", "n_star"]
    ours = pd.DataFrame(
        [vars(r) for r in analysis.results if r.ladder == "paper" and r.model in theirs]
    )[columns]
    return ours.merge(
        pd.concat(theirs.values())[columns], "outer", _KEY, suffixes=("", "_published")
    )


def table(label: str, frame: pd.DataFrame) -> Table:
    """The published values keep their printed digits."""
    formats: dict[str, Callable[[Any], str]] = {
        "model": str,
        "budget_s": lambda budget: f"{budget:,g} s",
        "case": str,
        "nrmse": numbers.error,
        "nrmse_published": lambda error: f"{error:g}",
        "n_star": numbers.solves,
        "n_star_published": lambda count: f"{count:,.0f}".replace("inf", "never"),
    }
    rows = [
        [
            "–" if pd.isna(row[name]) else text(row[name])
            for name, text in formats.items()
        ]
        for row in frame.to_dict("records")
    ]
    header = [
        "Model",
        "Budget",
        "Case",
        "nRMSE",
        "nRMSE, published",
        "N*, paper ladder",
        "N*, published",
    ]
    return Table(f"{label}, beside the published values", header, rows)


def _problem(manifest: Manifest, comparison: Comparison) -> tuple[str, str] | None:
    for label, entry in manifest.declared("problems"):
        if (label, entry.get("variant", "main")) == (
            comparison.problem,
            comparison.variant,
        ):
            given = entry["name"], entry.get("options", {})
            return next(
                (
                    theirs
                    for name, options, theirs in _PROBLEMS
                    if (name, options) == given
                ),
                None,
            )
    return None


def _unchanged(model: Mapping[str, Any]) -> bool:
    """Whether this is the paper's architecture and start.

    HalfWalrus has no published weights, so users bring them.
    """
    options = model.get("options", {})
    allowed = (
        {"pretrained", "checkpoint"}
        if model["name"] == "halfwalrus"
        else {"pretrained"}
    )
    return options.keys() <= allowed and options.get("pretrained") is not False
