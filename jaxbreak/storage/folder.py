"""A run folder: one JSON record per finished job, and a manifest that says which of
them make up the study.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from jaxbreak.core.errors import InputError
from jaxbreak.storage import records
from jaxbreak.storage.files import write_atomically
from jaxbreak.storage.manifest import FORMAT, Agenda, Entry, Manifest, Planned
from jaxbreak.storage.records import Course, Failure, Race, Value

_DRIVER = "driver"
V = TypeVar("V", bound=Value)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def slurm(self) -> Path:
        return self.path / "slurm"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Make the folder, or check that it is a run folder, so that no file of the
        user's is overwritten.

        Lock it.
        """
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
            # `is_locked` holds it for a moment.
            held = self._lock(_DRIVER).acquire(timeout=1)
        except Timeout:
            raise InputError(
                f"another run is using {self.path}; wait for it, or choose another "
                "folder"
            ) from None
        with held:
            yield

    def lock(self, name: str) -> AbstractContextManager[Any]:
        """Wait until no other process holds `name`.

        A process that is killed lets go.
        """
        return self._lock(name)

    def is_locked(self, name: str = _DRIVER) -> bool:
        if not Path((lock := self._lock(name)).lock_file).exists():
            return False
        try:
            with lock.acquire(blocking=False):
                return False
        except Timeout:
            return True

    def begin(self, new: Manifest) -> str | None:
        """Start or continue a study.

        Returns a message if the folder held a different one.
        """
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
        before, after = old.study | old.versions, new.study | new.versions
        if not (changed := [key for key in before if before[key] != after.get(key)]):
            return None
        text = old.model_dump_json(indent=1)
        write_atomically(
            kept := self.path / "manifests" / f"{zlib.crc32(text.encode()):08x}.json",
            text,
        )
        return (
            f"Changed since the last run in this folder: {', '.join(changed)}. Jobs "
            "that still apply are reused. No record is deleted, and the earlier "
            f"manifest is now {kept}."
        )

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
        return (
            _parse(path, Agenda)
            if (path := self.path / "agenda.json").exists()
            else Agenda()
        )

    def write_agenda(self, jobs: Sequence[Planned], later: Sequence[str]) -> None:
        write_atomically(
            self.path / "agenda.json",
            Agenda(jobs=tuple(jobs), later=tuple(later)).model_dump_json(),
        )

    def failure(self, key: str) -> Failure | None:
        return _parse(path, Failure) if (path := self._failure(key)).exists() else None

    def write_failure(self, key: str, failure: Failure) -> None:
        write_atomically(self._failure(key), failure.model_dump_json(indent=1))

    def forget_failure(self, key: str) -> None:
        self._failure(key).unlink(missing_ok=True)

    def has(self, key: str) -> bool:
        return self._record(key).exists()

    def read(self, key: str, kind: type[V]) -> V:
        if not self.has(key):
            raise InputError(
                f"{self._record(key)} is missing; run the study again to measure it"
            )
        return _parse(self._record(key), kind)

    def write(self, key: str, record: records.Record) -> None:
        write_atomically(self._record(key), record.model_dump_json())

    def races(self) -> list[Race]:
        return [self._race(entry) for entry in self.manifest().entries]

    def _race(self, entry: Entry) -> Race:
        return Race(
            **entry.model_dump(include=set(Course.model_fields)),
            generation=self.read(entry.generation, records.Generation),
            step_times=tuple(
                self.read(key, records.StepTime) for key in entry.step_times
            ),
            data=tuple(self.read(key, records.Record) for key in entry.data),
            calibration=self.read(entry.calibration, records.Calibration),
            search=self.read(entry.search, records.Search),
            rungs=tuple(self.read(key, records.MeasuredRung) for key in entry.rungs),
            runs={
                model: tuple(self.read(key, records.Run) for key in keys)
                for model, keys in entry.runs.items()
            },
        )

    def _record(self, key: str) -> Path:
        return self.path / "records" / f"{key}.json"

    def _failure(self, key: str) -> Path:
        return self.path / "failures" / f"{key}.json"

    @property
    def _locks(self) -> Path:
        return self.path / ".locks"

    def _lock(self, name: str) -> FileLock:
        return FileLock(self._locks / name)


class _Format(Value):
    format: int


def _parse(path: Path, kind: type[V]) -> V:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise InputError(
            f"{path} is damaged, or not jaxbreak's ({cause}); move it away and run "
            "again"
        ) from None
