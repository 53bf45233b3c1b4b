"""Burgers' equation between two walls, by finite differences in JAX."""

import math

import jax
import jax.numpy as jnp

import jaxbreak

VISCOSITY, HORIZON, FRAMES, STORED = 0.01, 0.5, 10, 32


def initial(key: jax.Array, cells: int) -> jax.Array:
    """A random sine series.

    The key alone decides it, so every grid samples the same function.
    """
    modes, x = jnp.arange(1, 5), jnp.linspace(0, 1, cells + 1)
    amplitudes = jax.random.uniform(key, (4,), minval=-1) / modes
    return amplitudes @ jnp.sin(jnp.pi * jnp.outer(modes, x))


def solve(u: jax.Array, cells: int) -> jax.Array:
    """Central differences and the midpoint rule, within both stability limits."""
    dx = 1 / cells
    steps = math.ceil(HORIZON / FRAMES / min(0.4 * dx**2 / VISCOSITY, 0.4 * dx))
    dt = HORIZON / FRAMES / steps

    def rate(u: jax.Array) -> jax.Array:
        diffusion = VISCOSITY * jnp.diff(u, 2) / dx**2
        convection = (u[2:] ** 2 - u[:-2] ** 2) / (4 * dx)
        return jnp.pad(diffusion - convection, 1)

    def step(_: int, u: jax.Array) -> jax.Array:
        return u + dt * rate(u + dt / 2 * rate(u))

    def frame(u: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        u = jax.lax.fori_loop(0, steps, step, u)
        return u, u

    frames = jnp.concatenate([u[None], jax.lax.scan(frame, u, length=FRAMES)[1]])
    # (frame, channel, point); every grid here holds the stored points.
    return frames[:, None, :: cells // STORED]


problem = jaxbreak.FunctionProblem(
    initial=initial,
    solver=solve,
    fidelities=[256, 128, 64, 32],
    tuned=[192, 96],
    finer=512,
    boundary="wall",
    equation="∂u/∂t + u ∂u/∂x = 0.01 ∂²u/∂x² on [0, 1], with u = 0 at both ends",
)
