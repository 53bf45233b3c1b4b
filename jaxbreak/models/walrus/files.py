"""Read and write Walrus's weights as its authors publish them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np

from jaxbreak.core.errors import InputError, blame, within
from jaxbreak.models import weights
from jaxbreak.models.walrus import names
from jaxbreak.models.walrus.blocks import initial_frequencies
from jaxbreak.models.walrus.stems import FLAG_ROWS

if TYPE_CHECKING:
    from jaxbreak.models.walrus.network import Walrus

_FILES = ("walrus.safetensors", "walrus.pt")
# Which shapes cannot tell; as JSON in the metadata of the files that we write.
_NOTES = ("fields", "patch")


def outline(kind: type["Walrus"], checkpoint: str | os.PathLike[str]) -> "Walrus":
    """The checkpoint's network, with shapes in place of arrays."""
    with _open(checkpoint) as (tensors, notes):
        return _outline(kind, tensors, notes)


def load(kind: type["Walrus"], checkpoint: str | os.PathLike[str]) -> "Walrus":
    with _open(checkpoint) as (tensors, notes):
        network = _outline(kind, tensors, notes)
        entries = names.entries(network)

        # An array is held twice while it moves to the device, so the largest go first.
        arrays = {
            entry.names: _read(tensors, entry)
            for entry in sorted(entries, key=lambda e: -e.array.size)
        }
    return jax.tree.unflatten(
        jax.tree.structure(network), [arrays[entry.names] for entry in entries]
    )


def save(network: "Walrus", path: str | os.PathLike[str]) -> None:
    """Everything but the 3D stems."""
    file = Path(path).expanduser()
    if file.suffix == ".pt":
        raise InputError(
            f"{file}: weights are saved as safetensors; give a folder or a "
            ".safetensors file"
        )
    file = file if file.suffix == ".safetensors" else file / _FILES[0]
    tensors = {}
    for name, shape in names.unused(network).items():
        if name.startswith("blocks"):
            tensors[name] = (
                initial_frequencies(*shape)
                if "freqs" in name
                else np.zeros(shape, np.float32)
            )
    for entry in names.entries(network):
        tensors |= zip(
            entry.names,
            np.ascontiguousarray(entry.array).reshape(-1, *entry.shape),
            strict=True,
        )
    weights.save_safetensors(
        file, tensors, **{note: json.dumps(getattr(network, note)) for note in _NOTES}
    )


def _outline(
    kind: type["Walrus"], tensors: weights.Tensors, notes: dict[str, str]
) -> "Walrus":
    rows, sizes = names.sizes(tensors)
    with within(str(tensors.path)), blame("reading its metadata"):
        noted = {"fields": names.fields(rows)} | {
            note: json.loads(notes[note]) for note in _NOTES if note in notes
        }
        if len(noted["fields"]) != rows - len(FLAG_ROWS):
            raise InputError(
                f"its metadata names {len(noted['fields'])} fields, for a table of "
                f"{rows} rows"
            )
        network = eqx.filter_eval_shape(kind, **noted, **sizes, key=jax.random.key(0))

    expected, optional = names.used(network), names.unused(network)
    # Constant, as in pretraining.
    if not any(".freqs." in name for name in tensors.shapes):
        for block in map(names.FREQUENCIES.format, range(sizes["depth"])):
            optional[block] = expected.pop(f"{block}.0")
            del expected[f"{block}.1"]
    tensors.check(expected | optional, optional)
    return network


def _read(tensors: weights.Tensors, entry: names.Entry) -> jax.Array:
    array = np.empty((len(entry.names), *entry.shape), np.float32)
    for index, name in enumerate(entry.names):
        # Only learned frequencies can be absent. They start at the constant ones,
        # stored or not.
        stored = name if name in tensors.shapes else name.rpartition(".")[0]
        array[index] = (
            tensors[stored]
            if stored in tensors.shapes
            else initial_frequencies(*entry.shape)
        )
    return weights.on_device(array.reshape(entry.array.shape))


@contextmanager
def _open(
    checkpoint: str | os.PathLike[str],
) -> Iterator[tuple[weights.Tensors, dict[str, str]]]:
    """The tensors and the metadata."""
    from safetensors import safe_open

    path = weights.locate(checkpoint, *_FILES)
    if path.suffix == ".pt":
        state = _state_dict(path)
        shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
        yield (
            weights.Tensors(
                path, shapes, lambda name: state[name].detach().float().numpy()
            ),
            {},
        )
    else:
        with (
            weights.safetensors(path) as tensors,
            safe_open(path, framework="numpy") as file,
        ):
            yield tensors, file.metadata() or {}


def _state_dict(path: Path) -> dict[str, Any]:
    try:
        import torch
    except ImportError:
        remedy = 'run `pip install ".[torch]"` in the jaxbreak checkout, or give a .safetensors file'
        raise InputError(
            f"{path}: reading a .pt file needs PyTorch; {remedy}"
        ) from None
    with blame(f"{path}: reading it as PyTorch's weights"):
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        # The published file has both, and a fine-tuned one the second.
        for wrapper in ("app", "model"):
            state = state.get(wrapper, state)
        return {
            name: tensor for name, tensor in state.items() if torch.is_tensor(tensor)
        }
