import math
from functools import cache, partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.models import disco
from jaxbreak.models.disco import blocks, forecaster, hypernetwork, ode
from jaxbreak.models.forecaster import Context, Scales
from jaxbreak.surrogates.registry import resolve
from tests.models import contract, parity
from tests.models.contract import parameters

CASE, WEIGHTS, IO = parity.load("disco")
CONFIG, OPEN = CASE["config"], CASE["variants"]["open"]
WEIGHTS |= {tensor["name"]: parity.weight(**tensor) for tensor in OPEN["weights"]}

#: The reference's kernels in the order of their use, and in the order of its θ, which
#: has the bottleneck late.
FIRST = [
    "adapter_in",
    "conv_in.0",
    *(f"downs.{i}.conv{n}" for i in range(4) for n in (1, 2)),
]
BOTTLENECK, LAST = ["bottleneck.0", "bottleneck.3"], ["convs_out.0", "adapter_out"]
UPS = [f"ups.{j}.{name}" for j in range(4) for name in ("up", "conv")]
USED, STORED = FIRST + BOTTLENECK + UPS + LAST, FIRST + UPS + BOTTLENECK + LAST

quick_jit = partial(
    eqx.filter_jit, compiler_options={"xla_backend_optimization_level": 1}
)


@pytest.fixture(autouse=True)
def true_float32():
    with jax.default_matmul_precision("highest"):
        yield


def linear(name):
    return [WEIGHTS[f"{name}.weight"].squeeze(), WEIGHTS[f"{name}.bias"]]


def gain(name):
    return [WEIGHTS[f"{name}.weight"]]


def encoder_leaves(channels):
    # Our factor before the first layer is that of the paper's 12 states.
    weight, bias = (
        x * math.sqrt(CONFIG["n_states"] / 12) for x in linear("hpnn.adapter.linear")
    )
    stages = (WEIGHTS[f"hpnn.encoder.2.encoder.{i}.weight"] for i in (0, 1, 3, 4, 6, 7))
    return [
        weight[:, :channels],
        bias,
        *(x.reshape(len(x), -1).squeeze() for x in stages),
    ]


def block_leaves(index):
    time, space = f"hpnn.blocks.{index}.temporal", f"hpnn.blocks.{index}.spatial"

    def attention(name):
        table = (
            name.format("rel_pos_bias" + "e" * name.startswith(space))
            + ".relative_attention_bias"
        )
        return (
            linear(name.format("input_head"))
            + linear(name.format("qnorm"))
            + gain(name.format("knorm"))
            + gain(table)
        )

    def mixer(name, *axes):
        attentions = [leaf for axis in axes for leaf in attention(f"{name}.{axis}")]
        return (
            gain(f"{name}.norm1")
            + attentions
            + gain(f"{name}.norm2")
            + linear(f"{name}.output_head")
        )

    mlp = (
        linear(f"{space}.mlp.fc1")
        + linear(f"{space}.mlp.fc2")
        + gain(f"{space}.mlp_norm")
    )
    gammas = np.stack(
        [
            WEIGHTS[name]
            for name in (f"{time}.gamma", f"{space}.gamma_att", f"{space}.gamma_mlp")
        ]
    )
    return [*mixer(time, "{}"), *mixer(space, "{}s.0", "{}s.1"), *mlp, gammas]


def third_axis_leaves(index):
    projection = linear(f"hpnn.blocks.{index}.spatial.input_heads.2")
    return [
        x.reshape(CONFIG["num_heads"], 3, -1)[:, 2].reshape(-1, *x.shape[1:])
        for x in projection
    ]


def generator_leaves(problem):
    """The reference's three heads as one, and the scales of its untrained operator."""
    copy = {name: WEIGHTS[f"opnns.{problem}.{name}.weight"] for name in USED}
    heads = {
        "adim": BOTTLENECK,
        "dim.2": FIRST[1:] + UPS + LAST[:1],
        f"channels.{problem}": [FIRST[0], LAST[1]],
    }
    rows = {}
    for head, names in heads.items():
        ends = np.cumsum([copy[name].size for name in names])[:-1]
        rows |= zip(
            names,
            np.split(np.column_stack(linear(f"param_gen_{head}")), ends),
            strict=True,
        )
    head = np.concatenate([rows[name] for name in USED])
    scales = [float(np.abs(kernel).max()) for kernel in copy.values()]
    return [
        *linear("param_gen_common.0"),
        *linear("param_gen_common.2"),
        head[:, :-1],
        head[:, -1],
        *scales,
    ]


