"""What MkDocs does to each page before it renders it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_type_hints

import typer

from jaxbreak import cli

DOCS = Path(__file__).parent


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = markdown.replace("<!-- commands -->", "\n".join(commands()))
    return re.sub(r"\[([^]]+)\]\((?!https?:)([^)]+)\)", within_the_site, markdown)


def within_the_site(link: re.Match[str]) -> str:
    """A link to a source file or a folder works in the repository, but not here."""
    text, target = link.groups()
    return text if target.startswith("../") or (DOCS / target).is_dir() else link[0]


def commands() -> Iterator[str]:
    """The lines of a reference that says what `--help` does."""
    group: Any = typer.main.get_command(cli.app)
    described = set()
    for name, command in group.commands.items():
        hints = get_type_hints(command.callback)
        words = [usage(one, hints[one.name]) for one in command.params]
        synopsis = " ".join(["jaxbreak", name, *words])
        yield from [f"## {name}", "", f"`{synopsis}`", "", command.help, ""]
        for parameter in command.params:
            if (parameter.name, parameter.help) not in described:
                described.add((parameter.name, parameter.help))
                has_default = parameter.default not in (None, False)
                default = f" Default: `{parameter.default}`." if has_default else ""
                yield f"- `{spelling(parameter)}`: {parameter.help}{default}"
        yield ""


def spelling(parameter: Any) -> str:
    name = parameter.opts[0]
    return name if name.startswith("-") else name.upper()


def usage(parameter: Any, hint: Any) -> str:
    words = spelling(parameter)
    if words.startswith("-") and not parameter.is_flag:
        value = "|".join(choices(hint)) or parameter.metavar or parameter.name.upper()
        words += f" {value}"
    return words if parameter.required else f"[{words}]"


def choices(hint: Any) -> list[str]:
    """The values of a `Literal`, which may be optional."""
    if isinstance(hint, str):
        return [hint]
    return [value for part in get_args(hint) for value in choices(part)]
