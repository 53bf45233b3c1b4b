import os
import runpy
import subprocess
import sys
import types

import diffrax
import equinox as eqx
import exponax
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optimistix
import pytest
from flax import linen, nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.experimental import io_callback
from jax.extend.core import Primitive

from jaxbreak.storage.tracing import trace

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=15)
X = jax.ShapeDtypeStruct((4,), jnp.float32)

PROGRAM = """
{comment}
class {Class}(eqx.Module):
    {field}: np.ndarray

    def __call__(self, {x}):
        {docstring}
        return jnp.{op}({x}) * self.{field}

@jax.jit
def {function}({x}, other):
    {docstring}
    layer = {Class}(np.array([1, 2, {element}, 4], np.float32))
    with jax.named_scope("{function}"):
        step = lambda _, u: layer(u) + {constant}
        {x} = jax.lax.fori_loop(0, {count}, step, {x})
    return {Class}(jnp.subtract(*[{x}, other][::{order}]).astype("{dtype}"))
"""
MEANINGS = {
    "op": st.sampled_from(["sin", "cos", "tanh"]),
    "element": st.integers(0, 99),
    "constant": st.floats(0, 8, width=32),
    "count": st.integers(1, 99),
    "order": st.sampled_from([1, -1]),
    "dtype": st.sampled_from(["float32", "bfloat16", "float16"]),
}
SPELLING = {"Class": "A", "field": "w", "function": "f", "x": "x"}
SPELLING |= {"comment": "", "docstring": ""}
meanings = st.fixed_dictionaries(MEANINGS)


def key_of_program(meaning, spelling=SPELLING, file="model.py"):
    module = {"jax": jax, "jnp": jnp, "np": np, "eqx": eqx, "__name__": __name__}
    exec(compile(PROGRAM.format(**meaning, **spelling), file, "exec"), module)
    return trace(module[spelling["function"]], X, X)


@pytest.mark.parametrize("part", MEANINGS)
@settings(seeded, max_examples=4)
@given(meanings, st.data())
def test_changing_the_computation_changes_the_key(part, meaning, data):
    other = data.draw(MEANINGS[part].filter(lambda value: value != meaning[part]))
    assert key_of_program(meaning) != key_of_program(meaning | {part: other})


@seeded
@given(meanings, st.text("abcXYZ_", min_size=1, max_size=6))
def test_names_comments_and_location_do_not_count(meaning, word):
    spelling = {part: f"{name}_{word}" for part, name in SPELLING.items()}
    spelling |= {"comment": f"# {word}\n\n", "docstring": repr(word)}
    moved = key_of_program(meaning, spelling, f"{word}/net.py")
    assert moved == key_of_program(meaning)


def test_an_imported_constant_is_read_afresh():
    physics = types.ModuleType("physics")

    def solve(x):
        return physics.NU * x

    physics.NU = 0.1
    before = trace(solve, X)
    physics.NU = 0.2
    assert trace(solve, X) != before


def test_only_shapes_and_dtypes_of_arguments_count():
    key = trace(jnp.sin, X)
    assert key == trace(jnp.sin, jnp.ones(4)) == trace(jnp.sin, jnp.full(4, 2.0))
    assert key == trace(jnp.sin, np.zeros(4, np.float32))
    assert key != trace(jnp.sin, jnp.ones(5))
    assert key != trace(jnp.sin, jnp.ones(4, jnp.float16))


def test_a_huge_network_is_not_allocated():
    network = eqx.filter_eval_shape(eqx.nn.MLP, 4, 4, 2**16, 50, key=jax.random.key(0))
    assert not trace(lambda net, x: net(x), network, X).opaque


def with_rule(primal, slope):
    function = jax.custom_vjp(lambda x: primal * x)
    function.defvjp(lambda x: (function(x), None), lambda _, g: (slope * g,))
    return lambda x: jax.nn.relu(function(x)).sum()


def test_a_custom_rule_counts_in_the_gradient_only():
    first, second = with_rule(1, 1), with_rule(1, 2)
    assert trace(first, X) == trace(second, X)
    assert trace(jax.grad(first), X) != trace(jax.grad(second), X)


def closing_over(constant, use):
    return jax.jit(lambda x: use(constant, x))


def adaptive(c):
    return lambda x: diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, args: -y),
        diffrax.Heun(),
        0,
        1,
        0.1,
        x,
        stepsize_controller=diffrax.PIDController(c * 1e-3, 1e-6),
    ).ys.sum()


def linear(c):
    def solve(x):
        tag = lineax.positive_semidefinite_tag
        operator = lineax.FunctionLinearOperator(lambda v: c * v, X, tag)
        return lineax.linear_solve(operator, x, lineax.CG(1e-3, 1e-3)).value

    return lambda x: jax.vmap(solve)(x[None])


