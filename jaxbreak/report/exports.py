"""The files under `tables/`: for each problem, tables for a paper as LaTeX, and their
numbers in full as CSV.
"""

import math
import re
from collections.abc import Iterator, Sequence

import pandas as pd

from jaxbreak.analysis.results import Result
from jaxbreak.core.metrics import CASES
from jaxbreak.report import latex, numbers, published, tables, words
from jaxbreak.report.scored import Scored
from jaxbreak.report.tables import Table
from jaxbreak.storage.manifest import Manifest

#: The rows of each budget: a name, and the field, ladder and case that it shows.
_METRICS = [
    ("Data %", "data_percent", "paper", "avg"),
    *((f"nRMSE {case}", "nrmse", "paper", case) for case in CASES),
    *(
        (f"N* {case}, {ladder}", "n_star", ladder, case)
        for ladder in ("paper", "tuned")
        for case in CASES
    ),
]
_ROOMY = 2  # up to this many models leave room for intervals
_MARKS = {
    "∞": "∞: never breaks even.",
    "≥": "≥: a cheaper solver may exist.",
    "†": "†: allocation predicted by the power law.",
    " to ": "In brackets: the 90% interval.",
}


def files(
    manifest: Manifest,
    scored: Sequence[Scored],
    comparisons: Sequence[pd.DataFrame | None],
) -> dict[str, str]:
    made = {}
    for s, stem, comparison in zip(scored, _stems(scored), comparisons, strict=True):
        conditions = f"Measured on {manifest.hardware}, at the {manifest.scale} scale."
        measured = " ".join([conditions, *words.cautions(s.race, s.results)])
        sheets = {
            f"{stem}-ladder": (
                tables.ladder_frame([s.race]),
                tables.front(s.race),
                measured,
                2,
            )
        }
        if s.results:
            frame, table = _by_budget(s)
            cells = "".join(cell for row in table.rows for cell in row)
            sheets[stem] = (
                frame,
                table,
                " ".join(
                    [measured, *(v for mark, v in _MARKS.items() if mark in cells)]
                ),
                2,
            )
        if comparison is not None:
            frame = comparison.assign(source=published.CREDIT)
            sheets[f"{stem}-published"] = (
                frame,
                published.table(s.race, frame),
                f"{measured} {published.CREDIT}",
                3,
            )
        for name, (frame, table, note, text_columns) in sheets.items():
            made[f"tables/{name}.csv"] = tables.csv(frame)
            made[f"tables/{name}.tex"] = latex.render(
                table, name, note, text_columns=text_columns
            )
    return made


def _stems(scored: Sequence[Scored]) -> Iterator[str]:
    """File names that are safe and distinct on any file system."""
    taken = set()
    for s in scored:
        stem = base = (
            re.sub(r"[^a-z0-9]+", "_", s.race.label.lower()).strip("_")[:60]
            or "problem"
        )
        count = 1
        while stem in taken:
            stem = f"{base}_{(count := count + 1)}"
        taken.add(stem)
        yield stem


def _by_budget(s: Scored) -> tuple[pd.DataFrame, Table]:
    """The form of the paper's Tables 2 to 5: a column for each model, and a group of
    rows for each budget.
    """
    models = list(s.race.runs)
    index = {(r.model, r.budget_s, r.ladder, str(r.case)): r for r in s.results}
    values, texts = [], []
    for budget in sorted({r.budget_s for r in s.results}):
        for name, field, ladder, case in _METRICS:
            row = [index.get((model, budget, ladder, case)) for model in models]
            values.append(
                [budget, name, *(getattr(r, field) if r else math.nan for r in row)]
            )
            texts.append(
                [
                    f"{budget:,g} s",
                    name,
                    *(
                        _cell(r, field, len(models) <= _ROOMY) if r else "–"
                        for r in row
                    ),
                ]
            )
    title = (
        f"{s.race.label}: error, and solves to break even (N*) against the paper and "
        "tuned ladders"
    )
    frame = pd.DataFrame(values, columns=["budget_s", "metric", *models])
    return frame, Table(title, ["Budget", "Metric", *models], texts)


def _cell(result: Result, field: str, interval: bool) -> str:
    if field == "data_percent":
        return f"{result.data_percent:.3g}%{'†' if result.allocation == 'power_law' else ''}"
    if field == "nrmse":
        return numbers.error(result.nrmse)
    bound = (
        "≥" if "coarsest_rung" in result.flags and math.isfinite(result.n_star) else ""
    )
    text = bound + numbers.solves(result.n_star)
    if interval and math.isfinite(result.n_star_low):
        text += (
            f" ({numbers.solves(result.n_star_low)} to "
            f"{numbers.solves(result.n_star_high)})"
        )
    return text.replace("never", "∞")
