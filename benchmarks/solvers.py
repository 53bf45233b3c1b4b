"""The solvers against `jit(vmap(rollout))` of stock Exponax, over two frames.

Both sides start and end on the devices, and ours takes its fastest batch size, as for
any cost. "From the host" also charges ours alone for moving, padding and joining the
batches, at the batch size that scoring uses.
"""

import math
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import equinox as eqx
import exponax
import jax
import numpy as np

from benchmarks.side_by_side import Ratio, header, row, speed_up
from jaxbreak import nrmse
from jaxbreak.core.layout import START
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral import dense
from jaxbreak.solvers.spectral.fourier import resample
from jaxbreak.solvers.spectral.problem import SpectralProblem
from jaxbreak.timing import throughput

FRAMES = 2
PLANE = {"navier_stokes": 20, "ks_2d": 10, "gray_scott": 20}

# The paper's problems: points per axis, batch, and time steps per frame.
GROUPS = {
    "References": [
        ("navier_stokes", 256, 100, 5),
        ("ks_2d", 256, 100, 2),
        ("ks_3d", 64, 8, 5),
        ("gray_scott", 256, 100, 5),
    ],
    # Over longer horizons Kuramoto-Sivashinsky diverges on these grids, and Gray-Scott
    # amplifies rounding.
    "Coarse rungs": [
        (name, points, 100, steps)
        for points in (16, 32, 64)
        for name, steps in PLANE.items()
    ],
}


@eqx.filter_jit
def stock(
    stepper: exponax.BaseStepper, states: jax.Array, steps: int, stored: int
) -> jax.Array:
    def one(state: jax.Array) -> jax.Array:
        frames = exponax.rollout(exponax.repeat(stepper, steps), FRAMES)(state)
        return jax.vmap(lambda frame: exponax.map_between_resolutions(frame, stored))(
            frames
        )

    return jax.vmap(one)(states)


def compare(name: str, points: int, batch: int, steps: int) -> tuple[Ratio, Ratio, str]:
    problem = resolve(name, "paper", {})
    assert isinstance(problem, SpectralProblem)
    problem = problem.replace(frames=FRAMES, horizon=FRAMES * steps * problem.dt)
    ladder = problem.ladder()
    rungs = [*ladder.paper, ladder.reference]
    rung = next(rung for rung in rungs if rung.fidelity.points == points)
    starts = problem.sampler()(seeds(0, "test", range(batch)))
    states = resample(starts, problem.ndim, points)

    stock_class = next(
        cls for cls in problem.stepper.__mro__ if cls.__module__.startswith("exponax.")
    )
    sizes = problem.ndim, problem.extent, points, problem.dt
    stepper = stock_class(
        *sizes, dealiasing_fraction=rung.fidelity.dealiasing, **problem.parameters
    )
    peer = partial(
        stock, stepper, jax.device_put(states), steps, min(points, problem.stored_grid)
    )
    solver = problem.method(rung)
    ours = partial(throughput.apply, solver.function, states, solver.values)

    distance = nrmse(ours(), np.asarray(peer())).max()
    assert distance < 1e-4, f"{name} at {points}: the outputs differ by {distance}"
    inputs = {START: starts}
    call = solver.repeatable(inputs, solver.time(inputs).batch_size)
    calls = math.ceil(batch / call.samples)

    def on_devices() -> None:
        for _ in range(calls):
            jax.block_until_ready(call.run())

    surplus = calls * call.samples / batch
    ratio = Ratio(surplus * speed_up(peer, on_devices, rounds=3).rounds)
    from_host = speed_up(peer, ours, rounds=3)
    path = "matrices" if isinstance(solver.function.basis, dense.Dense) else "FFT"
    cells = points, batch, steps, path, ratio, from_host, f"{distance:.0e}"
    return ratio, from_host, row(f"`{name}`", *cells)


def table() -> Iterator[str]:
    yield header(
        "Problem",
        "Points per axis",
        "Batch",
        "Steps a frame",
        "Path",
        "Speed-up (range)",
        "From the host",
        "Outputs differ by",
    )
    for group, cases in GROUPS.items():
        ratios = []
        for case in cases:
            ratio, from_host, line = compare(*case)
            ratios.append((ratio.median, from_host.median))
            yield line
        means = [f"{geometric_mean(one):.1f}×" for one in zip(*ratios, strict=True)]
        yield row(f"{group}, geometric mean", *[""] * 4, *means, "")