def root(c):
    newton = optimistix.Newton(1e-3, 1e-3)
    return lambda x: optimistix.root_find(lambda y, _: y**2 - c, newton, x).value


def linen_network(c):
    class Network(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = linen.BatchNorm(use_running_average=False)(linen.Dense(4)(x))
            return linen.Dropout(c / 10, deterministic=False)(x)

    return lambda x: Network().init_with_output(jax.random.key(0), x[None])


def nnx_network(c):
    def run(x):
        rngs = nnx.Rngs(0)
        layers = [nnx.Linear(4, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)]
        return nnx.Sequential(*layers, nnx.Dropout(c / 10, rngs=rngs))(x[None])

    return run


def printing(c):
    def run(x):
        jax.debug.print("{x}", x=x)
        jax.debug.callback(lambda x: None, x)
        return eqx.error_if(x, x[0] > c, "too large")

    return run


FAMILIES = {
    "while": lambda c: lambda x: lax.while_loop(lambda u: u[0] < c, jnp.exp, x),
    "cond": lambda c: lambda x: lax.cond(x[0] > 0, jnp.sin, lambda u: c * u, x),
    "remat": lambda c: jax.checkpoint(
        lambda x: c * x, policy=jax.checkpoint_policies.dots_saveable
    ),
    "custom_vjp": lambda c: with_rule(c, 1),
    "cg": lambda c: lambda x: jax.scipy.sparse.linalg.cg(lambda v: c * v, x),
    "search": lambda c: lambda x: jnp.searchsorted(x, x, side=["left", "right"][c - 1]),
    "fft": lambda c: lambda x: jnp.fft.rfft(x, 4 * c),
    "convolution": lambda c: lambda x: jnp.convolve(x, np.array([1.0, c])),
    "pooling": lambda c: jax.grad(lambda x: linen.max_pool(x[:, None], (c,)).sum()),
    "indexing": lambda c: lambda x: x.at[np.array([0, c])].add(x[np.array([1, 3])]),
    "key": lambda c: closing_over(
        jax.random.key(c), lambda key, x: x + jax.random.normal(key)
    ),
    "reference": lambda c: closing_over(
        jax.new_ref(jnp.full(4, c)), lambda ref, x: x + ref[...]
    ),
    "exponax": lambda c: closing_over(
        exponax.stepper.Diffusion(1, 1.0, 4, 0.1, diffusivity=c / 100),
        lambda stepper, x: exponax.rollout(stepper, 3)(x[None]),
    ),
    "equinox": lambda c: lambda x: eqx.nn.Dropout(c / 10)(x, key=jax.random.PRNGKey(0)),
    "linen": linen_network,
    "nnx": nnx_network,
    "printing": printing,
    "diffrax": adaptive,
    "lineax": linear,
    "optimistix": root,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_constant_is_seen_wherever_it_lies(family):
    first, again, other = (trace(FAMILIES[family](c), X) for c in (1, 1, 2))
    assert first == again
    assert first.digest != other.digest
    assert not first.opaque


def own_primitive(name):
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda x, rule: x)
    return lambda x: primitive.bind(x, rule=lambda: name)


@pytest.mark.parametrize("call", [jax.pure_callback, io_callback])
def test_a_callback_is_opaque_and_counts_by_its_code(call):
    def make(factor):
        return jax.jit(lambda x: call(lambda x: factor * x, X, x))

    first, again, other = (trace(make(factor), X) for factor in (1, 1, 2))
    assert first.opaque
    assert first == again != other


@pytest.mark.parametrize(
    "make", [lambda name: jax.ffi.ffi_call(name, X), own_primitive]
)
def test_foreign_code_is_opaque_and_nameless(make):
    first, second = (trace(jax.jit(make(name)), X) for name in ("sin", "cos"))
    assert first.opaque
    assert first == second


def test_scans_that_differ_only_in_what_they_carry_differ():
    def scan(step):
        return lambda x: lax.scan(lambda u, v: (step(u, v), None), x[0], x)[0]

    one, other = (trace(scan(f), X) for f in (lambda u, v: u - v, lambda u, v: v - u))
    assert one.digest != other.digest and not one.opaque


SCRIPT = """
import jax, jax.numpy as jnp, equinox as eqx, lineax
from jaxbreak.storage.tracing import trace

def loss(x):
    x = x + jax.random.normal(jax.random.key(0), (4,))
    x, _ = jax.lax.scan(lambda u, t: (jax.nn.relu(u) * t, None), x, jnp.arange(3.0))
    x = lineax.linear_solve(lineax.DiagonalLinearOperator(x), x).value
    return eqx.error_if(x, x[0] > 0, "positive").sum()

key = trace(jax.grad(loss), jnp.ones(4))
print(key)
"""


def test_another_process_agrees(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, script], env=environment)
    assert printed.decode().strip() == str(runpy.run_path(str(script))["key"])
