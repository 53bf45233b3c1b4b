"""N* from costs and errors that were measured with any tool."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from jaxbreak.analysis import sheets
from jaxbreak.analysis.performance import Performance, compare
from jaxbreak.analysis.sheets import Row, Sheet
from jaxbreak.core.errors import InputError

_KEYS = ("problem", "variant")
_NUMERIC = (
    "budget_s",
    "inference_s",
    "cost_s",
    "nrmse_avg",
    "nrmse_worst",
    "data_percent",
)


@dataclass(frozen=True)
class Answer:
    """The columns of `results.csv` that apply.

    With the flag `no_match` no rung is accurate enough, so `n_star` is None. If more
    accuracy costs more, the most accurate rung, which `rung` then names, bounds it by
    `n_star_high`.
    """

    problem: str
    variant: str
    model: str
    budget_s: float
    ladder: str
    case: str
    nrmse: float
    inference_s: float
    rung: str | None
    rung_s: float | None
    n_star: float | None
    n_star_high: float | None
    flags: tuple[str, ...]


@dataclass(frozen=True)
class _Prices:
    surrogate: float
    solver: float


def compute(
    surrogates: str | os.PathLike[str],
    ladder: str | os.PathLike[str],
    *,
    surrogate_price: float | None = None,
    solver_price: float | None = None,
) -> list[Answer]:
    """N* for every row of one CSV file against the rungs in another.

    The columns are in docs/deciding.md.

    Args:
        surrogates: The file of models, with their budgets, errors and costs.
        ladder: The file of rungs.
        surrogate_price: Per second. With both prices, costs are compared in money.
        solver_price: Per second. It also pays for the share `data_percent` of a budget.
    """
    prices = _prices(surrogate_price, solver_price)
    optional = (*_KEYS, "nrmse_worst")
    required = ("model", "budget_s", "inference_s", "nrmse_avg")
    models = sheets.read(
        Path(surrogates), required, (*optional, "data_percent"), _NUMERIC
    )
    rungs = sheets.read(
        Path(ladder), ("rung", "cost_s", "nrmse_avg"), (*optional, "ladder"), _NUMERIC
    )
    _check_join(models, rungs)
    has_worst = "nrmse_worst" in models.columns & rungs.columns
    keys = [key for key in _KEYS if key in models.columns & rungs.columns]
    ladders = _Ladders(rungs, keys, prices.solver)
    answers = []
    for row in models.rows:
        wanted = tuple(models.text(row, key) for key in keys)
        if not (own := ladders.of(wanted)):
            complaint = f"{rungs.path} has no rung for {', '.join(wanted)}"
            raise models.fault(row, ", ".join(keys), complaint)
        cases = ["avg", "worst"] if has_worst and row.cells["nrmse_worst"] else ["avg"]
        answers += [
            _answer(models, row, ladders, rows, case, prices)
            for rows in own
            for case in cases
        ]
    return answers


class _Ladders:
    """The rows of a file of rungs, by problem and then by ladder."""

    def __init__(self, sheet: Sheet, keys: list[str], price: float) -> None:
        self.sheet, self._price = sheet, price
        self._rows: dict[tuple[str, ...], list[Row]] = {}
        self._ladders: dict[tuple[str, ...], list[list[Row]]] = {}
        self._performances: dict[tuple[int, str], list[Performance]] = {}
        for row in sheet.rows:
            problem = tuple(sheet.text(row, key) for key in keys)
            self._rows.setdefault(problem, []).append(row)

    def of(self, problem: tuple[str, ...]) -> list[list[Row]]:
        if problem not in self._ladders:
            self._ladders[problem] = self._split(self._rows.get(problem, []))
        return self._ladders[problem]

    def performances(self, rows: list[Row], case: str) -> list[Performance]:
        """Of one ladder, with costs at the solver's price."""
        sheet, column = self.sheet, f"nrmse_{case}"
        if (key := (rows[0].line, case)) not in self._performances:
            rungs = [
                Performance(
                    sheet.text(row, "rung"),
                    sheet.number(row, column, infinite=True),
                    sheet.number(row, "cost_s") * self._price,
                )
                for row in rows
            ]
            if all(math.isinf(rung.nrmse) for rung in rungs):
                complaint = (
                    "every rung of this ladder diverged, so there is nothing to match"
                )
                raise sheet.fault(rows[0], column, complaint)
            self._performances[key] = rungs
        return self._performances[key]

    def _split(self, rows: list[Row]) -> list[list[Row]]:
        sheet = self.sheet
        ladders: dict[str, dict[str, Row]] = {}
        for row in rows:
            name = sheet.text(row, "ladder") if "ladder" in sheet.columns else ""
            first = ladders.setdefault(name, {}).setdefault(
                sheet.text(row, "rung"), row
            )
            if first.cells != row.cells:
                complaint = f"row {first.line} has the same name and other values"
                raise sheet.fault(row, "rung", complaint)
        return [list(by_name.values()) for by_name in ladders.values()]


