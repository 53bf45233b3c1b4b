"""jaxbreak's solver path against `jit(vmap(rollout))` of stock Exponax: `python -m benchmarks.solvers`.

Both get all cores, float32, the same initial states and the same output: frames on the stored grid. Horizons are cut
to two frames. Our time also includes moving the states to the devices and the frames back.
"""

from functools import partial

import equinox as eqx
import exponax
import jax
import numpy as np

from benchmarks.side_by_side import speed_up
from jaxbreak import devices, nrmse, throughput
from jaxbreak.layout import Scale
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral.problem import SpectralProblem

FRAMES = 2

# Problem, scale, batch, and time steps per frame.
CASES: list[tuple[str, Scale, int, int]] = [
    ("ks_1d", "small", 8192, 20),
    ("ks_2d", "small", 512, 20),
    ("ks_3d", "small", 16, 20),
    ("ks_1d", "paper", 1024, 100),
    ("ks_2d", "paper", 100, 2),
    ("ks_3d", "paper", 8, 5),
    ("navier_stokes", "paper", 100, 5),
    ("gray_scott", "paper", 100, 5),
]


@eqx.filter_jit
def stock(stepper: exponax.BaseStepper, states: jax.Array, steps: int, stored: int) -> jax.Array:
    def one(state: jax.Array) -> jax.Array:
        frames = exponax.rollout(exponax.repeat(stepper, steps), FRAMES, include_init=True)(state)
        return jax.vmap(lambda frame: exponax.map_between_resolutions(frame, stored))(frames)

    return jax.vmap(one)(states)


def compare(name: str, scale: Scale, batch: int, steps: int) -> str:
    problem = resolve(name, scale, {})
    assert isinstance(problem, SpectralProblem)
    problem = problem.replace(frames=FRAMES, horizon=FRAMES * steps * problem.dt)
    states = problem.draw(seeds(0, "test", range(batch)))

    fidelity, sizes = problem.reference.fidelity, (problem.ndim, problem.extent, problem.grid, problem.dt)
    stock_class = next(cls for cls in problem.stepper.__mro__ if cls.__module__.startswith("exponax."))
    stepper = stock_class(*sizes, dealiasing_fraction=fidelity.dealiasing, **problem.parameters)
    peer = partial(stock, stepper, jax.device_put(states), steps, problem.stored_grid)
    distance = nrmse(problem.solve(problem.reference, states), np.asarray(peer())).max()
    assert distance < 1e-4, f"{name}: the outputs differ by {distance}"
    ratio = speed_up(peer, partial(throughput.apply, problem.solver(fidelity), states))
    return f"| `{name}` | {problem.facts()['grid']} | {batch} | {steps} | {ratio} | {distance:.0e} |"


if __name__ == "__main__":
    devices.use_all_cores()
    print(f"{devices.hardware()}, jax {jax.__version__}\n")
    print(
        "| Problem | Grid | Batch | Steps a frame | Speed-up (range) | Outputs differ by |\n|---|---|---|---|---|---|"
    )
    for case in CASES:
        print(compare(*case), flush=True)
