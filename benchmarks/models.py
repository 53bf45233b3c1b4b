"""Each model's share of the peak for matrix products, and its time to compile, on 64².

Only the products and convolutions of the forward pass are counted, and a training step
as three forward passes. A compile time is that of one executable.
"""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from benchmarks.side_by_side import header, row, seconds, speed_up
from benchmarks.workloads import BareSteps, first_frames, layout_of, noise, rollout
from jaxbreak.core.layout import FRAMES, Scale
from jaxbreak.surrogates.registry import resolve
from jaxbreak.timing import clock, devices, throughput

# Model, size, batch and options. EddyFormer's ten layers are alike, and each takes
# seconds.
CASES: list[tuple[str, Scale, int, dict[str, Any]]] = [
    ("ffno", "paper", 8, {}),
    ("dpot", "paper", 16, {}),
    ("eddyformer", "paper", 4, {"depth": 1}),
    ("disco", "paper", 4, {}),
    ("poseidon_t", "paper", 16, {"pretrained": False}),
    ("halfwalrus", "small", 16, {}),
    ("ffno", "small", 4, {}),
    ("fno", "small", 4, {}),
    ("unet", "small", 4, {}),
]
_SIDE, _PRODUCTS, _STEPS = 1024, 16, 4


def operations(jaxpr: Jaxpr) -> float:
    """In products and convolutions, with a loop's body counted once a trip."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        avals: list[Any] = [
            variable.aval for variable in (*equation.invars, *equation.outvars)
        ]
        if name == "dot_general":
            (summed, _), _ = params["dimension_numbers"]
            terms = math.prod(avals[0].shape[axis] for axis in summed)
            total += 2 * avals[2].size * terms
        elif name == "conv_general_dilated":
            kernel, outputs_axis = avals[1], params["dimension_numbers"].rhs_spec[0]
            total += 2 * avals[2].size * kernel.size / kernel.shape[outputs_axis]
        elif inner := sum(map(operations, jaxprs_in_params(params))):
            assert name != "while", "this loop's trips are unknown"
            total += params.get("length", 1) * inner
    return total


def products() -> tuple[Any, float]:
    """A call that multiplies large matrices on every device, and its operations."""
    matrices = np.full((jax.local_device_count(), _SIDE, _SIDE), 1 / _SIDE, np.float32)
    count = len(matrices) * _PRODUCTS * 2 * _SIDE**3
    return partial(throughput.apply, _powers, matrices), count


def _powers(matrices: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(
        0, _PRODUCTS, lambda _, matrix: matrix @ matrices[0], matrices[0]
    )[None]


def measure(name: str, scale: Scale, batch: int, options: dict[str, Any]) -> str:
    layout = dataclasses.replace(layout_of("paper"), frames=1)
    spec = resolve(name, scale, layout, options, {"batch_size": batch})
    surrogate, data = spec.build(0), noise(layout, batch)
    given = first_frames(data)
    traced = jax.make_jaxpr(lambda frames: surrogate({FRAMES: frames}))(given[:1])
    forward = operations(traced.jaxpr)
    peak, peak_operations = products()

    inference = partial(rollout, surrogate, given)
    with clock.compilations() as for_inference:
        inference()
    with clock.compilations() as for_training:
        steps = BareSteps(surrogate, spec.recipe, data, _STEPS)
    jax.block_until_ready(steps())
    compile_s = ", ".join(
        f"{max(s for _, s in compiled):.1f} s"
        for compiled in (for_inference, for_training)
    )
    work = batch * forward / peak_operations
    shares = [
        f"{speed_up(peak, call, rounds=3).median * passes * work:.0%}"
        for call, passes in ((inference, 1), (steps, 3 * steps.count))
    ]
    size = f"{scale}, depth {options['depth']}" if "depth" in options else scale
    return row(f"`{name}`", size, batch, f"{forward / 1e9:.3g}", *shares, compile_s)


def table() -> Iterator[str]:
    peak, peak_operations = products()
    peak()
    rate = peak_operations / min(seconds(peak) for _ in range(5))
    yield f"Peak on {devices.hardware()}: {rate / 1e9:.0f} GFLOP/s.\n"
    yield header(
        "Model",
        "Size",
        "Batch",
        "GFLOP a frame",
        "Inference",
        "Training",
        "To compile each",
    )
    yield from (measure(*case) for case in CASES)
