"""A run folder: one JSON record per finished job, and a manifest that says which of them make up the study."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from jaxbreak import records
from jaxbreak.errors import InputError
from jaxbreak.files import write_atomically
from jaxbreak.records import Course, Hardware, Race, Value

FORMAT = 1
V = TypeVar("V", bound=Value)


class Entry(Course):
    """A `Race` whose records are given by their keys."""

    trajectories: str
    generation: str
    step_times: tuple[str, ...]
    calibration: str
    search: str
    rungs: tuple[str, ...]
    runs: dict[str, tuple[str, ...]]


class Manifest(Value):
    format: int = FORMAT
    title: str
    axis: str
    scale: str
    study: dict[str, Any]
    hardware: Hardware
    versions: dict[str, str]
    entries: tuple[Entry, ...] = ()
    finished: bool = False


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def open_for(self, manifest: Manifest) -> None:
        """Make the folder, or check that it is a run folder, so that no other file of the user's is overwritten."""
        try:
            if (self.path / "manifest.json").exists():
                self._succeed(self.manifest(), manifest)
            elif self.path.exists() and any(not file.name.startswith(".") for file in self.path.iterdir()):
                raise InputError(f"{self.path} holds other files and is not a run folder; choose a new or empty one")
            else:
                self.write_manifest(manifest)
        except OSError as error:
            raise InputError(f"cannot use {self.path} as a run folder: {error.strerror}") from None

    def _succeed(self, old: Manifest, new: Manifest) -> None:
        if old.entries and old.hardware != new.hardware:
            raise InputError(
                f"{self.path} was measured on {old.hardware}, and this is {new.hardware}. Their costs are never "
                "combined: choose another folder, or read this one with `jaxbreak report`"
            )
        if old.entries and (old.study, old.versions) != (new.study, new.versions):
            text = old.model_dump_json(indent=1)
            write_atomically(self.path / "manifests" / f"{zlib.crc32(text.encode()):08x}.json", text)

    def manifest(self) -> Manifest:
        path = self.path / "manifest.json"
        if not path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no manifest.json")
        if (found := _parse(path, _Format).format) > FORMAT:
            raise InputError(f"{self.path} has format {found}, and this jaxbreak reads up to {FORMAT}; upgrade it")
        return _parse(path, Manifest)

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.path / "manifest.json", manifest.model_dump_json(indent=1))

    def has(self, key: str) -> bool:
        return self._record(key).exists()

    def read(self, key: str, kind: type[V]) -> V:
        if not self.has(key):
            raise InputError(f"{self._record(key)} is missing; run the study again to measure it")
        return _parse(self._record(key), kind)

    def write(self, key: str, record: records.Record) -> None:
        write_atomically(self._record(key), record.model_dump_json())

    def races(self) -> list[Race]:
        return [self._race(entry) for entry in self.manifest().entries]

    def _race(self, entry: Entry) -> Race:
        return Race(
            **entry.model_dump(include=set(Course.model_fields)),
            generation=self.read(entry.generation, records.Generation),
            step_times=tuple(self.read(key, records.StepTime) for key in entry.step_times),
            calibration=self.read(entry.calibration, records.Calibration),
            search=self.read(entry.search, records.Search),
            rungs=tuple(self.read(key, records.MeasuredRung) for key in entry.rungs),
            runs={model: tuple(self.read(key, records.Run) for key in keys) for model, keys in entry.runs.items()},
        )

    def _record(self, key: str) -> Path:
        return self.path / "records" / f"{key}.json"


class _Format(Value):
    format: int


def _parse(path: Path, kind: type[V]) -> V:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise InputError(f"{path} is damaged, or not jaxbreak's ({cause}); move it away and run again") from None
