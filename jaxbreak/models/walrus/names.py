"""The published names of Walrus's tensors and fields, and the sizes that they imply."""

import re
import statistics
from typing import Any, NamedTuple

import jax
from jaxtyping import PyTree

from jaxbreak.core.errors import InputError
from jaxbreak.models.walrus.stems import FLAG_ROWS
from jaxbreak.models.weights import Tensors

Shapes = dict[str, tuple[int, ...]]

KEY_BIAS = "blocks.{}.time_mixing.knorm.bias"
# A constant; or learned, with the axis as a suffix.
FREQUENCIES = "blocks.{}.space_mixing.rotary_emb.freqs"

#: Each of our arrays, by its path. That of a stack of blocks is published as one tensor
#: per block.
PUBLISHED = {
    "encoder.gain": "encoder_dummy",
    "encoder.table": "embed.2.proj1.weight",
    "encoder.first_norm.gain": "embed.2.norm1.weight",
    "encoder.kernel": "embed.2.proj2.weight",
    "encoder.second_norm.gain": "embed.2.norm2.weight",
    "blocks.time.norm.gain": "blocks.{}.time_mixing.norm1.weight",
    "blocks.time.attend.project.weight": "blocks.{}.time_mixing.input_head.weight",
    "blocks.time.attend.project.bias": "blocks.{}.time_mixing.input_head.bias",
    "blocks.time.attend.query_norm.gain": "blocks.{}.time_mixing.qnorm.weight",
    "blocks.time.attend.query_norm.bias": "blocks.{}.time_mixing.qnorm.bias",
    "blocks.time.attend.key_norm.gain": "blocks.{}.time_mixing.knorm.weight",
    "blocks.time.attend.table": (
        "blocks.{}.time_mixing.rel_pos_bias.relative_attention_bias.weight"
    ),
    "blocks.time.output.weight": "blocks.{}.time_mixing.output_head.weight",
    "blocks.time.output.bias": "blocks.{}.time_mixing.output_head.bias",
    "blocks.space.norm.gain": "blocks.{}.space_mixing.norm1.weight",
    "blocks.space.project.weight": "blocks.{}.space_mixing.fused_ff_qkv.weight",
    "blocks.space.project.bias": "blocks.{}.space_mixing.fused_ff_qkv.bias",
    "blocks.space.query_norm.gain": "blocks.{}.space_mixing.q_norm.weight",
    "blocks.space.query_norm.bias": "blocks.{}.space_mixing.q_norm.bias",
    "blocks.space.key_norm.gain": "blocks.{}.space_mixing.k_norm.weight",
    "blocks.space.key_norm.bias": "blocks.{}.space_mixing.k_norm.bias",
    "blocks.space.frequencies.0": f"{FREQUENCIES}.0",
    "blocks.space.frequencies.1": f"{FREQUENCIES}.1",
    "blocks.space.attention_output.weight": "blocks.{}.space_mixing.attn_out.weight",
    "blocks.space.mlp_output.weight": "blocks.{}.space_mixing.ff_out.weight",
    "blocks.space.mlp_output.bias": "blocks.{}.space_mixing.ff_out.bias",
    "decoder.kernel": "debed.2.proj1.weight",
    "decoder.norm.gain": "debed.2.norm1.weight",
    "decoder.table": "debed.2.proj2.weight",
    "decoder.bias": "debed.2.proj2.bias",
}

#: Rows of the published field table. Velocity x runs along the first axis; the mask is
#: 1 inside obstacles.
_FIELDS = {
    3: "pressure",
    4: "velocity_x",
    5: "velocity_y",
    6: "velocity_z",
    9: "concentration",
    28: "density",
    38: "mask",
    42: "A",
    43: "B",
    54: "tracer",
}
_PUBLISHED_ROWS = 67


class Entry(NamedTuple):
    """One of our arrays, and the tensors that it is published as."""

    array: Any
    names: tuple[str, ...]
    shape: tuple[int, ...]  # of each


