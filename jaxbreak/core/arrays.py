"""Convert users' arrays to floating point without silently losing information.

NumPy's own conversion drops a mask, and the imaginary part of a complex number.
"""

from typing import Any

import numpy as np

from jaxbreak.core.errors import InputError

# Complex FFTs leave a small imaginary part in a real field. It counts as rounding error
# up to these fractions of the field's range or of its largest magnitude.
_OF_RANGE, _OF_SIZE = 1e-3, 1e-5


def as_floats(values: Any, what: str) -> np.ndarray:
    """Convert to real or complex floats of at least single precision.

    Masked values become NaN. Integers and half floats are widened, since arithmetic on
    them would overflow. `what` names the values in an error message.
    """
    is_plain = type(values) is np.ndarray or np.isscalar(values)
    try:  # making a masked array takes as long as a small model's solve
        array: np.ndarray = (np.asarray if is_plain else np.ma.asarray)(values)
        kind = np.result_type(array.dtype, np.float32)
    except (TypeError, ValueError):
        kind = np.dtype(object)
    if kind.kind not in "fc":
        raise InputError(f"{what} should be one array of numbers")
    return np.ma.filled(array.astype(kind, copy=False), np.nan)


def as_real(values: Any, what: str) -> np.ndarray:
    """Convert to float32 as `as_floats` does, and refuse complex values."""
    array = as_floats(values, what)
    if np.iscomplexobj(array):
        raise InputError(
            f"{what} is a complex field; give its real and imaginary parts as two "
            "channels"
        )
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def is_real(solution: np.ndarray) -> bool:
    """Whether every channel's imaginary part is only rounding, wherever it is finite.

    Args:
        solution: `(frame, channel, *grid)`.
    """
    for channel in solution.swapaxes(0, 1) if np.iscomplexobj(solution) else ():
        values = np.ma.masked_invalid(channel).compressed()
        if values.size and np.abs(values.imag).max() > max(
            _OF_RANGE * np.ptp(values.real), _OF_SIZE * np.abs(values.real).max()
        ):
            return False
    return True
