"""Walrus's checkpoints: reading, refusing, writing, and starting from one."""

import sys

import equinox as eqx
import huggingface_hub
import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.models.walrus import FULL, Walrus
from jaxbreak.surrogates.registry import resolve
from jaxbreak.timing.devices import jit_once
from tests.models import contract, parity

MLP = "blocks.1.space_mixing.ff_out.weight"


@pytest.fixture
def weights():
    return parity.load("walrus-periodic")[1]


def written(weights, folder, **metadata):
    save_file(weights, folder / "walrus.safetensors", metadata)
    return folder / "walrus.safetensors"


def test_saving_gives_back_the_published_tensors_and_the_same_network(
    weights, tmp_path
):
    net = Walrus.from_pretrained(
        written(weights, tmp_path, fields='["a", "b", "c", "d", "e", "f"]', patch="8")
    )
    net.save_pretrained(tmp_path / "new" / "folder")
    saved = load_file(tmp_path / "new" / "folder" / "walrus.safetensors")
    assert {name: t.shape for name, t in saved.items()} == {
        n: t.shape for n, t in weights.items() if "bed.3" not in n
    }
    assert all(
        (saved[name] == weights[name]).all()
        for name in saved
        if not name.endswith(("freqs.2", "knorm.bias"))
    )
    again = Walrus.from_pretrained(tmp_path / "new" / "folder")
    assert (again.fields, again.patch) == (tuple("abcdef"), (8, 8))


def test_stored_constant_frequencies_start_those_of_both_axes(weights, tmp_path):
    constant = {
        name.removesuffix(".0"): t
        for name, t in weights.items()
        if not name.endswith((".1", ".2"))
    }
    frequencies = Walrus.from_pretrained(
        written(constant, tmp_path)
    ).blocks.space.frequencies
    assert (
        np.array(frequencies)[:, 1]
        == constant["blocks.1.space_mixing.rotary_emb.freqs"]
    ).all()


@pytest.mark.parametrize(
    ("name", "shape", "fault"),
    [
        (MLP, None, "is missing"),
        ("embed.2.proj1.weight", None, "is missing"),
        ("blocks.0.space_mixing.rotary_emb.freqs.1", None, "is missing"),
        ("blocks.2.gate", (3,), "is not a tensor of this model"),
        (MLP, (40, 27), "has shape"),
        ("embed.2.proj1.weight", (11, 8, 8, 8, 8), "has shape"),
        ("debed.3.proj2.bias", (8,), "has shape"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(weights, tmp_path, name, shape, fault):
    weights.pop(name, None)
    path = written(
        weights | ({name: np.zeros(shape, np.float32)} if shape else {}), tmp_path
    )
    with pytest.raises(InputError, match=f"safetensors: {name} {fault}[^;]*$"):
        Walrus.from_pretrained(path)


def test_a_truncated_or_foreign_file_is_refused(weights, tmp_path):
    path = written(weights, tmp_path)
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(InputError, match="truncated, from the tensor encoder_dummy"):
        Walrus.from_pretrained(path)
    with pytest.raises(InputError, match="is this a Walrus checkpoint"):
        Walrus.from_pretrained(written({"weight": np.zeros(3, np.float32)}, tmp_path))
    with pytest.raises(InputError, match="names 1 fields, for a table of 9 rows"):
        Walrus.from_pretrained(written(weights, tmp_path, fields='["u"]'))


def test_a_hub_id_is_downloaded(weights, tmp_path, monkeypatch):
    files = {("polymathic-ai/walrus", "walrus.safetensors"): written(weights, tmp_path)}
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *request: files[request]
    )
    assert np.array_equal(
        Walrus.from_pretrained(FULL.foundation.published).encoder.gain,
        weights["encoder_dummy"],
    )


def test_a_pt_file_without_pytorch_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "walrus.pt").touch()
    with pytest.raises(InputError, match=r"pip install .*\[torch\]"):
        Walrus.from_pretrained(tmp_path)


def test_a_pt_file_gives_the_same_network(weights, tmp_path):
    torch = pytest.importorskip("torch")
    expected = Walrus.from_pretrained(written(weights, tmp_path))
    path = tmp_path / "walrus.pt"
    state = {name: torch.from_numpy(tensor) for name, tensor in weights.items()}
    for content in ({"app": {"model": state}}, {"model": state, "epoch": 3}):
        torch.save(content, path)
        assert eqx.tree_equal(Walrus.from_pretrained(path), expected)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match=r"walrus\.pt: reading it"):
        Walrus.from_pretrained(path)
    torch.save({"model": state, "path": tmp_path}, path)
    with pytest.raises(InputError, match="Weights only load failed"):
        Walrus.from_pretrained(path)


def begun(spec):
    """As `ModelSpec.begin`, but from ones: they need no compiling, and mark new rows."""
    layout = spec.layout
    facts = {
        "grid": layout.grid,
        "boundary": layout.boundary,
        "channels": len(layout.channels),
    }
    facts |= {"fields": layout.channels + layout.static, "key": jax.random.key(0)}
    shapes = eqx.filter_eval_shape(FULL.build, **facts, **spec.options)
    ones = jax.tree.map(
        lambda leaf: jax.device_put(np.ones(leaf.shape, leaf.dtype)), shapes
    )
    return FULL.foundation.transfer(ones, spec.start.checkpoint)


@pytest.mark.slow
def test_known_fields_keep_their_effect_under_a_shorter_table(weights, tmp_path):
    path = written(
        weights,
        tmp_path,
        fields='["pressure", "a", "mask", "velocity_y", "b", "velocity_x"]',
        patch="8",
    )
    model, account = begun(
        resolve("halfwalrus", "paper", contract.OBSTACLE, {"checkpoint": path}, {})
    )
    assert (account.checkpoint, account.replaced) == (str(path), ())
    assert set(account.loaded) == weights.keys() - set(
        parity.load("walrus-periodic")[0]["dead"]
    )

    x = np.random.default_rng(0).standard_normal((1, 4, 8, 8), np.float32)
    call = jit_once(
        lambda net: net(x, model.walrus.fields, ["wall", "open"], key=jax.random.key(0))
    )
    with jax.default_matmul_precision("highest"):
        assert (
            parity.distance(call(model.walrus), call(Walrus.from_pretrained(path)))
            < 1e-5
        )


def test_a_new_fields_rows_are_replaced_and_listed(weights, tmp_path):
    path = written(
        weights,
        tmp_path,
        fields='["pressure", "a", "mask", "velocity_y", "b", "velocity_x"]',
    )
    options = {"checkpoint": path, "quantities": ["vorticity", "b"]}
    model, account = begun(
        resolve("walrus", "small", Layout(4, ("u0", "u1"), (20, 50)), options, {})
    )
    tables = "embed.2.proj1.weight", "debed.2.proj2.weight", "debed.2.proj2.bias"
    assert account.replaced == tuple(f"{table}[vorticity]" for table in tables)
    assert np.asarray(model.walrus.decoder.bias)[3:].tolist() == [
        1,
        weights["debed.2.proj2.bias"][7],
    ]
    with pytest.raises(InputError, match=r"depth: .* has 2, not 3"):
        begun(
            resolve(
                "walrus",
                "small",
                contract.PERIODIC,
                {"checkpoint": path, "depth": 3},
                {},
            )
        )
