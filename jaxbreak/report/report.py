"""Everything that is derived from a run folder's records."""

import base64
import io
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from jaxbreak.analysis.ladders import reference_error
from jaxbreak.analysis.overhead import uncharged
from jaxbreak.analysis.results import FLAGS, results
from jaxbreak.errors import InputError
from jaxbreak.files import write_atomically
from jaxbreak.folder import RunFolder
from jaxbreak.records import Race
from jaxbreak.report import costs, landscape, style, tables, terminal, vorticity, words
from jaxbreak.report.fields import fields

_FIGURES = ("work_precision", "crossing", "difficulty", "landscape", "fields", "vorticity")


@dataclass(frozen=True)
class Report:
    """`results`, `ladder` and `scaling` are the CSV files of those names. Printing it gives the commands' output."""

    results: pd.DataFrame
    ladder: pd.DataFrame
    scaling: pd.DataFrame
    verdicts: list[str]
    page: Path
    _text: terminal.Text

    def __str__(self) -> str:
        return self._text.plain()

    def __rich__(self) -> terminal.Text:
        return self._text


def write_report(folder: str | os.PathLike[str]) -> Report:
    """Write the CSV files, the figures and `report.html` of a run folder afresh, from its records."""
    run = RunFolder(Path(folder))
    manifest, races = run.manifest(), run.races()
    if not races:
        raise InputError(f"{folder} has no finished ladder to report on yet; run its study again to continue")
    scored = [(race, results(race)) for race in races]
    rows = [row for _, own in scored for row in own]
    verdicts = [words.verdict(race.label, *pair) for race, own in scored for pair in words.headline(own)]
    laws, no_laws = landscape.landscapes(races)

    frames = {
        "results": tables.results_frame(rows),
        "ladder": tables.ladder_frame(races),
        "scaling": landscape.frame(laws),
    }
    for name, frame in frames.items():
        write_atomically(run.path / f"{name}.csv", tables.csv(frame))

    notes = [] if manifest.finished else ["This study is unfinished; run it again to continue."]
    if manifest.scale == "smoke":
        notes.append("The smoke scale only exercises the plumbing, so these numbers mean little.")
    legend = [f"{flag}: {meaning}." for flag, meaning in FLAGS.items() if any(flag in row.flags for row in rows)]
    if any(row.allocation == "power_law" for row in rows):
        legend.insert(0, "†: the amount of data was predicted by the power law; the model was really trained.")
    if any(row.n_star_end_to_end is not None for row in rows):
        legend.append("end to end: N* if the solver also pays for start-up, meshing and sampling in every run.")
    legend += [
        f"{model} on {race.label}: {words.pretraining(runs[0].pretraining)}."
        for race in races
        for model, runs in race.runs.items()
        if runs[0].pretraining and runs[0].pretraining.checkpoint
    ]
    notes += dict.fromkeys(f"{race.problem}: {race.facts['caveat']}." for race in races if "caveat" in race.facts)
    spent: Counter[str] = Counter()
    for race in races:
        spent.update(uncharged(race))

    page = run.path / "report.html"
    environment = jinja2.Environment(loader=jinja2.PackageLoader("jaxbreak", "report"), autoescape=True)
    html = environment.get_template("page.html").render(
        manifest=manifest,
        notes=notes,
        verdicts=verdicts,
        figures=_save(_figures(scored, laws, manifest.axis), run.path / "figures"),
        summaries=[table for race, own in scored for table in tables.summary(race, own, detailed=True)],
        legend=legend,
        laws=[*map(str, laws), *no_laws],
        problems=[(race.label, _facts(race), tables.front(race)) for race in races],
        uncharged={name: words.duration(s) for name, s in [*spent.items(), ("total", sum(spent.values()))]},
    )
    write_atomically(page, html)

    shown = [t for race, own in scored for t in tables.summary(race, own, detailed=False) or [tables.front(race)]]
    text = terminal.Text(shown, [*legend, *map(str, laws), *notes], [*verdicts, f"Report: {page}"])
    return Report(frames["results"], frames["ladder"], frames["scaling"], verdicts, page, text)


def _figures(scored: costs.Scored, laws: list[landscape.Landscape], axis: str) -> dict[str, Figure]:
    races = [race for race, _ in scored]
    colours = style.model_colours(races)
    figures = {"work_precision": costs.work_precision(scored, colours), "fields": fields(races, colours)}
    if colours:
        figures["crossing"] = costs.crossing(scored)
    if colours and len(races) > 1:
        figures["difficulty"] = costs.difficulty(scored, colours, axis)
    if laws:
        figures["landscape"] = landscape.figure(laws)
    if flow := vorticity.figure(races):
        figures["vorticity"] = flow
    return figures


def _save(figures: dict[str, Figure], folder: Path) -> dict[str, str]:
    """Write the figures, remove those of an earlier study, and return each as base64 for the page."""
    encoded = {}
    for name in _FIGURES:
        if name in figures:
            figures[name].savefig(png := io.BytesIO(), format="png", dpi=130)
            write_atomically(folder / f"{name}.png", png.getvalue())
            encoded[name] = base64.b64encode(png.getvalue()).decode()
        else:
            (folder / f"{name}.png").unlink(missing_ok=True)
    return encoded


def _facts(race: Race) -> dict[str, str]:
    floor = reference_error(race, "avg")
    return race.facts | {
        "given frames": str(race.given_frames),
        "test trajectories": f"{len(race.calibration.persistence.squared_error):,}",
        "cost of a training trajectory": words.duration(race.generation.seconds),
        "reference against a refined run": "not measured" if floor is None else words.error(floor),
    }
