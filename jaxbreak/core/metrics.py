"""The one error: nRMSE = ‖û − u‖₂ / ‖u‖₂ over a trajectory's scored frames."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Errors

Case: TypeAlias = Literal["avg", "worst"]
CASES: tuple[Case, ...] = ("avg", "worst")


def nrmse(predicted: ArrayLike, true: ArrayLike) -> np.ndarray:
    """The error of each trajectory, for arrays `(trajectory, frame, channel, *space)`.

    Frame 0 is the initial state and is not scored. A non-finite trajectory has infinite
    error.
    """
    return per_trajectory(compare([(np.asarray(predicted), np.asarray(true))]))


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


def per_trajectory(errors: Errors, given_frames: int = 1) -> np.ndarray:
    """nRMSE over the frames that follow the given ones."""
    error = errors.squared_error[:, given_frames:].sum(axis=1)
    norm = errors.squared_norm[:, given_frames:].sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(
            np.select([error == 0, np.isinf(error)], [0.0, np.inf], error / norm)
        )


def summarise(errors: np.ndarray, case: Case) -> np.ndarray:
    """The mean or the maximum over trajectories, which are the last axis."""
    return errors.mean(axis=-1) if case == "avg" else errors.max(axis=-1)


def overall(errors: Errors, case: Case, given_frames: int = 1) -> float:
    """The average or the worst nRMSE of a set of trajectories."""
    return float(summarise(per_trajectory(errors, given_frames), case))


def _squares(fields: np.ndarray) -> np.ndarray:
    flat = fields.reshape(*fields.shape[:2], -1)
    return np.einsum("tfp,tfp->tf", flat, flat, dtype=np.float64)
