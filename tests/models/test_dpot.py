import equinox as eqx
import jax
import numpy as np
import pytest
from einops import rearrange
from scipy.special import ndtr

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import MASK, Layout
from jaxbreak.models.dpot import DPOT
from jaxbreak.models.dpot.parts import Block
from jaxbreak.surrogates.registry import resolve
from jaxbreak.timing.devices import jit_once
from tests.models import contract, parity
from tests.models.contract import parameters


def with_reference_weights(config, weights):
    sizes = {
        name: config[name]
        for name in (
            "patch",
            "width",
            "depth",
            "mixer_blocks",
            "mlp_ratio",
            "head_width",
        )
    }
    shape = (
        tuple(config["grid"]),
        config["history"],
        config["channels"],
        config["channels"],
    )
    model = eqx.filter_eval_shape(DPOT, *shape, **sizes, key=jax.random.key(0))

    def affine(*names):
        tensors = [
            weights[f"{name}.{part}"] for name in names for part in ("weight", "bias")
        ]
        return [
            tensor.reshape(len(tensor), -1) if tensor.ndim > 1 else tensor
            for tensor in tensors
        ]

    def block(name):
        leaves = affine(f"{name}.norm1")
        for i in (1, 2):
            leaves += [
                weights[f"{name}.filter.w{i}"].swapaxes(0, 1),
                np.hstack(weights[f"{name}.filter.b{i}"]),
            ]
        return leaves + affine(f"{name}.norm2", f"{name}.mlp.0", f"{name}.mlp.2")

    leaves = [
        *affine("patch_embed.proj.0", "patch_embed.proj.2"),
        rearrange(weights["pos_embed"], "1 d i j -> i j d"),
    ]
    leaves += [weights["time_agg_layer.gamma"][0], weights["time_agg_layer.w"]]
    leaves += map(
        np.stack,
        zip(*(block(f"blocks.{i}") for i in range(config["depth"])), strict=True),
    )
    leaves += [
        rearrange(weights["out_layer.0.weight"], "d o p q -> d (p q o)"),
        weights["out_layer.0.bias"],
    ]
    leaves += affine("out_layer.2", "out_layer.4")
    assert [leaf.shape for leaf in leaves] == [
        leaf.shape for leaf in jax.tree.leaves(model)
    ]
    return jax.tree.structure(model).unflatten(leaves)


def classifier(width, classes):
    """The parameters of the reference's three layers that only guess the data set."""
    return (width + 1) * (2 * width + classes)


def test_parity_with_the_reference():
    case, weights, io = parity.load("dpot")
    model = with_reference_weights(case["config"], weights)
    dead = parity.count([weights[name] for name in case["dead_weights"]])
    assert dead == classifier(case["config"]["width"], case["config"]["n_classes"])
    assert parity.count(model) + dead == case["n_parameters"]

    def stages(model, history):
        tokens, first = model.embed(history), jax.tree.map(lambda x: x[0], model.blocks)
        return {
            "time_aggregated": tokens,
            "mixer_block0": first.mix(first.mixer_norm(tokens)),
            "block0": first(tokens),
            "output": rearrange(model(history), "c x y -> x y 1 c"),
        }

    with jax.default_matmul_precision("highest"):
        ours = jit_once(jax.vmap(stages, (None, 0)))(
            model, rearrange(io["input"], "b x y t c -> b t c x y")
        )
    for name, value in ours.items():
        assert parity.distance(value, io[name]) < case["tolerance"], name


def test_mixing_on_odd_and_unequal_sides_equals_complex_arithmetic():
    random = np.random.default_rng(0)
    shapes = eqx.filter_eval_shape(Block, 8, 2, 1, jax.random.key(0))
    block = jax.tree.map(
        lambda leaf: random.standard_normal(leaf.shape, np.float32), shapes
    )
    n = random.standard_normal((4, 5, 8), np.float32)

    def linear(layer, z):
        weight = layer.weight[:, 0] + 1j * layer.weight[:, 1]
        bias = layer.bias[:, :4] + 1j * layer.bias[:, 4:]
        return np.einsum("klbi,bio->klbo", z, weight) + bias

    z = linear(
        block.mixer[0], np.fft.rfft2(n, axes=(0, 1), norm="ortho").reshape(4, 3, 2, 4)
    )
    z = linear(block.mixer[1], z.real * ndtr(z.real) + 1j * z.imag * ndtr(z.imag))
    expected = n + np.fft.irfft2(z.reshape(4, 3, 8), (4, 5), axes=(0, 1), norm="ortho")
    with jax.default_matmul_precision("highest"):
        assert parity.distance(jit_once(Block.mix)(block, n), expected) < 1e-5


