"""The answers of an external model, from its function or from its file."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxbreak.core.arrays import as_real
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError, blame, within
from jaxbreak.core.layout import FIELDS, FRAMES, ROW, Arrays, Layout
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers import answers, sameness
from jaxbreak.solvers.alignment import FITTED_ON, Alignment
from jaxbreak.storage.outside import axes, containers, coordinates, orientation, units
from jaxbreak.storage.outside.axes import CHANNEL, FRAME, SAMPLE, SPACE, Variable
from jaxbreak.storage.outside.samples import Samples, Shard
from jaxbreak.surrogates.external import ExternalModel
from jaxbreak.timing.called import Called
from jaxbreak.timing.declared import Declared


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
            return _from_torch(result) if hasattr(result, "detach") else result

    def verify(self, test: Dataset) -> None:
        """Refuse a function whose earlier frames move with a later control."""
        layout = self._task.layout
        if not layout.controls or layout.frames < 2:
            return
        inputs = self._task.inputs(test, slice(0, 1))
        usual, again = (self(inputs)[FIELDS] for _ in range(2))
        for first in {layout.frames // 2, layout.frames - 1}:
            changed = {name: inputs[name].copy() for name in layout.controls}
            for values in changed.values():
                values[:, first:] += np.ptp(values) or np.abs(values).max() or 1
            moved, scatter = (
                np.abs(x - usual)[:, : first + 1].max()
                for x in (self(inputs | changed)[FIELDS], again)
            )
            if moved > 10 * scatter + 1e-5 * np.abs(usual).max():
                raise InputError(
                    f"predict: its frames up to {first} change with later controls; "
                    "frame k may depend only on the first k values of each"
                )

    def __call__(self, inputs: Arrays) -> Arrays:
        batches, layout = self.apply(self.arguments(inputs)), self._task.layout
        parts = [_stored(x, count, layout, "predict: returns") for count, x in batches]
        fields = np.concatenate(parts)
        if given := self._task.given_frames:  # they are not scored
            fields[:, :given] = inputs[FRAMES]
        return {FIELDS: fields}


class Predictions(Declared):
    """A file with an answer for each test sample, in their order.

    One that names its dimensions is read by those names and by its coordinates.
    """

    def __init__(self, model: ExternalModel, task: TrajectoryTask, tests: int) -> None:
        assert model.predictions and model.inference_s
        super().__init__(self._answers, model.local_s(model.inference_s))
        self._path, self._task = model.predictions, task
        if task.layout.controls:
            raise InputError(
                "predictions: a file cannot show that no frame depends on a later "
                "control; give `predict`, or name the controls as constant inputs"
            )
        with within(f"predictions: {self._path.name}"):
            self._samples = _opened(self._path, task.layout)
            if len(self._samples) != tests:
                shape = self._samples.variables[self._samples.outputs[0]].array.shape
                raise InputError(
                    f"it has shape {shape}, but the study has {tests} test samples; "
                    "match `test_trajectories` to it"
                )
            self._own = self._samples.layout(self._samples.outputs, task.layout, 0)
            self._alignment = Alignment(self._own, task.layout)
        labels, self._rows = self._samples.sample_labels, np.arange(tests)
        if labels is not None and (np.diff(np.sort(labels)) == 1).all():
            self._rows = np.argsort(labels)  # they number the samples

    def verify(self, test: Dataset) -> None:
        """Refuse answers that are of other samples, or that would be misread."""
        task, mask = self._task, self._task.layout.mask

        def pair(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            ours, true = self._read(rows), test.read(FIELDS, rows)
            if not self._alignment.is_fitted:
                with within(f"predictions: {self._path.name}"):
                    self._alignment.fit(ours[:FITTED_ON], true[:FITTED_ON])
            ours = self._alignment(ours)
            if mask and not task.layout.is_quantity:
                ours = np.where(test.read(mask, rows)[:, None, None] > 0, ours, 0)
            stated = self._samples.units, task.layout.units
            if not rows.start and (fault := units.other_units(*stated, ours, true)):
                self._refuse("the answers in {} are not those", f"they are {fault}")
            if task.given_frames:
                fault = sameness.other_start(ours, true[:, 0], self._own.grid)
                self._refuse("frame 0 of {} is not that", fault)
            return ours, true

        fault = answers.other_answers(pair, len(test), task.block_length)
        self._refuse("the answers in {} are not those", fault)

    def _answers(self, inputs: Arrays) -> Arrays:
        rows = slice(int(inputs[ROW][0]), int(inputs[ROW][-1]) + 1)
        fields = self._alignment(self._read(rows))
        if given := self._task.given_frames:
            fields[:, :given] = inputs[FRAMES]
        return {FIELDS: fields}

    def _read(self, rows: slice) -> np.ndarray:
        values = self._samples.read(self._samples.outputs, self._rows[rows])
        return values.reshape(-1, *self._own.shape)

    def _refuse(self, complaint: str, fault: str | None) -> None:
        if fault:
            raise InputError(
                f"predictions: {complaint.format(self._path.name)} of the test samples "
                f'({fault}); export those by generate(..., split="test"), and keep '
                "their order, axes and units"
            )


def _opened(path: Path, layout: Layout) -> Samples:
    """The file's one array or, if it has one for each channel, those."""
    listing = containers.arrays_in(path)
    arrays = {name: one for name, one in listing.items() if not one.is_coordinate}
    choices = [["predictions"], layout.channels, list(arrays)[: len(arrays) == 1]]
    names = next((own for own in choices if own and set(own) <= arrays.keys()), None)
    if names is None:
        raise InputError(
            "it should hold one array, one of the name `predictions`, or one for each "
            f"of {', '.join(layout.channels)}; found {containers.describe(arrays)}"
        )
    variables = {name: _variable(arrays[name], layout) for name in names}
    known = _dimensions(layout) if layout.axes else None
    variables = coordinates.attached(variables, listing, known)
    for labels in (layout.labels, layout.channels):
        if {*variables[names[0]].labels} & {*labels}:
            variables[names[0]] = orientation.with_channels(variables[names[0]], labels)
            break
    shards = orientation.alike([Shard(variables)], names[0], False, False)
    samples = Samples(shards, tuple(names), order=_space(layout))
    count, first = samples.shape(names)[1], variables[names[0]]
    is_placed = all(first.points(axis) is not None for axis in first.space)
    is_framed = (
        first.size(FRAME) == layout.frames + 1 or first.points(FRAME) is not None
    )
    if (
        count != len(layout.channels)
        or not is_framed
        or not (layout.is_quantity or is_placed or samples.grid(names) == layout.grid)
    ):
        raise _misshapen(first.array.shape, len(samples), layout, "it has")
    return samples


