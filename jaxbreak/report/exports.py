"""The files under `tables/`: tables for a paper as LaTeX, and in full as CSV."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

import pandas as pd

from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core.metrics import CASES
from jaxbreak.experiments.paper import published
from jaxbreak.report import caveats, cells, latex, numbers, rungs, tables
from jaxbreak.report.tables import Table
from jaxbreak.storage.manifest import Manifest

#: The rows of each budget: a name, and the field, ladder and case that it shows.
_METRICS = [
    ("Data %", "data_percent", "paper", "avg"),
    *((f"nRMSE {case}", "nrmse", "paper", case) for case in CASES),
    *(
        (f"{name} {case}, {ladder}", field, ladder, case)
        for name, field in (("N*", "n_star"), ("Speed-up", "speed_up"))
        for ladder in ("paper", "tuned")
        for case in CASES
    ),
]
_ROOMY = 2  # up to this many models leave room for intervals
#: The flags that a cell shows. The caption has the others.
_IN_CELLS = {"trivial", "coarsest_rung", "below_reference_error"}
_MARKS = {
    "∞": "∞: never breaks even.",
    "≥": "≥: a cheaper solver may exist, so N* may be larger.",
    "≤": "≤: a cheaper solver may exist, so the speed-up may be smaller.",
    "trivial": "Trivial: no better than a free baseline, so of no use at any speed.",
    "‡": "‡: the error is below the reference's own.",
    "†": "†: allocation predicted by the power law.",
    " to ": "In brackets: the 90% interval.",
}


def files(
    manifest: Manifest,
    analyses: Sequence[Analysis],
    beside_paper: Sequence[pd.DataFrame | None],
) -> dict[str, str]:
    """The text of each file, by its path in the run folder."""
    made = {}

    def add(name: str, frame: pd.DataFrame, table: Table, note: str, text: int) -> None:
        shown = "".join(cell for row in table.rows for cell in row[text:])
        marks = [meaning for mark, meaning in _MARKS.items() if mark in shown]
        note = " ".join([note, *marks])
        made[f"tables/{name}.csv"] = tables.csv(frame)
        made[f"tables/{name}.tex"] = latex.render(table, name, note, text_columns=text)

    conditions = f"Measured on {manifest.hardware}, at the {manifest.scale} scale."
    for analysis, stem, both in zip(
        analyses, _stems(analyses), beside_paper, strict=True
    ):
        flags: dict[str, set[str]] = {model: set() for model in analysis.models}
        for result in analysis.results:
            flags[result.model] |= set(result.flags) - _IN_CELLS
        note = " ".join([conditions, *caveats.cautions(analysis.comparison, flags)])
        ladders = tables.ladder_frame([analysis])
        key = rungs.key(analysis.comparison, analysis.comparison.reference.name)
        keyed = " ".join([note, *key])
        add(f"{stem}-ladder", ladders, tables.rungs(analysis), keyed, 2)
        if analysis.results:
            frame, table = _by_budget(analysis)
            add(stem, frame, table, note, 2)
        if both is not None:
            table = published.table(analysis.label, both)
            credited = both.drop(columns="flags").assign(
                source=published.CREDIT, flags=both["flags"]
            )
            add(f"{stem}-published", credited, table, f"{note} {published.CREDIT}", 3)
    return made


def _stems(analyses: Sequence[Analysis]) -> Iterator[str]:
    """File names that are safe and distinct on any file system."""
    taken = set()
    for analysis in analyses:
        safe = re.sub(r"[^a-z0-9]+", "_", analysis.label.lower()).strip("_")
        base = safe[:60] or "problem"
        numbered = (f"{base}_{number}" for number in itertools.count(2))
        stem = next(s for s in itertools.chain([base], numbered) if s not in taken)
        taken.add(stem)
        yield stem


def _by_budget(analysis: Analysis) -> tuple[pd.DataFrame, Table]:
    """A table like the paper's Tables 2 to 5, with a column for each model.

    Its rows are grouped by budget. The data frame holds the unrounded values.
    """
    models, results = analysis.models, analysis.results
    index = {(r.model, r.budget_s, r.ladder, str(r.case)): r for r in results}
    roomy = len(models) <= _ROOMY
    values, texts = [], []
    for budget in sorted({result.budget_s for result in results}):
        for name, field, ladder, case in _METRICS:
            row = [index.get((model, budget, ladder, case)) for model in models]
            exact = [getattr(result, field) if result else math.nan for result in row]
            raised = [" ".join(result.flags) if result else "" for result in row]
            values.append([budget, name, *exact, *raised])
            shown = [_cell(result, field, roomy) if result else "–" for result in row]
            if field != "n_star" or any(map(_might_pay, filter(None, row))):
                texts.append([f"{budget:,g} s", name, *shown])
    title = (
        f"{analysis.label}: error, solves to break even (N*) and speed-up at equal "
        "accuracy, against the paper and tuned ladders. Below a speed-up of 1 a model "
        "never breaks even, and N* is left out where none does"
    )
    of_flags = [f"flags of {model}" for model in models]
    frame = pd.DataFrame(values, columns=["budget_s", "metric", *models, *of_flags])
    return frame, Table(title, ["Budget", "Metric", *models], texts)


def _might_pay(result: Result) -> bool:
    return not result.is_void and min(result.n_star, result.n_star_low) < math.inf


def _cell(result: Result, field: str, interval: bool) -> str:
    if field == "data_percent" and result.allocation == "declared":
        return "–"
    if field == "data_percent":
        return f"{result.data_percent:.3g}%{'†' * (result.allocation == 'power_law')}"
    if field == "nrmse":
        return cells.marked(numbers.error(result.nrmse), result.flags, field)
    if field == "speed_up":
        text = cells.speed_up(result, interval)
    elif math.isfinite(result.n_star_low) and interval:
        text = "{} ({})".format(*cells.n_star_and_interval(result))
    else:
        text = numbers.solves(result.n_star)
    return cells.marked(text, result.flags, field).replace("never", "∞")