def entries(network: PyTree) -> list[Entry]:
    """List how each array is published, in the order of the network's leaves."""
    found = []
    for path, array in jax.tree.leaves_with_path(network):
        name = PUBLISHED[jax.tree_util.keystr(path, simple=True, separator=".")]
        if name.startswith("blocks"):
            names = tuple(name.format(block) for block in range(len(array)))
            shape = array.shape[1:]
            if name.endswith("_head.weight"):  # published as a 3D convolution
                shape = (*shape, 1, 1, 1)
            found.append(Entry(array, names, shape))
        else:
            found.append(Entry(array, (name,), array.shape))
    return found


def used(network: PyTree) -> Shapes:
    """Return the shapes of the published tensors that the network holds."""
    return {name: entry.shape for entry in entries(network) for name in entry.names}


def unused(network: PyTree) -> Shapes:
    """Return the shapes of the published tensors that cannot affect a 2D output.

    They are the 3D stems, a bias on keys, and the third axis's frequencies.
    """
    held = used(network)
    shapes = {
        name.replace("bed.2.", "bed.3."): shape
        for name, shape in held.items()
        if "bed.2." in name  # the 2D stems, `embed` and `debed`
    }
    key_gains = [shape for name, shape in held.items() if "k_norm.weight" in name]
    for block, (head_width,) in enumerate(key_gains):
        shapes[KEY_BIAS.format(block)] = (head_width,)
        shapes[f"{FREQUENCIES.format(block)}.2"] = (head_width // 8,)
    return shapes


def fields(rows: int) -> tuple[str, ...]:
    """Name the fields of a file that does not name its own.

    A table extends the published one, or else its rows are only numbers.
    """
    known = _FIELDS if rows >= _PUBLISHED_ROWS else {}
    return tuple(known.get(row, str(row)) for row in range(len(FLAG_ROWS), rows))


def sizes(tensors: Tensors) -> tuple[int, dict[str, int]]:
    """Infer the rows of the field table, and the network's sizes, from the shapes."""
    rows = _usual_length(
        tensors,
        ("embed.2.proj1.weight", 1),
        ("debed.2.proj2.weight", 1),
        ("debed.2.proj2.bias", 0),
    )
    width = _usual_length(
        tensors, ("mixing.norm1.weight", 0), ("embed.2.norm2.weight", 0)
    )
    head_width = _usual_length(tensors, ("norm.weight", 0))
    gated_width = _usual_length(tensors, ("ff_out.weight", 1))
    stem_width = _usual_length(
        tensors, ("bed.2.norm1.weight", 0), ("embed.2.proj1.weight", 0)
    )
    return rows, {
        "width": width,
        "depth": _depth(tensors),
        "heads": width // head_width,
        "mlp_width": 2 * gated_width,
        "stem_width": stem_width,
    }


def _usual_length(tensors: Tensors, *witnesses: tuple[str, int]) -> int:
    """Return the commonest length among some tensors' axes.

    Each witness is the end of a tensor's name, and an axis. The majority decides, so
    that an error names the one tensor with a wrong shape and not all the others.
    """
    lengths = []
    for ending, axis in witnesses:
        for name, shape in tensors.shapes.items():
            if name.endswith(ending) and axis < len(shape) and shape[axis] > 0:
                lengths.append(shape[axis])
    if not lengths:
        ending, _ = witnesses[0]
        raise InputError(
            f"{tensors.path}: no tensor *{ending} gives its size; is this a Walrus "
            "checkpoint?"
        )
    return statistics.mode(lengths)


def _depth(tensors: Tensors) -> int:
    """Count the blocks that have a tensor with a published name."""
    blocks = set()
    for name in tensors.shapes:
        match = re.fullmatch(r"blocks\.(\d+)(\..*)", name)
        if match and "blocks.{}" + match[2] in PUBLISHED.values():
            blocks.add(match[1])
    return len(blocks)
