"""N* from costs and errors that were measured with any tool."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jaxbreak.analysis import sheets
from jaxbreak.analysis.performance import Performance, compare
from jaxbreak.analysis.prices import Prices
from jaxbreak.analysis.sheets import Row, Spreadsheet
from jaxbreak.core.errors import InputError

_KEYS = ("problem", "variant")
_NUMERIC = (
    "budget_s",
    "inference_s",
    "cost_s",
    "nrmse_avg",
    "nrmse_worst",
    "data_percent",
    "spent_s",
    "nrmse",
)
#: The flags that are derived afresh, and those that hold only for a run's own match.
DERIVED = frozenset({"diverged", "trivial", "no_match"})
_OF_A_MATCH = frozenset({"coarsest_rung", "wide_gap", "no_search", "failed_rung"})


@dataclass(frozen=True)
class Answer:
    """One result of `compute`. Its fields are the columns of `results.csv` that apply.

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


def compute(
    surrogates: sheets.Source,
    ladder: sheets.Source | None = None,
    *,
    surrogate_price: float | None = None,
    solver_price: float | None = None,
) -> list[Answer]:
    """Compute N* from costs and errors that were measured with any tool.

    Args:
        surrogates: A CSV file or a data frame with the columns `model`, `budget_s`,
            `inference_s` and `nrmse_avg`; or a run's `results.csv`, `verdicts.csv` or
            `front.csv`, whose flags are kept.
        ladder: Another with the columns `rung`, `cost_s` and `nrmse_avg`. By default it
            is `ladder.csv` beside the first.
        surrogate_price: The price of a second of the surrogate's hardware. With both
            prices, costs are compared in money.
        solver_price: The price of a second of the solver's hardware. It also applies to
            the share `data_percent` of a budget.
    """
    prices = Prices.given(surrogate_price, solver_price)
    _require_files(surrogates, ladder)
    models = sheets.read(
        surrogates,
        "surrogates",
        required=("model", "budget_s", "inference_s", "nrmse_avg"),
        optional=(*_KEYS, "nrmse_worst", "data_percent"),
        numeric=_NUMERIC,
        stand_ins={"nrmse_avg": ("nrmse", "case", "spent_s")},
    )
    rungs = sheets.read(
        _beside(surrogates) if ladder is None else ladder,
        "ladder",
        required=("rung", "cost_s", "nrmse_avg"),
        optional=(*_KEYS, "nrmse_worst", "ladder"),
        numeric=_NUMERIC,
    )
    _check_join(models, rungs)
    shared = models.columns & rungs.columns
    keys = [key for key in _KEYS if key in shared]
    ladders = _ladders(rungs, keys, prices.solver)
    answers, unused = [], dict(ladders)
    is_ours = "nrmse_avg" not in models.columns
    for row in models.rows:
        problem = tuple(models.key(row, key) for key in keys)
        if problem not in ladders:
            complaint = f"{rungs.name} has no rung for {_spelled(models, row, keys)}"
            raise models.fault(row, ", ".join(keys), complaint)
        _check_cost_kind(models, row, ladders[problem].values())
        own = [
            _answer(models, row, one, case, prices)
            for one in ladders[problem].values()
            for case in _cases(models, row, rungs)
        ]
        own = _trivial_on_every_ladder(own)
        answers += _as_in_its_run(own, row) if is_ours else own
        unused.pop(problem, None)
    for group in unused.values():
        rows = [row for one in group.values() for row in one.rows]
        reason = f"{models.name} has no model for {_spelled(rungs, rows[0], keys)}"
        sheets.left_out(rungs.name, [row.line for row in rows], reason)
    return _merged(answers) if is_ours else answers


def _require_files(*sources: sheets.Source | None) -> None:
    for path in (Path(one) for one in sources if isinstance(one, str | os.PathLike)):
        if path.is_dir() or (path.suffix == ".zip" and path.exists()):
            folder = path if path.is_dir() else path.with_name(f"{path.stem}-report")
            raise InputError(
                f"{path} is not a CSV file; if it holds a run, `jaxbreak report` on it "
                f"writes {folder / 'verdicts.csv'} and results.csv; give one of those"
            )


