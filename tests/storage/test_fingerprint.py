import subprocess
import sys
from functools import partial

import equinox as eqx
import jax
import numpy as np
from flax import nnx

from jaxbreak.storage.fingerprint import fingerprint

SCRIPT = """
import equinox as eqx, jax, jax.numpy as jnp
from flax import linen, nnx
from jaxbreak.storage.fingerprint import fingerprint

GAIN = {gain}
budgets = {budgets}

class A(eqx.Module):
    w: jax.Array
    def __call__(self, x):
        return GAIN * self.w * x

class B(nnx.Module):
    def __init__(self, rngs):
        self.drop = nnx.Dropout(0.1, rngs=rngs)
    def __call__(self, x):
        return jax.vmap(lambda row: GAIN * row)(self.drop(x))

class C(linen.Module):
    width: int = 3
    @linen.compact
    def __call__(self, x):
        return GAIN * linen.Dense(self.width)(x) if "a" in {{"a", "b", "c"}} else x

print(*map(fingerprint, [A, A(jnp.ones(2)), B, B(nnx.Rngs(0)), C, C(4), jax.jit(lambda x: GAIN * x)]))
"""


def test_code_in_a_script_counts_by_content_and_the_rest_of_the_script_does_not():
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT.format(gain=gain, budgets=budgets)],
            stdout=subprocess.PIPE,
        )
        for gain, budgets in [(1, [1]), (1, [1, 2]), (2, [1])]
    ]
    first, other_budgets, other_gain = (run.communicate()[0].split() for run in runs)
    assert len(set(first)) == 7
    assert first == other_budgets
    assert not set(first) & set(other_gain)


def test_captured_values_and_weights_count():
    def closure(viscosity):
        return lambda u: viscosity * u

    makers = [
        closure,
        lambda value: partial(np.add, value),
        lambda value: np.full(10_000, value),
        lambda value: eqx.nn.Linear(2, 2, key=jax.random.key(value)),
        lambda value: nnx.Linear(2, 2, rngs=nnx.Rngs(value)),
    ]
    for make in makers:
        assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


def test_nesting_counts_and_the_order_of_keys_does_not():
    assert fingerprint([[1], 2]) != fingerprint([[1, 2]])
    assert fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1})