def _prices(surrogate: float | None, solver: float | None) -> _Prices:
    if surrogate is None and solver is None:
        return _Prices(1, 1)
    if surrogate is None or solver is None:
        raise InputError(
            "give a price per second for both the surrogate and the solver, or for "
            "neither"
        )
    if not (0 < surrogate < math.inf and 0 < solver < math.inf):
        raise InputError(f"prices should be positive, not {surrogate} and {solver}")
    return _Prices(surrogate, solver)


def _check_join(models: Sheet, rungs: Sheet) -> None:
    """A column that only one file has must not be needed to pair their rows."""
    for key in _KEYS:
        for has, lacks in ((models, rungs), (rungs, models)):
            if (
                key not in lacks.columns
                and len(values := _values(has, key, models, lacks)) > 1
            ):
                raise InputError(
                    f"{has.path} has several values of {key} ({', '.join(values)}), "
                    f"so {lacks.path} needs a {key} column to say which belong "
                    "together"
                )


def _values(sheet: Sheet, key: str, models: Sheet, other: Sheet) -> list[str]:
    """A variant is only ambiguous among the rows of a problem that both files name."""
    if key != "variant" or "problem" not in sheet.columns & other.columns:
        return sorted({row.cells.get(key, "") for row in sheet.rows})
    variants: dict[str, set[str]] = {
        models.text(r, "problem"): set() for r in models.rows
    }
    for row in sheet.rows:
        variants.get(sheet.text(row, "problem"), set()).add(row.cells.get(key, ""))
    most = max(variants.values(), key=len)
    return sorted(most)


def _answer(
    models: Sheet,
    row: Row,
    ladders: _Ladders,
    rows: list[Row],
    case: str,
    prices: _Prices,
) -> Answer:
    budget_s = models.number(row, "budget_s")
    inference_s = models.number(row, "inference_s")
    error = models.number(row, f"nrmse_{case}", infinite=True)
    on_data = 0.0
    if "data_percent" in models.columns:
        on_data = models.number(row, "data_percent") / 100
    if on_data > 1:
        raise models.fault(row, "data_percent", "should be at most 100")
    price = on_data * prices.solver + (1 - on_data) * prices.surrogate
    name, rungs = models.text(row, "model"), ladders.performances(rows, case)
    surrogate = Performance(
        name, error, inference_s * prices.surrogate, budget_s * price, budget_s
    )
    outcome = compare(surrogate, rungs)
    matched, rung_s = "no_match" not in outcome.flags, None
    if outcome.rung:
        rung_s = ladders.sheet.number(rows[rungs.index(outcome.rung)], "cost_s")

    def label(key: str) -> str:
        if key != "ladder" and key in models.columns:
            return models.text(row, key) if row.cells[key] else ""
        return ladders.sheet.text(rows[0], key) if rows[0].cells.get(key) else ""

    return Answer(
        problem=label("problem"),
        variant=label("variant"),
        model=name,
        budget_s=budget_s,
        ladder=label("ladder"),
        case=case,
        nrmse=error,
        inference_s=inference_s,
        rung=outcome.rung.name if outcome.rung else None,
        rung_s=rung_s,
        n_star=outcome.n_star if matched else None,
        n_star_high=None if matched else outcome.n_star,
        flags=outcome.flags,
    )
