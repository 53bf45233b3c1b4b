"""Walrus as a network: parity, parameter counts, and what it does on any grid."""

import json
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from jaxbreak.core.errors import InputError
from jaxbreak.models.walrus import FULL, HALF, Walrus, axes, blocks, files, names, stems
from jaxbreak.models.weights import Tensors
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.timing.devices import jit_once
from tests.models import contract, parity
from tests.models.contract import parameters

TINY = {"width": 16, "depth": 2, "heads": 2, "mlp_width": 8, "stem_width": 4}
KINDS = ("wall", "open", "periodic")


@pytest.mark.parametrize("name", ["walrus-periodic", "walrus-open"])
def test_parity_with_the_reference(name, tmp_path):
    case, weights, io = parity.load(name)
    config = case["config"]
    patch = (
        None
        if config["strides_from_rule"]
        else {"patch": json.dumps([a * b for a, b in config["strides"]])}
    )
    save_file(weights, tmp_path / "walrus.safetensors", patch)
    net = Walrus.from_pretrained(tmp_path)
    dead = names.unused(net).keys() & weights.keys()
    started = (
        0 if config["learned_rope"] else parity.count(net.blocks.space.frequencies)
    )
    assert dead == set(case["dead"])
    assert (
        parity.count(net) - started + sum(weights[name].size for name in dead)
        == case["n_parameters"]
    )

    rows = config["field_indices"]
    boundary = [tuple(KINDS[code] for code in pair) for pair in config["boundaries"]]
    both = net._axes(io["x"].shape[-2:], boundary, jittered=True)
    shifts = config["jitter"]
    jitter = axes.Jitter(
        np.array(shifts["pixel_shift"]), np.cumsum(shifts["token_shifts"], axis=0)
    )

    def stages(net, x):
        padded = axes.pad(x.transpose(0, 2, 3, 1), both, jitter.points)
        tokens = net.encoder(padded, np.array(rows), both)
        block = jax.tree.map(lambda stacked: stacked[0], net.blocks)(
            tokens, jitter.tokens[0], 0, None
        )
        rolled = jax.numpy.roll(block, jitter.tokens[0], (1, 2))
        inner = {
            "padded": padded.at[..., : len(rows)].multiply(net.encoder.gain),
            "tokens": tokens,
            "block0": rolled,
        }
        outputs = {
            "y": net._increments(x, np.array(rows), both, jitter),
            "y_no_jitter": net(x, rows, boundary)[-1],
        }
        return outputs | {
            stage: value[-1].transpose(2, 0, 1) for stage, value in inner.items()
        }

    with jax.default_matmul_precision("highest"):
        ours = jit_once(jax.vmap(stages, (None, 1)))(net, io["x"])
    ours |= {"y": ours["y"].swapaxes(0, 1), "padded": ours["padded"][0]}
    distances = {
        stage: parity.distance(ours[stage], io[stage]) for stage in set(io) - {"x"}
    }
    assert max(distances.values()) < case["tolerance"], distances


def test_every_name_and_shape_of_halfwalrus_maps():
    case = json.loads(
        (
            Path(__file__).parents[1] / "data/parity/walrus-half-names/case.json"
        ).read_text()
    )
    shapes = {
        tensor["name"]: tuple(tensor["shape"])
        for tensor in case["weights"] + case["buffers"]
    }
    net = files._outline(Walrus, Tensors(Path("halfwalrus"), shapes, None), {})
    assert net._size.items() <= HALF.preset("paper", contract.PAPER["ks_2d"])[0].items()
    assert net._rows(
        ["pressure", "velocity_x", "velocity_y", "mask", "A", "B"]
    ).tolist() == [3, 4, 5, 38, 42, 43]


