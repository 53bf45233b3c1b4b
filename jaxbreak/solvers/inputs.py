"""Check the inputs that a user's function draws, and that all rungs draw the same."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbreak.core.arrays import as_real
from jaxbreak.core.errors import InputError, SolverFailed
from jaxbreak.core.layout import Arrays, Input
from jaxbreak.solvers import regridding
from jaxbreak.solvers.problem import Sampler

# An input must correlate with the reference's. Each pair is the least correlation that
# is accepted, and the number of values from which a lower one cannot be chance.
_SAME_GRID, _OTHER_GRID = (0.9, 4), (0.3, 64)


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
    """Refuse a rung whose samples are not the reference's, seen on another grid."""
    for one in inputs:
        if one.name not in own or one.name not in true:
            continue
        ours, theirs = own[one.name], true[one.name]
        if ours.shape == theirs.shape:
            (least, enough), views = _SAME_GRID, [theirs]
        elif one.is_field and ours.shape[:-ndim] == theirs.shape[:-ndim]:
            least, enough = _OTHER_GRID
            views = regridding.views(theirs, ours.shape[-ndim:])
        else:
            continue
        is_telling = (len(ours) - 1) * ours[0].size >= enough
        if is_telling and all(_correlation(ours, view) < least for view in views):
            raise SolverFailed(
                f"its input {one.name} is not the reference's, so it solves other "
                "problems; a sample should be the same function at every fidelity"
            )


class DrawnInputs(Sampler):
    """A start is a seed, from which a Python function draws the inputs."""

    def __init__(self, draw: Callable[[int], Mapping[str, Any]]) -> None:
        self._draw = draw

    def inputs(self, starts: np.ndarray) -> Arrays:
        return stacked([self._draw(seed) for seed in starts.tolist()])


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    """The correlation of the deviations from the sample mean; NaN if there are none."""
    one, other = (x - x.mean(axis=0, dtype=np.float64) for x in (one, other))
    with np.errstate(invalid="ignore"):
        return float((one * other).sum() / np.sqrt((one**2).sum() * (other**2).sum()))
