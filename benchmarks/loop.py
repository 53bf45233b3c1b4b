"""The budgeted loop against its bare compiled step, which has no feed or schedule.

The loop's clock stands still for a bare call each time that it is read, so the two take
turns call by call.
"""

import time
from collections.abc import Iterator
from statistics import fmean

import numpy as np

from benchmarks.side_by_side import Ratio, header, row, seconds
from benchmarks.workloads import BareSteps, layout_of, noise
from jaxbreak.core.layout import Scale
from jaxbreak.surrogates.registry import resolve
from jaxbreak.training import budget

# Problem, model, scale, and megabytes of training data: within the cache, and far
# beyond it.
CASES: list[tuple[str, str, Scale, int]] = [
    ("ks_1d", "ffno", "small", 1),
    ("ks_2d", "ffno", "small", 1000),
    ("navier_stokes", "dpot", "paper", 1000),
]
BUDGET_S, ROUNDS = 10, 3


def compare(problem: str, model: str, scale: Scale, megabytes: int) -> str:
    layout = layout_of(scale, problem)
    recipe = {"batch_size": 4} if scale == "paper" else {}
    spec = resolve(model, scale, layout, {}, recipe)
    data = noise(layout, megabytes * 10**6 // layout.nbytes)
    bare = BareSteps(spec.build(0), spec.recipe, data)
    loop, step_s = bare.loop, min(seconds(bare) for _ in range(3)) / bare.count

    def ratio() -> float:
        pauses: list[float] = []

        def now() -> float:
            reading = time.perf_counter() - sum(pauses)
            pauses.append(seconds(bare))
            return reading

        _, spent, _ = budget.spend(loop, loop.start(), BUDGET_S, step_s, loop.most, now)
        return spent.seconds / spent.steps / (fmean(pauses) / bare.count)

    ratios = Ratio(np.array([ratio() for _ in range(ROUNDS)]))
    return row(
        f"`{problem}`",
        f"`{model}`, {scale}",
        f"{megabytes:,} MB",
        f"{1e3 * step_s:.3g} ms",
        f"{ratios:.2f}",
    )


def table() -> Iterator[str]:
    yield header("Problem", "Model", "Data", "Bare step", "Loop over bare (range)")
    yield from (compare(*case) for case in CASES)
