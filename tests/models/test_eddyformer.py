import equinox as eqx
import jax
import numpy as np
import pytest
from einops import rearrange
from scipy.integrate import quad

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.models.eddyformer import ARCHITECTURE, EddyFormer, Size, elements, network
from jaxbreak.surrogates.registry import resolve
from jaxbreak.timing.devices import jit_once
from tests.models import contract, parity
from tests.models.contract import parameters


def with_reference_weights(config, weights):
    theirs = (
        "width",
        "ffn_width",
        "depth",
        "heads",
        "head_dim",
        "mesh",
        "sgs_nodes",
        "les_nodes",
    )
    theirs += ("sgs_kernel_modes", "les_kernel_modes", "window")
    size = Size(
        *(tuple(config[name]) if name == "mesh" else config[name] for name in theirs)
    )
    features = config["in_channels"], config["out_channels"]
    model = eqx.filter_eval_shape(
        EddyFormer, *features, size, "closed_period", key=jax.random.key(0)
    )

    def linear(name):
        return [
            rearrange(weights[f"{name}/kernel"], "... out -> out (...)"),
            weights[f"{name}/bias"],
        ]

    def feed_forward(first, second):
        return linear(f"Dense_{first}") + linear(f"DenseGeneral_{second}")

    def per_axis(name, axis):
        return np.stack([weights[name.format(a)] for a in (0, 1)], axis)

    def local(index, second):
        return [
            per_axis(f"SEMConv_{index}/W_{{}}", 0),
            *feed_forward(index + 1, second),
        ]

    def block(i):
        return [
            np.concatenate(
                [per_axis(f"SEMConv_{role}{i}/W_{{}}", 0) for role in "QKV"], axis=-1
            ),
            np.stack([per_axis(f"SEMConv_{role}{i}/b_{{}}", -2) for role in "QK"]),
            np.stack(
                [per_axis(f"LayerNorm_{role}{i}_{{}}/scale", -2) for role in "QK"]
            ),
            *linear(f"DenseGeneral_{3 * i + 1}"),
            *local(2 * i + 1, 3 * i + 2),
            weights[f"scale_les_{i}"],
            *local(2 * i + 2, 3 * i + 3),
        ]

    depth = size.depth
    leaves = (
        linear("Dense_0")
        + local(0, 0)
        + [np.stack(same) for same in zip(*map(block, range(depth)), strict=True)]
    )
    leaves += feed_forward(2 * depth + 2, 3 * depth + 1) + feed_forward(
        2 * depth + 3, 3 * depth + 2
    )
    leaves += [weights["scale_sgs"]]
    assert [leaf.shape for leaf in leaves] == [
        leaf.shape for leaf in jax.tree.leaves(model)
    ]
    return jax.tree.structure(model).unflatten(leaves)


def test_parity_with_the_reference():
    case, weights, io = parity.load("eddyformer-2d")
    model = with_reference_weights(case["config"], weights)
    assert parity.count(model) == case["n_parameters"]

    @jit_once
    def run(model, x):
        nodal = model.to_nodes(x)
        streams = model.embed(nodal)
        les, sgs = jax.tree.map(lambda leaf: leaf[0], model.blocks)(streams)
        fields = {
            "nodal_input": nodal,
            "les_stem": streams[0],
            "les_layer0": les,
            "sgs_layer0": sgs,
        }
        fields = {
            name: rearrange(field, "e f p q c -> p q (e f) c")
            for name, field in fields.items()
        }
        return fields | {"output": model(x).transpose(1, 2, 0)}

    with jax.default_matmul_precision("highest"):
        ours = run(model, io["input"].transpose(2, 0, 1))
    errors = {name: parity.distance(value, io[name]) for name, value in ours.items()}
    assert max(errors.values()) < case["tolerance"], errors


