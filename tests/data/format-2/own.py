"""A user's problem, whose channels differ in size, and network."""

import equinox as eqx
import jax
import jax.numpy as jnp

import jaxbreak


def initial(key, steps):
    return jax.random.normal(key, (2, 16)) * jnp.array([[100.0], [1.0]])


def solve(u, steps):
    rates = jnp.array([[0.1], [0.6]])
    return u * (1 - rates / steps) ** (steps * jnp.arange(3.0))[:, None, None]


problem = jaxbreak.FunctionProblem(initial=initial, solver=solve, fidelities=[64, 1])


class Gain(eqx.Module):
    gain: jax.Array

    def __init__(self, key):
        self.gain = 0.01 * jax.random.normal(key)

    def __call__(self, history):
        return self.gain * history[-1]
