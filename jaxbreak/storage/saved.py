"""A folder that holds one trained model: its record, and its weights."""

from pathlib import Path

from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Value
from jaxbreak.storage import records
from jaxbreak.storage.files import reading, write_atomically, writing

FORMAT = 1
_RECORD, _WEIGHTS = "model.json", "weights"


class _Model(Value):
    format: int
    record: records.Weights


def begin(folder: Path) -> Path:
    """Create the folder and return the weights' path. The folder must be empty."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; save the model to a new folder")
    return folder / _WEIGHTS


def write(folder: Path, record: records.Weights) -> None:
    text = _Model(format=FORMAT, record=record).model_dump_json(indent=1)
    write_atomically(folder / _RECORD, text)


def read(folder: Path) -> tuple[records.Weights, Path]:
    """Read a saved model's record, and return it with the path of its weights."""
    if not (path := folder / _RECORD).is_file():
        raise InputError(
            f"{folder} holds no saved model; for a run folder, also give a "
            "`checkpoint` from its results.csv"
        )
    with reading(path, "save the model again"):
        model = _Model.model_validate_json(path.read_bytes())
    if model.format > FORMAT:
        raise InputError(
            f"{folder} has format {model.format}, and this jaxbreak reads up to "
            f"{FORMAT}; upgrade it"
        )
    return model.record, folder / _WEIGHTS
