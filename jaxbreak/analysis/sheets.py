"""Tables of measurements, as people type them or save them from a spreadsheet.

Files are UTF-8, separated by commas, semicolons or tabs. Title rows, blank rows, other
columns, and case and spaces in the header do not matter. Decimal commas need semicolons
or tabs, and a number that could be read two ways is refused.
"""

import csv
import io
import itertools
import math
import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

from jaxbreak.core import limits
from jaxbreak.core.errors import InputError

T = TypeVar("T")
_Lines: TypeAlias = list[tuple[int, list[str]]]

_NUMBER = re.compile(
    r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?|\+?(inf|infinity|∞)",
    re.IGNORECASE | re.ASCII,
)
_FORMULA = r"(?=\s*[=+\-@])"  # how text begins that a spreadsheet would run
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)
# 1.234 and 1,234 are each about 1 to some and 1234 to others.
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class DataFrame(Protocol):
    """Stands in for `pandas.DataFrame`, since pandas is slow to import."""

    def to_csv(self) -> str: ...


Source: TypeAlias = str | os.PathLike[str] | DataFrame


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Spreadsheet:
    name: str
    columns: frozenset[str]
    rows: list[Row]
    delimiter: str
    numeric: Collection[str]

    def text(self, row: Row, column: str) -> str:
        if not row.cells[column]:
            raise self.fault(row, column, "is empty")
        return re.sub(f"^'{_FORMULA}", "", row.cells[column])  # undoes `guarded`

    def key(self, row: Row, column: str) -> str:
        """A cell that pairs rows, in a form that all its spellings share."""
        return folded(self.text(row, column))

    def number(self, row: Row, column: str, *, infinite: bool = False) -> float:
        """A cell's value, which may not be negative.

        Args:
            infinite: Whether to allow infinity, the error of a run that diverged.
        """
        text = self.text(row, column)
        if not _NUMBER.fullmatch(text):
            hint = ", in seconds and without units or separators"
            if column.startswith("data_"):
                hint = ", without units or separators"
            if column.endswith("_percent"):
                hint = ", such as 20 for 20%"
            if infinite and re.search(r"\d", text):
                hint = " alone, as a fraction (0.03 for 3%)"
            elif infinite:
                hint = "; write inf for a run that diverged"
            raise self.fault(row, column, f"should be a number{hint}, not {text!r}")
        mark = _mark(text)
        if mark and self._marks != {mark}:
            hint = "use one decimal mark throughout, and no thousands separator"
            raise self.fault(row, column, f"{text!r} is ambiguous; {hint}")
        value = float(text.replace(",", ".").replace("∞", "inf"))
        if value < 0:
            raise self.fault(row, column, f"should not be negative, but is {text}")
        if math.isinf(value) and not infinite:
            raise self.fault(row, column, f"should not be infinite, but is {text}")
        return value

    def fault(self, row: Row, column: str, complaint: str) -> InputError:
        return InputError(f"{self.name}, row {row.line}, column {column}: {complaint}")

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the file is known to use."""
        if self.delimiter == ",":
            return {"."}
        cells = [
            text
            for row in self.rows
            for column, text in row.cells.items()
            if column in self.numeric
        ]
        numbers = filter(_NUMBER.fullmatch, cells)
        return {_mark(text) for text in numbers if not _GROUPED.fullmatch(text)} - {""}


def folded(text: str) -> str:
    """Text without its case, invisible characters, or choice of space, `_` or `-`."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    seen = "".join(c for c in plain if unicodedata.category(c) != "Cf")
    return re.sub(r"[\s_]+|(?<=[a-z])[-‐–](?=[a-z])", " ", seen).strip()


def left_out(table: str, lines: Sequence[int], reason: str) -> None:
    """Say that these rows are in no answer."""
    rows = f"row {lines[0]} is"
    if len(lines) > 1:
        rows = f"{len(lines)} rows, from row {lines[0]}, are"
    warnings.warn(f"{table}: {rows} not used, since {reason}", stacklevel=1)


def guarded(cell: T) -> T | str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return re.sub(f"^{_FORMULA}", "'", cell) if isinstance(cell, str) else cell


