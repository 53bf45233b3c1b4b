"""Tables as LaTeX that needs only booktabs. Users' text is never read as markup."""

import itertools
import textwrap
import unicodedata
from collections.abc import Collection, Sequence

from jaxbreak.report.tables import Table

_PAGE = 48  # the most lines and rules in one float
_REMARK = 70  # characters in a line
_FONTS = (
    r"\small",
    r"\footnotesize\setlength{\tabcolsep}{3pt}",
    r"\scriptsize\setlength{\tabcolsep}{2.5pt}",
    r"\tiny\setlength{\tabcolsep}{1.5pt}",
)
_SYMBOLS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "\n": " ",
    "–": "--",
    "±": r"$\pm$",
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

    No table is legible within one of two columns, so each spans the page.

    Args:
        text_columns: How many columns, from the left, hold text and are left-aligned.
    """
    alignment = "l" * text_columns + "r" * (len(table.header) - text_columns)
    lines = [r"% Needs \usepackage{booktabs}"]
    pages = _pages(table)
    for i, body in enumerate(pages):
        caption = escape(f"{table.title}. {note}")
        caption = rf"Table~\ref{{tab:{label}}}, continued." if i else caption
        anchor = "" if i else rf"\label{{tab:{label}}}"
        lines += [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{caption}}}{anchor}",
            r"\smallskip",
            r"\def\tablebody{%",
            rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
            r"\toprule",
            *_lines(table.header),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            *_fitted(is_long=max(map(len, pages)) > _PAGE * 2 / 3),
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def _fitted(is_long: bool) -> list[str]:
    """Set the table in the largest font in which it fits the line."""
    fonts = _FONTS[2:] if is_long else _FONTS
    first, *smaller = (rf"\sbox0{{{font}\tablebody}}" for font in fonts)
    retries = [rf"\ifdim\wd0>\linewidth{box}\fi" for box in smaller]
    return [first, *retries, r"\usebox0"]


def _pages(table: Table) -> list[list[str]]:
    """Split a table's rows into pages of LaTeX lines.

    Rows with the same first cell form a group, which is named once on a page and is
    split only if it fills one.
    """
    pages: list[list[str]] = [[]]
    for name, group in itertools.groupby(enumerate(table.rows), lambda r: r[1][0]):
        rows = [_row(table, i) for i, _ in group]
        for i, lines in enumerate(rows):
            needed = len(lines) if i else 1 + sum(map(len, rows))
            if is_full := bool(pages[-1]) and len(pages[-1]) + needed > _PAGE:
                pages.append([])
            if is_full or not i:
                lines[0] = rf"\midrule {escape(name)}{lines[0]}"
            elif max(len(lines), len(rows[i - 1])) > 1:
                lines[0] = rf"\addlinespace[2pt]{lines[0]}"
            pages[-1] += lines
    return pages


def _row(table: Table, index: int) -> list[str]:
    """A row without its first cell, and then its remark."""
    _, *cells = table.rows[index]
    bold = {column for row, column in table.bold if row == index}
    remark = textwrap.wrap(table.remarks[index], _REMARK) if table.remarks else []
    return _lines(["", *cells], bold) + [
        rf" & \multicolumn{{{len(cells)}}}{{l@{{}}}}{{\quad\itshape {escape(line)}}} \\"
        for line in remark
    ]


def _lines(cells: Sequence[str], bold: Collection[int] = ()) -> list[str]:
    """One row, with a line of the table for each line of its cells."""
    split = [[escape(line) for line in cell.split("\n")] for cell in cells]
    for column in bold:
        split[column][0] = rf"\textbf{{\boldmath {split[column][0]}}}"
    lines = itertools.zip_longest(*split, fillvalue="")
    return [" & ".join(line) + r" \\" for line in lines]
