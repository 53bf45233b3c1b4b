"""The door that users' arrays come in by, so that none loses a part on the way.

NumPy's own conversion drops a mask, and the imaginary part of a complex number.
"""

from typing import Any

import numpy as np

from jaxbreak.core.errors import InputError

_ROUNDING = 1e-3  # the imaginary part that a real field may keep from a complex FFT


def as_floats(values: Any, what: str) -> np.ndarray:
    """Real or complex, in single precision or more, and NaN where they were masked.

    Integers would wrap around, and half floats overflow.
    """
    try:
        array: np.ndarray = np.ma.asarray(values)
        kind = np.result_type(array.dtype, np.float32)
    except (TypeError, ValueError):
        kind = np.dtype(object)
    if kind.kind not in "fc":
        raise InputError(f"{what} should be one array of numbers")
    return np.ma.filled(array.astype(kind, copy=False), np.nan)


def as_real(values: Any, what: str) -> np.ndarray:
    """As `as_floats` gives them, but real and in float32."""
    array = as_floats(values, what)
    if not is_real(array):
        raise InputError(
            f"{what} is a complex field; give its real and imaginary parts as two "
            "channels"
        )
    with np.errstate(over="ignore"):
        return array.real.astype(np.float32, copy=False)


def is_real(array: np.ndarray) -> bool:
    """Whether the imaginary part is only rounding, wherever the array is finite."""
    if not np.iscomplexobj(array):
        return True
    finite = np.asarray(array)[np.isfinite(array)]
    real, imaginary = (np.abs(x).max(initial=0) for x in (finite.real, finite.imag))
    return bool(imaginary <= _ROUNDING * real)
