"""The network and its published format."""

import json
from pathlib import Path

import equinox as eqx
import huggingface_hub
import jax
import numpy as np
import pytest
from einops import rearrange
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from jaxbreak import InputError
from jaxbreak.models import Poseidon
from jaxbreak.models.attention import attention
from jaxbreak.models.poseidon.network import resample
from jaxbreak.timing.devices import jit_once
from tests.models import parity

QUERY = "decoder.layers.1.blocks.1.attention.self.query.weight"


def hub_config(name):
    return json.loads(
        (
            Path(__file__).parents[1] / "data" / "parity" / name / "hub_config.json"
        ).read_text()
    )


def publish(folder, weights, config):
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


@pytest.fixture(autouse=True)
def true_float32():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="module")
def small():
    return parity.load("poseidon-small")


@pytest.fixture
def folder(tmp_path, small):
    return publish(tmp_path, small[1], hub_config("poseidon-small"))


@pytest.fixture(scope="module")
def net(tmp_path_factory, small):
    return Poseidon.from_pretrained(
        publish(
            tmp_path_factory.mktemp("small"), small[1], hub_config("poseidon-small")
        )
    )


@jit_once
def call(net, x, time):
    return net(x, time)


def predict(net, io):
    return np.stack(
        [
            call(net, x, np.asarray(time))
            for x, time in zip(io["input"], io["time"], strict=True)
        ]
    )


@pytest.fixture
def stages(monkeypatch):
    """Collects the embedded tokens and each encoder stage's output, in every trace."""
    seen, encode = [], Poseidon._encode

    def spy(self, x, time):
        encoded = encode(self, x, time)
        jax.debug.callback(
            lambda *arrays: seen.append(jax.device_get(arrays)), x, *encoded
        )
        return encoded

    monkeypatch.setattr(Poseidon, "_encode", spy)
    return seen


def assert_close(case, io, **ours):
    distances = {name: parity.distance(array, io[name]) for name, array in ours.items()}
    assert max(distances.values()) < case["tolerance"], distances


def test_parity_of_a_small_network(net, small, stages):
    case, _, io = small
    assert parity.count(net) == case["n_parameters"]
    output = predict(net, io)
    embedded, first, *_, last = stages[0]
    assert_close(
        case,
        io,
        embedded=embedded,
        encoder_stage0=first,
        encoder_last=last,
        output=output,
    )


@pytest.mark.slow
def test_parity_on_a_finer_grid(net, small):
    case, _, io = small
    assert_close(
        case, io, output_large=call(net, io["input_large"][0], float(io["time"][0]))
    )


@pytest.mark.slow
def test_parity_of_poseidon_t(tmp_path, stages):
    case, weights, io = parity.load("poseidon-t")
    net = Poseidon.from_pretrained(publish(tmp_path, weights, hub_config("poseidon-t")))
    assert parity.count(net) == case["n_parameters"] == 20_774_444
    output = predict(net, io)
    embedded, first, *_, last = stages[0]
    thinned = {
        "embedded": embedded[::8, ::8],
        "encoder_stage0": first[::8, ::8],
        "encoder_last": last[..., ::4],
    }
    assert_close(case, io, **thinned, output=output)


class PlainAttention(eqx.Module):
    """What the breakeven paper's code has in place of the published attention."""

    weights: dict
    heads: int = eqx.field(static=True)

    def __call__(self, x, mask):
        w = self.weights
        q, k, v = rearrange(
            x @ w["qkv.weight"].T + w["qkv.bias"],
            "... (n h d) -> n ... h d",
            n=3,
            h=self.heads,
        )
        return attention(q, k, v, mask) @ w["proj.weight"].T + w["proj.bias"]


@pytest.mark.slow
def test_parity_with_plain_attention_swapped_in(net, small):
    case, _, io = small
    variant = case["variants"]["plain_attention"]
    weights = {tensor["name"]: parity.weight(**tensor) for tensor in variant["weights"]}

    def plain(stage, level):
        blocks = [
            f"{stage}.blocks.{j}.attention" for j in range(net.config.depths[level])
        ]
        names = "qkv.weight", "qkv.bias", "proj.weight", "proj.bias"
        stacked = {
            name: np.stack([weights[f"{block}.{name}"] for block in blocks])
            for name in names
        }
        return PlainAttention(stacked, net.config.heads[level])

    swapped = [plain(f"encoder.layers.{i}", i) for i in range(4)]
    swapped += [plain(f"decoder.layers.{3 - i}", i) for i in range(4)]
    net = eqx.tree_at(
        lambda net: [blocks.attention for blocks in net.encoder + net.decoder],
        net,
        swapped,
    )
    assert parity.count(net) == variant["n_parameters"]
    assert_close(case, io, output_plain_attention=predict(net, io))


