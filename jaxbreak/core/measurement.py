"""A measurement: what one method costs on one task, and how wrong it is.

These values are stored in run folders, so a field that is added needs a default.
"""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

Floats: TypeAlias = Annotated[
    np.ndarray,
    PlainValidator(lambda values: np.asarray(values, dtype=np.float64)),
    PlainSerializer(np.ndarray.tolist, return_type=list),
]


#: What a cost is: a solve's share of a busy machine, or the time of one solve alone.
CostKind: TypeAlias = Literal["throughput", "latency"]


class Value(BaseModel):
    """An immutable value whose JSON keeps infinities, as strings."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Hardware(Value):
    device: str
    platform: str
    devices: int
    cores: int | None  # of a CPU
    is_shared: bool = False  # whether Slurm may put other jobs on the node

    def __str__(self) -> str:
        node = " on a shared node" * self.is_shared
        if self.platform != "cpu":
            return f"{self.devices} × {self.device}{node}"
        devices = f"{self.devices} JAX device{'s' * (self.devices > 1)}"
        return f"{self.device} ({self.cores} cores as {devices}){node}"


class Memory(Value):
    """The memory of the host and of one device, in bytes."""

    host: int
    device: int


class Timing(Value):
    """Seconds per trajectory, with every sample and the conditions of the timing.

    Attributes:
        samples: The seconds per trajectory in each repetition of the timing.
        end_to_end: For an external program, the same with start-up, meshing and
            sampling.
        statistic: How the samples are summarised: by their mean if each is a different
            trajectory, and otherwise by their median.
        noisy: Whether the samples scattered widely, or had to share their cores.
        batch_size: The fastest number of trajectories for one device at a time.
        runner_up_size: Another batch size that may be as fast.
        is_rough: Whether it is a quick first timing, with no search for the batch size.
        call_s: How long one sample's call took, if that call can be repeated.
        in_turns: Whether the samples alternated with those of other methods.
        mesh_s: The part of a surrogate's seconds that makes its mesh.
        tail: For a latency, the 99th percentile of single solves over their median.
        declared: Whether the only sample was declared by the user, not measured.
        scaled_from: For an estimate, the key of the timing that it is a multiple of.
    """

    samples: tuple[float, ...]
    end_to_end: tuple[float, ...] = ()
    statistic: Literal["median", "mean"] = "median"
    noisy: bool = False
    batch_size: int = 1
    runner_up_size: int | None = None
    is_rough: bool = False
    call_s: float | None = None
    in_turns: bool = False
    mesh_s: float = 0.0
    tail: float | None = None
    declared: bool = False
    scaled_from: str | None = None
    precision: str = "float32"
    hardware: Hardware
    versions: dict[str, str]

    @property
    def seconds(self) -> float:
        return float(self.summarise(np.asarray(self.samples)))

    @property
    def p99_s(self) -> float:
        """The 99th percentile of a latency."""
        return self.seconds * (self.tail or 1)

    def plus(self, other: "Timing") -> "Timing":
        """The timing of two methods that run one after the other.

        The faster one's time is added to each sample of the slower one.
        """
        fast, slow = sorted((self, other), key=lambda timing: timing.seconds)
        changes = {
            "samples": tuple(s + fast.seconds for s in slow.samples),
            "noisy": self.noisy or other.noisy,
            "in_turns": slow.in_turns,
            "statistic": slow.statistic,
            "declared": self.declared or other.declared,
        }
        if self.tail or other.tail:
            changes["tail"] = (self.p99_s + other.p99_s) / (fast.seconds + slow.seconds)
        if self.end_to_end or other.end_to_end:
            totals = slow.end_to_end or slow.samples
            changes["end_to_end"] = tuple(s + fast.end_to_end_s for s in totals)
        return self.model_copy(update=changes)

    @property
    def end_to_end_s(self) -> float:
        return float(self.summarise(np.asarray(self.end_to_end or self.samples)))

    @property
    def start_up_s(self) -> float:
        """What start-up and other overhead add to a program's 99th percentile."""
        slowest_s = max(self.end_to_end, default=0)
        return max(0, self.end_to_end_s - self.seconds, slowest_s - self.p99_s)

    def summarise(self, samples: np.ndarray) -> np.ndarray:
        statistic = np.median if self.statistic == "median" else np.mean
        return statistic(samples, axis=-1)


