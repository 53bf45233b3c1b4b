"""What a study may choose to score: another error, or a part of the solution."""

import math
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import BeforeValidator, PlainSerializer

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError, blame, unknown

#: An error metric. It takes the scored frames of one predicted and one true sample.
ErrorFunction: TypeAlias = Callable[[np.ndarray, np.ndarray], Any]

_VARIANCE_FLOOR = 1e-7  # as in The Well


def channel_nrmse(predicted: np.ndarray, true: np.ndarray) -> float:
    """The mean of each channel's own nRMSE, for arrays `(frame, channel, point)`."""
    errors, norms = (np.square(x).sum(axis=(0, 2)) for x in (predicted - true, true))
    return float(np.sqrt(errors / norms).mean())


def vrmse(
    predicted: np.ndarray, true: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The variance-scaled RMS error of The Well, averaged over frames and channels."""
    variance = true.var(axis=2, ddof=1)
    if weights is not None:
        mean = np.average(true, 2, weights, keepdims=True)
        variance = np.average(np.square(true - mean), 2, weights)
    squares = np.average(np.square(predicted - true), 2, weights)
    return float(np.sqrt(squares / (variance + _VARIANCE_FLOOR)).mean())


NAMED: dict[str, ErrorFunction] = {"channel_nrmse": channel_nrmse, "vrmse": vrmse}
#: The nRMSE of all channels together, and the largest of each channel's own.
POOLED, WORST_CHANNEL = "nrmse", "worst_channel"


def _word_or_function(key: str, *words: str, optional: bool = False) -> BeforeValidator:
    def resolve(value: Any) -> Any:
        if isinstance(value, str) and ":" in value:
            value = plugins.load(value)
        if not (callable(value) or value in words or (value is None and optional)):
            raise InputError(f"{unknown(key, str(value), words)}, or give a function")
        return value

    return BeforeValidator(resolve)


#: The settings `error` and `deliver`. A study file names a function `module:object`.
ChosenError: TypeAlias = Annotated[
    Any,
    _word_or_function("error", POOLED, WORST_CHANNEL, *NAMED, optional=True),
    PlainSerializer(lambda error: error and plugins.name_of(error)),
]
Delivered: TypeAlias = Annotated[
    Any, _word_or_function("word", "frames", "last"), PlainSerializer(plugins.name_of)
]


def evaluated(error: ErrorFunction, predicted: np.ndarray, true: np.ndarray) -> float:
    """Apply an error metric. A NaN, or a prediction that is not finite, gives inf."""
    if not np.isfinite(predicted).all():
        return math.inf
    with blame("error"), np.errstate(all="ignore"):
        value = np.asarray(error(predicted.astype(float), true.astype(float)), float)
    if value.size != 1 or value.item() < 0:
        got = f"shape {value.shape}" if value.size != 1 else value.item()
        raise InputError(f"error: should return one number from zero up, not {got}")
    return math.inf if np.isnan(value) else value.item()
