"""Correct many cheap solutions by a few from the reference, before training on them.

The reference is taken to be a multiple of the cheap solution plus a Gaussian process of
the inputs (Kennedy and O'Hagan, Biometrika 87, 2000). Since the data are corrected, any
model can learn from them, and its inference costs no more.
"""

import numpy as np

from jaxbreak.core.layout import FIELDS, FRAMES, Arrays, Layout
from jaxbreak.surrogates.gp import reduction, regression

_COMPONENTS = 8  # of the given fields
_FEWEST_FOR_A_FACTOR = 4


def corrected(layout: Layout, cheap: Arrays, true: np.ndarray) -> Arrays:
    """These samples with corrected solutions, given the true ones of the first few."""
    solutions, count = cheap[FIELDS], len(true)
    given = cheap | {FRAMES: solutions[:, :1]}
    names = reduction.given_shapes(layout, history=1)
    numbers, fields = (reduction.side_by_side(given, own) for own in names)
    sizes = list(names[1].values())
    of_fields = reduction.of_fields(fields, sizes, _COMPONENTS * bool(sizes))
    x = np.hstack([reduction.of_numbers(numbers)(numbers), of_fields(fields)])

    scaled = _factor(solutions[:count], true) * solutions
    modes, to_solution = reduction.of_solutions(true - scaled[:count], count)
    gaps = to_solution(regression.fit(x[:count], modes)(x)).reshape(solutions.shape)
    better = np.concatenate([true, (scaled + gaps)[count:]], dtype=np.float32)
    if not layout.is_steady:  # both began from the same states
        better[count:, 0] = solutions[count:, 0]
    if layout.mask and not layout.is_quantity:
        better *= cheap[layout.mask][:, None, None]
    return cheap | {FIELDS: better}


def _factor(cheap: np.ndarray, true: np.ndarray) -> np.ndarray:
    """For each channel, the slope of the true solutions against the cheap ones."""
    if len(true) < _FEWEST_FOR_A_FACTOR:
        return np.ones(())
    one, other = (y - y.mean(axis=0, dtype=float) for y in (cheap, true))
    others = (0, 1, *range(3, true.ndim))
    variance = (one * one).sum(others, keepdims=True)
    slope = (one * other).sum(others, keepdims=True) / np.where(variance, variance, 1)
    return np.where(variance, slope, 1)
