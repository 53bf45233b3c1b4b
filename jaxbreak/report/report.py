"""Everything that is derived from a run folder's records."""

import base64
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd

from jaxbreak.analysis.ladders import reference_error
from jaxbreak.analysis.overhead import uncharged
from jaxbreak.analysis.results import FLAGS, results
from jaxbreak.errors import InputError
from jaxbreak.folder import Manifest, RunFolder
from jaxbreak.records import Race
from jaxbreak.report import exports, figures, landscape, numbers, output, published, tables, terminal, words
from jaxbreak.report.answers import answer
from jaxbreak.report.scored import Scored


@dataclass(frozen=True)
class Report:
    """`results`, `ladder` and `scaling` are the CSV files of those names. Printing it gives the commands' output."""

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
    """Write the tables, the figures and `report.html` of a run folder afresh, from its records."""
    run = RunFolder(Path(folder))
    manifest, recorded = run.manifest(), run.races()
    if not recorded:
        raise InputError(f"{folder} has no finished ladder to report on yet; run its study again to continue")
    races = [race.model_copy(update={"runs": {m: runs for m, runs in race.runs.items() if runs}}) for race in recorded]
    scored = [Scored(race, results(race)) for race in races]
    verdicts = [words.verdict(s.race.label, *pair) for s in scored for pair in words.headline(s.results)]
    answers = [(s.race.label, *answer(s)) for s in scored]
    laws, no_laws = landscape.landscapes(races)
    notes, legend = _notes(manifest, recorded), _legend(scored)
    comparisons = [published.comparison(manifest, s) for s in scored]
    pictures = figures.pictures(manifest, scored, laws)
    several = any(len(race.runs) > 1 for race in races)

    environment = jinja2.Environment(loader=jinja2.PackageLoader("jaxbreak", "report"), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    html = environment.get_template("page.html").render(
        manifest=manifest,
        notes=notes,
        answers=answers,
        verdicts=verdicts,
        several=several,
        reduced=bool(_reduced_precision(scored)),
        pictures=pictures,
        summaries=[(s.race.label, tables.summary(s.race, s.results, detailed=True)) for s in scored if s.results],
        legend=legend,
        published=[published.table(r, frame) for r, frame in zip(races, comparisons, strict=True) if frame is not None],
        credit=published.CREDIT,
        laws=[*map(str, laws), *no_laws],
        problems=[(race.label, _facts(race), tables.front(race)) for race in races],
        uncharged=_uncharged(races),
    )
    frames = {
        "results": tables.results_frame([row for s in scored for row in s.results]),
        "ladder": tables.ladder_frame(races),
        "scaling": landscape.frame(laws),
    }
    files: dict[str, str | bytes] = {f"{name}.csv": tables.csv(frame) for name, frame in frames.items()}
    for name, picture in pictures.items():
        files |= {f"figures/{name}.png": picture.png, f"figures/{name}.pdf": picture.pdf}
    output.publish(run.path, {**files, **exports.files(manifest, scored, comparisons), "report.html": html})

    page = run.path / "report.html"
    shown = [t for s in scored for t in tables.summary(s.race, s.results, detailed=False) or [tables.front(s.race)]]
    overall = [f"{label}: {verdict} {reason}" for label, verdict, reason in answers if several]
    text = terminal.Text(shown, [*legend, *map(str, laws), *notes], [*verdicts, *overall, f"Report: {page}"])
    return Report(frames["results"], frames["ladder"], frames["scaling"], verdicts, page, list(manifest.failures), text)


def _notes(manifest: Manifest, races: Sequence[Race]) -> list[str]:
    notes = [] if manifest.finished else ["This study is unfinished; run it again to continue."]
    if manifest.failures:
        notes += [*manifest.failures, "These results lack those jobs and all that builds on them; run again to retry."]
    notes += [
        f"A rung of {race.label} is missing, so its N* may be too small."
        for race in races
        if {*race.search.paper, *race.search.tuned} - {rung.name for rung in race.rungs}
    ]
    if manifest.scale == "smoke":
        notes.append("The smoke scale only exercises the plumbing, so these numbers mean little.")
    notes += [
        f"{m} has no finished run on {race.label}." for race in races for m, runs in race.runs.items() if not runs
    ]
    notes += dict.fromkeys(f"{race.problem}: {race.facts['caveat']}." for race in races if "caveat" in race.facts)
    return notes


def _legend(scored: Sequence[Scored]) -> list[str]:
    rows = [row for s in scored for row in s.results]
    legend = [f"{flag}: {meaning}." for flag, meaning in FLAGS.items() if any(flag in row.flags for row in rows)]
    if any(row.allocation == "power_law" for row in rows):
        legend.insert(0, "†: the amount of data was predicted by the power law; the model was really trained.")
    if any(row.n_star_end_to_end is not None for row in rows):
        legend.append("end to end: N* if the solver also pays for start-up, meshing and sampling in every run.")
    legend += _reduced_precision(scored)
    return legend + [
        f"{model} on {s.race.label}: {words.pretraining(runs[0].pretraining)}."
        for s in scored
        for model, runs in s.race.runs.items()
        if runs[0].pretraining and runs[0].pretraining.checkpoint
    ]


def _reduced_precision(scored: Sequence[Scored]) -> list[str]:
    rows = [(s.race.label, row) for s in scored for row in s.results if row.precision != "float32"]
    lines = (f"{r.model} on {label} at {r.budget_s:g} s: products in {r.precision}." for label, r in rows)
    return list(dict.fromkeys(lines))


def _uncharged(races: Sequence[Race]) -> dict[str, str]:
    spent: Counter[str] = Counter()
    for race in races:
        spent.update(uncharged(race))
    return {name: numbers.duration(s) for name, s in [*spent.items(), ("total", sum(spent.values()))]}


def _facts(race: Race) -> dict[str, str]:
    floor = reference_error(race, "avg")
    return race.facts | {
        "given frames": str(race.given_frames),
        "test trajectories": f"{len(race.calibration.persistence.squared_error):,}",
        "cost of a training trajectory": numbers.duration(race.generation.seconds),
        "reference against a refined run": "not measured" if floor is None else numbers.error(floor),
    }
