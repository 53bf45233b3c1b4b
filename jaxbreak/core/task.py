"""A task: what a method is given, what it must deliver, and how that is scored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from jaxbreak.core import metrics, scoring
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.layout import FIELDS, FRAMES, MASK, ROW, START, Arrays, Layout
from jaxbreak.core.measurement import Errors
from jaxbreak.core.mesh import Mesh

Solve: TypeAlias = Callable[[Arrays], Arrays]

#: The free baselines, by their names in a ladder.
BASELINES = ("repeat_frame_0", "zero", "validation_mean", "prior_mean")
PERSISTENCE, ZERO, MEAN, PRIOR_MEAN = BASELINES

_BLOCK_BYTES = 2**26
PICTURED_CHANNELS = 6


def describe(baseline: str | None, given_frames: int = 1) -> str:
    """What a free baseline does, by its name in a ladder."""
    phrases = {
        PERSISTENCE: f"repeating frame {given_frames - 1}",
        ZERO: "answering zero",
        MEAN: "the mean of the validation set",
        PRIOR_MEAN: "the mean of the prior",
    }
    return phrases.get(baseline or "", "a free baseline")


class Task(ABC):
    """The question that solvers and surrogates both answer, in named arrays."""

    @property
    @abstractmethod
    def sample_bytes(self) -> int: ...

    @abstractmethod
    def inputs(self, data: Dataset, rows: slice) -> Arrays:
        """All that is known of these samples before they are solved."""

    @abstractmethod
    def compare(self, outputs: Arrays, data: Dataset, rows: slice) -> Errors:
        """The errors of a method's outputs for these samples."""

    @abstractmethod
    def baselines(self, validation: Dataset) -> dict[str, Solve]:
        """Answers that take no computing, which any method must beat."""

    @property
    def block_length(self) -> int:
        """How many samples to hold in memory at once."""
        return max(1, _BLOCK_BYTES // self.sample_bytes)

    def blocks(self, count: int) -> Iterator[slice]:
        for start in range(0, count, self.block_length):
            yield slice(start, min(start + self.block_length, count))

    def score(self, solve: Solve, data: Dataset) -> Errors:
        """The errors on every sample of a dataset, which is read a block at a time."""
        return metrics.joined(
            [
                self.compare(solve(self.inputs(data, rows)), data, rows)
                for rows in self.blocks(len(data))
            ]
        )


@dataclass(frozen=True)
class TrajectoryTask(Task):
    """Predict all frames of a solution from its first frames and its inputs.

    The inputs are `FRAMES`, the layout's mask and named inputs, `ROW` and, for solvers,
    `START`. The output is `FIELDS`. A steady problem has one frame, and none is given.

    Attributes:
        given_frames: How many true frames a surrogate gets. They are not scored.
        align: Where symmetries make several answers equally right, a function from
            predicted and true trajectories to the prediction that is scored.
        error: A name from `scoring`, or a user's function.
        is_itemised: Whether errors are also given for each channel.
    """

    layout: Layout
    given_frames: int = 1
    align: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    error: str | scoring.ErrorFunction = scoring.POOLED
    is_itemised: bool = True

    @property
    def sample_bytes(self) -> int:
        return self.layout.nbytes

    def inputs(self, data: Dataset, rows: slice) -> Arrays:
        known = [name for name in (START, *self.layout.known) if name in data.names]
        indices: dict[str, Any] = dict.fromkeys(known, rows)
        if self.given_frames:
            indices[FIELDS] = rows, slice(0, self.given_frames)
        arrays = data.request(indices)()
        if self.given_frames:
            arrays[FRAMES] = arrays.pop(FIELDS)
        return arrays | {ROW: np.arange(*rows.indices(len(data)))}

    def shown(self, inputs: Arrays) -> Arrays:
        """Those inputs that a surrogate may see."""
        names = [*[FRAMES] * bool(self.given_frames), *self.layout.known]
        return {name: np.array(inputs[name], np.float32) for name in names}

    def compare(self, outputs: Arrays, data: Dataset, rows: slice) -> Errors:
        predicted, true = outputs[FIELDS], data.read(FIELDS, rows)
        fluid = None
        if self.layout.mask and not self.layout.is_quantity:
            fluid = data.read(self.layout.mask, rows) > 0
            predicted = np.where(fluid[:, None, None], predicted, 0)
        if self.align:
            predicted = self.align(predicted, true)
        scored = [fields[:, self.given_frames :] for fields in (predicted, true)]
        more = {}
        if self.is_itemised and len(self.layout.channels) > 1:
            more["by_channel"] = metrics.per_channel(*scored)
        if self.error == scoring.WORST_CHANNEL:
            more["chosen"] = metrics.worst_channel(self.layout.fields, *scored)
        elif self.error != scoring.POOLED:
            masks = [None] * len(true) if fluid is None else fluid
            more["chosen"] = np.array(list(map(self.chosen_error, *scored, masks)))
        return metrics.compare([(predicted, true)]).model_copy(update=more)

    def chosen_error(
        self, predicted: np.ndarray, true: np.ndarray, fluid: np.ndarray | None = None
    ) -> float:
        """The error of one sample's scored frames, in a metric other than nRMSE."""
        if isinstance(self.error, str):
            points = slice(None) if fluid is None else fluid.ravel()
            pair = [x.reshape(*x.shape[:2], -1)[..., points] for x in (predicted, true)]
            return scoring.evaluated(scoring.NAMED[self.error], *pair)
        shape = self.layout.solution_shape if self.layout.is_steady else true.shape
        return scoring.evaluated(
            self.error, predicted.reshape(shape), true.reshape(shape)
        )

    def baselines(self, validation: Dataset) -> dict[str, Solve]:
        total = sum(
            validation.read(FIELDS, rows).sum(axis=0, dtype=np.float64)
            for rows in self.blocks(len(validation))
        )
        mean = np.asarray(total / len(validation), np.float32)[self.given_frames :]
        free: dict[str, Solve] = {
            PERSISTENCE: lambda inputs: self.completed(inputs, inputs[FRAMES][:, -1:]),
            ZERO: lambda inputs: self.completed(inputs, np.zeros_like(mean)),
            MEAN: lambda inputs: self.completed(inputs, mean),
        }
        if not self.given_frames:
            del free[PERSISTENCE]
        return free

    def snapshot(self, outputs: Arrays, data: Dataset, rows: slice) -> np.ndarray:
        """For figures, three frames of the first sample; in 3D, the middle slice."""
        trajectory = outputs[FIELDS][0]
        picture = trajectory[[0, len(trajectory) // 2, -1]]
        if picture.ndim == 5:
            picture = picture[..., picture.shape[-1] // 2]
        return self._channels_first(picture)

    def vorticity(self, data: Dataset) -> np.ndarray | None:
        """A snapshot of the first sample's vorticity, if the solver stores that."""
        if "vorticity" not in data.names:
            return None
        first = slice(0, 1)
        stored = {FIELDS: data.read("vorticity", first)[:, :, None]}
        return np.where(data.read(MASK, 0), self.snapshot(stored, data, first), np.nan)

    def _channels_first(self, frames: np.ndarray) -> np.ndarray:
        """Turn `[frame, channel, ...]` into a snapshot, `[channel, frame, ...]`.

        Only the first few channels are kept, and a single one gets no axis.
        """
        most = 1 if self.layout.is_quantity else PICTURED_CHANNELS
        channels = frames.swapaxes(0, 1)[:most]
        return channels if len(channels) > 1 else channels[0]

    def pictured(self, data: Dataset) -> Mesh | None:
        """The plane mesh that the first sample's snapshots lie on, if not a grid."""
        return None

    def completed(self, inputs: Arrays, later: np.ndarray) -> Arrays:
        """Whole trajectories: the given frames, and then `later`, broadcast."""
        if not self.given_frames:
            shape = (len(inputs[ROW]), *self.layout.shape)
            return {FIELDS: np.broadcast_to(later, shape)}
        given = inputs[FRAMES]
        remaining = self.layout.frames + 1 - given.shape[1]
        shape = (len(given), remaining, *self.layout.frame_shape)
        return {FIELDS: np.concatenate([given, np.broadcast_to(later, shape)], axis=1)}
