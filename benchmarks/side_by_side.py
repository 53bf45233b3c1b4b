"""Time rivals in turns, so that a machine whose speed drifts treats them alike."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbreak import clock


def speed_up(peer: Callable[[], Any], ours: Callable[[], Any], rounds: int = 5) -> str:
    """How many times faster `ours` is: the median of paired ratios, and their range."""
    jax.block_until_ready([peer(), ours()])
    ratios = [_seconds(peer) / _seconds(ours) for _ in range(rounds)]
    return f"{np.median(ratios):.1f}× ({min(ratios):.1f} to {max(ratios):.1f})"


def _seconds(call: Callable[[], Any]) -> float:
    with clock.stopwatch() as watch:
        return watch.read(call())