def read(
    source: Source,
    role: str,
    required: Collection[str],
    optional: Collection[str],
    numeric: Collection[str],
    stand_ins: Mapping[str, Collection[str]] | None = None,
) -> Spreadsheet:
    """The rows under the line that names the required columns.

    Other columns are ignored.

    Args:
        role: What messages call a data frame. They count its rows from 0.
        stand_ins: For a required column, others that will do together in its place.
    """
    if isinstance(source, str | os.PathLike):
        name = str(Path(source))
        delimiter, lines = _from_header(Path(source), required, numeric)
    elif not hasattr(source, "to_csv"):
        raise InputError(f"{role}: give a CSV file's path, or a pandas DataFrame")
    else:
        name, delimiter = role, ","
        lines = [(line - 2, cells) for line, cells in _lines(source.to_csv(), ",")]
    (_, header), *body = lines
    limits.at_most(limits.TABLE_ROWS, len(body), "rows", name)
    names = [_column(cell) for cell in header]
    for column, others in (stand_ins or {}).items():
        if column not in names and set(others) <= set(names):
            required = [*(one for one in required if one != column), *others]
    _check_columns(name, names, required, optional)
    if not body:
        raise InputError(f"{name} has no rows under its header")
    last_line, last_cells = body[-1]
    label = next(filter(None, last_cells))
    if _SUMMARY.fullmatch(label):
        raise InputError(
            f"{name}, row {last_line}: {label!r} looks like a summary of the rows "
            "above; remove it"
        )
    rows = []
    for line, cells in body:
        named = list(itertools.zip_longest(names, cells, fillvalue=""))
        # The first column may be an index without a name.
        if any(cell and not column for column, cell in named[1:]):
            raise InputError(
                f"{name}, row {line}: a cell has no column; is a number or a name "
                f"split by {delimiter!r}?"
            )
        rows.append(Row(line, dict(named)))
    return Spreadsheet(name, frozenset(names), rows, delimiter, numeric)


def _from_header(
    path: Path, required: Collection[str], numeric: Collection[str]
) -> tuple[str, _Lines]:
    """The delimiter, and the lines from the one that names most required columns."""
    try:
        limits.at_most(limits.TABLE_BYTES, path.stat().st_size, "bytes", str(path))
        text = path.read_text(encoding="utf-8-sig")
        tables = {delimiter: _lines(text, delimiter) for delimiter in ",;\t"}
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    except (UnicodeDecodeError, csv.Error):
        raise InputError(
            f'{path} is not CSV text in UTF-8; save it as "CSV UTF-8"'
        ) from None
    columns_named = {
        (delimiter, index): len(set(map(_column, cells)) & set(required))
        for delimiter, lines in tables.items()
        for index, (_, cells) in enumerate(lines)
    }
    if not any(columns_named.values()):
        raise InputError(
            f"{path} has no header row; it needs the columns {', '.join(required)}"
        )
    delimiter, index = max(columns_named, key=columns_named.__getitem__)
    lines, numbers = tables[delimiter], set(required) & set(numeric)
    _require_closed_quotes(path, text, delimiter, len(numbers))
    places = [i for i, cell in enumerate(lines[index][1]) if _column(cell) in numbers]
    for line, cells in lines[:index]:
        if places and all(_count(cells[i : i + 1]) for i in places):
            raise InputError(
                f"{path}, row {line}: these look like measurements, but the header is "
                f"in row {lines[index][0]}; move it above them"
            )
        if _count(cells) >= len(numbers):
            left_out(str(path), [line], "it is above the header")
    return delimiter, lines[index:]


def _require_closed_quotes(path: Path, text: str, delimiter: str, numbers: int) -> None:
    """Refuse a quoted cell that has swallowed rows. It may hold lines of prose.

    Args:
        numbers: How many numbers a row has at least.
    """
    lines, start = text.split("\n"), 0
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row, cells in enumerate(reader, 1):
        spanned = lines[start : reader.line_num]
        split = [line.replace('"', "").split(delimiter) for line in spanned]
        found = sum(len(one) > numbers and _count(one) >= numbers for one in split)
        if len(spanned) > 1 and found > (_count(cells) >= numbers):
            raise InputError(
                f"{path}, row {row}: a quotation mark is not closed, so one cell runs "
                f"on to line {reader.line_num}; close it or remove it"
            )
        start = reader.line_num


def _count(cells: Sequence[str]) -> int:
    """How many of these cells are numbers."""
    return sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in cells)


def _lines(text: str, delimiter: str) -> _Lines:
    """The rows that hold anything, numbered as a spreadsheet numbers them."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [
        (line, [cell.strip() for cell in cells])
        for line, cells in enumerate(reader, 1)
        if "".join(cells).strip()
    ]


def _check_columns(
    table: str, names: list[str], required: Collection[str], optional: Collection[str]
) -> None:
    strangers = set(names) - {*required, *optional}
    for name in (*required, *optional):
        if names.count(name) > 1:
            raise InputError(f"{table} has two columns called {name}")
        if name in names:
            continue
        if near := get_close_matches(name, strangers, n=1, cutoff=0.85):
            units = " Its values must then be in seconds." * name.endswith("_s")
            raise InputError(
                f"{table} has a column {near[0]}; did you mean {name}?{units}"
            )
        if name in required:
            raise InputError(
                f"{table} has no column {name}; it needs {', '.join(required)}"
            )


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", folded(cell))


def _mark(number: str) -> str:
    return "".join(character for character in number if character in ".,")
