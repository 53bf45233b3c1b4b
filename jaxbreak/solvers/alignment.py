"""Bring solutions to the points and times at which the reference is stored."""

from collections.abc import Sequence

import numpy as np

from jaxbreak.core import points
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.solvers import placement
from jaxbreak.solvers.regridding import Rule, by_spline, regridded, without_land

FITTED_ON = 4  # runs
_DEGREE = 5  # in time
_NEGLIGIBLE = 1e-3  # a relative error of the interpolation in time
# A run that lasts so many times as long has another unit of time. With as many frames
# as the reference, less shows that.
_LONGER, _LONGER_FRAME_BY_FRAME = 4, 1.5


class Alignment:
    """The map from solutions in one layout to the reference's.

    Its methods take `[sample, frame, channel, *grid]`. What the layouts leave open is
    settled by `fit`, for each channel on its own, as a staggered grid needs.

    Raises:
        InputError: If the two do not span the same domain and times.
    """

    def __init__(self, own: Layout, stored: Layout) -> None:
        self._own, self._stored = own, stored
        self._times = _times(own, stored)
        self._options = [
            _options(own, stored, channel) for channel in range(len(stored.channels))
        ]
        self._rules: list[Sequence[Rule | None]] | None = None

    @property
    def is_fitted(self) -> bool:
        return self._rules is not None

    def fit(self, runs: np.ndarray, true: np.ndarray) -> None:
        """Choose the rules of interpolation on some runs, unless they all diverged."""
        runs = self._filled(runs)
        is_finite = np.isfinite(runs).reshape(len(runs), -1).all(axis=1)
        if not is_finite.any():
            return
        runs, true = runs[is_finite], true[is_finite]
        frames = np.unique(np.linspace(0, self._stored.frames, 3).astype(int))
        scored = self._scored(true)[:, 0, 0]
        filled = self._filled(np.where(scored[:, None, None], true, np.nan))
        ours, theirs = (
            x[:, frames].swapaxes(0, 2) for x in (self._timed(runs), filled)
        )
        self._rules = [
            placement.closest(options, x, y, scored)
            for options, x, y in zip(self._options, ours, theirs, strict=True)
        ]
        self._require_enough_frames(runs, true)

    def __call__(self, runs: np.ndarray) -> np.ndarray:
        return self._placed(self._timed(self._filled(runs)))

    def _scored(self, true: np.ndarray) -> np.ndarray:
        """Masked points are 0 in every frame and channel."""
        is_wet = np.asarray(true.any(axis=(1, 2), keepdims=True))
        has_any = is_wet.reshape(len(true), -1).any(axis=1).all()
        return is_wet if self._stored.mask and has_any else np.ones_like(is_wet)

    def _filled(self, runs: np.ndarray) -> np.ndarray:
        return np.stack([*map(without_land, runs)]) if self._stored.mask else runs

    def _timed(self, runs: np.ndarray, lower: int = 0) -> np.ndarray:
        """The runs at the reference's times, by a spline of the degree less `lower`."""
        if self._times is None:
            return runs
        own, wanted = self._times
        if (frames := points.places(own, wanted)) is not None:
            return runs[:, frames]
        own, frames = np.unique(own, return_index=True)
        rule = by_spline(own, wanted, min(_DEGREE, len(own) - 1) - lower)
        by_point = np.moveaxis(runs[:, frames], 1, -1)
        return np.moveaxis(regridded(by_point, wanted.shape, [rule]), -1, 1)

    def _placed(self, runs: np.ndarray) -> np.ndarray:
        rules = self._rules or [[own[0].rule for own in x] for x in self._options]
        if not any(rule for own in rules for rule in own):
            return runs
        grid, channels = self._stored.grid, np.moveaxis(runs, 2, 0)
        pairs = zip(channels, rules, strict=True)
        return np.stack([regridded(x, grid, own) for x, own in pairs], axis=2)

    def _require_enough_frames(self, runs: np.ndarray, true: np.ndarray) -> None:
        """Refuse runs whose error would mostly be that of interpolating in time."""
        if self._times is None or points.places(*self._times) is not None:
            return
        best, lower = (self._placed(self._timed(runs, lower)) for lower in (0, 1))
        scored = self._scored(true)
        doubt, error, size = (
            np.linalg.norm((x * scored).swapaxes(0, 2).reshape(x.shape[2], -1), axis=1)
            for x in (best - lower, best - true, true)
        )
        if (doubt > np.maximum(error / 2, _NEGLIGIBLE * size)).any():
            raise _other_times(*self._times, "too far apart to interpolate between")


def _options(own: Layout, stored: Layout, channel: int) -> list[list[placement.Option]]:
    if stored.is_quantity:
        return []
    options = []
    for i, lengths in enumerate(zip(own.grid, stored.grid, strict=True)):
        old, new = own.points(i, channel), stored.points(i, channel)
        if old is None or new is None:
            options.append(placement.guessed(*lengths))
        else:
            options.append(placement.stated(old, new, stored.axes[i]))
    return options


def _times(own: Layout, stored: Layout) -> tuple[np.ndarray, np.ndarray] | None:
    """The times of both on one clock, or None if frames correspond as they are.

    A run that was restarted from frame 0 counts its time from there.
    """
    ours, theirs = np.array(own.times), np.array(stored.times)
    is_stated = len(ours) > 1 and len(theirs) > 1
    if not is_stated or (points.is_numbering(ours) and points.is_numbering(theirs)):
        if own.frames != stored.frames:
            raise InputError(
                f"it has {own.frames + 1} frames, and the reference {stored.frames + 1}"
                "; give the same frames, frame 0 included, or state their times in both"
            )
        return None
    slack = (theirs[-1] - theirs[-2]) / 4
    is_around = ours[0] <= theirs[0] and ours[-1] > theirs[-1] - slack
    if not (is_around and np.ptp(ours) > np.ptp(theirs) + slack):
        ours = ours - ours[0] + theirs[0]
    if points.places(ours, theirs) is None:
        if points.is_numbering(ours):
            raise _other_times(ours, theirs, "only the frames' numbers")
        if ours[-1] < theirs[-1] - slack:
            raise _other_times(ours, theirs, "over before the last frame")
        longer = (ours[-1] - theirs[0]) / np.ptp(theirs)
        if longer > (_LONGER_FRAME_BY_FRAME if len(ours) == len(theirs) else _LONGER):
            raise _other_times(ours, theirs, "too long a span, as if in other units")
    return ours, theirs


def _other_times(ours: np.ndarray, theirs: np.ndarray, fault: str) -> InputError:
    own, wanted = points.shown(ours), points.shown(theirs)
    return InputError(
        f"its times ({own}) are not the reference's ({wanted}), and are {fault}; save "
        "it at the reference's times"
    )
