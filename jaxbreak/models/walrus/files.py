"""Read and write Walrus's weights as its authors publish them.

The readers take `make`, the network's constructor, and call it with the fields, patch
and sizes that the file implies.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from jaxbreak.core.errors import InputError, blame, within
from jaxbreak.models import weights
from jaxbreak.models.walrus import names
from jaxbreak.models.walrus.blocks import initial_frequencies
from jaxbreak.models.walrus.stems import FLAG_ROWS

Network = TypeVar("Network", bound=eqx.Module)

_SAFETENSORS = "walrus.safetensors"
_PYTORCH = "walrus.pt"
# The settings that shapes do not reveal. Our own files hold them as JSON metadata.
_NOTES = ("fields", "patch")


def outline(
    make: Callable[..., Network], checkpoint: str | os.PathLike[str]
) -> Network:
    """Return the checkpoint's network, with shapes in place of arrays."""
    with _open(checkpoint) as (tensors, metadata):
        return _outline(make, tensors, metadata)


def load(make: Callable[..., Network], checkpoint: str | os.PathLike[str]) -> Network:
    """Return the checkpoint's network, with its weights."""
    with _open(checkpoint) as (tensors, metadata):
        skeleton = _outline(make, tensors, metadata)
        entries = names.entries(skeleton)

        # An array is held twice while it moves to the device, so the largest go first.
        largest_first = sorted(entries, key=lambda entry: -entry.array.size)
        arrays = {entry.names: _read(tensors, entry) for entry in largest_first}
    leaves = [arrays[entry.names] for entry in entries]
    return jax.tree.unflatten(jax.tree.structure(skeleton), leaves)


def save(path: str | os.PathLike[str], network: PyTree, **notes: Any) -> None:
    """Write every published tensor but the 3D stems, with `notes` as metadata."""
    file = Path(path).expanduser()
    if file.suffix == ".pt":
        raise InputError(
            f"{file}: weights are saved as safetensors; give a folder or a "
            ".safetensors file"
        )
    if file.suffix != ".safetensors":
        file = file / _SAFETENSORS

    tensors = {}
    for name, shape in names.unused(network).items():
        if not name.startswith("blocks"):
            continue
        if "freqs" in name:
            tensors[name] = initial_frequencies(*shape)
        else:
            tensors[name] = np.zeros(shape, np.float32)
    for entry in names.entries(network):
        stacked = np.ascontiguousarray(entry.array).reshape(-1, *entry.shape)
        tensors.update(zip(entry.names, stacked, strict=True))

    metadata = {note: json.dumps(value) for note, value in notes.items()}
    weights.save_safetensors(file, tensors, **metadata)


def _outline(
    make: Callable[..., Network], tensors: weights.Tensors, metadata: dict[str, str]
) -> Network:
    """Trace the network that a file implies, and check the file against it."""
    rows, sizes = names.sizes(tensors)
    with within(str(tensors.path)), blame("reading its metadata"):
        notes = {key: json.loads(metadata[key]) for key in _NOTES if key in metadata}
        fields = notes.setdefault("fields", names.fields(rows))
        if len(fields) != rows - len(FLAG_ROWS):
            raise InputError(
                f"its metadata names {len(fields)} fields, for a table of {rows} rows"
            )
        skeleton = eqx.filter_eval_shape(make, **notes, **sizes, key=jax.random.key(0))

    expected = names.used(skeleton)
    optional = names.unused(skeleton)
    has_learned_frequencies = any(".freqs." in name for name in tensors.shapes)
    if not has_learned_frequencies:  # they are constant, as in pretraining
        for block in range(sizes["depth"]):
            constant = names.FREQUENCIES.format(block)
            optional[constant] = expected.pop(f"{constant}.0")
            del expected[f"{constant}.1"]
    tensors.check(expected | optional, optional)
    return skeleton


def _read(tensors: weights.Tensors, entry: names.Entry) -> jax.Array:
    stacked = np.empty((len(entry.names), *entry.shape), np.float32)
    for index, name in enumerate(entry.names):
        # Only learned frequencies can be absent. They start at the constant ones,
        # stored or not.
        constant, _, _axis = name.rpartition(".")
        if name in tensors.shapes:
            stacked[index] = tensors[name]
        elif constant in tensors.shapes:
            stacked[index] = tensors[constant]
        else:
            stacked[index] = initial_frequencies(*entry.shape)
    return weights.on_device(stacked.reshape(entry.array.shape))


@contextmanager
def _open(
    checkpoint: str | os.PathLike[str],
) -> Iterator[tuple[weights.Tensors, dict[str, str]]]:
    """Open a checkpoint's tensors and its metadata."""
    from safetensors import safe_open

    path = weights.locate(checkpoint, _SAFETENSORS, _PYTORCH)
    if path.suffix == ".pt":
        yield _pytorch_tensors(path), {}
    else:
        with (
            weights.safetensors(path) as tensors,
            safe_open(path, framework="numpy") as file,
        ):
            yield tensors, file.metadata() or {}


def _pytorch_tensors(path: Path) -> weights.Tensors:
    try:
        import torch
    except ImportError:
        raise InputError(
            f"{path}: reading a .pt file needs PyTorch; "
            'run `pip install ".[torch]"` in the jaxbreak checkout, or give a '
            ".safetensors file"
        ) from None
    with blame(f"{path}: reading it as PyTorch's weights"):
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        # The published file has both, and a fine-tuned one the second.
        for wrapper in ("app", "model"):
            state = state.get(wrapper, state)
        state = {name: value for name, value in state.items() if torch.is_tensor(value)}

    def read(name: str) -> np.ndarray:
        return state[name].detach().float().numpy()

    shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
    return weights.Tensors(path, shapes, read)