def _as_in_its_run(answers: list[Answer], row: Row) -> list[Answer]:
    """The answers to a run's row, with its flags, and on its own ladder if given."""
    ladder = sheets.folded(row.cells.get("ladder", ""))
    own = [answer for answer in answers if sheets.folded(answer.ladder) == ladder]
    stated = [f for f in row.cells.get("flags", "").split() if f not in DERIVED]
    match = row.cells.get("rung"), row.cells.get("rung_s")

    def flags(answer: Answer) -> tuple[str, ...]:
        cost = "" if answer.rung_s is None else str(answer.rung_s)
        if own and match == (answer.rung or "", cost):
            return *(flag for flag in answer.flags if flag in DERIVED), *stated
        return *answer.flags, *(flag for flag in stated if flag not in _OF_A_MATCH)

    return [replace(answer, flags=flags(answer)) for answer in own or answers]


def _merged(answers: list[Answer]) -> list[Answer]:
    """A run has a row for each of its ladders, and on another they give one answer."""
    flags: dict[Answer, list[str]] = {}
    for answer in answers:
        flags.setdefault(replace(answer, flags=()), []).extend(answer.flags)
    return [replace(one, flags=tuple(dict.fromkeys(f))) for one, f in flags.items()]


def _beside(surrogates: sheets.Source) -> Path:
    if not isinstance(surrogates, str | os.PathLike):
        raise InputError("ladder: give a CSV file or a data frame of rungs")
    return Path(surrogates).with_name("ladder.csv")


def _cases(models: Spreadsheet, row: Row, rungs: Spreadsheet) -> list[str]:
    """The cases for which both a surrogate's row and the rungs have errors."""
    own = ["avg", "worst"] if row.cells.get("nrmse_worst") else ["avg"]
    if "nrmse_avg" not in models.columns:
        own = [models.key(row, "case")]
        if own[0] not in ("avg", "worst"):
            raise models.fault(row, "case", "should be avg or worst")
    return [case for case in own if f"nrmse_{case}" in rungs.columns]


def _check_cost_kind(
    models: Spreadsheet, row: Row, ladders: Iterable["_LadderRows"]
) -> None:
    own = row.cells.get("cost_kind")
    for other in (one.label("cost_kind") for one in ladders):
        if own and other and own != other:
            complaint = f"is {own}, but the rungs' costs are of {other}"
            raise models.fault(row, "cost_kind", complaint)


def _spelled(sheet: Spreadsheet, row: Row, keys: list[str]) -> str:
    return ", ".join(sheet.text(row, key) for key in keys)


def _trivial_on_every_ladder(answers: list[Answer]) -> list[Answer]:
    """A free baseline voids a surrogate's N* also on the ladders that lack it."""
    cases = {answer.case for answer in answers if "trivial" in answer.flags}
    return [
        replace(answer, flags=("trivial", *answer.flags))
        if answer.case in cases and "trivial" not in answer.flags
        else answer
        for answer in answers
    ]


class _LadderRows:
    """The rows of one ladder. Their numbers are read only if a surrogate needs them."""

    def __init__(self, sheet: Spreadsheet, price: float) -> None:
        self.rows: list[Row] = []
        self._sheet = sheet
        self._price = price
        self._performances: dict[str, list[Performance]] = {}

    def label(self, column: str) -> str:
        return _label(self._sheet, self.rows[0], column)

    def seconds(self, rung: str) -> float:
        return self._sheet.number(self._by_name[rung], "cost_s")

    def performances(self, case: str) -> list[Performance]:
        """The error and cost of each rung, with costs at the solver's price."""
        if case not in self._performances:
            self._performances[case] = self._read(f"nrmse_{case}")
        return self._performances[case]

    def _read(self, column: str) -> list[Performance]:
        rungs = []
        for name, row in self._by_name.items():
            error = self._sheet.number(row, column, infinite=True)
            rungs.append(Performance(name, error, self.seconds(name) * self._price))
        if all(math.isinf(rung.nrmse) for rung in rungs):
            cause = "every rung of this ladder diverged, so there is nothing to match"
            raise self._sheet.fault(self.rows[0], column, cause)
        return rungs

    @cached_property
    def _by_name(self) -> dict[str, Row]:
        by_name: dict[str, Row] = {}
        for row in self.rows:
            first = by_name.setdefault(self._sheet.text(row, "rung"), row)
            if first.cells != row.cells:
                complaint = f"row {first.line} has the same name and other values"
                raise self._sheet.fault(row, "rung", complaint)
        return by_name