@cache
def reference(problem="grayscott", channels=2, boundary="periodic"):
    names = {
        "width": "embed_dim",
        "depth": "processor_blocks",
        "heads": "num_heads",
        "patch": "patch_size",
    }
    names |= {
        "generator_width": "head_hidden_dim",
        "operator_width": "start",
        "steps": "max_steps",
    }
    options = {ours: CONFIG[theirs] for ours, theirs in names.items()} | {
        "levels": 4,
        "drop_path": 0.1,
    }
    facts = {"grid": (32, 32), "channels": channels, "boundary": boundary}
    network = eqx.filter_eval_shape(
        disco.build, **facts, **options, key=jax.random.key(0)
    )

    def stacked(leaves, indices):
        return list(map(np.stack, zip(*map(leaves, indices), strict=True)))

    blocks = range(options["depth"])
    leaves = (
        encoder_leaves(channels)
        + stacked(block_leaves, blocks)
        + stacked(third_axis_leaves, blocks[1:])
    )
    leaves += generator_leaves(problem)
    assert list(map(np.shape, leaves)) == list(map(np.shape, jax.tree.leaves(network)))
    return jax.tree.structure(network).unflatten(
        [x if np.isscalar(x) else jnp.asarray(x) for x in leaves]
    )


def context(channels, fluid=1.0):
    return Context(None, fluid, Scales.identity(channels).over(2))


def normalised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / x.std(axes, ddof=1, keepdims=True)


def on_each(function, network, batch):
    return jax.device_get(
        quick_jit(lambda network, batch: jax.vmap(partial(function, network))(batch))(
            network, batch
        )
    )


def unallocated(spec):
    layout = spec.layout
    facts = {
        "grid": layout.grid,
        "channels": len(layout.channels),
        "boundary": layout.boundary,
    }
    return eqx.filter_eval_shape(
        disco.build, **facts, **spec.options, key=jax.random.key(0)
    )


def adaptive(f, v, rtol, atol, least):
    """The reference's controller and dense output around our step.

    Returns v(1), the number of steps and f(v(0)).
    """

    def norm(x):
        return np.sqrt(np.mean(np.square(x)))

    step = quick_jit(lambda v, dt: ode.step(f, v, dt))

    def slope(v):
        return np.asarray(step(v, np.zeros((), np.float32))[1][0])

    scale, first = atol + rtol * np.abs(v), slope(v)
    trial = 0.01 * norm(v / scale) / norm(first / scale)
    curvature = norm((slope(v + trial * first) - first) / scale) / trial
    dt = max(
        least, min(100 * trial, (0.01 / max(norm(first / scale), curvature)) ** (1 / 3))
    )
    s, steps = 0, 0
    while True:
        end, (k1, k2, k3) = map(np.asarray, step(v, np.array(dt, np.float32)))
        k4 = slope(end)
        error = dt * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - k4 / 8)
        ratio = norm(error / (atol + rtol * np.maximum(np.abs(v), np.abs(end))))
        if ratio <= 1 or dt <= least:
            steps += 1
            if s + dt >= 1:
                return (
                    quartic((1 - s) / dt, [v, v + dt * k2 / 2, end, dt * k1, dt * k4]),
                    steps,
                    first,
                )
            s, v = s + dt, end
        dt = max(
            least, dt * min(10, max(0.9 * ratio ** (-1 / 3), 1 if ratio < 1 else 0.2))
        )


def quartic(x, conditions):
    """At x, given the values at 0, 1/2 and 1 and the slopes at 0 and 1."""
    n = np.arange(5)
    return np.tensordot(
        x**n @ np.linalg.inv([n == 0, 0.5**n, 1**n, n == 1, n]), conditions, 1
    )


@cache
def intermediates():
    def run(network, history):
        latent = network.hypernetwork(history)
        return network.hypernetwork.encoder(history), latent, network.generator(latent)

    return on_each(run, reference(), normalised(IO["input"], (1, 3, 4)))


