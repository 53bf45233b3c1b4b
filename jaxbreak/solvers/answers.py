"""Whether answers from outside belong to the test samples, in their units and axes.

Only their values can show that, so an inaccurate one must not be taken for a misread
one. Each check returns the fault in words, or None.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from jaxbreak.solvers.mismatch import fit, rearrangements, rms, squared, times_as_large

_UNITS = 8  # a factor that no coarse solve is wrong by, while right in shape
_EXACT_UNITS = 2.2  # likewise, while a whole steady field is right to a tenth
_PAIRED, _COMPARED = 512, 1024  # answers, and values of each, whose order is checked


def other_answers(
    pair: Callable[[slice], tuple[np.ndarray, np.ndarray]], count: int, block: int
) -> str | None:
    """How a file's answers would fit the truth far better if they were read otherwise.

    Args:
        pair: Reads the answers to some samples and their true solutions, each as
            `[sample, frame, channel, *grid]`.
        block: How many samples to read at once.
    """
    thinned = []
    for start in range(0, count, block):
        ours, true = pair(slice(start, min(start + block, count)))
        if not start and (fault := misread(ours, true)):
            return fault
        last = np.stack([ours[:, -1], true[:, -1]]).reshape(2, *true.shape[::2][:2], -1)
        some = np.random.default_rng(0).permutation(last.shape[-1])
        thinned.append(last[..., some[: max(1, _COMPARED // last.shape[2])]])
    both = np.concatenate(thinned, axis=1, dtype=float)
    both = both[:, np.isfinite(both).all(axis=(0, 2, 3))]
    if both.shape[1] < 2 or both[1].size < 4:
        return None
    spreads = rms((both[1] - both[1].mean(axis=0)).swapaxes(0, 1))
    both /= np.where(spreads > 0, spreads, np.inf)[:, None]
    return _reordered(*both.reshape(*both.shape[:2], -1))


def misread(ours: np.ndarray, true: np.ndarray) -> str | None:
    """Whether answers have other units, axes or channels.

    Args:
        ours: `[sample, frame, channel, *grid]`; `true` likewise.
    """
    is_steady = true.shape[1] == 1  # otherwise frame 0 shows the units
    ends = [min(1, true.shape[1] - 1), -1]  # the first and last that are solved for
    ours, true = ours[:, ends], true[:, ends]
    is_finite = np.isfinite(ours).reshape(len(ours), -1).all(axis=1)
    ours, true = (x[is_finite].astype(float) for x in (ours, true))
    if not len(true):
        return None
    for channel in range(true.shape[2]):
        own, theirs = ours[:, :, channel], true[:, :, channel]
        if fault := _other_units(own, theirs):
            return fault
        if is_steady and (fault := _converted(own[:, 0], theirs[:, 0])):
            return fault
    ours, true = ours[:, -1], true[:, -1]
    sizes = rms(true.swapaxes(0, 1))
    scales = np.where(sizes > 0, sizes, 1).reshape(-1, *[1] * (true.ndim - 2))
    miss = squared((ours - true) / scales)
    if miss <= 1e-12 * true.size:
        return None
    for fault, changed in rearrangements(ours, true.ndim - 2):
        if squared((changed - true) / scales) < miss / 10:
            return fault
    for one, other in combinations(range(true.shape[1] * (true.shape[1] < 16)), 2):
        pair, swapped = [one, other], [other, one]
        misses = [(ours[:, x] - true[:, pair]) / scales[pair] for x in (pair, swapped)]
        if squared(misses[1]) < squared(misses[0]) / 25 and misses[0].size > 8:
            return f"its channels {one} and {other} are swapped"
    return None


def _other_units(ours: np.ndarray, true: np.ndarray) -> str | None:
    """Whether one channel's first and last frame are right but for one big factor.

    A wrong rate of decay gives a factor too, but one that grows from frame to frame.
    """
    if len(true) > 2:  # a poor model that answers a constant has no wrong units
        ours, true = ours - ours.mean(axis=0), true - true.mean(axis=0)
    (early, unexplained), (slope, left) = (fit(ours[:, i], true[:, i]) for i in (0, 1))
    if unexplained < 0.1 and not abs(early) / 2 < abs(slope) < 2 * abs(early):
        return None
    if left < 0.1 and not 1 / _UNITS < abs(slope) < _UNITS and true[:, 1].size > 3:
        return times_as_large(slope)
    return None


def _converted(ours: np.ndarray, true: np.ndarray) -> str | None:
    """Whether one channel is right but for a factor or an offset, as in other units.

    A single number for each sample has no shape to get wrong, so a coarse solve may
    well scale or shift it.
    """
    is_field, is_scored = true[0].size > 3, (ours != 0) | (true != 0)
    ours, true = ours[is_scored], true[is_scored]
    if true.size < 4:
        return None
    slope, left = fit(ours - ours.mean(), true - true.mean())
    if left > 0.1 or slope <= 0:
        return None
    offset, gap = ours.mean() - true.mean() / slope, ours.mean() - true.mean()
    least = max(true.std(), (0.1 if is_field else 0.7) * rms(true[None])[0])
    if 0.5 < slope < 2 and min(abs(offset), abs(gap)) > least:
        return f"it is offset by {gap:.3g}"
    factor, unexplained = fit(ours, true)
    is_scaled = is_field and max(left, unexplained) < 0.01
    if is_scaled and not 1 / _EXACT_UNITS < abs(factor) < _EXACT_UNITS:
        return times_as_large(factor)
    return None


def _reordered(ours: np.ndarray, true: np.ndarray) -> str | None:
    """Whether the answers belong to the samples in another order.

    Among many samples of a few numbers, a poor answer is near some sample by chance. So
    the other order must fit better than the samples are spaced, or the given one must
    be no better than their mean.
    """
    squares = cdist(ours[:_PAIRED], true, "sqeuclidean")
    rows, order = linear_sum_assignment(squares)
    given, best = squares.diagonal(), squares[rows, order]
    spacing = np.partition(cdist(true[rows], true, "sqeuclidean"), 1, axis=1)[:, 1]
    is_exact = np.median(best) < np.median(spacing) / 16
    is_useless = given.sum() > squared(true[rows] - true.mean(axis=0))
    if not (is_exact or is_useless):
        return None
    if given.sum() > (25 if is_exact else 100) * best.sum():
        worst = (given - best).argmax()
        return f"they are in another order: answer {worst} fits sample {order[worst]}"
    return None
