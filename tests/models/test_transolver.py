from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.core.errors import InputError
from jaxbreak.models.transolver import Transolver
from jaxbreak.solvers import registry
from jaxbreak.surrogates.registry import resolve
from tests.models import parity
from tests.models.contract import parameters


@pytest.fixture(scope="module")
def case():
    """The model under the reference's weights, which it lists in the model's order."""
    case, weights, io = parity.load("transolver")
    sizes = dict(case["config"])
    inputs = sizes.pop("ndim") + sizes.pop("in_features")
    sizes["channels"] = sizes.pop("out_features")
    model = eqx.filter_eval_shape(Transolver, inputs, **sizes, key=jax.random.key(0))
    leaves = [weight.squeeze() for weight in weights.values()]
    assert [x.shape for x in leaves] == [x.shape for x in jax.tree.leaves(model)]
    model = jax.tree.structure(model).unflatten(leaves)
    features = np.concatenate([io["points"], io["features"]], axis=-1)
    return model, features, io, list(weights)


@jax.jit
def output_and_gradient(model, features, mask, cotangent):
    with jax.default_matmul_precision("highest"):
        output, back = jax.vjp(lambda m: jax.vmap(m)(features, mask), model)
        return output, jax.tree.leaves(back(cotangent))


@pytest.mark.parametrize("padding", [0, 11])
def test_parity_with_the_reference_whatever_the_padding(case, padding):
    model, features, io, names = case
    nodes, widths = features.shape[1], [(0, 0), (0, padding), (0, 0)]
    padded = np.pad(features, widths, constant_values=np.nan)
    output, gradient = output_and_gradient(
        model, padded, ~np.isnan(padded[..., 0]), np.pad(io["cotangent"], widths)
    )
    assert parity.distance(output[:, :nodes], io["output"]) < 1e-5
    ours = {f"gradient.{name}": x for name, x in zip(names, gradient, strict=True)}
    distances = [parity.distance(ours[k], io[k].squeeze()) for k in io if k in ours]
    assert len(distances) == 21
    assert max(distances) < 1e-4


def test_initial_weights_are_the_references():
    model = Transolver(
        2, 1, width=64, depth=1, heads=4, slices=64, key=jax.random.key(0)
    )
    attention = model.blocks[0].attention
    for layer in (model.lift.contract, attention.slices, attention.join):
        assert jnp.std(layer.weight) == pytest.approx(0.02, rel=0.1)
        assert not layer.bias.any()
    assert (attention.temperature == 0.5).all()
    assert 0 <= model.offset.min() < model.offset.max() < 1 / 64


def test_heads_must_share_the_width():
    with pytest.raises(InputError, match="multiple of heads, 3, not 8"):
        Transolver(2, 1, width=8, depth=1, heads=3, slices=4, key=jax.random.key(0))


def test_the_papers_size_is_the_authors_for_elasticity():
    layout = replace(registry.resolve("elasticity", "smoke", {}).layout, inputs=())
    assert parameters(resolve("transolver", "paper", layout, {}, {})) == 713_665
