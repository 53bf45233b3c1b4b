"""Time rivals in turns, so that a machine whose speed drifts treats them alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbreak.timing import clock


@dataclass(frozen=True)
class Ratio:
    """Of two times, once for each round."""

    rounds: np.ndarray

    @property
    def median(self) -> float:
        return float(np.median(self.rounds))

    def __format__(self, digits: str) -> str:
        digits = digits or ".1f"
        return (
            f"{self.median:{digits}}× ({self.rounds.min():{digits}} to "
            f"{self.rounds.max():{digits}})"
        )


def speed_up(
    peer: Callable[[], Any], ours: Callable[[], Any], rounds: int = 5
) -> Ratio:
    """How many times faster `ours` is.

    Both must have run before, as they have if their outputs were compared.
    """
    return Ratio(np.array([seconds(peer) / seconds(ours) for _ in range(rounds)]))


def seconds(call: Callable[[], Any]) -> float:
    with clock.stopwatch() as watch:
        return watch.read(call())


def header(*names: str) -> str:
    return f"{row(*names)}\n{'|---' * len(names)}|"


def row(*cells: Any) -> str:
    return f"| {' | '.join(map(format, cells))} |"
