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

_FEWEST_POINTS = 8
_FEWEST_LEVELS = 3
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
        from_data = self.a * np.power(n_train, -self.alpha)
        from_steps = self.d * np.power(train_s, -self.beta)
        return self.floor + from_data + from_steps

    def frontier(self, budget: float, generation_s: float) -> float:
        """The N of least error when C = budget − N · C_gen.

        It is the one root of α a N^−(α+1) = β d C_gen C^−(β+1).
        """

        def gain(n: float) -> float:
            from_data = np.log(self.alpha * self.a) - (self.alpha + 1) * np.log(n)
            train_s = budget - generation_s * n
            worth = self.beta * self.d * generation_s
            from_steps = np.log(worth) - (self.beta + 1) * np.log(train_s)
            return from_data - from_steps

        most = budget / generation_s * (1 - 1e-9)
        if most <= 1 or gain(1) <= 0:
            return 1.0
        return most if gain(most) >= 0 else brentq(gain, 1, most)


def sweep_points(runs: Sequence[Run], given_frames: int) -> np.ndarray:
    """Rows of (N, C, validation error), for each budget and N at its least error."""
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
    log_n = np.log(n_train[usable])
    log_c = np.log(train_s[usable])
    observed = np.log(error[usable])
    half_octaves = np.round(2 * log_c / np.log(2))  # times within √2 count once
    levels = min(len(np.unique(log_n)), len(np.unique(half_octaves)))
    if len(observed) < _FEWEST_POINTS or levels < _FEWEST_LEVELS:
        raise TooFewPoints(
            f"a fit needs {_FEWEST_POINTS} finite runs that span {_FEWEST_LEVELS} data "
            f"sizes and training times, and the sweep has {len(observed)}; add budgets "
            "or data shares"
        )

    # The amplitudes are fitted as logarithms at the centre of the data, where they
    # hardly depend on the exponents.
    centred_n = log_n - log_n.mean()
    centred_c = log_c - log_c.mean()

    def residuals(parameters: np.ndarray) -> np.ndarray:
        log_floor, log_a, alpha, log_d, beta = parameters
        excess = np.logaddexp(log_a - alpha * centred_n, log_d - beta * centred_c)
        return np.logaddexp(log_floor, excess) - observed

    amplitudes = observed.min() - 20, observed.max() + 5
    bounds = np.transpose([amplitudes, amplitudes, _EXPONENTS, amplitudes, _EXPONENTS])
    typical = observed.mean() - 1
    starts = [
        [observed.min() - 1, typical, alpha, typical, beta]
        for alpha, beta in itertools.product((0.25, 0.75, 1.5), repeat=2)
    ]
    fits = [least_squares(residuals, start, bounds=bounds) for start in starts]
    best = min(fits, key=lambda result: result.cost)
    log_floor, log_a, alpha, log_d, beta = best.x
    mean_square = np.mean(best.fun**2)
    return ScalingLaw(
        floor=np.exp(log_floor),
        a=np.exp(log_a + alpha * log_n.mean()),
        alpha=alpha,
        d=np.exp(log_d + beta * log_c.mean()),
        beta=beta,
        r_squared=1 - mean_square / max(observed.var(), 1e-12),
        scatter=np.exp(np.sqrt(mean_square)),
        points=len(observed),
    )
