"""A model of what a rung costs, which orders the search and is never reported."""

from typing import NamedTuple

import numpy as np

from jaxbreak.solvers.spectral.equations import Basdevant
from jaxbreak.solvers.spectral.fidelity import MULTISTEP, SPLITTING, Fidelity
from jaxbreak.solvers.spectral.paths import Paths


class Rates(NamedTuple):
    """The work of one of each thing that is counted below.

    The defaults are nanoseconds on a core of an AMD EPYC. `probes.py` fits others.
    """

    step_product: float = 0.053
    step_value: float = 0.71
    transform_product: float = 0.018
    transform_value: float = 3.6
    butterfly: float = 0.096
    fft_value: float = 6.1
    spline_product: float = 0.13
    frame_value: float = 0.58


USUAL = Rates()


def work(paths: Paths, fidelity: Fidelity, rates: Rates = USUAL) -> float:
    """Roughly the nanoseconds that one core takes for a trajectory."""
    return min(_by_path(paths, fidelity, rates))


def favours_matrices(paths: Paths, fidelity: Fidelity, rates: Rates) -> bool:
    by_matrices, by_fft = _by_path(paths, fidelity, rates)
    return by_matrices < by_fft


def counts(paths: Paths, fidelity: Fidelity, by_matrices: bool) -> np.ndarray:
    """How much a trajectory takes of each thing that `Rates` prices."""
    matrices = _matrix_counts(paths, fidelity) if by_matrices else [0.0] * 4
    ffts = [0.0] * 2 if by_matrices else _fft_counts(paths, fidelity)
    return np.array([*matrices, *ffts, *_frame_counts(paths, fidelity)], float)


def _by_path(paths: Paths, fidelity: Fidelity, rates: Rates) -> list[float]:
    """The work by matrix products and by FFTs, infinite if a path does not exist."""
    exists = {True: paths.has_matrices(fidelity), False: fidelity.has_fft_form}
    return [
        float(counts(paths, fidelity, path) @ rates) if exists[path] else np.inf
        for path in exists
    ]


def _matrix_counts(paths: Paths, fidelity: Fidelity) -> list[float]:
    """Count the products and the values of time steps and of transforms."""
    assert paths.equation is not None
    delivery, ndim = paths.delivery, paths.delivery.ndim
    points, active = fidelity.points, 2 * fidelity.modes + 1
    count = evaluations(paths, fidelity)

    equation = Basdevant if paths.is_basdevant(fidelity) else paths.equation
    products = 0
    for axis in range(1, ndim + 1):
        derivatives = equation.gradients * min(axis + 1, ndim)
        each = points**axis * active ** (ndim - axis + 1)
        products += (equation.transforms + derivatives) * each
    if fidelity.scheme == SPLITTING:
        products = delivery.channels * ndim * points ** (ndim + 1)
    history = (fidelity.order or 1) if fidelity.scheme in MULTISTEP else 1
    updated = delivery.channels * active**ndim * (1 + history)

    delivered = delivery.points(fidelity)
    snapshots = delivery.snapshots(fidelity) * delivered**ndim
    transformed = delivery.channels * (snapshots + fidelity.grid**ndim)
    return [
        count * products,
        count * updated,
        transformed * ndim * delivered,
        transformed * ndim,
    ]


def _fft_counts(paths: Paths, fidelity: Fidelity) -> list[float]:
    """Count the butterflies and the values of FFTs."""
    delivery, ndim = paths.delivery, paths.delivery.ndim
    per_evaluation: float
    if paths.equation:
        equation = Basdevant if paths.is_basdevant(fidelity) else paths.equation
        per_evaluation = equation.transforms + equation.gradients * ndim
    else:  # a guess; a linear stepper only multiplies
        per_evaluation = delivery.channels * (ndim + 1) if fidelity.order else 0.2
    transforms = [
        (evaluations(paths, fidelity) * per_evaluation, fidelity.points),
        (delivery.channels, fidelity.grid),
        (delivery.channels * delivery.snapshots(fidelity), delivery.points(fidelity)),
    ]
    return [
        sum(count * n**ndim * _sum_of_factors(n) for count, n in transforms),
        sum(count * n**ndim for count, n in transforms),
    ]


def evaluations(paths: Paths, fidelity: Fidelity) -> int:
    """How many times a trajectory evaluates the nonlinear term."""
    count = paths.delivery.total_steps(fidelity) * fidelity.stages
    if fidelity.grading > 1:
        opening = fidelity.grading * fidelity.opening().stages
        count += paths.delivery.stride(fidelity) * (opening - fidelity.stages)
    return count + (fidelity.scheme in ("ab", "pc"))  # to start


def _frame_counts(paths: Paths, fidelity: Fidelity) -> list[float]:
    delivery = paths.delivery
    frame = delivery.channels * delivery.points(fidelity) ** delivery.ndim
    nodes = fidelity.snapshots + 1 if fidelity.snapshots else 0
    return [delivery.frames * frame * nodes, delivery.frames * frame]


def _sum_of_factors(number: int) -> int:
    """The sum of the prime factors. An FFT's work per point is proportional to it."""
    factor = next((f for f in range(2, number) if number % f == 0), number)
    return factor if factor == number else factor + _sum_of_factors(number // factor)