def test_parity_of_the_hypernetwork_and_the_kernels():
    tokens, latent, kernels = intermediates()
    theta = np.concatenate(
        [kernels[USED.index(name)].reshape(2, -1) for name in STORED], axis=1
    )
    assert (
        parity.distance(np.moveaxis(tokens[:1], -1, 2), IO["tokens"])
        < CASE["tolerance"]
    )
    assert parity.distance(latent, IO["latent"]) < CASE["tolerance"]
    assert parity.distance(theta[:, ::101], IO["theta"]) < CASE["tolerance"]


def test_parity_of_the_operator_and_of_adaptive_steps():
    last = IO["input"][0, -1]
    f = partial(reference().operator, [kernel[0] for kernel in intermediates()[2]])
    v = normalised(last, (1, 2))
    end, steps, slope = adaptive(f, v, 1e-2, CONFIG["atol"], 1 / CONFIG["max_steps"])
    output = last + (end - v) * last.std((1, 2), ddof=1, keepdims=True)
    assert parity.distance(slope, IO["rhs"][0]) < CASE["tolerance"]
    assert steps == CASE["solver_steps"]["output_loose"]
    assert parity.distance(output, IO["output_loose"][0]) < CASE["tolerance"]


@pytest.mark.parametrize(
    ("suffix", "variant"),
    [("", ()), pytest.param("_open", ("breakflow", 3, "open"), marks=pytest.mark.slow)],
    ids=["periodic", "open"],
)
def test_parity_of_the_next_frame(suffix, variant):
    output = on_each(
        lambda f, x: f.predict(x, context(x.shape[1]), None),
        reference(*variant),
        IO[f"input{suffix}"],
    )
    assert parity.distance(output, IO[f"output{suffix}"]) < CASE["tolerance"]


def left_out(network, states):
    """What the reference counts besides: an untrained operator, and idle tensors."""
    depth, _, heads = network.hypernetwork.blocks.time.attentions[0].table.shape
    width = network.hypernetwork.blocks.gammas.shape[-1]
    layer, head_width = width * (width + 1), width // heads
    third_axis = depth * (3 * layer + 4 * head_width + 32 * heads) - (depth - 1) * layer
    key_offsets = depth * 3 * head_width
    spare_columns = (states - network.operator.channels) * width // 4
    return (
        sum(map(math.prod, network.operator.shapes))
        + third_axis
        + key_offsets
        + spare_columns
    )


def test_parameter_counts_of_the_parity_case():
    for network, case in [
        (reference(), CASE),
        (reference("breakflow", 3, "open"), OPEN),
    ]:
        trained = parity.count(eqx.filter(network, eqx.is_array))
        assert trained + left_out(network, CONFIG["n_states"]) == case["n_parameters"]


@pytest.mark.parametrize(
    ("problem", "count"),
    [("ks_2d", 100_765_696), ("gray_scott", 100_821_280), ("breakflow", 100_904_656)],
)
def test_parameter_counts_at_the_papers_settings(problem, count):
    spec = resolve("disco", "paper", contract.PAPER[problem], {}, {})
    assert parameters(spec) + left_out(unallocated(spec), states=12) == count


def test_the_papers_recipe_decays_only_matrices():
    spec = resolve("disco", "paper", contract.PAPER["ks_2d"], {}, {})
    arrays = eqx.filter(unallocated(spec), lambda leaf: hasattr(leaf, "shape"))
    for path, _ in jax.tree.leaves_with_path(arrays):
        name = jax.tree_util.keystr(path)
        spared = any(word in name for word in spec.recipe.no_decay)
        assert spared != name.endswith(("weight", "table")), name


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ((64,), {}, "2D problems only"),
        ((32, 40), {}, "patch: 16 does not divide"),
        ((36, 36), {"patch": 6}, "patch: should be a multiple of 4, such as 8"),
        ((32, 32), {"levels": 5}, "levels: .* at least 64"),
        ((32, 36), {"patch": 4, "levels": 3}, "levels: .* multiples of 8"),
        ((32, 32), {"width": 64}, "width: should be a multiple of 48, such as 96"),
        ((32, 32), {"heads": 5}, "width: should be a multiple of 240"),
        ((32, 32), {"operator_width": 6}, "operator_width: should be a multiple of 4"),
        ((32, 32), {"steps": 0}, "steps: should be at least 1"),
        ((32, 32), {"drop_path": 1.0}, "drop_path: .* below 1"),
    ],
)
def test_refusals(grid, options, message):
    with pytest.raises(InputError, match=message):
        resolve("disco", "smoke", Layout(4, ("u",), grid), options, {}).check()


