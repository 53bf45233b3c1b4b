"""Files that appear whole or not at all, and plain messages when a disk fails."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from jaxbreak.core.errors import InputError


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with writing(path), atomically(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def writing(path: Path) -> AbstractContextManager[None]:
    return _explained(
        f"cannot write {path}",
        "finished work is kept, so make room or mend the cause, and run again",
    )


def reading(path: Path, remedy: str) -> AbstractContextManager[None]:
    return _explained(f"{path} is damaged", remedy)


@contextmanager
def _explained(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # TensorStore raises `ValueError`, with its source locations appended.
    except (OSError, ValueError) as error:
        cause = (
            getattr(error, "strerror", None)
            or str(error).partition(" [source locations")[0]
        )
        raise InputError(f"{what} ({cause}); {remedy}") from error
