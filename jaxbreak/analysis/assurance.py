"""How large an average error may be on new samples, given those that were scored."""

import math

import numpy as np
from scipy import special

_RISK = 0.05
#: A method counts as chosen from among those with up to this multiple of its error.
RIVALRY = 2


def upper_bound(errors: np.ndarray, among: int = 1) -> float:
    """A one-sided 95% bound on the mean of these samples' errors.

    Args:
        among: The number of methods of which this may be the luckiest on these samples.
            They share the risk.
    """
    count = len(errors)
    if count < 2 or not np.isfinite(errors).all():
        return float(errors.mean())
    spread = errors.std(ddof=1) / math.sqrt(count)
    return float(errors.mean() + special.stdtrit(count - 1, 1 - _RISK / among) * spread)
