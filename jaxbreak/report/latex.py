"""Tables as LaTeX that needs only booktabs. Users' text is never read as markup."""

import itertools
import unicodedata
from collections.abc import Sequence

from jaxbreak.report.tables import Table

_PAGE = 60  # rows and rules
_SYMBOLS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "\n": " ",
    "–": "--",
    "×": r"$\times$",
    "µ": r"$\mu$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "∞": r"$\infty$",
    "−": "$-$",
}


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.title() if letter.isupper() else name.lower()}$"


_ESCAPES = str.maketrans(
    _SYMBOLS
    | {character: f"\\{character}" for character in "&%$#_{}"}
    # These would be arguments of the line break before them.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"${character}$" for character in "<>|"}
    | {letter: _greek(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"}
)


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def render(table: Table, label: str, note: str, *, text_columns: int) -> str:
    """One float, or several if the table is long.

    Args:
        text_columns: How many, from the left, are not aligned as numbers.
    """
    small = len(table.header) > 7 or len(table.rows) > _PAGE / 2
    alignment = "l" * text_columns + "r" * (len(table.header) - text_columns)
    lines = [r"% Needs \usepackage{booktabs}"]
    for i, body in enumerate(_pages(table.rows)):
        title = f"{table.title}, continued" if i else table.title
        caption = escape(f"{title}. {note}")
        anchor = "" if i else rf"\label{{tab:{label}}}"
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}{anchor}",
            r"\smallskip",
            r"\scriptsize\setlength{\tabcolsep}{2.5pt}" if small else r"\small",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            _row(table.header),
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _pages(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Rows that begin alike form a group, which is named once and never split."""
    pages: list[list[str]] = [[]]
    for _, group in itertools.groupby(rows, key=lambda row: row[0]):
        first, *rest = group
        lines = [r"\midrule", _row(first)]
        lines += [_row(["", *row[1:]]) for row in rest]
        if pages[-1] and len(pages[-1]) + len(lines) > _PAGE:
            pages.append([])
        pages[-1] += lines
    return pages


def _row(cells: Sequence[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"