def test_the_papers_count_is_that_of_the_pretraining_shape():
    spec = resolve(
        "dpot",
        "paper",
        Layout(20, tuple("abcd"), (128, 128)),
        {"mixer_blocks": 8},
        {"history": 10},
    )
    assert parameters(spec) + classifier(512, 12) == 7_010_355


@pytest.mark.parametrize(
    ("problem", "count"),
    [
        ("navier_stokes", 6_094_701),
        ("ks_2d", 7_405_421),
        ("gray_scott", 7_412_822),
        ("breakflow", 6_110_527),
    ],
)
def test_parameter_counts_on_the_papers_problems(problem, count):
    layout = contract.PAPER[problem]

    # The reference is not shown the mask: 8 × 8 more inputs to each of the embedding's
    # 3 × 8 + 3 hidden features.
    mask = 64 * 27 if layout.static else 0
    assert (
        parameters(resolve("dpot", "paper", layout, {}, {})) - mask + classifier(512, 1)
        == count
    )


@pytest.mark.parametrize(
    ("problem", "history", "batch_size", "rate"),
    [("ks_2d", 10, 64, 1e-3), ("breakflow", 5, 16, 1e-4)],
)
def test_the_paper_recipe_is_appendix_b(problem, history, batch_size, rate):
    recipe = resolve("dpot", "paper", contract.PAPER[problem], {}, {}).recipe
    assert (recipe.history, recipe.batch_size, recipe.learning_rate) == (
        history,
        batch_size,
        rate,
    )
    assert recipe.l2_penalty * batch_size == pytest.approx(1e-4)


@pytest.mark.parametrize("scale", ["smoke", "small"])
@pytest.mark.parametrize(
    "layout",
    [contract.PAPER["breakflow"], Layout(4, ("u",), (32, 20))],
    ids=["masked", "oblong"],
)
def test_the_small_sizes_fit_other_grids(scale, layout):
    spec = resolve("dpot", scale, layout, {}, {})
    history = np.zeros(
        (2, len(layout.channels + layout.static), *layout.grid), np.float32
    )

    def predict(history):
        model = DPOT(
            layout.grid,
            *history.shape[:2],
            len(layout.channels),
            **spec.options,
            key=jax.random.key(0),
        )
        return model(history)

    assert jax.eval_shape(predict, history).shape == layout.frame_shape


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ((32,), {}, "2D problems only"),
        ((32, 30), {}, "patch: 4 does not divide the grid of 32 by 30; 2 does"),
        ((32, 32), {"width": 20}, "width: .* multiple of 8"),
        ((32, 32), {"mixer_blocks": 3}, "mixer_blocks; use a multiple of 24"),
        ((32, 32), {"patch": 0}, "patch: should be at least 1"),
        ((32, 32), {"mixer_blocks": 0}, "mixer_blocks: should be at least 1"),
    ],
)
def test_refusals(grid, options, message):
    with pytest.raises(InputError, match=message):
        resolve("dpot", "smoke", Layout(4, ("u",), grid), options, {}).check()


@pytest.mark.slow
def test_weights_start_at_the_references_scales():
    model = jit_once(DPOT)(
        (32, 32),
        3,
        1,
        1,
        patch=4,
        width=64,
        depth=2,
        head_width=16,
        key=jax.random.key(0),
    )
    embed, mixer = jax.device_get((model.embed, model.blocks.mixer))
    assert embed.position.std() == pytest.approx(0.02, rel=0.05)
    assert embed.weight.std() == pytest.approx(1 / (3 * 8), rel=0.05)
    np.testing.assert_allclose(
        np.log2(embed.gamma), np.linspace(-10, 10, 64), atol=1e-4
    )
    assert np.abs(np.asarray(model.head.spread)).max() == pytest.approx(
        (16 * 4**2) ** -0.5, rel=0.01
    )
    for leaf in jax.tree.leaves(mixer):
        assert (16**2 * leaf.min(), 16**2 * leaf.max()) == pytest.approx(
            (0, 1), abs=0.05
        )
        assert not np.array_equal(*leaf), "each block draws its own weights"


@pytest.mark.slow
def test_training_lowers_the_rollout_error():
    _, surrogate = contract.train("dpot", contract.PERIODIC, 12)
    assert contract.share_of_trivial_error(surrogate) < 0.5


@pytest.mark.slow
def test_it_learns_a_flow_that_starts_uniform_around_an_obstacle():
    _, surrogate = contract.train("dpot", contract.OBSTACLE, 12, "small")
    data = contract.waves(contract.OBSTACLE, 2)
    obstacle = 1 - data[MASK][:, None, None]
    assert not (contract.rollout(surrogate, data) * obstacle).any()
    assert contract.share_of_trivial_error(surrogate) < 0.5
