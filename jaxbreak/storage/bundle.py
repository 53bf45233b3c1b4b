"""A bundle: a run's manifest and records in one ZIP file, fit to be published.

It is a stored format. Its members are only ever parsed as JSON, in memory.

| Member | Holds |
|---|---|
| `bundle.json` | The format, and the SHA-256 of each other member |
| `manifest.json` | The run's, with its study, hardware and versions |
| `records.json.xz` | The records that the manifest names, by key |
| `results.csv` and its like | What followed from them when the bundle was made |
"""

import hashlib
import json
import lzma
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, ValidationError

from jaxbreak.core import limits
from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Value
from jaxbreak.storage import privacy
from jaxbreak.storage.files import atomically, writing
from jaxbreak.storage.folder import RunFolder, V
from jaxbreak.storage.manifest import FORMAT, Manifest

BUNDLE_FORMAT = 1
_INDEX, _MANIFEST, _RECORDS = "bundle.json", "manifest.json", "records.json.xz"
#: A bundle has those of these that its index lists.
_CSV_FILES = (
    *("results.csv", "verdicts.csv", "front.csv", "ladder.csv"),
    *("inversions.csv", "inversion_ladder.csv"),
)
_MOST_BYTES = 10 * limits.TABLE_BYTES  # of one member, unpacked
#: The fields of records that are only drawn. Most of their digits would never show.
_PICTURES = {"snapshot", "vorticity", "picture", "true", "mean"}
_LEVELS = 10_000
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, KeyError),
    *(OSError, ValueError, RuntimeError),
)


class _Index(Value):
    format: int
    sha256: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Bundle:
    """A `StoredRun` without data or weights.

    Attributes:
        csv_files: The text of each CSV file that it was made with.
    """

    path: Path
    _manifest: Manifest
    _records: Mapping[str, Any]
    csv_files: Mapping[str, str] | None = None

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        """The folder's latest study, without anything private."""
        manifest = folder.manifest().model_dump(mode="json")
        keys = folder.recorded().intersection(privacy.strings(manifest["entries"]))
        records = {key: folder.as_json(key) for key in sorted(keys)}
        redact = privacy.Redactor(
            [str(folder.path.absolute()), *privacy.strings([manifest, records])],
            [record.get("refined_failure") or "" for record in records.values()],
        )
        public = Manifest.model_validate(redact(manifest))
        rounded = {key: _rounded(record) for key, record in records.items()}
        return cls(folder.path, public, redact(rounded))

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            members = _members(path)
            manifest = Manifest.model_validate_json(members[_MANIFEST])
            text = lzma.LZMADecompressor().decompress(members[_RECORDS], _MOST_BYTES)
            records = json.loads(text)
            files = {n: members[n].decode() for n in _CSV_FILES if n in members}
        except InputError:
            raise
        except _DAMAGE as error:
            raise _damaged(path, error) from None
        _require_format(path, manifest.format, FORMAT)
        return cls(path, manifest, records, files)

    def manifest(self) -> Manifest:
        return self._manifest

    def read(self, key: str, kind: type[V]) -> V:
        if key not in self._records:
            raise InputError(f"{self.path} lacks the record {key}; run the study again")
        try:
            return kind.model_validate_json(json.dumps(self._records[key]))
        except ValidationError as error:
            raise _damaged(self.path, error) from None

    def write(self, path: Path, csv_files: Mapping[str, str]) -> None:
        """Write the file. It has no dates, so one run always gives the same bytes."""
        records = json.dumps(self._records, separators=(",", ":"))
        members = {
            _MANIFEST: self._manifest.model_dump_json(indent=1).encode(),
            _RECORDS: lzma.compress(records.encode()),
            **{name: text.encode() for name, text in csv_files.items()},
        }
        digests = {name: _sha256(data) for name, data in members.items()}
        index = _Index(format=BUNDLE_FORMAT, sha256=digests)
        members[_INDEX] = index.model_dump_json(indent=1).encode()
        with writing(path), atomically(path) as new, zipfile.ZipFile(new, "w") as file:
            for name, data in members.items():
                member = zipfile.ZipInfo(name)
                member.external_attr = 0o644 << 16
                file.writestr(member, data, zipfile.ZIP_DEFLATED)


def _members(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as file:
        largest = max((one.file_size for one in file.infolist()), default=0)
        limits.at_most(_MOST_BYTES, largest, "bytes", str(path))
        index = _Index.model_validate_json(file.read(_INDEX))
        _require_format(path, index.format, BUNDLE_FORMAT)
        listed = (name for name in _CSV_FILES if name in index.sha256)
        members = {name: file.read(name) for name in (_MANIFEST, _RECORDS, *listed)}
    for name, data in members.items():
        if _sha256(data) != index.sha256.get(name):
            raise ValueError(f"{name} has changed since it was bundled")
    return members


def _require_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{path} has format {found}, and this jaxbreak reads up to {newest}; "
            "upgrade it"
        )


def _damaged(path: Path, error: Exception) -> InputError:
    cause = str(error).strip('"').partition("\n")[0]
    return InputError(
        f"{path} is damaged, or is not a bundle ({cause}); fetch it again, or make it "
        "anew with `jaxbreak bundle`"
    )


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _rounded(record: dict[str, Any]) -> dict[str, Any]:
    drawn = (name for name in _PICTURES if record.get(name))
    return record | {name: _quantised(np.array(record[name], float)) for name in drawn}


def _quantised(picture: np.ndarray) -> list[Any]:
    """Round each part of the first axis, a frame or a channel, within its own range."""
    if picture.ndim > 1 and picture[0].size > _LEVELS**0.5:
        return [_quantised(part) for part in picture]
    finite = picture[np.isfinite(picture)]
    if not finite.size or not (span := np.ptp(finite)):
        return picture.tolist()
    digits = int(np.ceil(np.log10(_LEVELS / span)))
    return np.vectorize(round, [float])(picture.astype(object), digits).tolist()