@pytest.mark.parametrize(
    ("layout", "count"),
    [
        (contract.PAPER["ks_2d"], 3_499_171),
        (contract.PAPER["gray_scott"], 3_499_462),
        (Layout(40, ("u", "v", "p"), (64, 64), "open"), 3_499_753),
        (contract.PAPER["breakflow"], 3_499_753 + 32),  # the mask is one more input
    ],
)
def test_parameter_counts_at_the_papers_settings(layout, count):
    assert parameters(resolve("eddyformer", "paper", layout, {}, {})) == count


@pytest.mark.parametrize(
    ("problem", "batch", "rate"), [("ks_2d", 64, 1e-3), ("breakflow", 16, 1e-4)]
)
def test_the_papers_recipe(problem, batch, rate):
    recipe = resolve("eddyformer", "paper", contract.PAPER[problem], {}, {}).recipe
    assert (recipe.batch_size, recipe.learning_rate, recipe.weight_decay) == (
        batch,
        rate,
        1e-4,
    )
    assert (recipe.history, recipe.predicts, recipe.normalise, recipe.micro_batch) == (
        1,
        "frame",
        False,
        1,
    )


@pytest.mark.parametrize(
    ("sampling", "points", "field"),
    [
        (
            "period",
            np.arange(8) / 8,
            lambda x: 1 + np.sin(6 * np.pi * x + 1) + np.cos(8 * np.pi * x),
        ),
        ("period", np.arange(7) / 7, lambda x: 1 + np.sin(6 * np.pi * x + 1)),
        (
            "interval",
            np.linspace(0, 1, 8),
            lambda x: 1 + np.cos(np.pi * x) + np.cos(7 * np.pi * x),
        ),
        (
            "closed_period",
            np.linspace(0, 1, 9),
            lambda x: 1 + np.sin(6 * np.pi * x + 1),
        ),
    ],
)
def test_the_grid_maps_are_exact_on_waves_and_polynomials(sampling, points, field):
    axis, x = (len(points), 3, 5, sampling), elements.positions(3, 5)
    np.testing.assert_allclose(
        elements.grid_to_nodes(*axis) @ field(points), field(x), atol=1e-12
    )
    np.testing.assert_allclose(
        np.tensordot(elements.nodes_to_grid(*axis), x**4), points**4, atol=1e-12
    )


@pytest.mark.parametrize(
    ("sampling", "unread"), [("period", []), ("interval", []), ("closed_period", [63])]
)
def test_only_the_references_maps_lose_a_point_on_the_way_to_the_nodes_and_back(
    sampling, unread
):
    axis = 64, 16, 25, sampling
    round_trip = np.tensordot(
        elements.nodes_to_grid(*axis), elements.grid_to_nodes(*axis)
    )
    assert np.flatnonzero(round_trip.diagonal() < 0.9).tolist() == unread
    if not unread:
        np.testing.assert_allclose(round_trip, np.eye(64), atol=1e-9)


def test_coarsening_undoes_refinement_and_keeps_the_ends():
    np.testing.assert_allclose(
        elements.refine(5, 25) @ elements.nodes(5) ** 4,
        elements.nodes(25) ** 4,
        atol=1e-12,
    )
    np.testing.assert_allclose(
        elements.coarsen(25, 5) @ elements.refine(5, 25), np.eye(5), atol=1e-12
    )
    np.testing.assert_allclose(
        elements.coarsen(25, 5)[[0, -1]], np.eye(25)[[0, -1]], atol=1e-12
    )


def test_the_kernel_basis_integrates_over_one_element_to_either_side():
    terms = [
        lambda z: 1,
        lambda z: 2 * np.cos(np.pi * z),
        lambda z: np.cos(2 * np.pi * z),
    ]
    terms += [lambda z: -2 * np.sin(np.pi * z)]
    xi = elements.nodes(25)
    ours = np.einsum(
        "ntsk,ns->tk",
        elements.kernel_basis(25, 4),
        np.exp(np.add.outer(elements.NEIGHBOURS, xi)),
    )
    exact = [
        [quad(lambda z, x, g: g(z) * np.exp(x - z), -1, 1, (x, g))[0] for g in terms]
        for x in xi
    ]
    np.testing.assert_allclose(ours, exact, atol=1e-10)


