"""The published format: a folder of `config.json` and `model.safetensors`, with one
tensor for each block.
"""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array

from jaxbreak.core.errors import InputError
from jaxbreak.models import weights
from jaxbreak.models.poseidon import config
from jaxbreak.storage.files import write_atomically

if TYPE_CHECKING:
    from jaxbreak.models.poseidon.network import Poseidon

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"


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


def read_config(checkpoint: str | os.PathLike[str]) -> config.Config:
    if Path(checkpoint).expanduser().is_file():
        raise InputError(
            f"the checkpoint {checkpoint} is a file; give the folder that holds "
            f"{_CONFIG} and {_WEIGHTS}"
        )
    return config.read(weights.locate(checkpoint, _CONFIG))


def load(checkpoint: str | os.PathLike[str], skeleton: "Poseidon") -> "Poseidon":
    """The checkpoint's tensors, in a network that has only their shapes."""
    with weights.safetensors(weights.locate(checkpoint, _WEIGHTS)) as tensors:
        tensors.check(shapes_of(skeleton))
        arrays = [
            weights.on_device(
                np.stack([tensors[name] for name in names.flat]).reshape(leaf.shape)
            )
            for names, leaf in _leaves(skeleton)
        ]
    return jax.tree.unflatten(jax.tree.structure(skeleton), arrays)


def save(folder: Path, network: "Poseidon") -> None:
    tensors: dict[str, np.ndarray] = {}
    for names, leaf in _leaves(network):
        tensors.update(
            zip(
                names.flat,
                np.asarray(leaf).reshape(-1, *leaf.shape[names.ndim :]),
                strict=True,
            )
        )
    weights.save_safetensors(folder / _WEIGHTS, tensors)
    write_atomically(folder / _CONFIG, config.as_json(network.config))


def shapes_of(network: "Poseidon") -> dict[str, tuple[int, ...]]:
    """Of its tensors, by their published names."""
    return {
        name: leaf.shape[names.ndim :]
        for names, leaf in _leaves(network)
        for name in names.flat
    }


def _leaves(network: "Poseidon") -> list[tuple[np.ndarray, Array]]:
    """Each array with its name, which has no axis; or each stack with its blocks'
    names, along one axis.
    """
    levels = len(network.encoder)
    return [
        (_names(path, leaf.shape[0], levels), leaf)
        for path, leaf in jax.tree.leaves_with_path(network)
    ]


def _names(path: tuple[Any, ...], blocks: int, levels: int) -> np.ndarray:
    part, *inner = jax.tree_util.keystr(path, simple=True, separator=".").split(".")
    level = int(inner.pop(0)) if inner[0].isdigit() else 0
    prefix, renames = _PARTS[part]
    pattern = f"{prefix}.{_renamed('.'.join(inner), renames)}"
    name = partial(
        pattern.format,
        level=level,
        stage=levels - 1 - level,
        stage_below=levels - 2 - level,
    )
    return np.array(
        [name(block=block) for block in range(blocks)]
        if "{block}" in prefix
        else name(),
        object,
    )


def _renamed(path: str, renames: Mapping[str, str]) -> str:
    layer, _, weight_or_bias = path.rpartition(".")
    return renames.get(path) or f"{renames[layer]}.{weight_or_bias}"
