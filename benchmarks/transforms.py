"""FFNO's spectral convolution as matrix products against FFTs, along one axis."""

from collections.abc import Iterator
from functools import partial

import equinox as eqx
import numpy as np

from benchmarks.side_by_side import header, row, speed_up
from jaxbreak.models.ffno import by_fft, by_matrices
from jaxbreak.timing import throughput

# Points per axis in 2D, modes and width.
CASES = [
    (16, 8, 16),
    (64, 16, 64),
    (128, 32, 32),
    (128, 64, 32),
    (256, 64, 16),
    (256, 128, 16),
    (512, 256, 16),
]


def compare(points: int, modes: int, width: int) -> str:
    random = np.random.default_rng(0)
    h = random.standard_normal(
        (2**23 // (points**2 * width), points, points, width), np.float32
    )
    weights = random.standard_normal((modes, 2, width, width), np.float32) / width
    peer, ours = (
        partial(
            throughput.apply,
            throughput.Vmapped(eqx.Partial(convolve, weights=weights)),
            h,
            points**2,
        )
        for convolve in (by_fft, by_matrices)
    )
    np.testing.assert_allclose(ours(), peer(), atol=1e-4)
    return row(f"{points}²", modes, width, speed_up(peer, ours, rounds=9))


def table() -> Iterator[str]:
    yield header("Grid", "Modes", "Width", "Matrix products over FFTs (range)")
    yield from (compare(*case) for case in CASES)
