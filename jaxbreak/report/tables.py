"""A report's tables: data frames for CSV files, and rows of text for people."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.analysis.sheets import guarded
from jaxbreak.core import metrics
from jaxbreak.core.measurement import CurvePoint
from jaxbreak.report import cells, numbers
from jaxbreak.report.rungs import settings
from jaxbreak.storage.comparison import Comparison


@dataclass(frozen=True)
class Table:
    """Rows of text. A cell may have several lines.

    Attributes:
        bold: The row and column of each cell whose first line LaTeX sets in bold.
        remarks: For each row, the text that LaTeX sets beneath it.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    bold: frozenset[tuple[int, int]] = frozenset()
    remarks: Sequence[str] = ()


def results_frame(results: Sequence[Result]) -> pd.DataFrame:
    rows = [
        dataclasses.asdict(result) | {"flags": " ".join(result.flags)}
        for result in results
    ]
    columns = [field.name for field in dataclasses.fields(Result)]
    return pd.DataFrame(rows, columns=columns).astype({"parameters": "Int64"})


def ladder_frame(analyses: Sequence[Analysis]) -> pd.DataFrame:
    rows = []
    for analysis in analyses:
        problem = analysis.comparison.problem, analysis.comparison.variant
        for ladder in analysis.ladders.values():
            p99s = ladder.p99s
            for i in np.argsort(ladder.costs, kind="stable"):
                errors = ladder.errors[i].mean(), ladder.errors[i].max()
                rung = ladder.name, ladder.rungs[i], ladder.costs[i]
                kind = analysis.comparison.cost, p99s[i]
                rows.append((*problem, *rung, *errors, *kind))
    columns = ["problem", "variant", "ladder", "rung", "cost_s"]
    return pd.DataFrame(
        rows, columns=[*columns, "nrmse_avg", "nrmse_worst", "cost_kind", "p99_s"]
    )


def csv(frame: pd.DataFrame) -> str:
    header = [guarded(str(name)) for name in frame.columns]
    return frame.map(guarded).to_csv(header=header, index=False, lineterminator="\n")


def summary(analysis: Analysis) -> list[Table]:
    """One table per model, with both ladders side by side."""
    return [
        _side_by_side(
            f"{analysis.label}, {model}",
            [result for result in analysis.results if result.model == model],
        )
        for model in analysis.models
    ]


def front(analysis: Analysis) -> list[Table]:
    """For each model, its configurations on the average-case front or in a verdict.

    Those that `summary` already shows are left out.
    """
    reported = set(analysis.results)
    rows = dict.fromkeys([*analysis.front, *analysis.verdicts])
    others = [r for r in rows if r.case == "avg" and r not in reported]
    return [
        _side_by_side(f"{analysis.label}, {model}: other configurations", own)
        for model in analysis.models
        if (own := [result for result in others if result.model == model])
    ]


def rungs(analysis: Analysis, *, detailed: bool = False) -> Table:
    """The `paper` rungs, the free baselines, and the `tuned` ladder's average front.

    Args:
        detailed: Whether to add every rung that a result matched, and spell out names.
    """
    paper, tuned = analysis.ladders.values()
    reference_s = analysis.comparison.reference.solve_s
    baselines = [i for i, timing in enumerate(tuned.timings) if timing is None]
    listed = set(tuned.front("avg"))
    if detailed:
        results = [*analysis.results, *analysis.front, *analysis.verdicts]
        matched = {result.rung for result in results if result.ladder == "tuned"}
        listed |= {i for i, name in enumerate(tuned.rungs) if name in matched}
    solvers = sorted(listed - set(baselines), key=lambda i: tuned.costs[i])
    shown = (paper, np.argsort(paper.costs).tolist()), (tuned, baselines + solvers)
    rows = []
    for ladder, indices in shown:
        for i in indices:
            cost = ladder.costs[i]
            saving = numbers.ratio(reference_s / cost) if cost else "free"
            errors = [ladder.performances(case)[i].nrmse for case in metrics.CASES]
            rung = (
                ladder.name,
                ladder.rungs[i],
                numbers.cost(cost, ladder.p99s[i]),
                saving,
            )
            rows.append([*rung, *map(numbers.error, errors)])
    kind = "Latency" if analysis.comparison.is_latency else "Cost"
    header = ["Ladder", "Rung", kind, "Cheaper by", "nRMSE avg", "nRMSE worst"]
    if detailed:
        header.append("What it is")
        for row in rows:
            row.append(settings(analysis.comparison, row[1]))
    return Table(f"{analysis.label}, ladders", header, rows)


def _side_by_side(title: str, results: Sequence[Result]) -> Table:
    paper = [result for result in results if result.ladder == "paper"]
    tuned = [result for result in results if result.ladder == "tuned"]
    rows = [_row(*pair) for pair in zip(paper, tuned, strict=True)]
    if not any(result.swept for result in results):
        for row in rows:
            row.pop("Chosen", None)
    return Table(title, list(rows[0]), [list(row.values()) for row in rows])


def _row(paper: Result, tuned: Result) -> dict[str, str]:
    row = {
        "Budget": numbers.duration(paper.budget_s),
        "Case": paper.case,
        "Data": f"{paper.n_train:,}{'†' * (paper.allocation == 'power_law')}",
        "nRMSE": numbers.error(paper.nrmse),
    }
    if paper.allocation == "declared":
        row["Data"] = "–"
    else:
        row["Data"] += f" ({paper.data_percent:.2g}%)"
    row["Inference"] = numbers.cost(paper.inference_s, paper.inference_p99_s)
    for result in (paper, tuned):
        row[f"N*, {result.ladder} ladder"] = _n_star(result)
    row["Chosen"] = paper.swept.replace(", ", "\n")
    return row


def _n_star(result: Result) -> str:
    lines = [cells.n_star(result)]
    if "trivial" in result.flags:
        return "\n".join(["no better than a baseline", *result.flags])
    if result.speed_up:
        lines.append(f"speed-up {cells.speed_up(result)}")
    if result.n_star_end_to_end is not None:
        lines.append(f"end to end: {numbers.solves(result.n_star_end_to_end)}")
    if result.rung and result.rung_s is not None:
        cost = numbers.cost(result.rung_s, result.rung_p99_s)
        lines += [f"match: {cost}, at rung", result.rung]
    return "\n".join([*lines, *result.flags])


def curves_frame(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """`curves.csv`: a row for each recorded moment of each training run."""
    rows = [
        (
            one.problem,
            one.variant,
            model,
            run.training.checkpoint,
            *dict(point).values(),
        )
        for one in comparisons
        for model, runs in one.runs.items()
        for run in runs
        for point in run.training.curve
    ]
    names = ["problem", "variant", "model", "checkpoint", *CurvePoint.model_fields]
    return pd.DataFrame(rows, columns=names)
