"""The answers of an external model, from its function or from its file."""

from functools import cached_property
from typing import Any

import numpy as np

from jaxbreak.core.arrays import as_real
from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import FIELDS, FRAMES, ROW, Arrays, Layout
from jaxbreak.core.start import is_same_start
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.storage.outside import containers
from jaxbreak.surrogates.external import ExternalModel
from jaxbreak.timing.called import Called


class Predicting(Called):
    """The user's function, which sees what any surrogate sees."""

    def __init__(self, predict: Any, task: TrajectoryTask) -> None:
        self._predict, self._task = predict, task
        names = [*[FRAMES] * bool(task.given_frames), *task.layout.known]
        self._culprit = f"predict, given a dict of the NumPy arrays {names},"

    def arguments(self, inputs: Arrays) -> Arrays:
        return self._task.shown(inputs)

    def function(self, batch: Arrays) -> Any:
        with blame(self._culprit):
            result = self._predict(batch)
            # A PyTorch tensor, which may be on a GPU.
            return result.detach().cpu() if hasattr(result, "detach") else result

    def __call__(self, inputs: Arrays) -> Arrays:
        batches, layout = self.apply(self.arguments(inputs)), self._task.layout
        parts = [_stored(x, count, layout, "predict: returns") for count, x in batches]
        fields = np.concatenate(parts)
        if given := self._task.given_frames:  # they are not scored
            fields[:, :given] = inputs[FRAMES]
        return {FIELDS: fields}


class Predictions:
    """A file with an answer for each test sample, in their order."""

    def __init__(self, model: ExternalModel, task: TrajectoryTask, tests: int) -> None:
        assert model.predictions
        self._path, self._task = model.predictions, task
        if (shape := self._array.shape)[:1] != (tests,):
            raise InputError(
                f"predictions: {self._path.name} has shape {shape}, but the study has "
                f"{tests} test samples; match `test_trajectories` to it"
            )
        self._read(slice(0, 1))

    def __call__(self, inputs: Arrays) -> Arrays:
        fields = self._read(slice(int(inputs[ROW][0]), int(inputs[ROW][-1]) + 1))
        if given := self._task.given_frames:
            if not is_same_start(fields[:, 0], inputs[FRAMES][:, 0]):
                raise InputError(
                    f"predictions: frame 0 of {self._path.name} is not that of the "
                    'test samples; export those by generate(..., split="test"), and '
                    "keep their order"
                )
            fields[:, :given] = inputs[FRAMES]
        return {FIELDS: fields}

    @cached_property
    def _array(self) -> containers.FileArray:
        arrays = containers.arrays_in(self._path)
        if len(arrays) != 1 and "predictions" not in arrays:
            raise InputError(
                f"predictions: {self._path.name} should hold one array, or one of that "
                f"name; found {containers.describe(arrays)}"
            )
        return arrays.get("predictions") or next(iter(arrays.values()))

    def _read(self, rows: slice) -> np.ndarray:
        with containers.readable(self._path), self._array.opened() as opened:
            values = self._array.decoded(opened[rows])
        where = f"predictions: {self._path.name}, read {len(values)} at a time, has"
        return _stored(values, len(values), self._task.layout, where)


def _channels_first(sample: np.ndarray, layout: Layout) -> np.ndarray:
    return np.moveaxis(sample, -1, int(not layout.is_steady))


def _stored(values: np.ndarray, count: int, layout: Layout, where: str) -> np.ndarray:
    """A batch of solutions in the layout's shape, with NaN where it was masked."""
    values = as_real(values, "the prediction")
    if values.shape[:1] != (count,) or layout.stored(values[0]) is None:
        remedy = "" if layout.is_steady else ", frame 0 included"
        if (
            values.ndim > 2
            and layout.stored(_channels_first(values[0], layout)) is not None
        ):
            remedy = "; move its last axis, the channels, before the grid"
        raise InputError(
            f"{where} shape {values.shape}, not {count} samples of "
            f"{layout.describe_solution()}{remedy}"
        )
    return values.reshape(count, *layout.shape).copy()
