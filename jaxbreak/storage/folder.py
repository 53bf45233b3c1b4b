"""A run folder: a JSON record for each finished job, and a manifest of the study.

- `manifest.json`: the format version, the study, its hardware and versions, and which
  records belong to it. `manifests/` keeps those of earlier studies in the folder.
- `records/`: every timing sample, and the squared error by trajectory and frame.
- `trajectories/` and `checkpoints/`: Zarr groups, and Orbax checkpoints.
- `probes/` and `links/`: what a rerun compares with, and other keys of stored data.
- `agenda.json`, `unfinished/`, `failures/` and `slurm/`: the jobs that are planned, the
  snapshots of those under way, why any failed, and Slurm's logs.
"""

import json
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar

from filelock import FileLock, Timeout, lock_descriptor
from pydantic import ValidationError

from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Value
from jaxbreak.storage.files import write_atomically
from jaxbreak.storage.manifest import FORMAT, Agenda, Manifest, Planned
from jaxbreak.storage.records import Failure

_DRIVER = "driver"
V = TypeVar("V", bound=Value)


class StoredRun(Protocol):
    """All that the analysis needs of a run: a run folder, or a bundle."""

    @property
    def path(self) -> Path: ...

    @property
    def csv_files(self) -> Mapping[str, str] | None:
        """The text of each CSV file that it vouches for, if any."""

    def manifest(self) -> Manifest: ...

    def read(self, key: str, kind: type[V]) -> V: ...


