"""Spend a number of seconds on optimiser steps. Nothing here knows what a step is."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from jaxbreak.timing import clock

State = TypeVar("State")

#: A function of a state and an array, which takes one step for each element. An element
#: is the share of the budget that has been used when its step begins.
Advance: TypeAlias = Callable[[Any, np.ndarray], Any]

_WARM_UP_STEPS = 5


class Spent(NamedTuple):
    steps: int
    seconds: float


NOTHING = Spent(0, 0.0)


def step_time(
    advance: Advance, state: Any, most: int, now: clock.Now = time.perf_counter
) -> float:
    """The seconds per step: take ten, and time the last five (the paper's Appendix B).

    The updates are thrown away.
    """
    calls = [
        np.zeros(min(most, _WARM_UP_STEPS - done))
        for done in range(0, _WARM_UP_STEPS, most)
    ]
    for shares in calls:
        state = advance(state, shares)
    with clock.stopwatch(state, now=now) as watch:
        for shares in calls:
            state = advance(state, shares)
        return watch.read(state) / _WARM_UP_STEPS


def spend(
    advance: Advance,
    state: State,
    seconds: float,
    step_s: float,
    most: int,
    now: clock.Now = time.perf_counter,
    *,
    start: Spent = NOTHING,
    pause: float = math.inf,
) -> tuple[State, Spent, float]:
    """Take steps until the time spent, `start` included, reaches `seconds` or `pause`.

    `step_s` only sizes the first call. The schedule follows the clock, and no call is
    planned to take more than `most` steps or a quarter of the time left, so training
    ends on time even if steps turn out slower or faster.

    Returns:
        The state, what has been spent, and the latest time of a step.
    """
    steps, elapsed = start
    with clock.stopwatch(state, now=now) as watch:
        while True:
            left_s = seconds - elapsed
            if steps > start.steps and (left_s <= step_s / 2 or elapsed >= pause):
                break
            count = int(np.clip(left_s / step_s / 4, 1, min(most, 1 + steps)))
            shares = (elapsed + step_s * np.arange(count)) / seconds
            state = advance(state, np.minimum(shares, 1))
            before, elapsed = elapsed, start.seconds + watch.read(state)
            steps, step_s = steps + count, (elapsed - before) / count
    return state, Spent(steps, elapsed), step_s


def cosine(share: np.ndarray, warm_up: float) -> np.ndarray:
    """The learning rate's factor at each share of the budget, on a cosine schedule.

    It rises from 0.1 to 1 until the share `warm_up`, and then falls to zero.
    """
    fall = (1 + np.cos(math.pi * (share - warm_up) / (1 - warm_up))) / 2
    return np.where(share < warm_up, np.interp(share, [0, warm_up], [0.1, 1]), fall)


def halving(share: np.ndarray) -> np.ndarray:
    """The paper's schedule for FFNO: the rate halves after each tenth of the budget."""
    return 0.5 ** np.floor(10 * share)