class Errors(Value):
    """Squared errors and squared norms, summed over channels and grid points.

    Both have the shape `(trajectory, frame)`, and include frame 0.

    Attributes:
        by_channel: The nRMSE of each `(trajectory, channel)`, if there are several
            channels.
        chosen: Each trajectory's error in the study's own metric, if that is not nRMSE.
    """

    squared_error: Floats
    squared_norm: Floats
    by_channel: Floats | None = None
    chosen: Floats | None = None

    def infinite(self) -> "Errors":
        """The errors of a method that diverged on all of these trajectories."""
        unbounded = np.full_like(self.squared_norm, np.inf)
        return Errors(squared_error=unbounded, squared_norm=self.squared_norm)


class Pretraining(Value):
    """The tensors that a foundation model took from a checkpoint, and replaced."""

    checkpoint: str | None = None  # None: from random weights
    loaded: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()


class CurvePoint(Value):
    """One point of a training curve.

    Attributes:
        loss: The mean training loss over the steps since the previous point.
        validation: The average error of whole rollouts, if there are such data.
    """

    train_s: float
    steps: int
    loss: float
    validation: float | None = None


class Training(Value):
    """How a surrogate got its weights, and what that cost.

    Attributes:
        data_share: The fraction of the budget that the study allotted to data. It is
            None if a power law chose `n_train`.
        configuration: A digest of the model, its options and its recipe.
        form: The keys of its `Form` that were set.
        noisy_data: Whether the runs or the timing behind `data_s` were noisy.
        redrawn: How many samples stand in for those whose mesh or solve failed.
        is_crowded: Whether training had to share its cores.
        diverged: Whether the weights ended as NaN or infinite.
        checkpoint: The path of the weights within the run folder.
        train_devices: The number of devices that each batch was split over.
        streamed: Whether the training data were read from disk during timed training.
        resumed_s: The part of `train_s` before the last interruption.
        external: For a model that was trained elsewhere, how it is run: compiled by
            jaxbreak, as a Python call, or not at all. Only its budget is known.
    """

    budget_s: float
    data_share: float | None
    n_train: int
    configuration: str
    options: dict[str, Any]
    recipe: dict[str, Any]
    form: dict[str, Any] = {}
    seed: int
    data_s: float
    noisy_data: bool = False
    redrawn: int = 0
    is_crowded: bool = False
    train_s: float
    steps: int
    parameters: int
    diverged: bool = False
    checkpoint: str
    pretraining: Pretraining | None = None
    train_devices: int | None = None
    streamed: bool = False
    resumed_s: float = 0.0
    curve: tuple[CurvePoint, ...] = ()
    external: Literal["compiled", "call", "file"] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.recipe | self.options | self.form

    @property
    def spent_s(self) -> float:
        return self.data_s + self.train_s

    @property
    def idle_s(self) -> float:
        """The training time beyond what its steps would take at their best pace."""
        marks = [(0.0, 0), *((point.train_s, point.steps) for point in self.curve)]
        step_s = [
            (end_s - start_s) / (last - first)
            for (start_s, first), (end_s, last) in pairwise(marks)
            if last > first
        ]
        return self.train_s - self.steps * min(step_s) if step_s else 0.0


class Measurement(Value):
    """The errors and cost of one method on one task. A rung has no up-front cost.

    Attributes:
        timing: None for a free baseline.
    """

    name: str
    test: Errors
    validation: Errors | None = None
    timing: Timing | None = None

    @property
    def solve_s(self) -> float:
        return self.timing.seconds if self.timing else 0.0

    @property
    def upfront_s(self) -> float:
        return 0.0


class Run(Measurement):
    """The measurement of a surrogate that was trained once, from one seed.

    Attributes:
        choice: What a search chose for it, in words.
        is_trial: Whether that search went on to choose another configuration.
        parts: Where a solver runs before it, the network's timing and the solver's.
        cross_validated: The errors of its training samples, each by a fit without it.
    """

    validation: Errors
    timing: Timing
    training: Training
    snapshot: Floats  # a few frames of the first test trajectory, for figures
    choice: str = ""
    is_trial: bool = False
    parts: tuple[Timing, ...] = ()
    cross_validated: Errors | None = None

    @property
    def solver_s(self) -> float:
        """The part of its cost that is a solver's."""
        return self.parts[-1].seconds if self.parts else 0.0

    @property
    def upfront_s(self) -> float:
        return self.training.spent_s
