"""Runs side by side. Every ratio in a row is of costs from that row's own run."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from jaxbreak.analysis import differences, performance
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.metrics import CASES, Case
from jaxbreak.experiments.paper import published
from jaxbreak.report import (
    caveats,
    cells,
    legend,
    numbers,
    sharing,
    tables,
    terminal,
    verdicts,
)
from jaxbreak.report.tables import Table
from jaxbreak.storage import formats
from jaxbreak.storage.manifest import Manifest

_ERRORS = 0.1, 0.01, 0.001
_LADDERS = "tuned", "paper"
_HEADER = "Model, budget", "Run", "Size", "nRMSE", "Speed-up", "N*"
_PUBLISHED = "paper"
#: A row, after the model and budget that it is sorted by.
_Row: TypeAlias = tuple[str, float, tuple[str, ...]]


@dataclass(frozen=True)
class SideBySide(terminal.Printed):
    """What `compare` found. Printing it gives the command's output.

    Attributes:
        results: The rows of each `results.csv`, after the columns `run` and `hardware`.
        differences: Each way in which the runs' problems or test sets differ.
    """

    results: pd.DataFrame
    differences: list[str]
    _text: terminal.Text

    def __str__(self) -> str:
        return self._text.plain()

    def __rich__(self) -> terminal.Text:
        return self._text


class _RunOfProblem(NamedTuple):
    """One problem of one run. The run is named by a letter."""

    run: str
    manifest: Manifest
    analysis: Analysis


def compare(
    *runs: str | os.PathLike[str], case: Case = "avg", ladder: str = "tuned"
) -> SideBySide:
    """Set runs side by side, from any machines. Problems are paired by their labels.

    Args:
        runs: Run folders or bundles.
        case: Whether to print the average or the worst case.
        ladder: Whether to print the `"tuned"` or the `"paper"` ladder. Where published
            values apply, the latter is printed in any case.
    """
    if case not in CASES:
        raise InputError(unknown("case", case, CASES))
    if ladder not in _LADDERS:
        raise InputError(unknown("ladder", ladder, _LADDERS))
    if not runs:
        raise InputError("give the run folders or bundles to compare")
    listed, frames, notes = [], [], []
    problems: dict[str, list[_RunOfProblem]] = defaultdict(list)
    for i, path in enumerate(runs):
        stored, name = formats.opened(Path(path)), chr(65 + i % 26) * (1 + i // 26)
        manifest, analyses = stored.manifest(), sharing.analyses(stored, "compare")
        for analysis in analyses:
            problems[analysis.label].append(_RunOfProblem(name, manifest, analysis))
        listed.append([name, str(path), str(manifest.hardware), _software(manifest)])
        frame = tables.results_frame([r for one in analyses for r in one.results])
        frame.insert(0, "hardware", str(manifest.hardware))
        frame.insert(0, "run", str(path))
        frames.append(frame)
        notes += [f"{name}: {said}" for said in _on_run(manifest, analyses)]
    differing = list(_differences(problems, len(runs)))
    shown = [Table("Runs", ["Run", "Path", "Hardware", "Software"], listed)]
    shown += [
        table for own in problems.values() for table in _tables(own, ladder, case)
    ]
    if any(row[1] == _PUBLISHED for table in shown for row in table.rows):
        notes.append(published.CREDIT)
    every = [one.analysis for own in problems.values() for one in own]
    ladders = _LADDERS if published.CREDIT in notes else [ladder]
    notes += legend.flags(r for a in every for x in ladders for r in a.shown(x, case))
    notes.append(
        "Brackets hold 90% intervals. Each N* and speed-up sets a surrogate against "
        "the solver of its own run, on that run's machine."
    )
    agreement = ["The problems and test sets are the same."] * (len(runs) > 1)
    text = terminal.Text(shown, list(dict.fromkeys(notes)), differing or agreement)
    filled = [frame for frame in frames if len(frame)] or frames
    return SideBySide(pd.concat(filled, ignore_index=True), differing, text)


def _software(manifest: Manifest) -> str:
    names = [name for name in ("jaxbreak", "jax") if name in manifest.versions]
    return ", ".join(f"{name} {manifest.versions[name]}" for name in names)


def _on_run(manifest: Manifest, analyses: Sequence[Analysis]) -> Iterator[str]:
    if not manifest.finished:
        yield "This study is unfinished."
    if manifest.failures:
        yield "Jobs failed, and these results lack them; see its report."
    yield from caveats.on_conditions(manifest)
    for comparison in (one.comparison for one in analyses):
        yield from caveats.on_seeds(comparison)
        yield from caveats.on_cost(comparison) + caveats.on_error(comparison)


def _differences(problems: dict[str, list[_RunOfProblem]], runs: int) -> Iterator[str]:
    for label, own in problems.items():
        if len(own) < runs:
            yield f"{label} is only in {', '.join(one.run for one in own)}."
        first, *others = own
        for other in others:
            pair = [(one.manifest, one.analysis.comparison) for one in (first, other)]
            if found := differences.between(*pair):
                runs_named = f"{first.run} and {other.run}"
                yield f"On {label}, {runs_named} differ in {'; '.join(found)}."


def _tables(parts: Sequence[_RunOfProblem], ladder: str, case: Case) -> Iterator[Table]:
    kind = "average" if case == "avg" else "worst"
    title = f"{parts[0].analysis.label}, {kind} case"
    theirs = list(dict.fromkeys(row for c in parts for row in _published(c, case)))
    for name in dict.fromkeys([ladder, "paper"] if theirs else [ladder]):
        keyed = [
            _measured(part, result)
            for part in parts
            for result in part.analysis.shown(name, case)
        ]
        keyed += theirs if name == "paper" else []
        if rows := [row for *_, row in sorted(keyed, key=lambda one: one[:2])]:
            yield Table(f"{title}, {name} ladder", _HEADER, rows)
    header = ["Run", "Reference", *(f"Within {error:g}" for error in _ERRORS)]
    solvers = [_solvers(part, ladder, case) for part in parts]
    yield Table(f"{title}, cheapest rungs of the {ladder} ladder", header, solvers)


def _measured(part: _RunOfProblem, result: Result) -> _Row:
    size, speed_up, n_star = "–", "–", "–"
    if result.parameters:
        size = numbers.counted(result.parameters, "weight")
        size += f"\n{numbers.counted(result.n_train, 'sample')}"
    if not result.is_void:
        speed_up = numbers.bracketed(*cells.speed_up_and_interval(result), "\n")
        n_star = numbers.bracketed(*cells.n_star_and_interval(result), "\n")
    budget, error = numbers.duration(result.budget_s), cells.error(result)
    n_star = "\n".join([n_star, *result.flags])
    names = [verdicts.name(part.analysis, result), budget]
    if result not in part.analysis.results:
        names += result.swept.split(", ")
    row = "\n".join(filter(None, names)), part.run, size, error, speed_up, n_star
    return result.model, result.budget_s, row


def _published(part: _RunOfProblem, case: Case) -> Iterator[_Row]:
    both = published.beside_ours(part.manifest, part.analysis)
    for row in [] if both is None else both.to_dict("records"):
        if row["case"] == case and not math.isnan(row["nrmse_published"]):
            model, budget = row["model"], numbers.duration(row["budget_s"])
            error = f"{row['nrmse_published']:g}"
            n_star = f"{row['n_star_published']:,.0f}".replace("inf", "never")
            measures = error, "–", n_star.replace("nan", "–")
            texts = f"{model}\n{budget}", _PUBLISHED, "–", *measures
            yield model, row["budget_s"], texts


def _solvers(part: _RunOfProblem, ladder: str, case: Case) -> list[str]:
    rungs = part.analysis.ladders[ladder].performances(case)
    best = [performance.choose(rungs, 1, error).best for error in _ERRORS]
    return [
        part.run,
        numbers.duration(part.analysis.comparison.reference.solve_s),
        *(f"{numbers.duration(rung.solve_s)}\n{rung.name}" for rung in best),
    ]
