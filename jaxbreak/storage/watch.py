"""Tell whether a solver's files have changed, other than by its own writing."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxbreak.core.measurement import Value
from jaxbreak.storage.files import reading, write_atomically
from jaxbreak.storage.identity import file_digests, stamp
from jaxbreak.storage.sources import Sources


class _Stored(Value):
    """The files of a solver.

    Attributes:
        digests: By each file's name, which begins with that of its root in `Sources`.
        written: The names of those that it wrote as it solved a sample.
    """

    digests: dict[str, str]
    written: tuple[str, ...]


@dataclass(frozen=True)
class Files:
    """A solver's files as they are now."""

    _now: _Stored

    def write(self, path: Path) -> None:
        write_atomically(path, self._now.model_dump_json(indent=1))

    def are_as_in(self, path: Path) -> bool:
        """Whether they differ from stored ones only by the solver's own output.

        That is what it has just written, or the same name with another number. In a
        folder that it writes to, files may also come and go.
        """
        now, then = self._now, _Stored(digests={}, written=())
        if path.exists():
            with reading(path, "move it away and run again"):
                then = _Stored.model_validate_json(path.read_bytes())
        outputs = set(map(_unnumbered, now.written))
        busy = {name.partition("/")[0] for name in (*now.written, *then.written)}
        return all(
            _unnumbered(name) in outputs
            if name in now.digests and name in then.digests
            else name.partition("/")[0] in busy
            for name, _ in now.digests.items() ^ then.digests.items()
        )


class Watch:
    """Notes which of a solver's files are written between its making and `ended`."""

    def __init__(self, find: Callable[[], Sources]) -> None:
        self._find = find
        self._stamps = {file: stamp(file) for _, file in _named(find())}

    def ended(self) -> Files:
        sources = self._find()
        files = dict(_named(sources))
        digests = dict(zip(files, file_digests([*files.values()]), strict=True))
        digests |= {f"import {k}": v for k, v in sources.versions().items()}
        written = [
            n for n, file in files.items() if stamp(file) != self._stamps.get(file)
        ]
        return Files(_Stored(digests=digests, written=tuple(written)))


def _named(sources: Sources) -> Iterator[tuple[str, Path]]:
    """Each file, with a name that does not depend on where the project lies."""
    earlier = Counter[str]()
    for root, files in sources.roots.items():
        name = root.name + "'" * earlier[root.name]
        earlier[root.name] += 1
        for file in files:
            inside = file.relative_to(root) if file.is_relative_to(root) else file.name
            yield f"{name}/{inside}", file


def _unnumbered(name: str) -> str:
    root, _, inside = name.partition("/")
    return f"{root}/{re.sub('[0-9]+', '0', inside)}"
