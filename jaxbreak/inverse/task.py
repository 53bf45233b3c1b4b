"""The inverse task: from noisy observations of a solution to one of its inputs."""

from dataclasses import dataclass

import numpy as np

from jaxbreak.core import metrics
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError, suggestion
from jaxbreak.core.layout import FIELDS, FRAMES, ROW, SPLITS, Arrays, Layout, Split
from jaxbreak.core.measurement import Errors
from jaxbreak.core.task import PRIOR_MEAN, Solve, Task, TrajectoryTask
from jaxbreak.inverse.sensors import Sensors
from jaxbreak.inverse.settings import INITIAL

#: The noisy values at the sensors, and the standard deviation of each channel's noise.
OBSERVED, SPREAD = "observed values", "spread of the noise"
#: The output: the unknown, on the stored grid.
RECOVERED = "recovered"


def name_of_unknown(layout: Layout, asked: str | None) -> str:
    """The input's own name, or `FRAMES` for the initial state."""
    names = {one.name: one.name for one in layout.inputs}
    if not layout.is_steady:
        names[INITIAL] = FRAMES
    if asked is None and layout.is_steady and len(names) > 1:
        raise InputError(f"unknown: say which to recover, of {', '.join(names)}")
    asked = asked or list(names)[-1]
    if asked not in names:
        raise InputError(
            f"unknown: the problem has no input {asked!r}; {suggestion(asked, names)}"
        )
    return names[asked]


@dataclass(frozen=True)
class InverseTask(Task):
    """Every method gets the same observations of the reference's solution.

    The error is the unknown's nRMSE. A study's `error` applies to forward solves only.

    Attributes:
        unknown: The name of the input of `forward` that is to be recovered.
        noise: The noise's standard deviation, as a fraction of the RMS of each
            channel's values at the sensors.
        mean: The prior's mean, which is the baseline that costs nothing.
        split: With the data seed and a sample's row, it determines the noise.
    """

    forward: TrajectoryTask
    unknown: str
    sensors: Sensors
    noise: float
    mean: np.ndarray
    data_seed: int
    split: Split

    @property
    def sample_bytes(self) -> int:
        return self.forward.sample_bytes

    def truth(self, data: Dataset, rows: slice) -> np.ndarray:
        if self.unknown == FRAMES:
            return data.read(FIELDS, (rows, slice(0, 1)))
        return data.read(self.unknown, rows)

    def inputs(self, data: Dataset, rows: slice) -> Arrays:
        """The forward task's inputs, less the unknown, plus `OBSERVED` and `SPREAD`."""
        inputs = self.forward.inputs(data, rows)
        del inputs[self.unknown]
        solved = data.read(FIELDS, rows)[:, self.forward.given_frames :]
        exact = self.sensors(solved).astype(np.float64)
        if not _rms(exact).all():
            raise InputError(
                f"sensors: a channel of a {self.split} sample is zero at all of them, "
                "so noise relative to it is undefined; observe more points or frames"
            )
        stream = self.data_seed, SPLITS.index(self.split)
        noise = [
            np.random.default_rng([*stream, row]).normal(size=exact.shape[1:])
            for row in inputs[ROW]
        ]
        observed = exact + self.noise * _rms(exact) * noise
        # Use the noisy values, since the exact ones would reveal the signal's size.
        spread = self.noise * _rms(observed) / np.hypot(1, self.noise)
        return inputs | {
            OBSERVED: observed.astype(np.float32),
            SPREAD: spread.astype(np.float32),
        }

    def compare(self, outputs: Arrays, data: Dataset, rows: slice) -> Errors:
        pair = outputs[RECOVERED], self.truth(data, rows)
        recovered, true = (x.reshape(len(x), 1, -1) for x in pair)
        return metrics.compare([(recovered, true)])

    def baselines(self, validation: Dataset) -> dict[str, Solve]:
        def answer(inputs: Arrays) -> Arrays:
            shape = len(inputs[ROW]), *self.mean.shape
            return {RECOVERED: np.broadcast_to(self.mean, shape)}

        return {PRIOR_MEAN: answer}


def _rms(values: np.ndarray) -> np.ndarray:
    """The root mean square of each sample and channel, over frames and sensors."""
    axes = 1, *range(3, values.ndim)
    return np.sqrt(np.square(values).mean(axis=axes, keepdims=True))