@pytest.mark.parametrize(
    ("model", "problem", "total"),
    [(HALF, "breakflow", 644_006_727), (FULL, "ks_2d", 1_286_199_047)],
)
def test_parameter_counts_at_the_papers_settings(model, problem, total):
    layout = contract.PAPER[problem]
    spec = ModelSpec(model.build, *model.preset("paper", layout), layout)
    width, depth, stem = (
        spec.options[name] for name in ("width", "depth", "stem_width")
    )
    row, head = 2 * stem * 8**3 + 1, width // 16
    stems_3d = 67 * row + 2 * width * stem * 4**3 + 2 * stem + width
    other_rows = (64 - len(layout.channels + layout.static)) * row
    key_biases, learned_frequencies = depth * head, depth * 2 * (head // 8)
    assert (
        parameters(spec) + stems_3d + other_rows + key_biases - learned_frequencies
        == total
    )


@pytest.fixture(scope="module")
def tiny():
    return jit_once(Walrus)(("u", "v"), **TINY, key=jax.random.key(0))


def test_weights_start_at_the_references_scales(tiny):
    space, time = tiny.blocks.space, tiny.blocks.time
    bounds = [
        (tiny.encoder.table, (512 * 5) ** -0.5),
        (tiny.decoder.table, (512 * 5) ** -0.5),
        (tiny.encoder.kernel, (64 * 4) ** -0.5),
        (tiny.decoder.kernel, (64 * 4) ** -0.5),
        (space.project.weight, 16**-0.5),
        (space.attention_output.weight, 1e-6 * (1.2 / 16) ** 0.5),
        (space.mlp_output.weight, 1e-6 * (1.2 / 4) ** 0.5),
        (time.output.weight, 1e-6 * (1.2 / 16) ** 0.5),
    ]
    for weights, bound in bounds:
        assert 0.95 * bound < np.abs(weights).max() <= bound


def test_patches_follow_the_references_rule():
    strides = [
        axes.STRIDES[axes.patch_for(points)]
        for points in (32, 64, 128, 256, 384, 512, 768, 1024)
    ]
    assert strides == [(1, 1), (2, 2), (2, 2), (4, 2), (6, 2), (4, 4), (6, 4), (8, 4)]


def test_long_lags_share_buckets():
    assert blocks.buckets(41)[[0, 15, 16, 17, 20, 24, 31, 32, 40], 0].tolist() == [
        0,
        15,
        16,
        17,
        21,
        25,
        31,
        31,
        31,
    ]


@pytest.mark.parametrize("patch", axes.STRIDES)
def test_any_grid_passes_through_the_stems_and_back(tiny, patch):
    both = (
        axes.Axis(50, patch, ("periodic",) * 2, True),
        axes.Axis(7, patch, ("wall", "open"), True),
    )
    rows = np.array([3])
    x = np.zeros((1, both[0].padded, both[1].padded, 4), np.float32)
    assert jax.eval_shape(
        lambda: tiny.decoder(tiny.encoder(x, rows, both), rows, both)
    ).shape == (*x.shape[:3], 1)


def test_strides_that_do_not_divide_the_kernel_still_convolve():
    both = (
        axes.Axis(24, 12, ("open",) * 2, False),
        axes.Axis(32, 32, ("open",) * 2, False),
    )
    x, kernel = (
        np.random.default_rng(0).standard_normal(shape, np.float32)
        for shape in [(1, 38, 32, 2), (3, 2, 8, 8)]
    )
    expected = jax.lax.conv(
        x.transpose(0, 3, 1, 2), kernel, (6, 8), "VALID", "highest"
    ).transpose(0, 2, 3, 1)
    with jax.default_matmul_precision("highest"):
        assert (
            parity.distance(jit_once(stems._down)(x, kernel, both, 0), expected) < 1e-5
        )


def test_jitter_covers_its_range_and_cropping_undoes_it():
    both = (
        axes.Axis(10, 4, ("periodic",) * 2, True),
        axes.Axis(9, 4, ("open",) * 2, True),
    )
    x = np.random.default_rng(0).standard_normal((1, 10, 9, 1), np.float32)

    def there_and_back(key):
        jitter = axes.Jitter.draw(both, 2, key)
        return jitter, axes.crop(axes.pad(x, both, jitter.points), both, jitter.points)[
            ..., :1
        ]

    jitter, back = jit_once(
        lambda: jax.vmap(there_and_back)(jax.random.split(jax.random.key(0), 200))
    )()
    assert [set(shifts) for shifts in np.transpose(jitter.points).tolist()] == [
        set(range(-4, 5)),
        set(range(-6, 7)),
    ]
    assert [set(shifts.ravel()) for shifts in np.asarray(jitter.tokens).T] == [
        {0, 1, 2},
        {0},
    ]
    assert (np.asarray(back) == x).all()


@pytest.mark.parametrize(
    ("fields", "boundary", "message"),
    [
        (["u"], "open", r"shape \(frame, 1 fields"),
        (["u", "w"], "open", "unknown field 'w'"),
        ([3, 5], "open", "3 to 4, not 5"),
        ([3, 4], "walls", "did you mean 'wall'"),
        ([3, 4], [("periodic", "wall"), "open"], "both sides or neither"),
    ],
)
def test_a_wrong_call_is_refused(tiny, fields, boundary, message):
    with pytest.raises(InputError, match=message):
        eqx.filter_eval_shape(
            tiny, np.zeros((1, 2, 8, 8), np.float32), fields, boundary
        )
