"""Whether a solver began from the reference's initial state, on its own grid.

One that began elsewhere seems less accurate than it is, which favours the surrogate.
"""

import numpy as np

# The accepted least-squares slopes of the true initial states against a solver's. A
# projection onto a coarse grid gives 1, unrelated fields 0, and twice or half the
# amplitude 0.5 or 2.
_SLOPES = (0.55, 1.8)
# Averaging over coarse cells damps a wave by about 10% per axis, and no change of grid
# amplifies it. A slope beyond these values suggests a wrong amplitude.
_DAMPED, _AMPLIFIED = 1.12, 0.99
_NEGLIGIBLE = 1e-4  # a squared mismatch, relative to the state
_ROUNDING = 1e-12  # the relative rounding error of float32, squared


def is_same_start(first: np.ndarray, true: np.ndarray) -> bool:
    """Whether initial states may be the true ones, as a coarse grid sees them.

    What differs between samples is checked on its own, so a large offset hides nothing.

    Args:
        first: `[sample, channel, *grid]` on the stored grid; `true` likewise.
    """
    if not np.isfinite(first).all():
        return True
    first, true = first.astype(np.float64), true.astype(np.float64)
    for ours, theirs in (first, true), (first - first.mean(0), true - true.mean(0)):
        size, true_size = _squared(ours), _squared(theirs)
        if true_size <= _ROUNDING * _squared(true) or size < 1e-2 * true_size:
            continue  # nothing varies, or the grid holds none of it
        if _squared(ours - theirs) < _NEGLIGIBLE * true_size:
            continue
        if _is_scaled(ours, theirs) or _is_shifted(ours, theirs):
            return False
    return True


def _is_scaled(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether the amplitude is far off, or one factor would undo the mismatch."""
    slope = float((ours * theirs).sum()) / _squared(ours)
    if not _SLOPES[0] < slope < _SLOPES[1]:
        return True
    left = _squared(slope * ours - theirs) / _squared(ours - theirs)
    # Aliasing looks like amplification, but a factor undoes at most half of that.
    # Interpolation damps further, and leaves ripples that no factor undoes.
    is_damped = slope > _DAMPED ** (ours.ndim - 2) and left < 1e-3
    return is_damped or (slope < _AMPLIFIED and left < 1 / 4)


def _is_shifted(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether moving by whole cells of the stored grid would undo the mismatch.

    A shift must remove 90% of it, since one also removes up to 75% of the error of a
    correct, piecewise constant interpolation.
    """
    axes = tuple(range(2, ours.ndim))
    if not axes:
        return False
    spectra = [np.fft.fftn(fields, axes=axes) for fields in (ours, theirs)]
    by_shift = np.fft.ifftn((spectra[0].conj() * spectra[1]).sum(axis=(0, 1))).real
    best = np.unravel_index(by_shift.argmax(), by_shift.shape)
    moved = np.roll(ours, tuple(map(int, best)), axes)
    return _squared(moved - theirs) < _squared(ours - theirs) / 10


def _squared(fields: np.ndarray) -> float:
    """The sum of squares. BLAS is avoided, as its threads would disturb a timing."""
    return float(np.square(fields).sum())
