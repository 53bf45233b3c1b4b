"""The files under `tables/`: tables for a paper as LaTeX, and in full as CSV."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.experiments.paper import published
from jaxbreak.report import caveats, cells, latex, rungs, submission, tables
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
#: The ladder and case of each table of results, by the end of its file's name.
_VIEWS: dict[str, tuple[str, Case]] = {
    "": ("tuned", "avg"),
    "-worst": ("tuned", "worst"),
    "-paper": ("paper", "avg"),
    "-paper-worst": ("paper", "worst"),
}
_MARKS = {
    "∞": "∞: never breaks even.",
    "≥": "≥: a cheaper solver may exist, so N* may be larger.",
    "≤": "≤: a cheaper solver may exist, so the speed-up may be smaller.",
    "trivial": "Trivial: no better than a free baseline, so of no use at any speed.",
    "‡": "‡: the error is below the reference's own.",
    "†": "†: allocation predicted by the power law.",
    "\n(": "In brackets: the 90% interval.",
}


def files(
    manifest: Manifest,
    analyses: Sequence[Analysis],
    beside_paper: Sequence[pd.DataFrame | None],
) -> dict[str, str]:
    """The text of each file, by its path in the run folder."""
    made = {}

    def add(name: str, table: Table, note: str, text: int) -> None:
        shown = "".join(cell for row in table.rows for cell in row[text:])
        marks = [meaning for mark, meaning in _MARKS.items() if mark in shown]
        note = " ".join([note, *marks])
        made[f"tables/{name}.tex"] = latex.render(table, name, note, text_columns=text)

    conditions = f"Measured on {manifest.hardware}, at the {manifest.scale} scale."
    for analysis, stem, both in zip(
        analyses, _stems(analyses), beside_paper, strict=True
    ):
        made[f"tables/{stem}-ladder.csv"] = tables.csv(tables.ladder_frame([analysis]))
        key = rungs.key(analysis.comparison, analysis.comparison.reference.name)
        note = " ".join([conditions, *caveats.cautions(analysis.comparison, {}), *key])
        add(f"{stem}-ladder", _rungs(analysis), note, 2)
        if analysis.results:
            made[f"tables/{stem}.csv"] = tables.csv(_by_budget(analysis))
            for ending, view in _VIEWS.items():
                own = f"{conditions} {_cautions(analysis, analysis.shown(*view))}"
                add(stem + ending, submission.table(analysis, *view), own, 2)
        if both is not None:
            remarks = [cells.flagged(flags.split()) for flags in both["flags"]]
            table = replace(published.table(analysis.label, both), remarks=remarks)
            rows = [result for result in analysis.results if result.ladder == "paper"]
            note = f"{conditions} {_cautions(analysis, rows)}"
            credited = both.drop(columns="flags").assign(
                source=published.CREDIT, flags=both["flags"]
            )
            made[f"tables/{stem}-published.csv"] = tables.csv(credited)
            add(f"{stem}-published", table, f"{note} {published.CREDIT}", 3)
    return made


def _rungs(analysis: Analysis) -> Table:
    table = tables.rungs(analysis)
    noisy = (analysis.ladders[name].is_noisy(rung) for name, rung, *_ in table.rows)
    return replace(table, remarks=["its timing was noisy" * one for one in noisy])


def _cautions(analysis: Analysis, results: Sequence[Result]) -> str:
    flags: dict[str, set[str]] = {model: set() for model in analysis.models}
    for result in results:
        flags[result.model] |= set(result.flags) - cells.MARKED
    return " ".join(caveats.cautions(analysis.comparison, flags))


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


def _by_budget(analysis: Analysis) -> pd.DataFrame:
    """A table like the paper's Tables 2 to 5, with a column for each model."""
    models, results = analysis.models, analysis.results
    index = {(r.model, r.budget_s, r.ladder, str(r.case)): r for r in results}
    values = []
    for budget in sorted({result.budget_s for result in results}):
        for name, field, ladder, case in _METRICS:
            row = [index.get((model, budget, ladder, case)) for model in models]
            exact = [getattr(result, field) if result else math.nan for result in row]
            raised = [" ".join(result.flags) if result else "" for result in row]
            values.append([budget, name, *exact, *raised])
    of_flags = [f"flags of {model}" for model in models]
    return pd.DataFrame(values, columns=["budget_s", "metric", *models, *of_flags])
