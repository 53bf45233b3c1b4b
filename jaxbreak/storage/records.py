"""What a study measures.

Measuring ends here: analysis and reports are pure functions of these values.

They are also the stored format of a run folder, so a field that is added needs a
default.
"""

from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from jaxbreak.core.layout import Layout

Floats: TypeAlias = Annotated[
    np.ndarray,
    PlainValidator(lambda values: np.asarray(values, dtype=np.float64)),
    PlainSerializer(np.ndarray.tolist, return_type=list),
]


class Value(BaseModel):
    """An immutable value whose JSON keeps infinities, as strings."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Hardware(Value):
    device: str
    platform: str
    devices: int
    cores: int | None  # of a CPU

    def __str__(self) -> str:
        if self.platform == "cpu":
            return (
                f"{self.device} ({self.cores} cores as {self.devices} JAX "
                f"device{'s' * (self.devices > 1)})"
            )
        return f"{self.devices} × {self.device}"


class Memory(Value):
    """In bytes."""

    host: int
    device: int


class Machine(Value):
    """Where a problem's jobs run.

    `toolchain` has the versions of what its solver needs besides JAX.
    """

    hardware: Hardware
    versions: dict[str, str]
    toolchain: dict[str, str]
    memory: Memory

    @property
    def identity(self) -> tuple[Hardware, str, dict[str, str]]:
        """Costs are combined only where this is the same."""
        return self.hardware, self.versions["jaxlib"], self.toolchain

    def __str__(self) -> str:
        libraries = {"jaxlib": self.versions["jaxlib"]} | self.toolchain
        return (
            f"{self.hardware} with "
            f"{', '.join(f'{name} {version}' for name, version in libraries.items())}"
        )


class Timing(Value):
    """Seconds per trajectory, with every sample and the conditions under which they
    were taken.
    """

    samples: tuple[float, ...]
    # An external solver's samples, with start-up, meshing and sampling.
    end_to_end: tuple[float, ...] = ()
    # The mean where each sample is a different trajectory.
    statistic: Literal["median", "mean"] = "median"
    noisy: bool = False
    batch_size: int = 1  # per device
    precision: str = "float32"
    hardware: Hardware
    versions: dict[str, str]

    @property
    def seconds(self) -> float:
        return float(self.summarise(np.asarray(self.samples)))

    @property
    def end_to_end_s(self) -> float:
        return float(self.summarise(np.asarray(self.end_to_end or self.samples)))

    def summarise(self, samples: np.ndarray) -> np.ndarray:
        return (
            np.median(samples, axis=-1)
            if self.statistic == "median"
            else np.mean(samples, axis=-1)
        )


class Errors(Value):
    """Sums over channels and points, of shape `(trajectory, frame)`, frame 0
    included.
    """

    squared_error: Floats
    squared_norm: Floats


class Record(Value):
    """The outcome of one job.

    `wall_s` is the time of all attempts at it; `compile_s` of the last went on
    compiling.
    """

    wall_s: float = 0.0
    compile_s: float = 0.0


class Failure(Value):
    """Why a job has no record.

    A `mistake` is one that the user must mend before the study can go on.
    """

    job: str
    cause: str
    details: str = ""
    mistake: bool = False

    def __str__(self) -> str:
        return f"Failed: {self.job}: {self.cause}"


class Generation(Record):
    """C_gen: the reference solver's cost, and that of drawing an initial state where
    that is a step of its own.
    """

    solve: Timing
    draw: Timing | None

    @property
    def seconds(self) -> float:
        return self.solve.seconds + (self.draw.seconds if self.draw else 0.0)


class StepTime(Record):
    """An early estimate of one training step, used to refuse a budget that cannot pay
    for it.
    """

    seconds: float


class Calibration(Record):
    """What the test trajectories say before any race."""

    reference: str
    persistence: Errors  # of repeating frame 0
    refined: Errors | None  # of the reference, against a refined run of itself
    snapshot: Floats
    # A snapshot of it, NaN in obstacles, if the solver stores it beside the fields.
    vorticity: Floats | None = None


class Screened(Value):
    rung: str
    work: float | None
    nrmse_avg: float
    nrmse_worst: float


class Search(Record):
    """Every candidate that the ladder search tried, and the rungs of each ladder, the
    reference aside.
    """

    screened: tuple[Screened, ...]
    paper: tuple[str, ...]
    tuned: tuple[str, ...]


class MeasuredRung(Record):
    name: str
    errors: Errors
    timing: Timing


class Pretraining(Value):
    """How a foundation model began: the checkpoint's tensors that it took, and those
    that it had to replace.
    """

    checkpoint: str | None = None  # None: from random weights
    loaded: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()


class Run(Record):
    """One surrogate, trained under one budget and scored."""

    budget_s: float
    data_share: float | None  # as declared; None where the power law chose `n_train`
    n_train: int
    candidate: str  # a hash of the model, its options and its recipe
    options: dict[str, Any]
    recipe: dict[str, Any]
    seed: int
    data_s: float
    # Whether the runs behind `data_s` had to share their cores.
    noisy_data: bool = False
    train_s: float
    steps: int
    parameters: int
    validation: Errors
    test: Errors
    inference: Timing
    snapshot: Floats
    checkpoint: str
    pretraining: Pretraining | None = None
    train_devices: int | None = None  # as many as divide the batch
    # Whether the training data were read from disk, on the clock.
    streamed: bool = False
    resumed_s: float = 0.0  # of `train_s`, before the last interruption

    @property
    def spent_s(self) -> float:
        return self.data_s + self.train_s


class Course(Value):
    """What a race is run on."""

    problem: str
    variant: str
    facts: dict[str, str]
    layout: Layout
    given_frames: int


class Race(Course):
    """All that was measured on one problem: the classical rungs, and each model's
    runs.
    """

    generation: Generation
    step_times: tuple[StepTime, ...]
    data: tuple[Record, ...] = ()  # of generating the training and validation sets
    calibration: Calibration
    search: Search
    rungs: tuple[MeasuredRung, ...]
    runs: dict[str, tuple[Run, ...]]

    @property
    def label(self) -> str:
        return label(self.problem, self.variant)


def label(problem: str, variant: str) -> str:
    """A problem's name in messages and reports."""
    return problem if variant == "main" else f"{problem} ({variant})"
