"""Gaussian process regression with a Matérn 5/2 kernel and a length for each input.

All outputs share one kernel, whose lengths and noise maximise the marginal likelihood
(Rasmussen and Williams, 2006, chapter 5). It is fitted in float64, on the host.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

_LIKELIHOOD_SAMPLES = 192  # a step of the optimiser costs the cube of this
_LENGTHS = (0.05, 200)  # in standard deviations of an input


class Regression(NamedTuple):
    """The posterior mean, for inputs with unit spread and outputs with zero mean.

    Attributes:
        points: The training inputs, divided by `lengths`.
        noise: Its share of the variance.
    """

    lengths: np.ndarray
    points: np.ndarray
    coefficients: np.ndarray
    noise: float

    def left_out(self) -> np.ndarray:
        """The residual of each training sample, were it predicted from the others."""
        precision = linalg.inv(_kernel(self.points, self.noise)).diagonal()
        return self.coefficients / precision[:, None]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return matern(cdist(x / self.lengths, self.points)) @ self.coefficients


def matern(distance: Any) -> Any:
    """The correlation at a distance in lengths, for an array of NumPy or of JAX."""
    r = math.sqrt(5) * distance
    return (1 + r + r * r / 3) * distance.__array_namespace__().exp(-r)


def fit(x: np.ndarray, y: np.ndarray) -> Regression:
    """Fit `[sample, output]` to `[sample, input]`."""
    # With less noise, the coefficients would be so large that their sum cancels in
    # float32.
    least_noise = float(np.finfo(np.float32).eps) * math.sqrt(len(x))
    start = np.log([*[2 * math.sqrt(x.shape[1])] * x.shape[1], 1e-4])
    if y[:_LIKELIHOOD_SAMPLES].any():
        start = optimize.minimize(
            _negative_log_likelihood,
            start,
            args=(x[:_LIKELIHOOD_SAMPLES], y[:_LIKELIHOOD_SAMPLES]),
            jac=True,
            method="L-BFGS-B",
            bounds=np.log([*[_LENGTHS] * x.shape[1], (least_noise, 10)]),
            options={"maxiter": 40, "ftol": 1e-4},
        ).x
    lengths, noise = np.exp(start[:-1]), np.exp(start[-1])
    factor = linalg.cho_factor(_kernel(x / lengths, noise))
    return Regression(lengths, x / lengths, linalg.cho_solve(factor, y), noise)


def _kernel(points: np.ndarray, noise: float) -> np.ndarray:
    return matern(cdist(points, points)) + noise * np.eye(len(points))


def _negative_log_likelihood(
    logs: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[float, np.ndarray]:
    """The negative log likelihood at the best amplitude, and its gradient.

    Args:
        logs: Of each length, and then of the noise's share of the variance.
    """
    count, points, noise = len(x), x / np.exp(logs[:-1]), np.exp(logs[-1])
    distance = cdist(points, points)
    factor = linalg.cho_factor(matern(distance) + noise * np.eye(count))
    inverse = linalg.cho_solve(factor, np.eye(count))
    coefficients = inverse @ y
    misfit = np.vdot(y, coefficients)
    value = (
        count / 2 * np.log(misfit / np.vdot(y, y)) + np.log(factor[0].diagonal()).sum()
    )

    by_kernel = (inverse - count / misfit * coefficients @ coefficients.T) / 2
    r = math.sqrt(5) * distance
    by_square = by_kernel * (5 / 3) * (1 + r) * np.exp(-r)
    by_length = 2 * (
        by_square.sum(0) @ points**2 - (by_square @ points * points).sum(0)
    )
    return value, np.append(by_length, noise * by_kernel.trace())
