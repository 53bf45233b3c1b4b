import equinox as eqx
import jax
import numpy as np
import pytest

from jaxbreak.core.layout import Layout
from jaxbreak.models import FFNO, ffno
from jaxbreak.surrogates.registry import resolve
from jaxbreak.training import optimiser
from tests.models import parity
from tests.models.contract import parameters


def with_reference_weights(config, weights):
    sizes = {
        name: config[name]
        for name in ("ndim", "in_features", "out_features", "width", "modes", "depth")
    }
    model = eqx.filter_eval_shape(FFNO, **sizes, key=jax.random.key(0))

    def linear(name):
        return [weights[f"{name}.weight"], weights[f"{name}.bias"]]

    leaves = linear("in_proj")
    for layer in (f"spectral_layers.{i}" for i in range(config["depth"])):
        # The reference lists its axes last first, as (in, out, mode, real and
        # imaginary).
        leaves += [
            weights[f"{layer}.fourier_weight.{j}"].transpose(2, 3, 0, 1)
            for j in range(config["ndim"])
        ][::-1]
        leaves += linear(f"{layer}.backcast_ff.layers.0.0") + linear(
            f"{layer}.backcast_ff.layers.1.0"
        )
    leaves += linear("out.0") + linear("out.1")
    assert [leaf.shape for leaf in leaves] == [
        leaf.shape for leaf in jax.tree.leaves(model)
    ]
    return jax.tree.structure(model).unflatten(leaves)


@pytest.mark.parametrize("matrix_modes", [0, 1000], ids=["fft", "matrices"])
@pytest.mark.parametrize("name", ["ffno-1d", "ffno-2d", "ffno-3d"])
def test_parity_with_the_reference(name, matrix_modes, monkeypatch):
    monkeypatch.setattr(ffno, "_MATRIX_MODES", matrix_modes)
    case, weights, io = parity.load(name)
    model = with_reference_weights(case["config"], weights)
    assert parity.count(model) == case["n_parameters"]
    with jax.default_matmul_precision("highest"):
        output = jax.jit(jax.vmap(lambda x: model(x)))(np.moveaxis(io["input"], -1, 1))
    assert parity.distance(np.moveaxis(output, 1, -1), io["output"]) < case["tolerance"]


@pytest.mark.parametrize(
    ("ndim", "channels", "count"),
    [
        (2, "u", 6_698_113),
        (1, "u", 3_552_385),
        (3, "u", 9_843_841),
        (2, "uv", 6_699_202),
    ],
)
def test_parameter_counts_at_the_papers_settings(ndim, channels, count):
    layout = Layout(
        50,
        tuple(channels),
        (64,) * ndim,
        benchmark="gray_scott" if channels == "uv" else None,
    )
    spec = resolve("ffno", "paper", layout, {}, {})
    assert parameters(spec) == count


def test_spectral_weights_start_at_the_references_scale():
    layer = ffno.Layer(1, 64, 16, key=jax.random.key(0))
    assert np.std(layer.spectral[0]) == pytest.approx(0.0221, rel=0.02)


@pytest.mark.parametrize("width", [3, 64])
def test_matrices_and_ffts_have_the_same_derivatives(width):
    random = np.random.default_rng(0)
    h = random.standard_normal((2, 6, 5, width), np.float32)
    weights = random.standard_normal((4, 2, width, width), np.float32) / width

    def derivatives(convolve):
        batched = jax.vmap(convolve, (0, None))
        backward = jax.vjp(batched, h, weights)[1](h)
        return *jax.jvp(batched, (h, weights), (h[::-1], weights[::-1])), *backward

    ours, theirs = map(
        jax.jit(derivatives, static_argnums=0), (ffno.by_matrices, ffno.by_fft)
    )
    assert max(map(parity.distance, ours, theirs)) < 1e-5


def test_layers_give_the_same_on_the_spectrum_as_on_the_grid():
    layers = FFNO(1, 1, 1, width=5, modes=4, depth=2, key=jax.random.key(0)).layers
    h = np.random.default_rng(0).standard_normal((2, 15, 5), np.float32)

    def outcome(walk):
        branch, backward = jax.vjp(jax.vmap(walk, (None, 0)), layers, h)
        return jax.tree.leaves((branch, backward(h)))

    ours, plain = map(
        jax.jit(outcome, static_argnums=0), (ffno.on_spectrum, ffno.on_grid)
    )
    assert max(map(parity.distance, ours, plain)) < 1e-5


def test_the_papers_recipe_takes_the_authors_steps_on_their_summed_loss():
    recipe = resolve("ffno", "paper", Layout(50, ("u",), (64,)), {}, {}).recipe
    weights = np.array([0.02, 1e-3, 1e-5], np.float32)
    summed = np.array([1, 1e-7, 0], np.float32)
    ours = optimiser.of(recipe, weights)
    update, _ = ours.update(summed / recipe.batch_size, ours.init(weights), weights)
    theirs = summed + 1e-4 * weights
    np.testing.assert_allclose(update, -theirs / (theirs + 1e-8), rtol=1e-4)
