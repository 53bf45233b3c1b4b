"""A model of what a rung costs, which orders the search and is never reported."""

import math

import numpy as np

from jaxbreak.solvers.spectral.fidelity import MULTISTEP, Fidelity
from jaxbreak.solvers.spectral.paths import Paths

_MATRIX_NS = np.array([0.03, 0.2, 0.3, 0.03, 0.5, 0.03, 0.5])
_FFT_NS = np.array([0.5, 1, 1, 0.03, 0.5])


def work(paths: Paths, fidelity: Fidelity) -> float:
    """Roughly the nanoseconds that one core takes for a trajectory."""
    by_fft = float(_FFT_NS @ fft_counts(paths, fidelity))
    if not paths.has_matrices(fidelity):
        return by_fft
    return min(by_fft, float(_MATRIX_NS @ matrix_counts(paths, fidelity)))


def evaluations(paths: Paths, fidelity: Fidelity) -> int:
    """How many times a trajectory evaluates the nonlinear term."""
    steps = paths.delivery.total_steps(fidelity)
    return steps + 1 if fidelity.scheme in MULTISTEP else steps * (fidelity.order or 1)


def matrix_counts(paths: Paths, fidelity: Fidelity) -> list[float]:
    assert paths.equation is not None
    delivery, ndim = paths.delivery, paths.delivery.ndim
    points, active = fidelity.points, 2 * fidelity.modes + 1
    stages = [points**i * active ** (ndim - i) for i in range(1, ndim + 1)]
    products = [
        paths.equation.transforms + paths.equation.gradients * min(i + 2, ndim)
        for i in range(ndim)
    ]
    count = evaluations(paths, fidelity)
    written = count * sum(map(math.prod, zip(stages, products, strict=True)))
    memory = fidelity.order or 1 if fidelity.scheme in MULTISTEP else 1
    updated = count * delivery.channels * active**ndim * (1 + memory)
    delivered = delivery.points(fidelity)
    snapshots = delivery.snapshots(fidelity) * delivered**ndim
    ends = delivery.channels * ndim * (snapshots + fidelity.grid**ndim)
    return [
        written * active,
        written,
        updated,
        ends * delivered,
        ends,
        *_interpolation(paths, fidelity),
    ]


def fft_counts(paths: Paths, fidelity: Fidelity) -> list[float]:
    delivery, ndim = paths.delivery, paths.delivery.ndim
    if paths.equation:
        transforms = paths.equation.transforms + paths.equation.gradients * ndim
    else:
        transforms = delivery.channels * (ndim + 1) if fidelity.order else 0
    count = evaluations(paths, fidelity)
    grids = [
        (count * transforms, fidelity.points),
        (delivery.channels, fidelity.grid),
        (delivery.channels * delivery.snapshots(fidelity), delivery.points(fidelity)),
    ]
    return [
        sum(times * n**ndim * ndim * math.log2(n) for times, n in grids),
        sum(times * n**ndim for times, n in grids),
        count * delivery.channels * fidelity.points**ndim,
        *_interpolation(paths, fidelity),
    ]


def _interpolation(paths: Paths, fidelity: Fidelity) -> list[float]:
    delivery = paths.delivery
    size = delivery.channels * delivery.points(fidelity) ** delivery.ndim
    nodes = fidelity.snapshots + 1 if fidelity.snapshots else 0
    return [delivery.frames * size * nodes, delivery.frames * size]
