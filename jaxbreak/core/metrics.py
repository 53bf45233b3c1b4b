"""The usual error: nRMSE = ‖û − u‖₂ / ‖u‖₂ over a trajectory's scored frames."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxbreak.core.arrays import as_floats
from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Errors

Case: TypeAlias = Literal["avg", "worst"]
CASES: tuple[Case, ...] = ("avg", "worst")


def nrmse(predicted: ArrayLike, true: ArrayLike) -> np.ndarray:
    """The error of each trajectory. One that is not finite has infinite error.

    Args:
        predicted: `(trajectory, frame, channel, *space)`, real or complex. Frame 0 is
            the initial state, and is not scored.
        true: Likewise. Points that are masked here, or NaN, are not scored.
    """
    predicted, true = as_floats(predicted, "predicted"), as_floats(true, "true")
    if true.ndim < 2 or true.shape[1] < 2 or not true.size:
        raise InputError(
            f"shape {true.shape} has nothing to score: it should be (trajectory, "
            "frame, channel, *space), with frame 0 and at least one more"
        )
    if predicted.shape == true.shape and (land := np.isnan(true)).any():
        predicted, true = np.where(land, 0, predicted), np.where(land, 0, true)
    errors = compare([(predicted, true)])
    require_defined(errors, 1, "true")
    return per_trajectory(errors)


def require_defined(errors: Errors, given_frames: int, kind: str) -> None:
    """Refuse true trajectories that no error can be relative to.

    Args:
        errors: The errors of any finite prediction of those trajectories.
    """
    if errors.chosen is not None:
        if not (is_defined := np.isfinite(errors.chosen)).all():
            raise InputError(
                f"error: it is undefined for {kind} trajectory {is_defined.argmin()}, "
                "as a relative error is for a channel that is zero; leave that channel "
                'out, or choose another error, such as error = "nrmse" for all together'
            )
        return
    norms = errors.squared_norm[:, given_frames:].sum(axis=1)
    for fault, is_faulty in (("zero", norms == 0), ("infinite", np.isinf(norms))):
        if is_faulty.any():
            raise InputError(
                f"{kind} trajectory {is_faulty.argmax()} is {fault} in the frames that "
                "are scored, so an error relative to it is undefined"
            )


def compare(blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> Errors:
    """Reduce blocks of `(predicted, true)` trajectories to sums for each frame."""
    errors, norms = [], []
    for predicted, true in blocks:
        if predicted.shape != true.shape:
            raise InputError(
                f"cannot compare trajectories of shape {predicted.shape} with "
                f"{true.shape}"
            )
        with np.errstate(invalid="ignore", over="ignore"):
            squared_error = _squares(predicted - true)
        errors.append(np.where(np.isnan(squared_error), np.inf, squared_error))
        norms.append(_squares(true))
    return Errors(
        squared_error=np.concatenate(errors), squared_norm=np.concatenate(norms)
    )


def joined(parts: Sequence[Errors]) -> Errors:
    """Concatenate the errors of consecutive blocks of samples."""
    names = [name for name, array in parts[0] if array is not None]
    return Errors(
        **{n: np.concatenate([getattr(part, n) for part in parts]) for n in names}
    )


def per_trajectory(errors: Errors, given_frames: int = 1) -> np.ndarray:
    """The study's error, over the frames that follow the given ones."""
    if errors.chosen is not None:
        return errors.chosen
    error = errors.squared_error[:, given_frames:].sum(axis=1)
    norm = errors.squared_norm[:, given_frames:].sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(np.where((error == 0) | np.isinf(error), error, error / norm))


def per_channel(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The nRMSE of each `(trajectory, channel)`, or NaN where the truth is zero."""
    sums = compare([(predicted.swapaxes(1, 2), true.swapaxes(1, 2))])
    norms = np.where(sums.squared_norm > 0, sums.squared_norm, np.nan)
    return np.sqrt(sums.squared_error / norms)


def worst_channel(
    fields: Sequence[Sequence[int]], predicted: np.ndarray, true: np.ndarray
) -> np.ndarray:
    """The largest nRMSE of any field in each trajectory; inf if a true one is zero.

    Args:
        fields: The channels of each field.
    """
    sums = compare([(predicted.swapaxes(1, 2), true.swapaxes(1, 2))])
    error, norm = (
        np.stack([squares[:, own].sum(axis=1) for own in fields])
        for squares in (sums.squared_error, sums.squared_norm)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(norm > 0, np.sqrt(error / norm), np.inf).max(axis=0)


def summarise(errors: np.ndarray, case: Case) -> np.ndarray:
    """The mean or the maximum over trajectories, which are the last axis."""
    return errors.mean(axis=-1) if case == "avg" else errors.max(axis=-1)


def overall(errors: Errors, case: Case, given_frames: int = 1) -> float:
    """The average or the worst nRMSE of a set of trajectories."""
    return float(summarise(per_trajectory(errors, given_frames), case))


def _squares(fields: np.ndarray) -> np.ndarray:
    flat = fields.reshape(*fields.shape[:2], -1)
    flat = np.abs(flat) if np.iscomplexobj(flat) else flat
    return np.einsum("tfp,tfp->tf", flat, flat, dtype=np.float64)
