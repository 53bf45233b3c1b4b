"""Everything that is derived from a run folder's records."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from jaxbreak.core.errors import InputError
from jaxbreak.experiments.paper import published
from jaxbreak.report import (
    caveats,
    channels,
    exports,
    figures,
    inversions,
    laws,
    legend,
    page,
    screen,
    search,
    sharing,
    tables,
    terminal,
    verdicts,
)
from jaxbreak.storage import formats
from jaxbreak.storage.files import write_atomically

_INDEX = ".report-files"
_REMOVABLE = re.compile(r"(figures|tables)/[\w-]+\.\w+|inversion\w+\.csv")


@dataclass(frozen=True)
class Report(terminal.Printed):
    """What a study found. Printing it gives the verdicts and their cautions.

    Attributes:
        results: The rows of `results.csv`.
        front: The rows of `front.csv`.
        ladder: The rows of `ladder.csv`.
        scaling: The rows of `scaling.csv`.
        inversions: The rows of `inversions.csv`, if the study sets `inverse`.
        verdicts: The conclusion for each problem and model, in words. Its numbers are
            in `verdicts.csv`.
        page: The path of `report.html`.
        failures: Each job that failed, with its cause.
    """

    results: pd.DataFrame
    ladder: pd.DataFrame
    scaling: pd.DataFrame
    verdicts: list[str]
    page: Path
    failures: list[str]
    _text: terminal.Text
    front: pd.DataFrame
    inversions: pd.DataFrame

    def __str__(self) -> str:
        return self._text.plain()

    def __rich__(self) -> terminal.Text:
        return self._text


def write_report(
    folder: str | os.PathLike[str], out: str | os.PathLike[str] | None = None
) -> Report:
    """Write a run's tables, figures and page afresh from its records.

    Args:
        folder: A run folder or a bundle.
        out: Where to write them. By default that is the run folder, or `NAME-report`
            beside a bundle `NAME.zip`.
    """
    run = formats.opened(Path(folder))
    manifest, analyses = run.manifest(), sharing.analyses(run, "report on")
    comparisons, home = [one.comparison for one in analyses], _home(run.path, out)
    fitted, unfitted = laws.landscapes(comparisons)
    beside_paper = [published.beside_ours(manifest, one) for one in analyses]
    inverse = sharing.inverse_analyses(run, analyses)
    pictures = figures.pictures(manifest, analyses, fitted, inverse)
    searches = [found for one in analyses for found in search.answers(one, run.path)]
    unsearched = [
        a
        for a in analyses
        if a.comparison.evidence.keys() != a.comparison.runs.keys()
        or not a.comparison.runs
    ]
    remarks = page.Remarks(
        answers=[(one.label, *verdicts.answer(one)) for one in unsearched],
        searches=searches,
        warnings=[
            *caveats.warnings(manifest, comparisons),
            *(warning for one in analyses for warning in channels.warnings(one)),
        ],
        legend=legend.legend(analyses),
        laws=[str(law) for law in fitted],
        unfitted=unfitted,
        inversions=[inversions.section(one) for one in inverse],
    )
    frames, scaling = sharing.frames(analyses), laws.frame(fitted)
    texts = sharing.csv_files(frames, inverse)
    checks = sharing.on_reproduction(run, texts)
    files: dict[str, str | bytes] = {**texts, "scaling.csv": tables.csv(scaling)}
    files["curves.csv"] = tables.csv(tables.curves_frame(comparisons))
    for name, picture in pictures.items():
        files[f"figures/{name}.png"] = picture.png
        files[f"figures/{name}.pdf"] = picture.pdf
    files |= exports.files(manifest, analyses, beside_paper)
    files["report.html"] = page.render(
        manifest, analyses, beside_paper, pictures, remarks, files
    )
    _publish(home, files)

    path = home / "report.html"
    return Report(
        verdicts=[verdicts.verdict(one, m) for one in analyses for m in one.models],
        page=path,
        failures=list(manifest.failures),
        _text=screen.text(manifest, analyses, inverse, path, checks),
        inversions=inversions.results_frame(inverse),
        results=frames["results"],
        front=frames["front"],
        ladder=frames["ladder"],
        scaling=scaling,
    )


def _home(run: Path, out: str | os.PathLike[str] | None) -> Path:
    """The folder for a report. It may not hold another run, whose files it would be."""
    usual = run if run.is_dir() else run.with_name(f"{run.stem}-report")
    home = Path(out) if out else usual
    if (home / "manifest.json").exists() and not home.samefile(run):
        raise InputError(f"{home} is the folder of another run; choose another `out`")
    return home


def _publish(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Write the files, and remove those that only an earlier report had.

    An index names what was written, so a user's own files are never taken for stale.
    """
    index = folder / _INDEX
    if index.is_file():
        for name in index.read_text(encoding="utf-8", errors="replace").split():
            if name not in files and _REMOVABLE.fullmatch(name):
                (folder / name).unlink(missing_ok=True)
    write_atomically(index, "".join(f"{name}\n" for name in files))
    for name, content in files.items():
        write_atomically(folder / name, content)
