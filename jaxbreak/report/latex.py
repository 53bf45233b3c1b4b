"""Tables as LaTeX that needs only booktabs. Users' text is never read as markup."""

import itertools
import unicodedata
from collections.abc import Sequence

from jaxbreak.report.tables import Table

_PAGE = 60  # the most rows and rules in one float
_FONTS = (
    r"\small",
    r"\scriptsize\setlength{\tabcolsep}{2.5pt}",
    r"\tiny\setlength{\tabcolsep}{1.5pt}",
)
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
    # Without braces, these would be read as arguments of a line break before them.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"${character}$" for character in "<>|"}
    | {letter: _greek(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"}
)


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def render(table: Table, label: str, note: str, *, text_columns: int) -> str:
    """Write a table as one LaTeX float, or as several if it is long.

    Args:
        text_columns: How many columns, from the left, hold text and are left-aligned.
    """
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
            r"\def\tablebody{%",
            rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
            r"\toprule",
            _row(table.header),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            *_fitted(is_long=len(table.rows) > _PAGE / 2),
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _fitted(is_long: bool) -> list[str]:
    """Set the table in the largest font in which it fits the line."""
    fonts = _FONTS[1:] if is_long else _FONTS
    first, *smaller = (rf"\sbox0{{{font}\tablebody}}" for font in fonts)
    retries = [rf"\ifdim\wd0>\linewidth{box}\fi" for box in smaller]
    return [first, *retries, r"\usebox0"]


def _pages(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Split rows into pages of LaTeX lines.

    Rows with the same first cell form a group, which is named once and never split.
    """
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
