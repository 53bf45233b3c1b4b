"""A report in the terminal. Users' text is never read as markup."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import rich.box
import rich.table
import rich.text
from rich.console import Console, ConsoleOptions, RenderResult

from jaxbreak.report.tables import Table


@dataclass(frozen=True)
class Text:
    tables: Sequence[Table]
    footnotes: Sequence[str]
    conclusions: Sequence[str]

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> RenderResult:
        for table in self.tables:
            grid = rich.table.Table(
                box=rich.box.SIMPLE_HEAD,
                show_edge=False,
                pad_edge=False,
                collapse_padding=True,
            )
            for name in table.header:
                grid.add_column(rich.text.Text(name), overflow="fold")
            for row in table.rows:
                grid.add_row(*map(rich.text.Text, row))
            yield from (rich.text.Text(table.title, style="bold"), grid, "")
        for footnote in self.footnotes:
            yield rich.text.Text(footnote, style="dim")
        for conclusion in self.conclusions:
            yield from ("", rich.text.Text(conclusion, overflow="fold"))

    def plain(self) -> str:
        console = Console(
            file=(buffer := io.StringIO()),
            width=100,
            force_terminal=False,
            force_jupyter=False,
        )
        console.print(self)
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