@dataclass(frozen=True)
class RunFolder:
    path: Path
    _parsed: dict[tuple[str, type], tuple[object, Any]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    csv_files = None  # each report writes them afresh

    def __reduce__(self) -> tuple[Any, ...]:
        """A task on Slurm is sent the path, without the records that were read."""
        return RunFolder, (self.path,)

    @property
    def slurm(self) -> Path:
        return self.path / "slurm"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Create and lock the folder, unless it holds a user's own files."""
        try:
            if (self.path / "manifest.json").exists():
                self.manifest()
            elif not self._locks.is_dir() and any(
                not file.name.startswith(".") for file in self.path.glob("*")
            ):
                raise InputError(
                    f"{self.path} holds other files and is not a run folder; choose a "
                    "new or empty one"
                )
            self._locks.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot use {self.path} as a run folder: {error.strerror}"
            ) from None
        try:
            # Wait a little, since `is_locked` holds the lock for a moment.
            held = self._lock(_DRIVER).acquire(timeout=1)
        except Timeout:
            raise InputError(
                f"another run is using {self.path}; wait for it, or choose another "
                "folder"
            ) from None
        except PermissionError:
            raise InputError(
                f"you may not write to {self.path}; copy it, or choose another folder"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot lock {self.path} ({error.strerror}); choose a folder on a "
                "file system that is mounted with `flock`"
            ) from None
        with held:
            yield

    def lock(self, name: str) -> AbstractContextManager[Any]:
        """A lock on `name`, which waits until no other process holds it.

        The lock is released if its process is killed.
        """
        return self._lock(name)

    def is_locked(self, name: str = _DRIVER) -> bool:
        """Whether a process holds this lock. It needs no right to write."""
        try:
            with (self._locks / name).open("rb") as file:
                return _is_held(file)
        except OSError:  # there is no such lock, or none that this user can ask about
            return False

    def begin(self, new: Manifest) -> Manifest | None:
        """Start or continue a study, and return the manifest of any earlier results."""
        old = self.manifest() if (self.path / "manifest.json").exists() else None
        if old is None or not old.entries:
            self.write_manifest(new)
            return None
        if old.hardware != new.hardware:
            raise InputError(
                f"{self.path} was measured on {old.hardware}, and this is "
                f"{new.hardware}. Their costs are never combined: choose another "
                "folder, or read this one with `jaxbreak report`"
            )
        return old

    def keep_manifest(self) -> Path:
        """Copy the manifest to where a later study will not overwrite it."""
        text = (self.path / "manifest.json").read_bytes()
        kept = self.path / "manifests" / f"{zlib.crc32(text):08x}.json"
        write_atomically(kept, text)
        return kept

    def earlier_manifests(self) -> list[Manifest]:
        return [_parse(path, Manifest) for path in self.path.glob("manifests/*.json")]

    def manifest(self) -> Manifest:
        path = self.path / "manifest.json"
        if not path.is_file():
            raise InputError(
                f"{self.path} is not a run folder: it has no manifest.json"
            )
        if (found := _parse(path, _Format).format) > FORMAT:
            raise InputError(
                f"{self.path} has format {found}, and this jaxbreak reads up to "
                f"{FORMAT}; upgrade it"
            )
        return _parse(path, Manifest)

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(
            self.path / "manifest.json", manifest.model_dump_json(indent=1)
        )

    def agenda(self) -> Agenda:
        if (self.path / "manifest.json").exists() or not self._locks.is_dir():
            self.manifest()  # refuses what is not a run folder, or is a newer one
        path = self.path / "agenda.json"
        return _parse(path, Agenda) if path.exists() else Agenda()

    def write_agenda(self, jobs: Sequence[Planned], later: Sequence[str]) -> None:
        write_atomically(
            self.path / "agenda.json",
            Agenda(jobs=tuple(jobs), later=tuple(later)).model_dump_json(),
        )

    def trajectories(self, key: str) -> str:
        """Where in the folder the trajectories with this key are."""
        link = self._link(key)
        name = _parse(link, _Link).name if link.exists() else key
        return f"trajectories/{Path(name).name}"

    def adopt_trajectories(self, key: str, path: str) -> None:
        """Let a key stand for trajectories that were stored under another."""
        if not (self.path / self.trajectories(key)).exists():
            link = _Link(name=Path(path).name)
            write_atomically(self._link(key), link.model_dump_json())

    def failure(self, key: str) -> Failure | None:
        path = self._failure(key)
        failure = _parse(path, Failure) if path.exists() else None
        return None if failure and failure.presumed and self.has(key) else failure

    def write_failure(self, key: str, failure: Failure) -> None:
        write_atomically(self._failure(key), failure.model_dump_json(indent=1))

    def forget_failure(self, key: str) -> None:
        self._failure(key).unlink(missing_ok=True)

    def forget_failures(self) -> None:
        for path in self.path.glob("failures/*.json"):
            path.unlink()

    def forget(self, key: str) -> None:
        self._record(key).unlink(missing_ok=True)

    def written_at(self, key: str) -> float:
        return self._record(key).stat().st_mtime

    def recorded(self) -> set[str]:
        return {path.stem for path in self.path.glob("records/*.json")}

    def has(self, key: str) -> bool:
        return self._record(key).exists()

    def read(self, key: str, kind: type[V]) -> V:
        """A record. A plan asks in every round, so each version is parsed once."""
        path = self._record(key)
        try:
            file = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{path} is missing; run the study again to measure it"
            ) from None
        version = file.st_ino, file.st_mtime_ns, file.st_size
        known, record = self._parsed.get((key, kind), (None, None))
        if known != version:
            record = _parse(path, kind)
            self._parsed[key, kind] = version, record
        return record

    def as_json(self, key: str) -> dict[str, Any]:
        """A record with all its fields, whatever its kind."""
        self.read(key, Value)  # refuses a damaged one
        return json.loads(self._record(key).read_bytes())

    def write(self, key: str, record: Value) -> None:
        write_atomically(self._record(key), record.model_dump_json())

    def _record(self, key: str) -> Path:
        return self.path / f"records/{key}.json"

    def _link(self, key: str) -> Path:
        return self.path / "links" / f"{key}.json"

    def _failure(self, key: str) -> Path:
        return self.path / "failures" / f"{key}.json"

    @property
    def _locks(self) -> Path:
        return self.path / ".locks"

    def _lock(self, name: str) -> FileLock:
        """A lock that the operating system holds.

        It is never a marker file, which a killed job would leave behind for ever.
        """
        return FileLock(self._locks / name, fallback_to_soft=False)


class _Link(Value):
    name: str


class _Format(Value):
    format: int


def _is_held(file: BinaryIO) -> bool:
    if sys.platform == "win32":
        return not lock_descriptor(file.fileno(), blocking=False)
    import fcntl

    try:  # NFS gives a reader only a shared lock
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _parse(path: Path, kind: type[V]) -> V:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise InputError(
            f"{path} is damaged, or not jaxbreak's ({cause}); move it away and run "
            "again"
        ) from None