def _ladders(
    sheet: Spreadsheet, keys: list[str], price: float
) -> dict[tuple[str, ...], dict[str, _LadderRows]]:
    """Group a sheet's rows into ladders, by problem and then by the ladder's name."""
    ladders: dict[tuple[str, ...], dict[str, _LadderRows]] = {}
    for row in sheet.rows:
        problem = tuple(sheet.key(row, key) for key in keys)
        name = sheet.key(row, "ladder") if "ladder" in sheet.columns else ""
        own = ladders.setdefault(problem, {})
        own.setdefault(name, _LadderRows(sheet, price)).rows.append(row)
    return ladders


def _check_join(models: Spreadsheet, rungs: Spreadsheet) -> None:
    """A column that only one file has must not be needed to pair their rows."""
    for key in _KEYS:
        for has, lacks in ((models, rungs), (rungs, models)):
            values = [] if key in lacks.columns else _values(has, key, models, lacks)
            if len(values) > 1:
                raise InputError(
                    f"{has.name} has several values of {key} ({', '.join(values)}), "
                    f"so {lacks.name} needs a {key} column to say which belong "
                    "together"
                )


def _values(
    sheet: Spreadsheet, key: str, models: Spreadsheet, other: Spreadsheet
) -> list[str]:
    """The distinct values of a key column that a join would have to tell apart.

    Variants need telling apart only within a problem that both files name.
    """
    if key != "variant" or "problem" not in sheet.columns & other.columns:
        return sorted({sheets.folded(row.cells.get(key, "")) for row in sheet.rows})
    problems = [models.key(row, "problem") for row in models.rows]
    variants: dict[str, set[str]] = {problem: set() for problem in problems}
    for row in sheet.rows:
        problem = sheet.key(row, "problem")
        if problem in variants:
            variants[problem].add(sheets.folded(row.cells.get(key, "")))
    most = max(variants.values(), key=len)
    return sorted(most)


def _answer(
    models: Spreadsheet, row: Row, ladder: _LadderRows, case: str, prices: Prices
) -> Answer:
    budget_s = models.number(row, "budget_s")
    inference_s = models.number(row, "inference_s")
    is_ours = "nrmse_avg" not in models.columns
    spent_s = models.number(row, "spent_s") if is_ours else budget_s
    surrogate = Performance(
        name=models.text(row, "model"),
        nrmse=models.number(
            row, "nrmse" if is_ours else f"nrmse_{case}", infinite=True
        ),
        solve_s=inference_s * prices.surrogate,
        upfront_s=prices.cost(spent_s, budget_s * _data_share(models, row)),
        budget_s=budget_s,
    )
    outcome = compare(surrogate, ladder.performances(case))
    matched = "no_match" not in outcome.flags
    problem, variant = (
        _label(models, row, key) if key in models.columns else ladder.label(key)
        for key in _KEYS
    )
    return Answer(
        problem=problem,
        variant=variant,
        model=surrogate.name,
        budget_s=budget_s,
        ladder=ladder.label("ladder"),
        case=case,
        nrmse=surrogate.nrmse,
        inference_s=inference_s,
        rung=outcome.rung.name if outcome.rung else None,
        rung_s=ladder.seconds(outcome.rung.name) if outcome.rung else None,
        n_star=outcome.n_star if matched else None,
        n_star_high=None if matched else outcome.n_star,
        flags=outcome.flags,
    )


def _data_share(models: Spreadsheet, row: Row) -> float:
    """The share of the budget that pays the solver's price."""
    if "data_percent" not in models.columns:
        return 0
    on_data = models.number(row, "data_percent") / 100
    if on_data > 1:
        raise models.fault(row, "data_percent", "should be at most 100")
    return on_data


def _label(sheet: Spreadsheet, row: Row, column: str) -> str:
    return sheet.text(row, column) if row.cells.get(column) else ""
