"""Training steps at the micro-batch that is measured, against the cache-sized one.

Each size that the search tries is compiled, so the time of one and of all are given.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from benchmarks.side_by_side import header, row, speed_up
from benchmarks.workloads import BareSteps, layout_of, noise
from jaxbreak.surrogates.registry import resolve
from jaxbreak.timing import clock
from jaxbreak.training.loop import division

# Model, batch and options, at the paper's size on 64².
CASES: list[tuple[str, int, dict[str, Any]]] = [
    ("ffno", 4, {}),
    ("dpot", 16, {}),
    ("poseidon_t", 16, {"pretrained": False}),
]
_STEPS = 4


def compare(name: str, batch: int, options: dict[str, Any]) -> str:
    layout = dataclasses.replace(layout_of("paper"), frames=1)
    spec = resolve(name, "paper", layout, options, {"batch_size": batch})
    surrogate, data = spec.build(0), noise(layout, batch)
    usual = division(spec.recipe, spec.values(), jax.local_device_count(), False)
    with clock.compilations() as compiled:
        measured = BareSteps(surrogate, spec.recipe, data, _STEPS)
    fixed = BareSteps(surrogate, spec.recipe, data, _STEPS, usual.micro_batch)
    measured.count = fixed.count = min(measured.count, fixed.count)

    ours, theirs = (ravel_pytree(steps.gradient())[0] for steps in (measured, fixed))
    distance = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    assert distance < 1e-4, f"the gradients differ by {distance}"
    compile_s = [seconds for _, seconds in compiled]
    return row(
        f"`{name}`",
        batch,
        f"{measured.loop.micro_batch} against {usual.micro_batch}",
        f"{speed_up(fixed, measured, rounds=3):.2f}",
        f"{distance:.0e}",
        f"{max(compile_s):.0f} s, {sum(compile_s):.0f} s",
    )


def table() -> Iterator[str]:
    yield header(
        "Model",
        "Batch",
        "Micro-batch",
        "Speed-up (range)",
        "Gradients differ by",
        "To compile one, all",
    )
    yield from (compare(*case) for case in CASES)
