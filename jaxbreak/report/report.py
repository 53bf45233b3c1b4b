"""Everything that is derived from a run folder's records."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from jaxbreak.analysis.results import results
from jaxbreak.core.errors import InputError
from jaxbreak.report import (
    exports,
    figures,
    laws,
    notes,
    output,
    page,
    published,
    tables,
    terminal,
    words,
)
from jaxbreak.report.answers import answer
from jaxbreak.report.scored import Scored
from jaxbreak.storage.folder import RunFolder


@dataclass(frozen=True)
class Report:
    """`results`, `ladder` and `scaling` are the CSV files of those names.

    Printing it gives the commands' output.
    """

    results: pd.DataFrame
    ladder: pd.DataFrame
    scaling: pd.DataFrame
    verdicts: list[str]
    page: Path
    failures: list[str]
    _text: terminal.Text

    def __str__(self) -> str:
        return self._text.plain()

    def __rich__(self) -> terminal.Text:
        return self._text


def write_report(folder: str | os.PathLike[str]) -> Report:
    """Write the tables, the figures and `report.html` of a run folder afresh, from its
    records.
    """
    run = RunFolder(Path(folder))
    manifest, recorded = run.manifest(), run.races()
    if not recorded:
        raise InputError(
            f"{folder} has no finished ladder to report on yet; run its study again "
            "to continue"
        )
    races = [
        race.model_copy(
            update={"runs": {m: runs for m, runs in race.runs.items() if runs}}
        )
        for race in recorded
    ]
    scored = [Scored(race, results(race)) for race in races]
    verdicts = [
        words.verdict(s.race.label, *pair)
        for s in scored
        for pair in words.headline(s.results)
    ]
    answers = [(s.race.label, *answer(s)) for s in scored]
    fitted, no_laws = laws.landscapes(races)
    warnings, legend = notes.warnings(manifest, recorded), notes.legend(scored)
    comparisons = [published.comparison(manifest, s) for s in scored]
    pictures = figures.pictures(manifest, scored, fitted)
    several = any(len(race.runs) > 1 for race in races)

    remarks = {
        "answers": answers,
        "verdicts": verdicts,
        "notes": warnings,
        "legend": legend,
        "several": several,
    }
    html = page.render(
        manifest,
        scored,
        comparisons,
        pictures,
        laws=[*map(str, fitted), *no_laws],
        **remarks,
    )

    frames = {
        "results": tables.results_frame([row for s in scored for row in s.results]),
        "ladder": tables.ladder_frame(races),
        "scaling": laws.frame(fitted),
    }
    files: dict[str, str | bytes] = {
        f"{name}.csv": tables.csv(frame) for name, frame in frames.items()
    }
    for name, picture in pictures.items():
        files |= {
            f"figures/{name}.png": picture.png,
            f"figures/{name}.pdf": picture.pdf,
        }
    output.publish(
        run.path,
        {**files, **exports.files(manifest, scored, comparisons), "report.html": html},
    )

    path = run.path / "report.html"
    shown = [
        t
        for s in scored
        for t in tables.summary(s.race, s.results, detailed=False)
        or [tables.front(s.race)]
    ]
    overall = [
        f"{label}: {verdict} {reason}" for label, verdict, reason in answers if several
    ]
    footnotes = [*notes.references(races), *legend, *map(str, fitted), *warnings]
    text = terminal.Text(shown, footnotes, [*verdicts, *overall, f"Report: {path}"])
    return Report(
        frames["results"],
        frames["ladder"],
        frames["scaling"],
        verdicts,
        path,
        list(manifest.failures),
        text,
    )
