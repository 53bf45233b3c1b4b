"""Take paths, and the names of users and hosts, out of what a run has stored."""

import getpass
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

#: What stands for an error's message, in which a user's program may have said anything.
WITHHELD = "the cause is not in the bundle"
_SOMEONE = "private"
#: Accounts and hosts whose names identify nobody.
_ANYONE = {"root", "user", "admin", "runner", "ubuntu", "localhost"}
_ADDRESS = r"[\w.-]+@[a-z][\w.-]+"
_ANYWHERE = re.compile(r".+", re.DOTALL)
_JOINED = re.compile(r"\S*[^\W_][_.@=][^\W_]\S*")  # such as alice_runs.h5
#: By field, the parts of its text in which a name is somebody's. A host called `heat`
#: or `darcy` is not what an equation speaks of, or a problem is named after.
_MAY_NAME = {
    **dict.fromkeys(("facts", "options", "pretraining", "versions"), _ANYWHERE),
    **dict.fromkeys(("title", "axis"), _ANYWHERE),
    **dict.fromkeys(("equation", "boundary", "caveat"), _JOINED),
}

_OBJECT = re.compile(r"[\w.]+:[\w.<>]+")  # a user's module may bear their name
_HOME = re.compile(r"[/\\](?:home|users)[/\\]+([^/\\\s'\"]+)", re.IGNORECASE)
_PATH = re.compile(
    r"""
    (?: (?<![\w)\]}./\\~]) | (?<=\s-\w) | (?<=^-\w) )    # not within u/t, but after -I
    (?P<folder>
        (?: [a-z][\w+]*://                               # a URL
          | (?:[\w.-]+@)?[\w.-]+:[/\\]                   # a drive, or another host
          | ~[\w.-]*[/\\] | \.\.[/\\] | \\\\
          | /(?=[^\s/][^/]*/)
          | [\w.${}-]+[/\\](?=[^\s'",;]*\.[a-z]) )        # relative, to a file
        (?: (?: [^\s/\\'",;] | [ ](?=\w) )* [/\\] )*     # a folder may hold spaces
    )
    (?P<name> [^\s/\\'",;]* )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A value that is one path, whatever its folders' names hold.
_WHOLE_PATH = re.compile(
    r"""
    (?P<folder>
        (?: [a-z]: | ~[\w.-]* | \.{1,2} | \$[\w{}]+ | [\w.-]+(?=.*\.[a-z]\w*$) )?
        [/\\] .* [/\\]
    )
    (?P<name> [^/\\]* )
    """,
    re.VERBOSE | re.IGNORECASE,
)


def strings(value: Any) -> Iterator[str]:
    """Every string in a value of JSON."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from strings([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)


class Redactor:
    """Rewrites values of JSON, so that equal paths stay equal and others distinct.

    Args:
        texts: The strings of the run. Its home folders give away further users.
        messages: Errors' messages that may be quoted anywhere.
    """

    def __init__(self, texts: Iterable[str], messages: Iterable[str]) -> None:
        host = socket.gethostname()
        names = {host, host.partition(".")[0]}
        names |= {name for text in texts for name in _HOME.findall(text)}
        with suppress(KeyError, OSError):  # a container's user may have no name
            names.add(getpass.getuser())
        known = sorted(filter(None, names - _ANYONE), key=len, reverse=True)
        words = (rf"(?<![^\W_]){re.escape(name)}(?![^\W_])" for name in known)
        self._names = re.compile("|".join([_ADDRESS, *words]), re.IGNORECASE)
        self._messages = sorted(filter(None, messages), key=len, reverse=True)
        self._folders: dict[str, int] = {}

    def __call__(self, value: Any, may_name: re.Pattern[str] | None = None) -> Any:
        if isinstance(value, dict):
            return {
                self(key): self._field(key, item, may_name)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self(item, may_name) for item in value]
        if not isinstance(value, str):
            return value
        for message in self._messages:
            value = value.replace(message, WITHHELD)
        whole = _WHOLE_PATH.fullmatch(value)
        value = self._path(whole) if whole else _PATH.sub(self._path, value)
        if not (parts := _ANYWHERE if _OBJECT.fullmatch(value) else may_name):
            return value
        return parts.sub(lambda part: self._names.sub(_SOMEONE, part[0]), value)

    def _field(self, key: str, value: Any, may_name: re.Pattern[str] | None) -> Any:
        if key == "failed_rungs":
            return dict.fromkeys(self(value), WITHHELD)
        if key == "failures":  # each is "Failed: problem: job: cause"
            jobs = (self(": ".join(one.split(": ")[:3])) for one in value)
            return [f"{job}: {WITHHELD}" for job in jobs]
        return self(value, _MAY_NAME.get(key, may_name))

    def _path(self, found: re.Match[str]) -> str:
        is_host = found["folder"].endswith("://")
        number = self._folders.setdefault(found["folder"], len(self._folders) + 1)
        name = _SOMEONE if is_host else found["name"].partition("?")[0]
        return f"folder{number}/{self._names.sub(_SOMEONE, name)}"