def _variable(array: containers.FileArray, layout: Layout) -> Variable:
    """An array's axes: a solution's, unless its dimensions' names say otherwise."""
    if array.fault:
        raise InputError(f"cannot read {array}")
    space = () if layout.is_quantity else _space(layout)
    leading = (SAMPLE,) if layout.is_steady else (SAMPLE, FRAME)
    has_channels = len(array.shape) > len(leading) + len(space)
    usual = (*leading, *[CHANNEL] * has_channels, *space)
    if len(usual) != len(array.shape):
        raise _misshapen(array.shape, (*array.shape, 1)[0], layout, "it has")
    found = axes.reordered(array, usual, _dimensions(layout))
    if not layout.axes:  # the problem has no names for space, so its order is kept
        order = iter(space)
        found = tuple(next(order) if axis in space else axis for axis in found)
    return Variable(array, found)


def _dimensions(layout: Layout) -> dict[str, str]:
    return {axes.usual_name(x.dimension): x.label for x in layout.axes if x.dimension}


def _space(layout: Layout) -> tuple[str, ...]:
    return tuple(axis.label for axis in layout.axes) or SPACE[: len(layout.grid)]


def _from_torch(tensor: Any) -> Any:
    """A PyTorch tensor on the host. NumPy has no bfloat16, which autocast returns."""
    tensor = tensor.detach().cpu()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.float() if is_narrow else tensor


def _stored(values: np.ndarray, count: int, layout: Layout, where: str) -> np.ndarray:
    """A batch of solutions in the layout's shape, with NaN where it was masked."""
    values = as_real(values, "the prediction")
    if values.shape[:1] != (count,) or layout.stored(values[0]) is None:
        raise _misshapen(values.shape, count, layout, where)
    return values.reshape(count, *layout.shape).copy()


def _misshapen(
    shape: tuple[int, ...], count: int, layout: Layout, where: str
) -> InputError:
    remedy, first = (
        "" if layout.is_steady else ", frame 0 included",
        2 - layout.is_steady,
    )
    if (
        (*shape[1:first], *shape[-1:], *shape[first:-1])
        == layout.solution_shape
        != shape[1:]
    ):
        remedy = "; move its last axis, the channels, before the grid"
    return InputError(
        f"{where} shape {shape}, not {count} samples of "
        f"{layout.describe_solution()}{remedy}"
    )
