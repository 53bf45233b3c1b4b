"""Read a run folder's measurements and weights, whichever format it has."""

from collections.abc import Sequence
from pathlib import Path

from jaxbreak.core.errors import InputError
from jaxbreak.storage import comparison, format_1, inversions, records
from jaxbreak.storage.bundle import Bundle
from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.folder import RunFolder, StoredRun
from jaxbreak.storage.manifest import Entry


def opened(path: Path) -> StoredRun:
    """A run folder or a bundle."""
    if not path.exists() and path.suffix == ".zip":
        raise InputError(f"there is no bundle {path}")
    return Bundle.open(path) if path.is_file() else RunFolder(path)


def comparisons(folder: StoredRun) -> list[Comparison]:
    """A `Comparison` for each problem of the latest study that has its ladders."""
    manifest = folder.manifest()
    if manifest.format == 1:
        old_entries = map(format_1.Entry.model_validate, manifest.entries)
        return [format_1.read(folder, entry) for entry in old_entries]
    entries = map(Entry.model_validate, manifest.entries)
    return [comparison.read(folder, entry) for entry in entries]


def inverted(
    folder: StoredRun, forward: Sequence[Comparison]
) -> list[inversions.Inversions | None]:
    """For each of `comparisons`, its inversions if they were asked for and finished."""
    manifest = folder.manifest()
    if manifest.format == 1:
        return [None] * len(forward)
    entries = [Entry.model_validate(entry).inverse for entry in manifest.entries]
    return [
        inversions.read(folder, entry, one) if entry else None
        for entry, one in zip(entries, forward, strict=True)
    ]


def weights(folder: RunFolder, checkpoint: str) -> records.ModelRecord:
    """The record of a checkpoint from any study that has run in the folder."""
    key = Path(checkpoint).name
    manifests = [folder.manifest(), *folder.earlier_manifests()]
    if key.startswith("weights-") and folder.has(key):
        return folder.read(key, records.ModelRecord)
    for manifest in manifests:
        if manifest.format == 1 and (found := format_1.weights(folder, manifest, key)):
            return found
    # The run may be one that no format-1 manifest listed, but a later study adopted.
    entries = [Entry(**e) for m in manifests if m.format > 1 for e in m.entries]
    for keys in (keys for e in entries for runs in e.runs.values() for keys in runs):
        found = folder.read(str(keys.weights), records.ModelRecord)
        if Path(found.training.checkpoint).name == key:
            return found
    raise InputError(
        f"{folder.path} has no checkpoint {checkpoint!r}; see the `checkpoint` column "
        "of its results.csv"
    )
