"""The published format: a folder of `config.json` and `model.safetensors`.

The file has one tensor for each block, where the network stacks a level's blocks.
"""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxbreak.core.errors import InputError
from jaxbreak.models import weights
from jaxbreak.models.poseidon.config import Config, as_json, read
from jaxbreak.storage.files import write_atomically

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"


def _norm(ours: str, theirs: str) -> dict[str, str]:
    return {f"{ours}.gain": f"{theirs}.weight", f"{ours}.bias": f"{theirs}.bias"}


def _kernel(theirs: str) -> dict[str, str]:
    return {"kernel": f"{theirs}.weight", "bias": f"{theirs}.bias"}


_NORM = _norm("norm", "norm")
_BLOCK = {
    "attention.query": "attention.self.query",
    "attention.key": "attention.self.key",
    "attention.value": "attention.self.value",
    "attention.output": "attention.output.dense",
    "attention.log_scale": "attention.self.logit_scale",
    "attention.position_bias.expand": "attention.self.continuous_position_bias_mlp.0",
    "attention.position_bias.contract": "attention.self.continuous_position_bias_mlp.2",
    "feed_forward.expand": "intermediate.dense",
    "feed_forward.contract": "output.dense",
    **_norm("attention_norm", "layernorm_before"),
    **_norm("feed_forward_norm", "layernorm_after"),
}
_CONVNEXT = {
    "feed_forward.expand": "pwconv1",
    "feed_forward.contract": "pwconv2",
    "scale": "weight",
}

#: For each field of the network, its published prefix and the published names of its
#: arrays and linear layers. The authors number the decoder's stages from the coarsest
#: level.
_PARTS = {
    "embedding": ("embeddings", _kernel("patch_embeddings.projection") | _NORM),
    "encoder": ("encoder.layers.{level}.blocks.{block}", _BLOCK),
    "merges": ("encoder.layers.{level}.downsample", {"reduce": "reduction"} | _NORM),
    "skips": ("residual_blocks.{level}.{block}", _kernel("dwconv") | _CONVNEXT | _NORM),
    "decoder": ("decoder.layers.{stage}.blocks.{block}", _BLOCK),
    "unmerges": (
        "decoder.layers.{stage_below}.upsample",
        {"expand": "upsample", "mix": "mixup"} | _NORM,
    ),
    "recovery": ("patch_recovery", _kernel("projection") | {"mix": "mixup.weight"}),
}


def read_config(checkpoint: str | os.PathLike[str]) -> Config:
    """Read the configuration of a hub id or a folder."""
    if Path(checkpoint).expanduser().is_file():
        raise InputError(
            f"the checkpoint {checkpoint} is a file; give the folder that holds "
            f"{_CONFIG} and {_WEIGHTS}"
        )
    return read(weights.locate(checkpoint, _CONFIG))


def load(
    checkpoint: str | os.PathLike[str], skeleton: PyTree, config: Config
) -> PyTree:
    """Put the checkpoint's tensors in a network that has only their shapes."""
    arrays = []
    with weights.safetensors(weights.locate(checkpoint, _WEIGHTS)) as tensors:
        tensors.check(shapes_of(skeleton, config))
        for names, leaf in _named_leaves(skeleton, config):
            stacked = np.stack([tensors[name] for name in names.flat])
            arrays.append(weights.on_device(stacked.reshape(leaf.shape)))
    return jax.tree.unflatten(jax.tree.structure(skeleton), arrays)


def save(folder: Path, network: PyTree, config: Config) -> None:
    """Write a network's tensors and its configuration."""
    tensors: dict[str, np.ndarray] = {}
    for names, leaf in _named_leaves(network, config):
        tensor_shape = leaf.shape[names.ndim :]
        stacked = np.asarray(leaf).reshape(-1, *tensor_shape)
        tensors.update(zip(names.flat, stacked, strict=True))
    weights.save_safetensors(folder / _WEIGHTS, tensors)
    write_atomically(folder / _CONFIG, as_json(config))


def shapes_of(network: PyTree, config: Config) -> dict[str, tuple[int, ...]]:
    """Return the shapes of a network's tensors, by their published names."""
    return {
        name: leaf.shape[names.ndim :]
        for names, leaf in _named_leaves(network, config)
        for name in names.flat
    }


def _named_leaves(network: PyTree, config: Config) -> list[tuple[np.ndarray, Array]]:
    """Pair each array with its published names.

    A single name has no axis, and the names of a stack's blocks lie along one.
    """
    levels = len(config.depths)
    return [
        (_names(path, leaf.shape[0], levels), leaf)
        for path, leaf in jax.tree.leaves_with_path(network)
    ]


def _names(path: tuple[Any, ...], blocks: int, levels: int) -> np.ndarray:
    part, *inner = jax.tree_util.keystr(path, simple=True, separator=".").split(".")
    level = int(inner.pop(0)) if inner[0].isdigit() else 0
    stage = levels - 1 - level
    prefix, renames = _PARTS[part]
    suffix = _renamed(".".join(inner), renames)
    pattern = f"{prefix}.{suffix}"
    name = partial(pattern.format, level=level, stage=stage, stage_below=stage - 1)
    if "{block}" in prefix:
        return np.array([name(block=block) for block in range(blocks)], object)
    return np.array(name(), object)


def _renamed(path: str, renames: Mapping[str, str]) -> str:
    if path in renames:
        return renames[path]
    layer, _, weight_or_bias = path.rpartition(".")
    return f"{renames[layer]}.{weight_or_bias}"