def abstract_network(scale, layout, **options):
    facts = {
        "grid": layout.grid,
        "boundary": layout.boundary,
        "channels": 1,
        "in_channels": 1,
        "history": 1,
    }
    options = ARCHITECTURE.preset(scale, layout)[0] | options
    return eqx.filter_eval_shape(
        ARCHITECTURE.build, **facts, **options, key=jax.random.key(0)
    )


@pytest.mark.parametrize(
    ("layout", "options", "sampling"),
    [
        (contract.PERIODIC, {}, "period"),
        (contract.OBSTACLE, {}, "interval"),
        (contract.PERIODIC, {"repeated_edge": True}, "closed_period"),
    ],
)
def test_the_grid_maps_follow_the_boundary(layout, options, sampling):
    assert abstract_network("smoke", layout, **options).sampling == sampling


@pytest.mark.parametrize(("scale", "recomputes"), [("small", False), ("paper", True)])
def test_only_large_sizes_recompute_their_blocks(scale, recomputes):
    model = abstract_network(scale, contract.PAPER["ks_2d"])
    program = jax.make_jaxpr(EddyFormer.__call__)(
        model, np.zeros((1, 1, 64, 64), np.float32)
    )
    assert ("remat" in str(program) or "checkpoint" in str(program)) == recomputes


def test_an_uneven_grid_with_a_history_fits():
    spec = resolve(
        "eddyformer",
        "small",
        Layout(4, ("u", "v"), (13, 50), "wall"),
        {},
        {"history": 3},
    )
    spec.check()
    # Five more inputs and one more output than on one field.
    assert parameters(spec) == 66_739 + 5 * 16 + 67


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ((32,), {}, "2D problems only"),
        ((32, 1), {}, "at least 2 points"),
        ((32, 32), {"depth": 0}, "depth: should be at least 1"),
        ((32, 32), {"head_width": 5}, "head_width: .* even"),
        ((32, 32), {"elements": 1}, "elements: should be at least 2"),
        ((32, 32), {"window": 1}, "window: should be at least 2"),
        ((32, 32), {"les_nodes": 2}, "les_nodes: should be from 3"),
        ((32, 32), {"sgs_nodes": 4}, "les_nodes: should be from 3 to sgs_nodes, 4"),
    ],
)
def test_refusals(grid, options, message):
    with pytest.raises(InputError, match=message):
        resolve("eddyformer", "small", Layout(4, ("u",), grid), options, {}).check()


def test_weights_start_at_the_references_scales():
    model = resolve("eddyformer", "small", contract.PERIODIC, {}, {}).build(0).module()
    attention, expand = model.blocks.attention, model.blocks.sgs.feed_forward.expand
    for convolution in model.stem.convolution, attention.project:
        assert np.asarray(convolution.series).std() / 1e-7 == pytest.approx(1, rel=0.05)
    for layer, fan_in in (expand, 16), (attention.output, 2 * 2 * 8):
        scaled = np.asarray(layer.weight) * fan_in**0.5
        assert scaled.std() == pytest.approx(1, rel=0.1)
        # Two standard deviations of the normal before it was cut.
        assert abs(scaled).max() < 2.28
    for constant, value in (
        (model.gate, 1e-7),
        (model.blocks.gate, 1e-7),
        (attention.gain, 1),
        (attention.bias, 0),
    ):
        np.testing.assert_array_equal(constant, np.float32(value))
    np.testing.assert_array_equal(expand.bias, 0)


@pytest.mark.slow
def test_training_lowers_the_error():
    _, surrogate = contract.train("eddyformer", contract.PERIODIC, 16)
    assert contract.share_of_trivial_error(surrogate) < 0.5


@pytest.mark.slow
def test_training_around_an_obstacle_with_recomputed_blocks(monkeypatch):
    monkeypatch.setattr(network, "_REMATERIALISED_VALUES", 0)
    _, surrogate = contract.train("eddyformer", contract.OBSTACLE, 16)
    assert contract.share_of_trivial_error(surrogate) < 0.8
