"""A table of results for a paper: a row for each configuration that was reported."""

import itertools
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence

from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core.metrics import Case
from jaxbreak.report import cells, numbers, verdicts
from jaxbreak.report.tables import Table

_HEADER = "Budget", "Model", "Params", "Data", "nRMSE", "Speed-up", "N*"
_WIDTH = 16  # of the column of models, in characters
_CASES = {"avg": "average", "worst": "worst-case"}
_ON_WORST = "The error is the largest on this test set, and has no interval"
#: For each column that has a best value, what is least for it.
_MERITS: dict[str, Callable[[Result], float]] = {
    "nRMSE": lambda result: result.nrmse,
    "Speed-up": lambda result: -(result.speed_up or -math.inf),
    "N*": lambda result: result.n_star,
}


def table(analysis: Analysis, ladder: str, case: Case) -> Table:
    results = sorted(analysis.shown(ladder, case), key=lambda result: result.budget_s)
    rows = [_row(analysis, result) for result in results]
    groups = [results]
    if is_contest := len(analysis.models) > 1:
        by_budget = itertools.groupby(results, lambda result: result.budget_s)
        groups = [list(group) for _, group in by_budget]
    bold = frozenset(
        (results.index(result), _HEADER.index(column))
        for group in groups
        for result, column in _best(group)
    )
    sentences = [
        f"{analysis.label}: {_CASES[case]} error, speed-up at equal accuracy and "
        f"solves to break even (N*), against the {ladder} ladder",
        "Data is the number of training samples, and their share of the budget. "
        "Settings and flags are in italics",
        *[_ON_WORST] * (case == "worst"),
        *_on_seeds(results),
    ]
    if bold:
        sentences.append(f"The best value{' at each budget' * is_contest} is in bold")
    remarks = [_remark(analysis, result) for result in results]
    return Table(". ".join(sentences), _HEADER, rows, bold, remarks)


def _best(results: Sequence[Result]) -> Iterator[tuple[Result, str]]:
    """Who is best in each column. A result that means nothing is never."""
    useful = [result for result in results if not result.is_void]
    for column, merit in _MERITS.items() if len(results) > 1 else ():
        least = min(map(merit, useful), default=math.inf)
        yield from ((r, column) for r in useful if merit(r) == least < math.inf)


def _on_seeds(results: Sequence[Result]) -> list[str]:
    if not (counts := sorted({r.seeds for r in results if r.seeds > 1})):
        return []
    return [
        f"Values are means over {' or '.join(map(str, counts))} training seeds, though "
        "no error is below that of the seed that is best on validation data; ± gives "
        "the seeds' standard deviation, and the intervals resample them"
    ]


def _row(analysis: Analysis, result: Result) -> list[str]:
    data = f"{result.n_train:,}{'†' * (result.allocation == 'power_law')}"
    data += f"\n{result.data_percent:.2g}%".replace("1e+02", "100")
    speed_up, n_star = cells.speed_up_and_interval(result), ("∞", "")
    if math.isfinite(min(result.n_star, result.n_star_low)):
        n_star = cells.n_star_and_interval(result)
    error, newline, interval = cells.error(result).partition("\n")
    return [
        numbers.duration(result.budget_s),
        textwrap.fill(verdicts.name(analysis, result), _WIDTH),
        f"{result.parameters:,}" if result.parameters else "–",
        "–" if result.allocation == "declared" else data,
        cells.marked(error, result.flags, "nrmse")
        + newline
        + interval.replace(" to ", "–"),
        _stacked(*speed_up, result, "speed_up"),
        _stacked(*n_star, result, "n_star"),
    ]


def _stacked(value: str, interval: str, result: Result, field: str) -> str:
    value = cells.marked(value.replace("∞", "never"), result.flags, field)
    text = f"{value}\n({interval})" if interval and not result.is_void else value
    return text.replace("never", "∞").replace(" to ", "–")


def _remark(analysis: Analysis, result: Result) -> str:
    parts = [_configuration(analysis, result)]
    if result.model in analysis.comparison.evidence:
        parts.append(f"chosen by the search {result.model}")
        if math.isfinite(charged := result.n_star_with_search or math.inf):
            count = cells.marked(numbers.solves(charged), result.flags, "n_star")
            parts[-1] += f"; N* with the whole search is {count}"
    return "; ".join(filter(None, [*parts, cells.flagged(result.flags)]))


def _configuration(analysis: Analysis, result: Result) -> str:
    """What a search chose or else the model's settings, and the recipe's swept ones."""
    runs = analysis.comparison.runs[result.model]
    run = next(one for one in runs if one.training.checkpoint == result.checkpoint)
    if run.training.external:
        return "trained elsewhere"
    settings = {} if run.choice else run.training.options | run.training.form
    listed = [f"{name}={value}" for name, value in settings.items()]
    kind = verdicts.chosen_kind(run)  # which the row names
    listed.append(result.swept.removeprefix(kind).lstrip(", ") if run.choice else "")
    swept = [] if run.choice else result.swept.split(", ")
    return ", ".join(
        filter(None, [*listed, *(s for s in swept if s not in ", ".join(listed))])
    )
