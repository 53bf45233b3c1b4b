"""The Allen-Cahn equation by Diffrax: an adaptive solver with ranges to search."""

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal

import jaxbreak

DIFFUSIVITY, HORIZON, FRAMES, STORED = 1e-3, 4.0, 8, 64


def initial(key: jax.Array, fidelity: dict[str, Any]) -> jax.Array:
    """A random Fourier series. The key alone decides it, whatever the grid."""
    x, modes = jnp.arange(fidelity["cells"]) / fidelity["cells"], jnp.arange(1, 5)
    amplitudes, phases = jax.random.uniform(key, (2, 4, 1))
    waves = jnp.sin(2 * jnp.pi * (jnp.outer(modes, x) + phases))
    return 0.3 * (amplitudes * waves).sum(axis=0)


def solve(state: jax.Array, fidelity: dict[str, Any]) -> jax.Array:
    """Central differences in space, and Tsitouras's adaptive method in time."""
    cells, tolerance = fidelity["cells"], fidelity["tolerance"]

    def rate(t: Any, u: Any, args: None) -> jax.Array:
        laplacian = (jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1)) * cells**2
        return DIFFUSIVITY * laplacian + u - u**3

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rate),
        diffrax.Tsit5(),
        t0=0,
        t1=HORIZON,
        dt0=None,
        y0=state,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, HORIZON, FRAMES + 1)),
        stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
    )
    frames = jnp.asarray(solution.ys)
    if cells > STORED:  # a finer grid delivers the stored one, on the clock
        frames = jnp.fft.irfft(jnp.fft.rfft(frames) * STORED / cells, STORED)
    return frames[:, None]


def upsample(trajectory: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    return scipy.signal.resample(trajectory, grid[0], axis=-1)


problem = jaxbreak.FunctionProblem(
    initial=initial,
    solver=solve,
    upsample=upsample,
    fidelities=[{"cells": cells, "tolerance": 1e-6} for cells in (256, 128, 64, 32)],
    ranges={"cells": range(16, 129, 4), "tolerance": {"from": 1e-4, "to": 0.01}},
    finer={"cells": 384, "tolerance": 1e-6},
    boundary="periodic",
    equation="∂u/∂t = 0.001 ∂²u/∂x² + u − u³ on [0, 1], periodic",
)
