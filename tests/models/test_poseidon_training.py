"""Poseidon as a surrogate: its sizes, its training and its fine-tuning."""

import json
import shutil

import equinox as eqx
import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import jaxbreak
from jaxbreak import InputError
from jaxbreak.core.layout import FIELDS, Layout
from jaxbreak.models.poseidon.config import Size
from jaxbreak.surrogates.registry import resolve
from jaxbreak.training import checkpoint
from tests.models import contract
from tests.models.contract import parameters
from tests.models.test_poseidon import hub_config

EMBEDDING = {"embeddings.patch_embeddings.projection.weight"}
RECOVERY = {
    "patch_recovery.projection.weight",
    "patch_recovery.projection.bias",
    "patch_recovery.mixup.weight",
}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("poseidon_t", 20_774_444),
        ("poseidon_b", 157_729_988),
        ("poseidon_l", 628_575_524),
    ],
)
def test_parameter_counts_are_the_published_ones(name, count):
    spec = resolve(
        name, "paper", Layout(20, tuple("ruvp"), (128, 128)), {}, {"history": 1}
    )
    assert parameters(spec) == count
    assert spec.start.checkpoint == f"camlab-ethz/Poseidon-{name[-1].upper()}"


@pytest.mark.parametrize(
    ("points", "resolution"), [(8, 64), (64, 64), (65, 128), (128, 128), (200, 256)]
)
def test_a_grid_that_does_not_fit_gets_the_next_resolution_that_does(
    points, resolution
):
    size = Size(
        width=48,
        depths=(4,) * 4,
        heads=(3,) * 4,
        skips=(0,) * 4,
        patch=4,
        window=16,
        mlp_ratio=4,
    )
    assert size.fitting_resolution(points) == resolution


def test_an_odd_rectangle_with_a_history_and_a_mask_is_taken():
    spec = resolve(
        "poseidon_t",
        "smoke",
        Layout(4, ("u", "v"), (21, 40), "open", ("mask",)),
        {},
        {"history": 2},
    )
    facts = {"grid": (21, 40), "channels": 2, "in_channels": 3, "history": 2}
    net = eqx.filter_eval_shape(
        spec.source, **facts, **spec.options, key=jax.random.key(0)
    )
    assert (net.config.resolution, net.config.in_channels) == (48, 6)
    assert jax.eval_shape(lambda net: net(np.zeros((2, 3, 21, 40))), net).shape == (
        2,
        21,
        40,
    )


@pytest.mark.parametrize(
    ("grid", "options", "complaint"),
    [
        ((32,), {}, "2D problems only"),
        ((32, 32), {"width": 0}, "width: "),
        ((32, 32), {"depths": 2}, "depths: should be a list"),
        ((32, 32), {"heads": [5, 4]}, "heads: .* 5 does not divide 24"),
        ((32, 32), {"skips": [1]}, "skips: .* each of the 2 levels"),
        ((32, 32), {"resolution": 40}, "resolution: .* 64 does"),
    ],
)
def test_refusals(grid, options, complaint):
    with pytest.raises(InputError, match=complaint):
        resolve("poseidon_t", "small", Layout(4, ("u",), grid), options, {}).check()


def test_a_checkpoint_fixes_the_size_but_not_the_grid_or_the_lead_time(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(hub_config("poseidon-t")))
    layout = contract.PAPER["gray_scott"]
    options = resolve(
        "poseidon_l", "paper", layout, {"checkpoint": tmp_path}, {}
    ).options
    assert (
        options
        == resolve(
            "poseidon_t", "paper", layout, {"patch": 4, "mlp_ratio": 4}, {}
        ).options
    )
    assert options["time"] == 10


def test_a_residual_checkpoint_is_not_fine_tuned(tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps(hub_config("poseidon-t") | {"learn_residual": True})
    )
    with pytest.raises(InputError, match="learn_residual: "):
        resolve("poseidon_t", "small", contract.PERIODIC, {"checkpoint": tmp_path}, {})


@pytest.fixture(scope="module")
def trained():
    return contract.train("poseidon_t", contract.PERIODIC, 40, options={"time": 2})


