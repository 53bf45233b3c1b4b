"""A report in the terminal. Users' text is never read as markup."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import rich.box
import rich.table
import rich.text
from rich.console import Console, ConsoleOptions, RenderResult

from jaxbreak.report.tables import Table


class Printed:
    """A result that a notebook displays as `print` does, also within a list."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


@dataclass(frozen=True)
class Text:
    tables: Sequence[Table]
    footnotes: Sequence[str]
    conclusions: Sequence[str]

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> RenderResult:
        for table in self.tables:
            yield rich.text.Text(table.title, style="bold")
            yield _grid(table)
            yield ""
        for footnote in self.footnotes:
            yield rich.text.Text(footnote, style="dim")
        for conclusion in self.conclusions:
            yield ""
            yield rich.text.Text(conclusion, overflow="fold")

    def plain(self) -> str:
        buffer = io.StringIO()
        console = Console(
            file=buffer, width=100, force_terminal=False, force_jupyter=False
        )
        console.print(self)
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _grid(table: Table) -> rich.table.Table:
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for name in table.header:
        grid.add_column(rich.text.Text(name), overflow="fold")
    for row in table.rows:
        grid.add_row(*map(rich.text.Text, row))
    return grid
