"""Check the inputs that a user's function draws, and that all rungs draw the same."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbreak.core.arrays import as_real
from jaxbreak.core.errors import InputError, SolverFailed
from jaxbreak.core.layout import FRAMES, Arrays, Input, Layout, channel_names
from jaxbreak.solvers import sameness
from jaxbreak.solvers.problem import Sampler


def shapes_of(drawn: Any, source: str) -> dict[str, tuple[int, ...]]:
    """Check one sample's inputs, which may be traced, and return their shapes."""
    if not isinstance(drawn, Mapping):
        raise InputError(
            f'{source}: should return a dict of arrays, such as {{"a": ...}}, not '
            f"{type(drawn).__name__}"
        )
    shapes = {}
    for name, value in drawn.items():
        array = value if hasattr(value, "dtype") else np.asarray(value)
        if np.dtype(array.dtype).kind not in "biuf":
            raise InputError(f"{source}: {name!r} should hold real numbers")
        shapes[name] = tuple(array.shape)
    return shapes


def stacked(samples: Sequence[Mapping[str, Any]]) -> Arrays:
    arrays = {}
    for name in samples[0]:
        values = [as_real(sample[name], f"the input {name}") for sample in samples]
        if len(shapes := {value.shape for value in values}) > 1:
            raise InputError(f"the input {name} changes its shape: {sorted(shapes)}")
        arrays[name] = np.stack(values)
    return arrays


def require_repeatable(draw: Callable[[], Mapping[str, Any]], source: str) -> None:
    for name, (one, other) in stacked([draw(), draw()]).items():
        if not np.allclose(one, other, rtol=1e-5, atol=0, equal_nan=True):
            raise InputError(
                f"{source}: gave two different values of {name} for one seed; draw all "
                "that is random from the seed, as np.random.default_rng(seed) does"
            )


def require_same(own: Arrays, true: Arrays, inputs: Sequence[Input], ndim: int) -> None:
    """Refuse a rung whose inputs are not the reference's, seen on another grid.

    A number that is the same for all samples, such as a cell's width, may be a setting
    of the fidelity.
    """
    for one in inputs:
        if one.name not in own or one.name not in true:
            continue
        ours, theirs, fault = np.asarray(own[one.name]), true[one.name], None
        if one.is_field and ours.shape[:-ndim] == theirs.shape[:-ndim]:
            fields = [
                x.reshape(len(x), 1, -1, *x.shape[-ndim:]) for x in (ours, theirs)
            ]
            layouts = [
                Layout(0, channel_names(x.shape[2]), x.shape[3:]) for x in fields
            ]
            fault = sameness.other_input(fields[0], fields[1], *layouts)
        elif ours.shape == theirs.shape:
            varies = (np.ptp(theirs, axis=0) > 0) | (ours != ours[:1]).any(axis=0)
            fault = sameness.other_numbers(np.where(varies, ours, theirs), theirs)
        if fault:
            raise SolverFailed(
                f"its input {one.name} is not the reference's ({fault}), so it solves "
                "other problems; a sample should be the same function at every fidelity"
            )


def require_same_start(
    fields: np.ndarray, inputs: Arrays, layout: Layout, grid: Sequence[int] | None
) -> None:
    """Refuse a rung whose solutions do not begin with the frames that were given.

    Args:
        grid: The rung's own grid.
    """
    if layout.is_steady or FRAMES not in inputs:
        return
    if layout.mask in inputs:
        fields = np.where(inputs[layout.mask][:, None, None] > 0, fields, 0)
    if fault := sameness.other_start(fields, inputs[FRAMES][:, 0], grid):
        raise SolverFailed(
            f"its frame 0 is not the reference's ({fault}), so it solves another "
            "problem; draw the same initial function for a seed at every fidelity"
        )


class DrawnInputs(Sampler):
    """A start is a seed, from which a Python function draws the inputs."""

    def __init__(self, draw: Callable[[int], Mapping[str, Any]]) -> None:
        self._draw = draw

    def inputs(self, starts: np.ndarray) -> Arrays:
        return stacked([self._draw(seed) for seed in starts.tolist()])
