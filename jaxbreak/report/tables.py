"""The tables of a report: data frames for the CSV files, and rows of text for the
terminal and the page.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxbreak.analysis.ladders import ladders
from jaxbreak.analysis.results import Result
from jaxbreak.analysis.sheets import guarded
from jaxbreak.core import metrics
from jaxbreak.report import numbers, words
from jaxbreak.storage.records import Race


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def results_frame(results: Sequence[Result]) -> pd.DataFrame:
    rows = [
        dataclasses.asdict(result) | {"flags": " ".join(result.flags)}
        for result in results
    ]
    return pd.DataFrame(
        rows, columns=[field.name for field in dataclasses.fields(Result)]
    )


def ladder_frame(races: Sequence[Race]) -> pd.DataFrame:
    rows = [
        (
            race.problem,
            race.variant,
            ladder.name,
            ladder.rungs[i],
            ladder.costs[i],
            errors.mean(),
            errors.max(),
        )
        for race in races
        for ladder in ladders(race)
        for i in np.argsort(ladder.costs)
        for errors in [ladder.errors[i]]
    ]
    return pd.DataFrame(
        rows,
        columns=[
            "problem",
            "variant",
            "ladder",
            "rung",
            "cost_s",
            "nrmse_avg",
            "nrmse_worst",
        ],
    )


def csv(frame: pd.DataFrame) -> str:
    header = [guarded(str(name)) for name in frame.columns]
    return frame.map(guarded).to_csv(header=header, index=False, lineterminator="\n")


def summary(race: Race, results: Sequence[Result], *, detailed: bool) -> list[Table]:
    """One table per model, with both ladders side by side."""
    tables = []
    for model in race.runs:
        paper, tuned = (
            [r for r in results if (r.model, r.ladder) == (model, name)]
            for name in ("paper", "tuned")
        )
        rows = [_row(*pair, detailed) for pair in zip(paper, tuned, strict=True)]
        tables.append(
            Table(
                f"{race.label}, {model}",
                list(rows[0]),
                [list(row.values()) for row in rows],
            )
        )
    return tables


def front(race: Race) -> Table:
    """The `paper` rungs, and the average case's Pareto front of the `tuned` ones."""
    paper, tuned = ladders(race)
    rows = [
        [
            ladder.name,
            ladder.rungs[i],
            numbers.duration(ladder.costs[i]),
            numbers.ratio(race.generation.solve.seconds / ladder.costs[i])
            if ladder.costs[i]
            else "free",
            *(
                numbers.error(float(metrics.summarise(ladder.errors[i], case)))
                for case in metrics.CASES
            ),
        ]
        for ladder, indices in (
            (paper, np.argsort(paper.costs).tolist()),
            (tuned, tuned.front("avg")),
        )
        for i in indices
    ]
    return Table(
        f"{race.label}, ladders",
        ["Ladder", "Rung", "Cost", "Cheaper by", "nRMSE avg", "nRMSE worst"],
        rows,
    )


def _row(paper: Result, tuned: Result, detailed: bool) -> dict[str, str]:
    data = f"{paper.n_train:,}{'†' if paper.allocation == 'power_law' else ''}"
    row = {
        "Budget": numbers.duration(paper.budget_s),
        "Case": paper.case,
        "Data": data,
        "nRMSE": numbers.error(paper.nrmse),
    }
    if detailed:
        row["Data"] += f" ({paper.data_percent:.2g}%)"
        row |= {"Inference": numbers.duration(paper.inference_s)} | (
            {"Chosen": paper.swept} if paper.swept else {}
        )
    for result in (paper, tuned):
        if detailed:
            rung = (
                "none"
                if result.rung_s is None
                else f"{result.rung}\n{numbers.duration(result.rung_s)}"
            )
            row[f"Match, {result.ladder}"] = rung
        whole = (
            []
            if result.n_star_end_to_end is None
            else [f"end to end: {numbers.solves(result.n_star_end_to_end)}"]
        )
        row[f"N*, {result.ladder} ladder"] = "\n".join(
            [words.n_star(result), *whole, *result.flags]
        )
    return row