def test_learn_residual_adds_the_first_input_channels(tmp_path, small):
    levels = {
        "depths": [2],
        "num_heads": [2],
        "skip_connections": [0],
        "image_size": 8,
        "learn_residual": True,
    }
    kept = ("embeddings", "encoder.layers.0.blocks", "patch_recovery")
    weights = {
        name: tensor for name, tensor in small[1].items() if name.startswith(kept)
    }
    weights |= {
        name.replace("encoder", "decoder"): tensor.copy()
        for name, tensor in weights.items()
    }
    weights["patch_recovery.mixup.weight"] = np.zeros((2, 2, 5, 5), np.float32)
    net = Poseidon.from_pretrained(
        publish(tmp_path, weights, hub_config("poseidon-small") | levels)
    )
    x = small[2]["input"][0, :, :8, :8]
    np.testing.assert_array_equal(net(x, 0.5), x[:2])


@pytest.mark.parametrize(("old", "new"), [((9, 14), (16, 16)), ((16, 16), (9, 14))])
def test_resampling_is_exact_for_a_resolved_wave_on_any_grid(old, new):
    def wave(grid):
        return np.sin(
            2
            * np.pi
            * np.add.outer(
                4 * np.arange(grid[0]) / grid[0], 3 * np.arange(grid[1]) / grid[1]
            )
            + 1
        )

    np.testing.assert_allclose(
        jit_once(resample)(wave(old)[None], new)[0], wave(new), atol=1e-5
    )


def test_a_batch_is_refused(net):
    with pytest.raises(
        InputError, match=r"one sample, \(3, rows, columns\), not \(2, 3, 32, 32\)"
    ):
        net(np.zeros((2, 3, 32, 32)), 0.5)
    with pytest.raises(InputError, match="time should be one number"):
        net(np.zeros((3, 32, 32)), np.ones(2))


def test_saving_gives_back_the_published_files(net, small, tmp_path):
    folder = tmp_path / "new" / "folder"
    net.save_pretrained(folder)
    assert sorted(file.name for file in folder.iterdir()) == [
        "config.json",
        "model.safetensors",
    ]
    np.testing.assert_equal(load_file(folder / "model.safetensors"), small[1])
    with safe_open(folder / "model.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}
    written = json.loads((folder / "config.json").read_text())
    assert written.pop("lead_time") == 1
    assert written.items() <= hub_config("poseidon-small").items()


def test_a_hub_id_is_downloaded(net, folder, monkeypatch):
    files = {
        ("camlab-ethz/Poseidon-T", file.name): str(file) for file in folder.iterdir()
    }
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *request: files.pop(request)
    )
    assert eqx.tree_equal(
        *jax.device_get([Poseidon.from_pretrained("camlab-ethz/Poseidon-T"), net])
    )
    assert not files


def test_faulty_tensors_are_refused_by_name(tmp_path, small):
    weights = small[1] | {
        QUERY: np.zeros((3, 3), np.float32),
        "stray": np.zeros(1, np.float32),
    }
    del weights["residual_blocks.0.1.weight"]
    with pytest.raises(InputError) as refusal:
        Poseidon.from_pretrained(
            publish(tmp_path, weights, hub_config("poseidon-small"))
        )
    refusal.match("residual_blocks.0.1.weight is missing")
    refusal.match("stray is not a tensor of this model")
    refusal.match(rf"{QUERY} has shape \(3, 3\), not \(48, 48\)")


def test_a_truncated_tensor_is_refused_by_name(folder, small):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(
        InputError, match=f"truncated, from the tensor {max(small[1])} on"
    ):
        Poseidon.from_pretrained(folder)


@pytest.mark.parametrize(
    "change",
    [
        {"use_conditioning": False},
        {"qkv_bias": False},
        {"use_absolute_embeddings": True},
        {"residual_model": "resnet"},
        {"hidden_act": "relu"},
        {"layer_norm_eps": 1e-6},
        {"pretrained_window_sizes": [0, 8, 0, 0]},
        {"embed_dim": None},
        {"embed_dim": "wide"},
        {"patch_size": True},
        {"depths": []},
        {"depths": [2, 0, 2, 1]},
        {"num_heads": [2, 3, 4]},
        {"num_heads": [5, 3, 4, 6]},
        {"skip_connections": [1]},
        {"window_size": 1},
        {"mlp_ratio": 0.01},
        {"image_size": 16},
        {"image_size": 48},
        {"learn_residual": True, "num_out_channels": 4},
    ],
    ids=str,
)
def test_a_bad_configuration_is_refused_by_key(tmp_path, change):
    config = {
        key: value
        for key, value in (hub_config("poseidon-small") | change).items()
        if value is not None
    }
    with pytest.raises(
        InputError, match=rf"config\.json: {next(iter(change))}(\[1\])?: "
    ):
        Poseidon.from_pretrained(publish(tmp_path, {}, config))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("{", "cannot be read as JSON"), ("[]", "should hold a JSON object")],
)
def test_a_broken_configuration_is_refused(tmp_path, text, complaint):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=rf"config\.json: {complaint}"):
        Poseidon.from_pretrained(tmp_path)


def test_a_file_is_not_a_checkpoint(folder):
    with pytest.raises(InputError, match="give the folder"):
        Poseidon.from_pretrained(folder / "model.safetensors")
