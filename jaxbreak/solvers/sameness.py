"""Whether a method's starts and inputs are the reference's.

One that solves other problems seems less accurate than it is. Each check returns the
fault in words, or None.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxbreak.core.layout import Layout
from jaxbreak.solvers.alignment import FITTED_ON, Alignment
from jaxbreak.solvers.mismatch import fit, rearrangements, rms, squared, times_as_large
from jaxbreak.solvers.regridding import (
    by_cell_means,
    by_fourier,
    by_spline,
    centres,
    regridded,
)

_NEGLIGIBLE = 0.01  # a mismatch, relative to how much a field varies
_ROUNDING, _HALF_PRECISION = 1e-6, 4e-3
# Values at nodes that are repeated over their cells lose twice what cell means do.
_CRUDEST = 2.5
# Averaging over cells damps a wave of four cells by this factor.
_DAMPING = 1.12
# The least-squares slope of the truth against a view of it on any grid. A projection
# gives 1, and an unrelated field 0.
_SLOPES = (0.55, 1.8)


def other_start(
    solutions: np.ndarray, true: np.ndarray, grid: Sequence[int] | None = None
) -> str | None:
    """How the initial states of these solutions differ from the true ones.

    A channel that starts uniform may be off by the rounding of later frames.
    """
    with np.errstate(all="ignore"):
        later = np.nan_to_num(
            rms(solutions[:, -1].swapaxes(0, 1).astype(float)), posinf=0
        )
    is_uniform = np.ptp(true.swapaxes(0, 1).reshape(len(later), -1), axis=1) == 0
    return _other_fields(solutions[:, 0], true, grid, 1e-4 * later * is_uniform)


def other_input(
    ours: np.ndarray, true: np.ndarray, own: Layout, stored: Layout
) -> str | None:
    """How an input field `[sample, frame, channel, *grid]` differs from the truth."""
    alignment, is_known = Alignment(own, stored), ~np.isnan(true)
    true = np.nan_to_num(true)
    alignment.fit(ours[:FITTED_ON], true[:FITTED_ON])
    pair = np.where(is_known, alignment(ours), 0), true
    flat = [x.reshape(len(x), -1, *stored.grid) for x in pair]
    return _other_fields(flat[0], flat[1], own.grid)


def _other_fields(
    ours: np.ndarray,
    true: np.ndarray,
    grid: Sequence[int] | None = None,
    floors: np.ndarray | float = 0,
) -> str | None:
    """How fields differ from the true ones by more than a coarse grid explains.

    Args:
        ours: `[sample, channel, *grid]` on the stored grid; `true` likewise.
        grid: The grid that ours came from, if that is known.
        floors: For each channel, a difference that is only rounding.
    """
    if grid is not None:
        grid = tuple(map(min, grid, true.shape[2:]))
        grid = None if grid == true.shape[2:] else grid
    is_finite = np.isfinite(ours).reshape(len(ours), -1).all(axis=1)
    rows = np.flatnonzero(is_finite)
    floors = np.broadcast_to(floors, true.shape[1])
    for channel, floor in enumerate(floors if rows.size else ()):
        own, theirs = (x[rows, channel].astype(float) for x in (ours, true))
        floor = floor + _ROUNDING * rms(theirs).max()
        if (rms(own - theirs) <= _NEGLIGIBLE * rms(_varying(theirs)) + floor).all():
            continue
        fault = _scaled(own, theirs, grid, floor) or _moved(own, theirs)
        is_wrong = _is_unexplained(own, theirs, grid, floor)
        if not fault and is_wrong.any():
            fault = f"{is_wrong.sum()} of {len(rows)} samples differ"
        if fault := fault or _unrelated(own, theirs, grid, floor):
            return fault + f", in channel {channel}" * (len(floors) > 1)
    return None


def other_numbers(ours: np.ndarray, true: np.ndarray) -> str | None:
    """How a few numbers for each sample differ by more than typing them explains."""
    ours, true = (x.reshape(len(x), -1).astype(float) for x in (ours, true))
    allowed = _NEGLIGIBLE * np.abs(true) + 1e-4 * np.abs(true).max(axis=0)
    spread = np.where(np.ptp(true, axis=0) > 0, true.std(axis=0), np.inf)
    allowed = np.minimum(allowed, spread / 20 + _ROUNDING * np.abs(true))
    for place in zip(*np.nonzero(np.abs(ours - true) > allowed), strict=True):
        return f"it has {ours[place]:.6g} for {true[place]:.6g}"
    return None


def _is_unexplained(
    ours: np.ndarray, true: np.ndarray, grid: Sequence[int] | None, floor: float
) -> np.ndarray:
    """Which samples differ by more than their detail that the coarse grid lacks.

    An unknown grid may lack all detail, but not in a sample that is smoother than
    others which it holds.
    """
    miss, spread = rms(ours - true), rms(_varying(true))
    miss = miss - _NEGLIGIBLE * spread - _HALF_PRECISION * rms(true) - floor
    if grid is not None:
        lost = np.maximum(_detail(true, grid), rms(true - _damped(true, grid)))
        return miss > _CRUDEST * lost
    halved = [-(-cells // 2) for cells in true.shape[1:]]
    with np.errstate(divide="ignore", invalid="ignore"):
        share, roughness = miss / spread, _detail(true, halved) / spread
    is_rougher = roughness > 0.7 * roughness[:, None]
    is_outdone = (is_rougher & (share < share[:, None] / 10)).any(axis=1)
    has_detail = rms(_varying(ours)) > spread / 2
    return (miss > 1.5 * spread) | (is_outdone & has_detail & (miss > spread / 4))


def _scaled(
    ours: np.ndarray, true: np.ndarray, grid: Sequence[int] | None, floor: float
) -> str | None:
    """Whether one factor undoes most of the mismatch on what both grids resolve.

    Averaging and interpolation damp a field, and sampling a narrow peak may amplify it.
    The factor is accepted if such a view of the truth has it too.
    """
    pairs = [(ours, true), *(_views(true, grid) if grid else ())]
    arrays = [_resolved(x, grid) if grid else x for pair in pairs for x in pair]
    for own, theirs, *views in _variations(arrays, floor):
        slope, left = fit(own, theirs)
        if left > 0.1 or left * squared(theirs) > squared(own - theirs) / 4:
            continue
        if views:
            gains = [1, *(gain for gain, _ in map(fit, views[1::2], views[::2]))]
            least, most = max(0, min(gains)) ** 1.25, max(gains) ** 2
        else:
            damping = _DAMPING ** _axes_of_one_wave(own, theirs)
            least, most = 1 / (damping * (1 + 3 * np.sqrt(left))), 1
        if not least - _NEGLIGIBLE < 1 / slope < most + _NEGLIGIBLE:
            return times_as_large(slope)
    return None


def _moved(ours: np.ndarray, true: np.ndarray) -> str | None:
    """Whether an offset, a mirror or a shift by whole cells undoes the mismatch.

    It must remove 90% of it, since a shift also removes up to 75% of the error of a
    correct, piecewise constant interpolation.
    """
    axes, offset = tuple(range(1, ours.ndim)), (ours - true).mean()
    spectra = [np.fft.fftn(_varying(fields), axes=axes) for fields in (ours, true)]
    by_shift = np.fft.ifftn((spectra[0].conj() * spectra[1]).sum(axis=0)).real
    best = tuple(map(int, np.unravel_index(by_shift.argmax(), by_shift.shape)))
    for fault, changed in [
        (f"it is offset by {offset:.3g}", ours - offset),
        *rearrangements(ours, len(axes)),
        ("it is shifted", np.roll(ours, best, axes)),
    ]:
        if squared(changed - true) < squared(ours - true) / 10:
            return fault
    return None


def _unrelated(
    ours: np.ndarray, true: np.ndarray, grid: Sequence[int] | None, floor: float
) -> str | None:
    """Whether the fields follow the true ones less than any coarse view of them."""
    if not ours.any() and grid is None:
        return "it is zero"
    arrays = [ours, true] + ([] if grid is None else [_damped(true, grid)])
    for own, theirs, *damped in _variations(arrays, floor):
        slope, left = fit(own, theirs)
        if squared(own) < 0.01 * squared(theirs) and left > 0.95:
            continue  # its grid holds none of it
        most = _SLOPES[1] * max([1, *(fit(x, theirs)[0] for x in damped)])
        if not _SLOPES[0] < slope < most:
            return times_as_large(slope) if left < 0.5 else "the samples are unrelated"
    return None


def _variations(arrays: list[np.ndarray], floor: float) -> Iterator[list[np.ndarray]]:
    """What varies in space, and what varies between samples, where the two differ.

    So neither a large offset nor a shape that all samples share hides anything.
    """
    for varying in [*map(_varying, arrays)], [x - x.mean(axis=0) for x in arrays]:
        own, true = varying[:2]
        size, miss = (np.sqrt(squared(x) / x.size) for x in (true, own - true))
        if size > floor and miss > _NEGLIGIBLE * size + floor and true.size > 4:
            yield varying


def _axes_of_one_wave(ours: np.ndarray, true: np.ndarray) -> int:
    """Along how many axes all that both share has one wavelength.

    Only there can damping look like a factor.
    """
    count = 0
    for axis in range(1, ours.ndim):
        own, theirs = (np.moveaxis(x, axis, 0) for x in (ours, true))
        bends = np.diff(own, 2, 0), np.diff(theirs, 2, 0)
        shared, bent = (own[1:-1] * theirs[1:-1]).sum(), (own[1:-1] * bends[1]).sum()
        count += bent**2 > 0.8 * shared * (bends[0] * bends[1]).sum()
    return count


def _resolved(fields: np.ndarray, grid: Sequence[int]) -> np.ndarray:
    """The waves of at least four cells of a grid, on half as many points."""

    def truncated(lines: np.ndarray, new: int) -> np.ndarray:
        return by_fourier(lines, new, shift=0.5 / new - 0.5 / len(lines))

    return regridded(fields, [cells // 2 | 1 for cells in grid], truncated)


def _views(
    true: np.ndarray, grid: Sequence[int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Fair views of the truth from a coarse grid, each with the truth that it shows."""
    stored, axes = true.shape[1:], tuple(range(1, true.ndim))
    yield _damped(true, grid), true
    yield regridded(regridded(true, grid, by_cell_means), stored, by_cell_means), true
    for share in (0, 0.25, 0.5, 0.75):
        shifts = [round(share * m / n) for m, n in zip(stored, grid, strict=True)]
        moved = np.roll(true, shifts, axes)
        yield regridded(moved, grid, _linearly), moved


def _linearly(lines: np.ndarray, new: int) -> np.ndarray:
    return by_spline(centres(len(lines)), centres(new), 1)(lines, new)


def _damped(true: np.ndarray, grid: Sequence[int]) -> np.ndarray:
    """Cell means on a coarse grid, interpolated linearly: the view that damps most."""
    return regridded(regridded(true, grid, by_cell_means), true.shape[1:], _linearly)


def _detail(true: np.ndarray, grid: Sequence[int]) -> np.ndarray:
    """How far each sample is from its cell means on a coarser grid."""
    means = regridded(true, grid, by_cell_means)
    return rms(true - regridded(means, true.shape[1:], by_cell_means))


def _varying(fields: np.ndarray) -> np.ndarray:
    return fields - fields.mean(axis=tuple(range(1, fields.ndim)), keepdims=True)
