"""A JAX function that stays compiled, and is called from the host as a user would.

A latency is the time of such a call, and a loaded model makes the same one.
"""

import math
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from jaxbreak.timing import devices, throughput
from jaxbreak.timing.throughput import Batched, count_of, take


def resident(function: Batched, example: PyTree, values: int) -> Batched:
    """Compile a function from batches shaped as `example` to NumPy arrays.

    A batch that one device can take goes to one, padded to a power of two so that few
    sizes compile. A larger one runs on all devices, in micro-batches.

    Args:
        values: The size of the state that one sample works on.
    """
    count = count_of(example)

    def at(size: int) -> Batched:
        mesh = devices.lone_mesh() if count <= size else devices.mesh()
        step = size * mesh.size
        run = _on_host(function, take(example, np.arange(step)), mesh)
        return run if step == count else partial(throughput.in_parts, run, step)

    size = min(throughput.micro_batch(values), 2 ** math.ceil(math.log2(count)))
    return throughput.fitting(at, size)[1]


def _on_host(function: Batched, batch: PyTree, mesh: Mesh) -> Batched:
    run = throughput.compiled_to_fit(function, batch, mesh)
    if isinstance(run.func.out_info, jax.ShapeDtypeStruct):  # type: ignore[attr-defined]
        return lambda batch: np.array(run(batch))  # a tree's map takes microseconds
    return lambda batch: jax.tree.map(np.array, run(batch))
