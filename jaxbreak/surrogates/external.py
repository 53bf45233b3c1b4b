"""A model that was trained elsewhere: a Python function, or a file of predictions."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from jaxbreak.core import plugins
from jaxbreak.core.arrays import as_real
from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import FIELDS, FRAMES, ROW, Arrays, Layout
from jaxbreak.core.prices import Priced
from jaxbreak.core.task import TrajectoryTask, is_same_start
from jaxbreak.storage.outside import containers
from jaxbreak.timing.called import Called


class ExternalModel(Priced):
    """A surrogate that jaxbreak races without training it. It goes in `models`.

    See `Priced` for costs from another machine.

    Args:
        budget_s: What its data and its training cost together.
        predict: Takes a dict of NumPy batches: `"frames"`, which are those given, and
            each input by name. It returns `[sample, frame, channel, *grid]` with frame
            0, or `[sample, channel, *grid]` on a steady problem. A model that jaxbreak
            trained may stand for it.
        predictions: In its place, a file with that array for the test samples, which
            `generate` exports.
        inference_s: With `predictions`, the cost of each.
        name: For the report; by default that of the function or the file.
    """

    budget_s: PositiveFloat
    predict: plugins.Plugin = None
    predictions: plugins.Located | None = None
    inference_s: PositiveFloat | None = None
    name: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.predict is None) == (self.predictions is None):
            raise InputError("predict, predictions: give one of the two")
        if self.predictions and not self.inference_s:
            raise InputError("inference_s: give the seconds that each prediction took")
        if self.predict is not None and self.inference_s:
            raise InputError("inference_s: leave it out, since `predict` is timed")
        if self.predict is not None and not callable(self.predict):
            raise InputError(f"predict: should be a function, not {self.predict!r}")
        return self

    @property
    def label(self) -> str:
        if self.name or self.predictions:
            return self.name or self.predictions.stem  # type: ignore[union-attr]
        own = plugins.name_of(self.predict).rpartition(":")[2].rpartition(".")[2]
        return "external" if own in ("<lambda>", "partial") else own


class Predicting(Called):
    """The user's function, which sees what any surrogate sees."""

    def __init__(self, predict: Any, task: TrajectoryTask) -> None:
        self._predict, self._task = predict, task

    def arguments(self, inputs: Arrays) -> Arrays:
        return self._task.shown(inputs)

    def function(self, batch: Arrays) -> Any:
        with blame("predict"):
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
        where = f"predictions: the first {len(values)} of {self._path.name} have"
        return _stored(values, len(values), self._task.layout, where)


def _stored(values: np.ndarray, count: int, layout: Layout, where: str) -> np.ndarray:
    """A batch of solutions in the layout's shape, with NaN where it was masked."""
    values = as_real(values, "the prediction")
    if values.shape[:1] != (count,) or layout.stored(values[0]) is None:
        remedy = "" if layout.is_steady else ", frame 0 included"
        raise InputError(
            f"{where} shape {values.shape}, not {count} samples of "
            f"{layout.describe_solution()}{remedy}"
        )
    return values.reshape(count, *layout.shape).copy()
