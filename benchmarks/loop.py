"""The budgeted loop against its bare compiled step, which is fed nothing and never waits for the clock."""

import math
from collections.abc import Iterator

import numpy as np

from benchmarks.side_by_side import header, row, seconds
from benchmarks.workloads import BareSteps, layout_of, noise
from jaxbreak.layout import Scale
from jaxbreak.models.registry import resolve
from jaxbreak.training import budget

# Problem, FFNO's scale, and megabytes of training data: within the cache, and far beyond it.
CASES: list[tuple[str, Scale, int]] = [
    ("ks_1d", "small", 1),
    ("ks_1d", "small", 1000),
    ("ks_2d", "small", 1),
    ("ks_2d", "small", 1000),
    ("navier_stokes", "paper", 1000),
]
TURN_S, ROUNDS = 0.5, 21


def compare(problem: str, scale: Scale, megabytes: int) -> str:
    layout = layout_of(scale, problem)
    blueprint = resolve("ffno", scale, layout, {}, {"batch_size": 2} if scale == "paper" else {})
    data = noise(layout, megabytes * 10**6 // (4 * math.prod(layout.shape)))
    bare = BareSteps(blueprint.build(0), blueprint.recipe, data)
    step_s = min(seconds(bare) for _ in range(3)) / bare.count
    calls, loop = math.ceil(TURN_S / (step_s * bare.count)), bare.loop
    progress, excess = loop.start(), []
    for _ in range(ROUNDS):
        bare_s = seconds(lambda: [bare() for _ in range(calls)][-1])
        progress, (steps, spent_s), _ = budget.spend(loop, progress, bare_s, step_s, loop.most)
        excess.append(spent_s / steps / (bare_s / calls / bare.count) - 1)
    low, median, high = np.percentile(excess, [25, 50, 75])
    overhead = f"{median:+.1%} ({low:+.1%} to {high:+.1%})"
    return row(f"`{problem}`", scale, f"{megabytes:,} MB", f"{1e3 * step_s:.3g} ms", overhead)


def table() -> Iterator[str]:
    yield header("Problem", "FFNO's size", "Data", "Bare step", "Slower by (quartiles)")
    yield from (compare(*case) for case in CASES)
