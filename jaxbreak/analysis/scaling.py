"""Appendix C's scaling law, L∞ + a N^−α + d C^−β.

N is the number of training trajectories, and C the seconds of training.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq, least_squares

from jaxbreak.analysis.allocation import configurations, mean_error
from jaxbreak.core.measurement import Run

_FEWEST_POINTS, _FEWEST_LEVELS = 8, 3
_EXPONENTS = (0.01, 3.0)


class TooFewPoints(ValueError):
    """The sweep cannot determine five parameters."""


@dataclass(frozen=True)
class ScalingLaw:
    floor: float
    a: float
    alpha: float
    d: float
    beta: float
    r_squared: float  # of the logarithm of the error
    scatter: float  # the root-mean-square factor between a run and the law
    points: int

    def error(self, n_train: ArrayLike, train_s: ArrayLike) -> np.ndarray:
        return (
            self.floor
            + self.a * np.power(n_train, -self.alpha)
            + self.d * np.power(train_s, -self.beta)
        )

    def frontier(self, budget: float, generation_s: float) -> float:
        """The N of least error when C = budget − N · C_gen.

        It is the one root of α a N^−(α+1) = β d C_gen C^−(β+1).
        """

        def gain(n: float) -> float:
            from_data = np.log(self.alpha * self.a) - (self.alpha + 1) * np.log(n)
            train_s, worth = (
                budget - generation_s * n,
                self.beta * self.d * generation_s,
            )
            from_steps = np.log(worth) - (self.beta + 1) * np.log(train_s)
            return from_data - from_steps

        most = budget / generation_s * (1 - 1e-9)
        if most <= 1 or gain(1) <= 0:
            return 1.0
        return most if gain(most) >= 0 else brentq(gain, 1, most)


def sweep_points(runs: Sequence[Run], given_frames: int) -> np.ndarray:
    """Rows of (N, C, validation error): each swept allocation at its best."""
    best: dict[tuple[float, int], tuple[float, float, float]] = {}
    swept = [run for run in runs if run.training.data_share is not None]
    for seeds in configurations(swept):
        first = seeds[0].training
        error = mean_error([run.validation for run in seeds], "avg", given_frames)
        train_s = float(np.mean([run.training.train_s for run in seeds]))
        allocation = first.budget_s, first.n_train
        if allocation not in best or error < best[allocation][2]:
            best[allocation] = first.n_train, train_s, error
    return np.array(list(best.values())).reshape(-1, 3)


def fit(n_train: np.ndarray, train_s: np.ndarray, error: np.ndarray) -> ScalingLaw:
    """Least squares in the logarithm of the error, from several starts.

    Diverged runs say nothing about the law.
    """
    usable = np.isfinite(error) & (error > 0)
    n, c = n_train[usable].astype(float), train_s[usable]
    observed = np.log(error[usable])
    # Times within √2 count once.
    levels = min(len(np.unique(n)), len(np.unique(np.round(np.log2(c) * 2))))
    if len(n) < _FEWEST_POINTS or levels < _FEWEST_LEVELS:
        raise TooFewPoints(
            f"the sweep has {len(n)} finite runs, and a fit needs {_FEWEST_POINTS} "
            f"that span {_FEWEST_LEVELS} data sizes and training times; add budgets "
            "or data shares"
        )

    # The amplitudes are fitted as logarithms at the centre of the data, where they
    # hardly depend on the exponents.
    x, y = np.log(n) - np.log(n).mean(), np.log(c) - np.log(c).mean()

    def residuals(p: np.ndarray) -> np.ndarray:
        return (
            np.logaddexp(p[0], np.logaddexp(p[1] - p[2] * x, p[3] - p[4] * y))
            - observed
        )

    low, high, middle = observed.min() - 20, observed.max() + 5, observed.mean() - 1
    bounds = (
        [low, low, _EXPONENTS[0], low, _EXPONENTS[0]],
        [high, high, _EXPONENTS[1], high, _EXPONENTS[1]],
    )
    starts = [
        [observed.min() - 1, middle, p, middle, q]
        for p, q in itertools.product((0.25, 0.75, 1.5), repeat=2)
    ]
    best = min(
        (least_squares(residuals, start, bounds=bounds) for start in starts),
        key=lambda result: result.cost,
    )
    floor, a, alpha, d, beta = best.x
    return ScalingLaw(
        floor=np.exp(floor),
        a=np.exp(a + alpha * np.log(n).mean()),
        alpha=alpha,
        d=np.exp(d + beta * np.log(c).mean()),
        beta=beta,
        r_squared=1 - np.mean(best.fun**2) / max(observed.var(), 1e-12),
        scatter=np.exp(np.sqrt(np.mean(best.fun**2))),
        points=len(n),
    )
