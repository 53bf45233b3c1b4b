"""A steady plume with five parameters, whose solver waits as a slower one would.

It solves −(a u_xx + u_yy) + c u = exp(−|x − x₀|² / 2w²) on the unit square with u = 0
around it, by second differences and sine transforms.
"""

import time
from functools import partial
from typing import Any

import numpy as np
from scipy import fft

import jaxbreak

REFERENCE, RUNGS = 32, range(6, 32)
RANGES = {
    "x": (0.3, 0.7),
    "y": (0.3, 0.7),
    "w": (0.06, 0.15),
    "a": (0.5, 2),
    "c": (0, 30),
}


def design(seed: int, cells: int) -> dict[str, float]:
    random = np.random.default_rng(seed)
    return {name: random.uniform(*ends) for name, ends in RANGES.items()}


def field(case: Any, cells: int) -> np.ndarray:
    """The solution at the inner nodes of the reference's grid."""
    x = np.arange(1, cells) / cells
    squares = (x[:, None] - case["x"]) ** 2 + (x - case["y"]) ** 2
    rates = (2 * cells * np.sin(np.pi * x / 2)) ** 2
    source = fft.dstn(np.exp(-squares / (2 * case["w"] ** 2)), 1, norm="forward")
    modes = source / (case["a"] * rates[:, None] + rates + case["c"])
    return fft.idstn(np.pad(modes, (0, REFERENCE - cells)), 1, norm="forward")


def solve(is_field: bool, seconds: float, case: Any, cells: int) -> Any:
    end = time.perf_counter() + seconds * (cells / REFERENCE) ** 2
    u = field(case, cells)
    time.sleep(max(0, end - time.perf_counter()))
    return u if is_field else u.max()


def problem(is_field: bool, seconds: float) -> jaxbreak.SteadyProblem:
    """The field or its peak, with a reference that takes these seconds."""
    return jaxbreak.SteadyProblem(
        inputs=design,
        solver=partial(solve, is_field, seconds),
        jit=False,
        fidelities=[REFERENCE, 16, 8],
        ranges={"fidelity": RUNGS},
    )