@pytest.fixture(scope="module")
def saved(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    trained[1].module().save_pretrained(folder)
    return folder


@pytest.mark.slow
def test_initial_scales(trained):
    net = jax.device_get(trained[0].build(0).module())
    block = net.encoder[0]
    assert block.feed_forward.expand.weight.std() == pytest.approx(0.02, rel=0.05)
    assert block.attention_norm.gain.weight.std() == pytest.approx(0.02, rel=0.4)
    assert not block.attention_norm.gain.bias.any()
    np.testing.assert_allclose(np.exp(block.attention.log_scale), 10, rtol=1e-6)
    assert np.abs(net.recovery.kernel).max() == pytest.approx(1 / 4, rel=0.05)


@pytest.mark.slow
def test_training_lowers_the_error(trained):
    assert contract.share_of_trivial_error(trained[1]) < 0.5


@pytest.mark.slow
def test_a_reloaded_orbax_checkpoint_repeats_its_score(trained, tmp_path):
    spec, surrogate = trained
    checkpoint.save(tmp_path / "orbax", surrogate)
    reloaded = checkpoint.load(tmp_path / "orbax", spec.build(1))
    assert contract.share_of_trivial_error(reloaded) == contract.share_of_trivial_error(
        surrogate
    )


@pytest.mark.slow
def test_fine_tuning_starts_from_the_trained_error(
    trained, saved, tmp_path, monkeypatch
):
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # to reuse the compiled step
    settings = {
        "scale": "smoke",
        "boundary": "periodic",
        "recipe": {"learning_rate": 1e-12},
        "seed": 1,
    }
    data = contract.waves(contract.PERIODIC, 8)
    unseen = contract.waves(contract.PERIODIC, 2, seed=1)
    tuned = jaxbreak.train(
        "poseidon_t", data[FIELDS], 0.01, options={"checkpoint": saved}, **settings
    )
    errors = [
        jaxbreak.nrmse(predicted, unseen[FIELDS])
        for predicted in (
            tuned.rollout(unseen[FIELDS][:, :1]),
            contract.rollout(trained[1], unseen),
        )
    ]
    np.testing.assert_allclose(*errors, rtol=1e-4)

    tuned.network.save_pretrained(tmp_path)
    account = resolve(
        "poseidon_t", "smoke", contract.PERIODIC, {"checkpoint": tmp_path}, {}
    ).begin(0)[1]
    assert (set(account.loaded), account.replaced) == (
        load_file(saved / "model.safetensors").keys(),
        (),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "history", "replaced"),
    [
        (Layout(4, ("u",), (64, 64)), 3, EMBEDDING),
        (contract.OBSTACLE, 1, EMBEDDING | RECOVERY),
    ],
    ids=["history and grid", "channels"],
)
def test_other_channels_replace_only_their_own_tensors(
    saved, tmp_path, layout, history, replaced
):
    surrogate, account = resolve(
        "poseidon_t", "smoke", layout, {"checkpoint": saved}, {"history": history}
    ).begin(0)
    surrogate.module().save_pretrained(tmp_path)
    before, after = (
        load_file(folder / "model.safetensors") for folder in (saved, tmp_path)
    )
    assert {
        name for name in before if not np.array_equal(before[name], after[name])
    } == replaced
    assert (set(account.replaced), set(account.loaded)) == (
        replaced,
        before.keys() - replaced,
    )
    assert account.checkpoint == str(saved)
    for kernel in (after[name] for name in replaced if name.endswith("weight")):
        bound = kernel[0].size ** -0.5
        assert np.abs(kernel).max() <= bound * (1 + 1e-6)
        assert kernel.std() == pytest.approx(bound / np.sqrt(3), rel=0.1)


@pytest.mark.slow
def test_fine_tuning_learns_flow_round_an_obstacle(saved):
    surrogate = contract.train(
        "poseidon_t", contract.OBSTACLE, 40, options={"checkpoint": saved}
    )[1]
    assert contract.share_of_trivial_error(surrogate) < 1


@pytest.mark.slow
def test_a_size_that_is_not_the_checkpoints_is_refused(saved, tmp_path):
    config = shutil.copytree(saved, tmp_path / "wider") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"embed_dim": 32}))
    spec = resolve(
        "poseidon_t",
        "smoke",
        contract.PERIODIC,
        {"checkpoint": config.parent, "width": 16},
        {},
    )
    with pytest.raises(InputError, match=r"options: width: .* has 32, not 16"):
        spec.begin(0)
