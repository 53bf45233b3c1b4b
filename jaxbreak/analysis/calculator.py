"""N* from costs and errors that were measured with any tool."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxbreak.analysis import sheets
from jaxbreak.analysis.breakeven import PERSISTENCE, breakeven, match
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

    With a price per second for each side, costs are compared in money. The share
    `data_percent` of a budget is then paid at the solver's price.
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
    cases = (
        ["avg", "worst"] if "nrmse_worst" in models.columns & rungs.columns else ["avg"]
    )
    return [
        _answer(models, row, rungs, own, case, prices)
        for row in models.rows
        for own in _ladders(models, row, rungs)
        for case in cases
        if case == "avg" or row.cells["nrmse_worst"]
    ]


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
    for key in _KEYS:
        for has, lacks in ((models, rungs), (rungs, models)):
            values = sorted({row.cells.get(key, "") for row in has.rows})
            # A variant is only ambiguous among the rows of a problem that both files
            # name.
            if key == "variant" and "problem" in has.columns & lacks.columns:
                wanted = {models.text(row, "problem") for row in models.rows}
                by_problem = [
                    {
                        r.cells.get(key, "")
                        for r in has.rows
                        if has.text(r, "problem") == p
                    }
                    for p in wanted
                ]
                values = max(
                    map(sorted, by_problem), key=lambda variants: len(variants)
                )
            if key not in lacks.columns and len(values) > 1:
                raise InputError(
                    f"{has.path} has several values of {key} ({', '.join(values)}), "
                    f"so {lacks.path} needs a {key} column to say which belong "
                    "together"
                )


def _ladders(models: Sheet, row: Row, rungs: Sheet) -> Iterator[list[Row]]:
    """The rungs of this row's problem, one list for each ladder."""
    wanted = {
        key: models.text(row, key)
        for key in _KEYS
        if key in models.columns & rungs.columns
    }
    ladders: dict[str, dict[str, Row]] = {}
    for rung in rungs.rows:
        if all(rungs.text(rung, key) == value for key, value in wanted.items()):
            own = ladders.setdefault(
                rungs.text(rung, "ladder") if "ladder" in rungs.columns else "", {}
            )
            if (
                first := own.setdefault(rungs.text(rung, "rung"), rung)
            ).cells != rung.cells:
                raise rungs.fault(
                    rung, "rung", f"row {first.line} has the same name and other values"
                )
    if not ladders:
        raise models.fault(
            row,
            ", ".join(wanted),
            f"{rungs.path} has no rung for {', '.join(wanted.values())}",
        )
    return (list(own.values()) for own in ladders.values())


def _answer(
    models: Sheet, row: Row, rungs: Sheet, own: list[Row], case: str, prices: _Prices
) -> Answer:
    budget_s, inference_s = (
        models.number(row, "budget_s"),
        models.number(row, "inference_s"),
    )
    error = models.number(row, f"nrmse_{case}", infinite=True)
    on_data = (
        models.number(row, "data_percent") / 100
        if "data_percent" in models.columns
        else 0
    )
    if on_data > 1:
        raise models.fault(row, "data_percent", "should be at most 100")
    costs = np.array([rungs.number(rung, "cost_s") for rung in own])
    errors = np.array(
        [rungs.number(rung, f"nrmse_{case}", infinite=True) for rung in own]
    )
    if np.isinf(errors).all():
        raise rungs.fault(
            own[0],
            f"nrmse_{case}",
            "every rung of this ladder diverged, so there is nothing to match",
        )

    matched, diverged = errors.min() <= error, math.isinf(error)
    index = int(match(max(error, errors.min()), errors, costs))
    budget = budget_s * (on_data * prices.solver + (1 - on_data) * prices.surrogate)
    solves = (
        math.inf
        if diverged
        else breakeven(
            budget, inference_s * prices.surrogate, costs[index] * prices.solver
        )
    )
    name = rungs.text(own[index], "rung")
    raised = {
        "diverged": diverged,
        "trivial": not diverged and matched and name == PERSISTENCE,
        "coarsest_rung": not diverged
        and matched
        and costs[index] > 0
        and costs[index] == costs[costs > 0].min(),
        "no_match": not matched,
    }

    def label(key: str) -> str:
        sheet, source = (
            (models, row)
            if key in models.columns and key != "ladder"
            else (rungs, own[0])
        )
        return sheet.text(source, key) if source.cells.get(key) else ""

    return Answer(
        problem=label("problem"),
        variant=label("variant"),
        model=models.text(row, "model"),
        budget_s=budget_s,
        ladder=label("ladder"),
        case=case,
        nrmse=error,
        inference_s=inference_s,
        rung=None if diverged else name,
        rung_s=None if diverged else float(costs[index]),
        n_star=solves if matched else None,
        n_star_high=None if matched else solves,
        flags=tuple(flag for flag, is_raised in raised.items() if is_raised),
    )
