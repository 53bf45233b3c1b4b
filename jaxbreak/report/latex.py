"""Tables as LaTeX that needs only booktabs. Users' text is never read as markup."""

import itertools
import unicodedata
from collections.abc import Sequence

from jaxbreak.report.tables import Table

_PAGE = 60  # rows and rules
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    # These would be arguments of the line break before them.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"${character}$" for character in "<>|"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "\n": " ",
        "–": "--",
    }
    | {
        "×": r"$\times$",
        "µ": r"$\mu$",
        "†": r"$^\dagger$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "∞": r"$\infty$",
        "−": "$-$",
    }
    | {
        c: f"$\\{unicodedata.name(c).split()[-1].lower()}$"
        for c in "αβγδεζηθικμνξπρστυφχψω"
    }
    | {c: f"$\\{unicodedata.name(c).split()[-1].title()}$" for c in "ΓΔΘΞΠΣΦΨΩ"}
    | {"λ": r"$\lambda$", "Λ": r"$\Lambda$"}
)


def escape(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES))


def render(table: Table, label: str, note: str, *, text_columns: int) -> str:
    """Rows that begin alike form a group, which is named once and ruled off.

    A long table continues in more floats.
    """
    pages: list[list[str]] = [[]]
    for _, group in itertools.groupby(table.rows, key=lambda row: row[0]):
        first, *rest = group
        lines = [r"\midrule", _row(first), *(_row(["", *row[1:]]) for row in rest)]
        if pages[-1] and len(pages[-1]) + len(lines) > _PAGE:
            pages.append([])
        pages[-1] += lines
    small = len(table.header) > 7 or len(table.rows) > _PAGE / 2
    alignment = "l" * text_columns + "r" * (len(table.header) - text_columns)
    lines = [r"% Needs \usepackage{booktabs}"]
    for i, body in enumerate(pages):
        caption = escape(f"{table.title}{', continued' if i else ''}. {note}")
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}" + ("" if i else rf"\label{{tab:{label}}}"),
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


def _row(cells: Sequence[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"
