"""Writing a report's files, and removing those that only an earlier report had."""

import re
from collections.abc import Mapping
from pathlib import Path

from jaxbreak.storage.files import write_atomically

_INDEX = ".report-files"
_REMOVABLE = re.compile(r"(figures|tables)/[\w-]+\.\w+")


def publish(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """An index names what was written, so a user's own files are never taken for stale
    ones.
    """
    index = folder / _INDEX
    earlier = (
        index.read_text(encoding="utf-8", errors="replace").split()
        if index.is_file()
        else []
    )
    for name in earlier:
        if name not in files and _REMOVABLE.fullmatch(name):
            (folder / name).unlink(missing_ok=True)
    write_atomically(index, "".join(f"{name}\n" for name in files))
    for name, content in files.items():
        write_atomically(folder / name, content)
