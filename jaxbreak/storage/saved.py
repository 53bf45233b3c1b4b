"""A folder that holds one trained model: its record, and its weights."""

from pathlib import Path

from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import CostKind, Value
from jaxbreak.storage import records
from jaxbreak.storage.files import reading, write_atomically, writing

FORMAT = 1
_RECORD, _WEIGHTS = "model.json", "weights"


class Origin(Value):
    """The study that trained a model, and what it measured on its test samples.

    Attributes:
        error: The name of the metric of `error_avg` and `error_worst`.
        interval: The time between frames, if the problem states it.
    """

    problem: str
    facts: dict[str, str]
    checkpoint: str
    error: str
    error_avg: float
    error_worst: float
    test_samples: int
    cost: CostKind = "throughput"
    solve_s: float
    hardware: str
    interval: float | None = None


class _Model(Value):
    format: int
    record: records.ModelRecord
    origin: Origin | None = None


def begin(folder: Path) -> Path:
    """Create the folder and return the weights' path. The folder must be empty."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; save the model to a new folder")
    return folder / _WEIGHTS


def write(folder: Path, record: records.ModelRecord, origin: Origin | None) -> None:
    text = _Model(format=FORMAT, record=record, origin=origin).model_dump_json(indent=1)
    write_atomically(folder / _RECORD, text)


def is_in(folder: Path) -> bool:
    return (folder / _RECORD).is_file()


def read(folder: Path) -> tuple[records.ModelRecord, Path, Origin | None]:
    """Read a saved model's record, the path of its weights, and its origin."""
    path = folder / _RECORD
    if not is_in(folder):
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
    return model.record, folder / _WEIGHTS, model.origin