def test_buckets_are_exact_nearby_and_logarithmic_beyond():
    distances = [0, 1, 7, 8, 9, 10, 15, 16, 26, 27, 39]
    table = blocks.buckets(40)
    assert table[distances, 0].tolist() == [0, 1, 7, 8, 8, 9, 11, 12, 14, 15, 15]
    assert np.array_equal(table[0, 1:], table[1:, 0] + 16)


def test_the_integrator_is_of_third_order():
    errors = [
        abs(ode.integrate(lambda v: -v * v, jnp.ones(()), steps) - 0.5)
        for steps in (8, 16)
    ]
    assert errors[0] / errors[1] == pytest.approx(8, rel=0.15)


def test_statistics_are_floored_at_a_share_of_the_training_sets():
    frame = np.stack([np.full((8, 8), 3), np.arange(64).reshape(8, 8)]).astype(
        np.float32
    )
    scales = Scales(None, np.float32([2, 2]), None).over(2)
    _, spread = forecaster.statistics(frame, (1, 2), Context(None, 1.0, scales))
    assert spread.ravel() == pytest.approx([2 * forecaster.FLOOR, frame[1].std(ddof=1)])


def test_the_loss_is_relative_to_each_channels_variance_and_ignores_obstacles(
    monkeypatch,
):
    window = (
        np.random.default_rng(0).standard_normal((3, 2, 8, 8), np.float32)
        * np.float32([1, 50])[:, None, None]
    )
    fluid = (np.arange(8) > 1).astype(np.float32)
    monkeypatch.setattr(
        forecaster.DISCO,
        "__call__",
        lambda self, history, *_: history[-1] + 1e3 * (1 - fluid),
    )
    windows = np.stack([window, np.ones_like(window)])
    loss, uniform = on_each(
        lambda network, x: network.loss(x, None, context(2, fluid), None),
        reference(),
        windows,
    )
    assert uniform == 0
    predicted = normalised(window[:2], (0, 2, 3))[-1]
    target = window[2] - window[:2].mean((0, 2, 3))[:, None, None]
    target /= window[:2].std((0, 2, 3), ddof=1)[:, None, None]
    variance = (target * fluid).var((1, 2), ddof=1, keepdims=True)
    assert loss == pytest.approx(
        np.mean(np.square((predicted - target) * fluid) / variance) / 2, rel=1e-5
    )


@pytest.mark.slow
def test_initial_scales():
    network = resolve("disco", "smoke", contract.PERIODIC, {}, {}).build(0).module()
    transformer, generator = jax.device_get((network.hypernetwork, network.generator))
    assert np.all(transformer.blocks.gammas == np.float32(1e-6))
    assert 0.7 < np.abs(transformer.encoder.adapter.weight).max() * math.sqrt(12) <= 1
    assert np.std(generator.head.weight) == pytest.approx(
        (3 * generator.head.weight.shape[1]) ** -0.5, rel=0.03
    )

    full = eqx.filter_eval_shape(
        hypernetwork.Generator,
        8,
        8,
        ode.Operator(1, 8, 4, True).shapes,
        key=jax.random.key(0),
    )
    assert np.average(
        np.square(full.scales), weights=list(map(math.prod, full.shapes))
    ) ** 0.5 == pytest.approx(0.0888, rel=0.02)


@pytest.mark.slow
def test_stochastic_depth_needs_a_key():
    history = normalised(IO["input"][0], (0, 2, 3))
    keys = jax.random.split(jax.random.key(0), 16)
    latents = on_each(
        lambda network, key: network.hypernetwork(history, key), reference(), keys
    )
    assert 1 < len(np.unique(latents, axis=0)) < len(keys)


@pytest.mark.slow
def test_training_lowers_the_error():
    _, surrogate = contract.train("disco", contract.PERIODIC, 20)
    assert contract.share_of_trivial_error(surrogate) < 0.5


@pytest.mark.slow
def test_training_from_a_uniform_start_around_an_obstacle():
    _, surrogate = contract.train("disco", contract.OBSTACLE, 20)
    assert contract.share_of_trivial_error(surrogate) < 0.9
